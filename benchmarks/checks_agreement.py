"""Put generated checks through Airflow's operators and through Lakeward, and account for every disagreement.

It exits with 1 if a disagreement is not one that the table in docs/checks.md lists.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from random import Random

import duckdb

from benchmarks import harness
from benchmarks.checks_cases import COLUMNS, DAY, Case, generate
from blocks.sql import literals
from blocks.warehouse.embedded import EmbeddedWarehouse
from flows.engine.checks import read_suite, run_checks

HERE = Path(__file__).parent
SAME_DUCKDB = f"duckdb=={duckdb.__version__}"
# Airflow's verdict, then Lakeward's, that each difference can explain.
STRICTER, KINDER, DECIDED = ("passed", "failed"), ("failed", "passed"), ("crashed", "failed")
EXPLAINS = {
    "No rows": {STRICTER, DECIDED},
    "Only NULLs": {STRICTER},
    "One day is zero": {STRICTER},
    "Both days are zero": {KINDER},
    "Negative metrics": {STRICTER},
    "OR in a clause": {STRICTER, KINDER},
    "Edge of a tolerance": {STRICTER, KINDER},
    "NULL at a threshold": {DECIDED},
}


def airflow(database: Path, suite: Path) -> harness.Contender:
    """It leaves its verdicts in `results.json`."""
    python = harness.peer_python(
        "airflow", "apache-airflow-core==3.4.1", "apache-airflow-providers-common-sql==3.2.1", SAME_DUCKDB
    )
    settings = {"AIRFLOW_HOME": str(harness.TOOLS / "airflow-home"), "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
    command = [python, "-P", HERE / "checks_airflow.py", database, suite, DAY, "results.json"]
    return harness.Contender("Airflow", command, settings)


def write_tables(path: Path, cases: list[Case]) -> None:
    with duckdb.connect(path) as connection:
        connection.begin()
        for case in cases:
            connection.execute(f"CREATE TABLE {case.entry['name']} ({COLUMNS})")
            if rows := ", ".join(f"({', '.join(literals(row, 'duckdb'))})" for row in case.rows):
                connection.execute(f"INSERT INTO {case.entry['name']} VALUES {rows}")
        connection.commit()


def both_verdicts(cases: list[Case], folder: Path) -> dict[str, tuple[str, str]]:
    database, suite, output = folder / "cases.duckdb", folder / "suite.json", folder / "results.json"
    write_tables(database, cases)
    suite.write_text(json.dumps({"checks": [case.entry for case in cases]}))
    harness.run_in(folder, airflow(database, suite))
    ours = dict.fromkeys((case.entry["name"] for case in cases), "passed")
    for result in run_checks(read_suite(suite), EmbeddedWarehouse(database), day=DAY):
        if result.status != "passed":
            ours[result.name.partition(".")[0]] = result.status
    return {name: (theirs, ours[name]) for name, theirs in json.loads(output.read_text())["verdicts"].items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    random = Random(options.seed)
    cases = [generate(f"case_{number}", random) for number in range(options.cases)]
    with harness.scratch() as folder:
        verdicts = both_verdicts(cases, folder)

    manual = (HERE.parent / "docs" / "checks.md").read_text()
    tally: Counter[str] = Counter()
    for case in cases:
        theirs, ours = pair = verdicts[case.entry["name"]]
        listed = [
            name for name in EXPLAINS if name in case.differences and pair in EXPLAINS[name] and f"| {name}" in manual
        ]
        if theirs == ours:
            tally[f"agreed: {ours}"] += 1
        elif listed:
            tally[f"differed: {listed[0]} (Airflow {theirs}, Lakeward {ours})"] += 1
        else:
            tally["unexplained"] += 1
            print(f"Airflow {theirs}, Lakeward {ours}: {case}")
    for outcome, count in sorted(tally.items()):
        print(f"{count:6}  {outcome}")
    print(f"{len(cases):6}  cases, {tally['unexplained']} unexplained")
    return int(tally["unexplained"] > 0)


if __name__ == "__main__":
    sys.exit(main())
