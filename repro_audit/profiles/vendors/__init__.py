"""Other vendors' configuration files and options, as settings."""
