"""Tells rounding from logic, given two captures with float64 shadows. `verdict.py` is the way in."""
