"""Ad Manager: a report file against DuckDB's own CSV-to-table, and the REST API against Google's Python client."""

import argparse
import json
import sys
from collections.abc import Callable
from datetime import date
from pathlib import Path

import duckdb
import msgspec
from google.ads.admanager_v1 import ReportDefinition

from benchmarks.harness import EMPTY_FLOW, ROOT, Contender, lakeward, options, race, scratch
from blocks.stand_ins.server import serve
from flows.ad_manager.reports import BUILT_IN
from flows.ad_manager.stand_in import NETWORK_CODE, AdManagerStandIn, sample_rows
from flows.engine.day_runs import days_between

FILE_ROWS, FILE_DAYS = 5_000_000, 100
REST_ROWS, FIRST, LAST = 1_000_000, date(2025, 3, 1), date(2025, 3, 10)

REPORT = """
    SELECT DATE '2025-01-01' + (i * $days // $rows)::INT AS "Dimension.DATE",
        21000000000 + i % 500 AS "Dimension.AD_UNIT_ID",
        'Site section ' || i % 500 AS "Dimension.AD_UNIT_NAME",
        5000000000 + i // 500 % 100 AS "Dimension.LINE_ITEM_ID",
        'Country ' || hash(i) % 200 AS "Dimension.COUNTRY_NAME",
        hash(i, 1) % 100000 AS "Column.AD_SERVER_IMPRESSIONS",
        hash(i, 2) % 500 AS "Column.AD_SERVER_CLICKS",
        hash(i, 3) % 1000 / 10000 AS "Column.AD_SERVER_CTR",
        hash(i, 4) % 200000000 AS "Column.AD_SERVER_ALL_REVENUE"
    FROM range($rows) AS t(i)"""
# As a report sorted by ad unit comes: a year's days in every block, with quoted names and missing values.
UNTIDY_REPORT = f"""
    SELECT * REPLACE (
        DATE '2025-01-01' + (hash("Column.AD_SERVER_ALL_REVENUE") % 365)::INT AS "Dimension.DATE",
        'Café, "section" ' || "Column.AD_SERVER_IMPRESSIONS" // 2 AS "Dimension.AD_UNIT_NAME",
        if("Column.AD_SERVER_CLICKS" < 70, 'N/A', "Column.AD_SERVER_CTR"::TEXT) AS "Column.AD_SERVER_CTR")
    FROM ({REPORT})"""
DUCKDB_LOAD = """
import duckdb, sys
duckdb.connect("peer.duckdb").execute("CREATE TABLE t AS FROM read_csv(?)", sys.argv[1:]).close()
"""


def sums(database: str, table: str, *columns: str) -> Callable[[Path], list[int]]:
    def read(folder: Path) -> list[int]:
        with duckdb.connect(folder / database, read_only=True) as connection:
            totals = ", ".join(f"sum({column})" for column in columns)
            return [int(total) for total in connection.sql(f"SELECT count(*), {totals} FROM {table}").fetchall()[0]]

    return read


def our_sums(clicks: str, revenue: str) -> Callable[[Path], list[int]]:
    return sums("data/warehouse.duckdb", "ad_manager_daily", "ad_unit_id", clicks, f"{revenue} * 1000000")


def race_files(settings: argparse.Namespace) -> None:
    rows = int(FILE_ROWS * settings.scale)
    columns = ('"Dimension.AD_UNIT_ID"', '"Column.AD_SERVER_CLICKS"', '"Column.AD_SERVER_ALL_REVENUE"')
    for name, report in (("report.csv", REPORT), ("report.csv.gz", REPORT), ("untidy.csv", UNTIDY_REPORT)):
        with scratch() as folder:
            path = folder / name
            duckdb.sql(report, params={"rows": rows, "days": FILE_DAYS}).write_csv(str(path))
            contenders = [
                Contender(
                    "Lakeward",
                    lakeward("ad_manager", "--file", path),
                    result=our_sums("ad_server_clicks", "ad_server_revenue"),
                ),
                Contender(
                    "DuckDB", [sys.executable, "-c", DUCKDB_LOAD, path], result=sums("peer.duckdb", "t", *columns)
                ),
                Contender("Prefect's start-up", [sys.executable, "-c", EMPTY_FLOW]),
            ]
            ours, peer, start_up = race(f"Ad Manager: {name}, {rows:,} rows", contenders, settings).values()
        print(
            f"\nPrefect's start-up aside, Lakeward takes {(ours.wall - start_up.wall) / peer.wall:.2f}x DuckDB's time "
            f"(target: at most 2x), in {ours.megabytes:.0f} MB (target: under 700)."
        )


def race_rest(settings: argparse.Namespace) -> None:
    days, fields = days_between(FIRST, LAST), BUILT_IN["daily"].fields()
    each_day = int(REST_ROWS * settings.scale) // len(days)
    # Encoded beforehand, so that the stand-in takes next to no CPU from either side.
    rows = {day: [msgspec.Raw(msgspec.json.encode(row)) for row in sample_rows(day, fields, each_day)] for day in days}
    api = AdManagerStandIn(
        rows=lambda day, _: rows[day],
        enum_names={
            "dimension": {member.value: member.name for member in ReportDefinition.Dimension},
            "metric": {member.value: member.name for member in ReportDefinition.Metric},
        },
    )
    with serve(api.app()) as url:
        block = {"URL": url, "NETWORK_CODE": NETWORK_CODE, "REQUESTS_PER_SECOND": "0"}
        contenders = [
            Contender(
                "Lakeward, into the lake and the warehouse",
                lakeward("ad_manager", "--start", FIRST, "--end", LAST),
                {f"LAKEWARD_AD_MANAGER_{name}": value for name, value in block.items()},
                result=our_sums("clicks", "revenue"),
            ),
            Contender(
                "google-ads-admanager, into Arrow",
                [sys.executable, ROOT / "benchmarks" / "ad_manager_google.py", url, NETWORK_CODE, FIRST, LAST],
                result=lambda folder: json.loads((folder / "result.json").read_text()),
                once=True,
            ),
        ]
        race(f"Ad Manager: REST, {each_day * len(days):,} rows (target: 2x)", contenders, settings)


if __name__ == "__main__":
    chosen = options(__doc__)
    race_files(chosen)
    race_rest(chosen)
