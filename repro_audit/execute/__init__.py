"""Starts worker processes and collects what they captured."""
