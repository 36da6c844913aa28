"""Run every benchmark in turn, or those named: `python -m benchmarks [NAME ...] [--scale F] [--runs N] [--quick]`."""

import subprocess
import sys
from itertools import takewhile

ALL = (
    "authors",
    "database",
    "database_changes",
    "checks",
    "ad_manager",
    "dumps",
    "worker",
    "commands",
    "history",
    "bigquery",
    "rest",
)

named = list(takewhile(lambda word: word in ALL, sys.argv[1:]))
flags = sys.argv[1 + len(named) :]
failed = [name for name in named or ALL if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *flags])]
sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
