"""Finds which reads of outside state make a difference, by replaying them."""
