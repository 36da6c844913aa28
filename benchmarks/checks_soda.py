"""Run a suite's column and table checks as a Soda contract, on DuckDB. Needs Soda's environment, not Lakeward's.

Usage: checks_soda.py DATABASE SUITE.json OUTPUT.json
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from soda_core.contracts import verify_contract_locally

CONDITIONS = {
    "equal_to": "must_be",
    "geq_to": "must_be_greater_than_or_equal",
    "leq_to": "must_be_less_than_or_equal",
}


def column_check(column: str, measure: str, conditions: dict[str, Any]) -> dict[str, Any]:
    threshold = {CONDITIONS[name]: bound for name, bound in conditions.items()}
    kind, arguments = {
        "null_check": ("missing", {}),
        "unique_check": ("duplicate", {}),
        # Soda has no distinct check. Spelt exactly as its duplicate check spells it, DuckDB computes the two once.
        "distinct_check": (
            "metric",
            {"expression": f'COUNT(DISTINCT(CASE WHEN NOT("{column}" IS NULL) THEN "{column}" END))'},
        ),
        "min": ("aggregate", {"function": "min"}),
        "max": ("aggregate", {"function": "max"}),
    }[measure]
    return {kind: {"qualifier": measure, "threshold": threshold, **arguments}}


def table_check(name: str, statement: str) -> dict[str, Any]:
    if "(" in statement:
        return {"metric": {"qualifier": name, "expression": f"({statement})::INT", "threshold": {"must_be": 1}}}
    return {"failed_rows": {"qualifier": name, "expression": f"NOT ({statement})"}}


def main(database: str, suite: str, output: str) -> None:
    columns, table = json.loads(Path(suite).read_text())["checks"]
    contract = {
        "dataset": f"benchmark/main/{table['table']}",
        "columns": [
            {"name": column, "checks": [column_check(column, *rule) for rule in rules.items()]}
            for column, rules in columns["column_mapping"].items()
        ],
        "checks": [table_check(name, check["check_statement"]) for name, check in table["checks"].items()],
    }
    source = {"type": "duckdb", "name": "benchmark", "connection": {"database": database, "read_only": True}}
    contract_path, source_path = Path(output).with_name("contract.yml"), Path(output).with_name("source.yml")
    contract_path.write_text(json.dumps(contract))
    source_path.write_text(json.dumps(source))

    started = time.perf_counter()
    session = verify_contract_locally(data_source_file_path=str(source_path), contract_file_path=str(contract_path))
    seconds = time.perf_counter() - started
    results = session.contract_verification_results[0].check_results
    verdicts = {number: result.outcome.name.lower() for number, result in enumerate(results)}
    Path(output).write_text(json.dumps({"verdicts": verdicts, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
