"""Number formats, and pure functions on their bits."""
