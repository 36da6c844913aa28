"""SQL data checks: typed values, a YAML form for them, and one engine for suites and for the gate before publishing."""

from flows.engine.checks.kinds import (
    BoundQuery,
    Check,
    ColumnCheck,
    ColumnRules,
    Conditions,
    FreshnessCheck,
    IntervalCheck,
    LedgerCheck,
    SqlCheck,
    Statement,
    TableCheck,
    ThresholdCheck,
    ValueCheck,
)
from flows.engine.checks.results import Result
from flows.engine.checks.runner import run_checks
from flows.engine.checks.suite import read_suite

__all__ = [
    "BoundQuery",
    "Check",
    "ColumnCheck",
    "ColumnRules",
    "Conditions",
    "FreshnessCheck",
    "IntervalCheck",
    "LedgerCheck",
    "Result",
    "SqlCheck",
    "Statement",
    "TableCheck",
    "ThresholdCheck",
    "ValueCheck",
    "read_suite",
    "run_checks",
]
