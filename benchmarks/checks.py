"""45 checks on 20M rows in DuckDB, against Airflow's operators and Soda Core."""

import json
import re
import statistics
import sys
from pathlib import Path

import duckdb

from benchmarks import harness
from benchmarks.checks_agreement import HERE, SAME_DUCKDB, airflow

ROWS = 20_000_000
# From 4 to 20M different values, in no order. `id` is a shuffle of the row numbers.
COLUMNS = {
    "id": "(i * 7919 + 13) % {rows}",
    "customer_id": "(hash(i, 1) % 1000000)::BIGINT",
    "product_id": "(hash(i, 2) % 50000)::INTEGER",
    "status": "(hash(i, 3) % 4)::INTEGER",
    "quantity": "(1 + hash(i, 4) % 100)::INTEGER",
    "price": "(hash(i, 5) % 100000 / 100)::DECIMAL(12, 2)",
    "amount": "hash(i, 6) % 1000000 / 100.0",
    "score": "hash(i, 7) % 1000 / 10.0",
}
STATEMENTS = {
    "has_rows": "COUNT(*) > 0",
    "has_revenue": "SUM(amount) > 0",
    "positive_quantity": "quantity > 0",
    "score_in_range": "score BETWEEN 0 AND 100",
    "consistent": "price * quantity >= price",
}


def write_inputs(folder: Path, rows: int) -> tuple[Path, Path]:
    database, suite = folder / "warehouse.duckdb", folder / "suite.json"
    columns = ", ".join(f"{sql.format(rows=rows)} AS {name}" for name, sql in COLUMNS.items())
    with duckdb.connect(database) as connection:
        connection.execute(f"CREATE TABLE orders AS SELECT {columns} FROM range({rows}) AS r(i)")
        distinct = connection.execute("SELECT COUNT(DISTINCT COLUMNS(*)) FROM orders").fetchall()[0]
    # Counts must be exact to pass, so agreeing on the verdicts means agreeing on the values.
    mapping = {
        name: {
            "null_check": {"equal_to": 0},
            "distinct_check": {"equal_to": count},
            "unique_check": {"equal_to": rows - count},
            "min": {"geq_to": 0},
            "max": {"leq_to": ROWS * 100},
        }
        for name, count in zip(COLUMNS, distinct, strict=True)
    }
    rules = {name: {"check_statement": sql} for name, sql in STATEMENTS.items()}
    entries = [
        {"name": "columns", "kind": "column", "table": "orders", "column_mapping": mapping},
        {"name": "rules", "kind": "table", "table": "orders", "checks": rules},
    ]
    suite.write_text(json.dumps({"checks": entries}))
    return database, suite


def outcome(folder: Path) -> tuple[list[str], float]:
    """The verdicts, and the seconds from opening the database to the last of them, as the tool's process timed it."""
    results = json.loads((folder / "results.json").read_text())
    if isinstance(results, dict):
        return list(results["verdicts"].values()), results["seconds"]
    (seconds,) = re.findall(r"Checked for .*, in ([\d.]+) s", (folder / "output.txt").read_text())[-1:]
    return [result["status"] for result in results], float(seconds)


def main() -> None:
    settings = harness.options(__doc__)
    rows = int(ROWS * settings.scale)
    soda = harness.peer_python("soda", "soda-duckdb==4.28.0", SAME_DUCKDB)
    with harness.scratch() as inputs:
        database, suite = write_inputs(inputs, rows)
        ours = [*harness.lakeward("data_checks", suite, "--json", "results.json")[:-1], inputs]
        soda_command = [soda, "-P", HERE / "checks_soda.py", database, suite, "results.json"]
        # Airflow gives one verdict for each of its two operators.
        contenders = [
            (harness.Contender("Lakeward", ours), 45),
            (airflow(database, suite), 2),
            (harness.Contender("Soda Core", soda_command), 45),
        ]
        runs: dict[str, list[tuple[float, ...]]] = {}
        for _ in range(settings.runs):
            for contender, count in contenders:
                with harness.scratch() as folder:
                    whole = harness.run_in(folder, contender)
                    verdicts, seconds = outcome(folder)
                if verdicts != ["passed"] * count:
                    sys.exit(f"{contender.name} did not pass every check: {verdicts}")
                runs.setdefault(contender.name, []).append((seconds, whole.wall, whole.cpu, whole.megabytes))

    medians = {name: [statistics.median(figures) for figures in zip(*each, strict=True)] for name, each in runs.items()}
    first = medians["Lakeward"]
    print(f"\n### 45 checks on {rows:,} rows, medians of {settings.runs}\n")
    print("| | checking s | against the first row | process wall s | against the first row | CPU s | peak MB |")
    print("|---|---|---|---|---|---|---|")
    for name, (checking, wall, cpu, megabytes) in medians.items():
        times = f"{checking:.2f} | {checking / first[0]:.2f}x | {wall:.2f} | {wall / first[1]:.2f}x"
        print(f"| {name} | {times} | {cpu:.2f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
