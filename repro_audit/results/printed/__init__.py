"""Turns printed lines into named numbers and text, and leaves out what changes from run to run for no reason."""
