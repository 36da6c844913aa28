"""Copy tables from a source database, whole or by interval."""
