"""What is loaded, what is missing and why."""
