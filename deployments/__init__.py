"""What `prefect deploy` does not make."""
