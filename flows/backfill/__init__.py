"""Fill the gaps in a range of days."""
