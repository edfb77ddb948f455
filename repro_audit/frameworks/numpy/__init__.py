"""All that is known of NumPy."""
