"""A chain of 2,000 projects and their issues, beside dlt's rest_api."""

import sys
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.harness import EMPTY_FLOW, ROOT, Contender, lakeward, options, peer_python, race, serving
from benchmarks.rest_server import ISSUES_EACH, LATENCY_SECONDS

IN_FLIGHT = 16
API = """
api: tracker
resources:
  projects:
    path: /projects
    records: data
    paginate: {cursor: meta.next, param: after}
    key: id
  issues:
    for_each: projects
    path: /projects/{projects.id}/issues
    paginate: link_header
    key: id
"""


def digest(database: str, folder: Path) -> object:
    columns = "_projects_id, id, title, body, state, locked, comments, cost, epoch(updated_at)"
    with duckdb.connect(folder / database, read_only=True) as connection:
        return connection.execute(f"SELECT count(*), bit_xor(hash({columns})) FROM issues").fetchone()


def main() -> None:
    settings = options(__doc__)
    count, python = round(2000 * settings.scale), peer_python("dlt-rest-api", "dlt[duckdb,parquet]==1.31.0")
    with serving("rest_server", count) as url:
        block = {"LAKEWARD_TRACKER_URL": url, "LAKEWARD_TRACKER_CONCURRENCY": str(IN_FLIGHT)}
        ours = Contender("Lakeward", lakeward("rest_api", API), block, result=partial(digest, "data/warehouse.duckdb"))
        modes = {"jsonl": "threads, JSON lines", "parquet": "threads, Parquet", "defaults": "its defaults"}
        peers = [
            Contender(
                f"dlt's rest_api, {title}",
                [python, ROOT / "benchmarks" / "rest_dlt.py", mode, url, IN_FLIGHT],
                result=partial(digest, "peer.duckdb"),
                once=mode == "defaults",
            )
            for mode, title in modes.items()
        ]
        empty = Contender("An empty Prefect flow, tuned as ours are", [sys.executable, "-c", EMPTY_FLOW])
        race(f"{count:,} projects x {ISSUES_EACH} issues", [ours, *peers, empty], settings)
        print(f"\nLatency alone: {count * LATENCY_SECONDS / IN_FLIGHT:.2f} s")


if __name__ == "__main__":
    main()
