"""Run a suite of SQL checks against the warehouse or a database."""
