"""The user's own label tables: reading them, and joining them to the records."""
