"""Every connection to the outside, as a Prefect Block with behaviour."""
