"""Open Library authors and their works."""
