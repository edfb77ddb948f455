"""Measures how two sets of tensors differ, and judges the result."""
