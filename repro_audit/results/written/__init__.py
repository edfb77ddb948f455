"""Finds the files that a run wrote, and reads those that are results."""
