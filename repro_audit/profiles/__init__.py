"""The settings table, and profiles made of settings."""
