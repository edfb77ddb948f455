"""Turns results into text. Nothing here computes."""
