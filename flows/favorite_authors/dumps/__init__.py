"""Authors and works from Open Library's monthly dumps, with no API call."""
