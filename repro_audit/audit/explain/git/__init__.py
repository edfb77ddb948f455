"""Revisions of the user's project: finding them, copying them out, and bisecting between them."""
