"""Arithmetic that other hardware does, carried out on this one."""
