"""Database tables to Parquet to DuckDB, against dlt. Run as `python -m benchmarks.database`.

The servers share the machine with the contenders: their work is in the wall time, and not in the CPU time.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import duckdb
import sqlalchemy

from benchmarks.database_rows import create_tables
from benchmarks.harness import Contender, lakeward, options, peer_python, race, scratch
from tests.database import servers

HERE = Path(__file__).parent
PEER = ("dlt[duckdb,parquet,sql_database]==1.31.0", "connectorx==0.4.6", "psycopg2-binary", "pymysql", "pandas")
SMALL_TABLES = 200
# connectorx cuts decimals to ten places, so the rates are compared apart from the digest that all must agree on.
_LAST_PLACES = "SELECT sum(round(exchange_rate * 1000000000000) % 1000 * (id % 7))"
_DIGEST = """
    count(*), sum(id), sum(customer_id), sum(quantity), sum(price), max(weight), sum(length(status)), sum(length(note)),
    sum(is_gift::integer), count(reference), sum(epoch_us(created_at)), max(ships_on)
"""


def _select(path: Path, query: str) -> tuple:
    with duckdb.connect(path, read_only=True) as warehouse:
        return warehouse.execute("SET TimeZone = 'UTC'").execute(query).fetchall()[0]


def _text(url: sqlalchemy.URL) -> str:
    return url.render_as_string(hide_password=False)


def ours(name: str, url: sqlalchemy.URL, tables: str, result: Callable[[Path], object] | None = None) -> Contender:
    environment = {"LAKEWARD_TRANSACTION_DB_URL": _text(url)}
    return Contender(name, lakeward("database_tables", tables), environment, result=result)


def against_dlt(title: str, url: sqlalchemy.URL, settings: argparse.Namespace) -> None:
    rates = {}

    def digest(name: str, file: str, table: str) -> Callable[[Path], object]:
        def read(folder: Path) -> object:
            (rates[name],) = _select(folder / file, f"{_LAST_PLACES} FROM {table}")
            return _select(folder / file, f"SELECT {_DIGEST} FROM {table}")

        return read

    peer_url = url.set(drivername="postgresql+psycopg2") if url.get_backend_name() == "postgresql" else url
    peers = [
        Contender(
            f"dlt, {backend}",
            [peer_python("dlt-database", *PEER), HERE / "database_dlt.py", backend, _text(peer_url), "."],
            result=digest(f"dlt, {backend}", "warehouse.duckdb", "shop.orders"),
            once=backend == "pyarrow",
        )
        for backend in ("connectorx", "pyarrow")
    ]
    floor = Contender("the bare driver, reading only", [sys.executable, HERE / "database_floor.py", _text(url)])
    lakeward_run = ours("Lakeward", url, "orders", digest("Lakeward", "data/warehouse.duckdb", "orders"))
    race(title, [lakeward_run, *peers, floor], settings)

    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        expected = connection.execute(sqlalchemy.text(f"{_LAST_PLACES} FROM orders")).scalar_one()
    changed = [name for name, total in rates.items() if total != expected]
    print(f"\nChanged the last places of a decimal(18,12): {', '.join(changed) or 'nobody'}.")
    if "Lakeward" in changed:
        raise SystemExit("Lakeward must keep every value.")


def main() -> None:
    settings = options(__doc__)
    large, medium, tenth = (max(int(rows * settings.scale), 1000) for rows in (10_000_000, 2_000_000, 1_000_000))
    with servers.postgres() as url:
        create_tables(url, {"orders": large, "tenth": tenth} | {f"small_{n}": 100 for n in range(SMALL_TABLES)})
        against_dlt(f"PostgreSQL, {large:,} rows", url, settings)
        race(f"PostgreSQL, {tenth:,} rows", [ours("Lakeward", url, "tenth")], settings)
        many = [ours("1 table", url, "small_0"), ours(f"{SMALL_TABLES} tables", url, "small_*")]
        race("PostgreSQL, tables of 100 rows", many, settings)
    with servers.mariadb() as url:
        create_tables(url, {"orders": medium})
        against_dlt(f"MariaDB, {medium:,} rows", url, settings)
    with scratch() as folder:
        url = sqlalchemy.URL.create("sqlite", database=str(folder / "shop.db"))
        create_tables(url, {"orders": medium})
        against_dlt(f"SQLite, {medium:,} rows", url, settings)


if __name__ == "__main__":
    main()
