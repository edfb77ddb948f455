"""Tensors, the capture format, and readers for other formats."""
