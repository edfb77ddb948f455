"""Pairs the steps of two traces, and finds where they part."""
