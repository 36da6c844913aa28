"""What pipelines share. Import its modules by name: this file stays empty so that `--help` is quick."""
