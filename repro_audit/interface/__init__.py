"""The records in which a framework describes itself. They need only the standard library."""
