"""Arithmetic in which each primitive returns the exact real result, rounded once, so that no kernel can change it."""

# Captures record this number. Raise it whenever a change moves any bit of any result, since baselines depend on them.
VERSION = 1
VERSION_KEY = "arithmetic.version"


class NoExactForm(Exception):
    """A dtype or an argument that a formula does not cover. The message, if there is one, says what it does cover."""
