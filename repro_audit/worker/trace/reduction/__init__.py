"""Looks inside a compiled step that differs, for the smallest groups of ops that make it differ."""
