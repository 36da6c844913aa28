"""Run suite entries through Airflow's own operators, on DuckDB. Needs Airflow's environment, not Lakeward's.

Usage: checks_airflow.py DATABASE ENTRIES.json DAY OUTPUT.json
"""

import json
import sys
import time
from datetime import date
from pathlib import Path
from typing import Any

import duckdb
from airflow.providers.common.sql.operators import sql as operators
from airflow.sdk.exceptions import AirflowException
from airflow.sdk.execution_time import macros

OPERATORS = {
    "sql": operators.SQLCheckOperator,
    "value": operators.SQLValueCheckOperator,
    "interval": operators.SQLIntervalCheckOperator,
    "threshold": operators.SQLThresholdCheckOperator,
    "column": operators.SQLColumnCheckOperator,
    "table": operators.SQLTableCheckOperator,
}


class DuckDbHook:
    """The two methods that the operators call, on one connection that stays warm."""

    def __init__(self, path: str) -> None:
        self.connection = duckdb.connect(path, read_only=True)

    def get_records(self, sql: str, parameters: Any = None) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, parameters).fetchall()

    def get_first(self, sql: str, parameters: Any = None) -> tuple[Any, ...] | None:
        return self.connection.execute(sql, parameters).fetchone()


def verdict(entry: dict[str, Any], hook: DuckDbHook, day: date) -> str:
    arguments = {key: value for key, value in entry.items() if key not in ("name", "kind")}
    operator = OPERATORS[entry["kind"]](task_id=entry["name"], conn_id="duckdb", **arguments)
    operator.get_db_hook = lambda: hook
    context = {"ds": day.isoformat(), "macros": macros}
    operator.render_template_fields(context)
    try:
        operator.execute(context)
    except AirflowException:
        return "failed"
    except (TypeError, ValueError, duckdb.Error):
        return "crashed"
    return "passed"


def main(database: str, entries: str, day: str, output: str) -> None:
    started = time.perf_counter()
    hook = DuckDbHook(database)
    suite = json.loads(Path(entries).read_text())["checks"]
    verdicts = {entry["name"]: verdict(entry, hook, date.fromisoformat(day)) for entry in suite}
    Path(output).write_text(json.dumps({"verdicts": verdicts, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
