"""Side-by-side timings. Run them all with `make bench`, or one as `python -m benchmarks.NAME`."""
