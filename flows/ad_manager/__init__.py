"""Google Ad Manager reports, a partition a day."""
