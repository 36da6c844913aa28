"""Everything that health is worked out from. This is the only module of `status` that reads the stores."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from blocks.sql import literal, literals
from blocks.warehouse import TableState, Warehouse
from flows.engine.storage.run_records import RunRecord, read_records
from flows.engine.storage.store import Store

CHECK_HISTORY = timedelta(days=30)
RUNS_OF_A_CHECK = 30
COMMITS_LISTED = 8


class CheckResult(NamedTuple):
    """`target` is the gated table, or the database that a suite checked. A suite's results have no partition."""

    target: str
    name: str
    run_id: str
    checked_at: datetime
    status: str
    message: str
    partition_id: str | None
    offending_json: str | None

    @property
    def offending_rows(self) -> list[dict[str, Any]]:
        return list(json.loads(self.offending_json or "[]"))


@dataclass
class Facts:
    """A warehouse at one moment.

    Attributes:
        rows: What each table really holds, or None if the warehouse no longer has it.
        records: The latest run of each job, the oldest first.
        checks: Each check's worst result in each of its recent runs, the oldest first.
    """

    now: datetime
    states: dict[str, TableState]
    rows: dict[str, int | None] = field(default_factory=dict)
    records: list[RunRecord] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)


def read_facts(store: Store, ignored: Sequence[str]) -> Facts:
    """`ignored` has patterns for the names of tables and checks to leave out."""

    def is_wanted(name: str) -> bool:
        return not any(name == pattern or fnmatchcase(name, pattern) for pattern in ignored)

    warehouse, now = store.warehouse, store.now()
    states = {name: store.ledger.state(name) for name in filter(is_wanted, store.ledger.names())}
    rows = warehouse.row_counts([name for name, state in states.items() if state.head or state.published])
    records = read_records(store.lake)
    runs = {load.run_id for state in states.values() for load in state.problems.values()}
    runs |= {state.head.run_id for state in states.values() if state.head and state.head.definition.checks}
    checks = [each for each in _check_results(warehouse, now, runs) if is_wanted(each.name) and is_wanted(each.target)]
    return Facts(now, states, rows, records, checks)


def _check_results(warehouse: Warehouse, now: datetime, runs: Collection[str]) -> list[CheckResult]:
    """Those of suites, of recent runs, and of `runs` however old."""
    if warehouse.columns("_check_results") is None:
        return []
    named = f"run_id IN ({', '.join(literals(sorted(runs) or [''], 'duckdb'))})"
    rows = warehouse.ask(
        f"""WITH worst AS (
            SELECT target, name, run_id, checked_at, status, message, partition_id, offending_rows FROM _check_results
            WHERE partition_id IS NULL OR checked_at >= {literal(now - CHECK_HISTORY, "duckdb")} OR {named}
            QUALIFY ROW_NUMBER() OVER (
                PARTITION BY target, name, run_id
                ORDER BY status = 'passed', status = 'warned', offending_rows IS NULL, partition_id
            ) = 1
        )
        SELECT * FROM worst WHERE TRUE
        QUALIFY ROW_NUMBER() OVER (PARTITION BY target, name ORDER BY checked_at DESC) <= {RUNS_OF_A_CHECK} OR {named}
        ORDER BY checked_at"""
    )
    return list(map(CheckResult._make, rows))


class Change(NamedTuple):
    """One commit, or all those of one day. `kind` and `number` are of the last."""

    at: datetime
    number: int
    kind: str
    rows: int
    added: int
    changed: int
    removed: int


@dataclass
class Activity:
    """A table's commits: summed by day, the oldest first; and the latest ones singly, the latest first."""

    days: list[Change] = field(default_factory=list)
    latest: list[Change] = field(default_factory=list)


def read_activity(warehouse: Warehouse, since: datetime) -> dict[str, Activity]:
    found: dict[str, Activity] = {}
    if warehouse.columns("_commits") is None:
        return found
    recent = f"FROM _commits WHERE committed_at >= {literal(since, 'duckdb')}"
    day = "OVER (PARTITION BY table_name, CAST(committed_at AS DATE))"
    for name, *change in warehouse.ask(
        f"""SELECT table_name, committed_at, number, kind, row_count,
            SUM(added) {day}, SUM(changed) {day}, SUM(removed) {day}
        {recent} QUALIFY number = MAX(number) {day} ORDER BY number"""
    ):
        found.setdefault(name, Activity()).days.append(Change(*change))
    for name, *change in warehouse.ask(
        f"""SELECT table_name, committed_at, number, kind, row_count, added, changed, removed {recent}
        QUALIFY ROW_NUMBER() OVER (PARTITION BY table_name ORDER BY number DESC) <= {COMMITS_LISTED}
        ORDER BY number DESC"""
    ):
        found.setdefault(name, Activity()).latest.append(Change(*change))
    return found
