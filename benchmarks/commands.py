"""The commands that look after a table, on the command line and through a worker, for a small and a large table.

The table has a random text key and a history, and has had one run of scattered changes.
"""

import shutil
import sqlite3
import statistics
import sys
from contextlib import closing
from pathlib import Path

import httpx

from benchmarks.harness import Contender, options, run_in, scratch
from benchmarks.worker import site, through_worker
from flows.engine.runtime import arguments, pipelines

SMALL_ROWS, LARGE_ROWS = 1_000, 1_000_000
VISITS = """
    CREATE TABLE visits (token TEXT PRIMARY KEY, seen DATETIME, page TEXT, seconds REAL);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
    INSERT INTO visits SELECT hex(randomblob(16)), datetime('2026-01-01', (i * 7919 % 9999991) || ' seconds'),
        '/artículo/' || i % 5003 || '?from=' || hex(randomblob(i % 40)), i % 977 / 8.0 FROM n"""
JOBS: dict[str, tuple[str, dict[str, object]]] = {
    "database-tables, unchanged": ("database-tables", {"tables": ["visits"]}),
    "database-tables --verify": ("database-tables", {"tables": ["visits"], "verify": True}),
    "database-tables --rebuild": ("database-tables", {"tables": ["visits"], "rebuild": True}),
    "history": ("history", {"table": "visits"}),
    "restore": ("restore", {"table": "visits"}),
    "forget --where": ("forget", {"table": "visits", "where": "page LIKE '/artículo/7?%'", "yes": True}),
    "sql --out, all rows as CSV": ("sql", {"query": "SELECT * FROM visits", "out": "visits.csv"}),
    "status": ("status", {"alert": False}),
    "doctor": ("doctor", {"blocks": ["transaction-db"]}),
}


def command(name: str, parameters: dict[str, object]) -> list[object]:
    signature = pipelines.declaration_of(pipelines.load(pipelines.commands()[name])).signature
    return [sys.executable, "-m", "lakeward", name, *arguments.spell(signature, parameters)]


def loaded(folder: Path, rows: int, env: dict[str, str]) -> None:
    load = Contender("Loading", command("database-tables", {"tables": ["visits"], "history": True}), env)
    with closing(sqlite3.connect(folder / "shop.db", isolation_level=None)) as shop:
        shop.executescript(f"DROP TABLE IF EXISTS visits; {VISITS.format(rows=rows)}")
        first = run_in(folder, load).wall
        shop.execute("UPDATE visits SET seconds = seconds + 1 WHERE rowid % 500 = 0")
    print(f"\n### {rows:,} rows\n\nThe first load took {first:.1f} s, and the changes {run_in(folder, load).wall:.1f}.")


def timed(
    folder: Path, name: str, parameters: dict[str, object], env: dict[str, str], api: httpx.Client
) -> list[float]:
    """Each side gets a fresh copy of the lake and the warehouse, in the place where they were made."""
    parameters = {**parameters, "data_dir": str(folder / "data")}
    if "out" in parameters:
        parameters["out"] = str(folder / str(parameters["out"]))

    def put_back() -> None:
        shutil.rmtree(folder / "data")
        shutil.copytree(folder / "kept", folder / "data")

    put_back()
    measure = run_in(folder, Contender(name, command(name, parameters), env))
    put_back()
    return [measure.wall, measure.megabytes, through_worker(api, name, parameters)[0]]


def main() -> None:
    settings = options(__doc__)
    with scratch() as folder, scratch() as home:
        env = {
            "LAKEWARD_TRANSACTION_DB_URL": f"sqlite:///{folder}/shop.db",
            "LAKEWARD_DATA_LAKE_PATH": str(folder / "data" / "lake"),
            "LAKEWARD_WAREHOUSE_PATH": str(folder / "data" / "warehouse.duckdb"),
        }
        with site(home, env) as api:
            for rows in (SMALL_ROWS, max(round(LARGE_ROWS * settings.scale), SMALL_ROWS)):
                for old in ("data", "kept"):
                    shutil.rmtree(folder / old, ignore_errors=True)
                loaded(folder, rows, env)
                shutil.copytree(folder / "data", folder / "kept")
                print("\n| | command line s | peak MB | worker s |\n" + "|---" * 4 + "|")
                for title, job in JOBS.items():
                    rounds = [timed(folder, *job, env, api) for _ in range(settings.runs)]
                    wall, megabytes, deployed = map(statistics.median, zip(*rounds, strict=True))
                    print(f"| {title} | {wall:.1f} | {megabytes:.0f} | {deployed:.1f} |", flush=True)


if __name__ == "__main__":
    main()
