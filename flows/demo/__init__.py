"""Loopback stand-ins for the vendors, with sample data."""
