"""Ordinary checks on small random tables, each with the documented differences from Airflow that could touch it.

Those differences are worked out from the rows alone, without the check engine.
"""

from dataclasses import dataclass, field
from datetime import date, timedelta
from fractions import Fraction
from random import Random
from typing import Any, NamedTuple

DAY = date(2024, 3, 8)
COLUMNS = "ds DATE, g VARCHAR, x INTEGER, y INTEGER"
CLAUSES = {None: "abc", "g = 'a'": "a", "g <> 'c'": "ab", "g IN ('b', 'c')": "bc", "g = 'a' OR g = 'b'": "ab"}


class Row(NamedTuple):
    ds: date
    g: str
    x: int | None
    y: int


@dataclass
class Case:
    rows: list[Row]
    entry: dict[str, Any]
    differences: set[str] = field(default_factory=set)

    def differs(self, difference: str, when: object) -> None:
        if when:
            self.differences.add(difference)


def generate(name: str, random: Random) -> Case:
    nulls, lowest = random.choice([0, 0, 0, 0.1, 0.5]), random.choice([1, 1, 1, 0, -20])
    rows = [
        Row(
            DAY - timedelta(days=random.choice([0, 0, 1, 7, 7])),
            random.choice("abc"),
            None if random.random() < nulls else random.randint(lowest, 20),
            random.randint(1, 50),
        )
        for _ in range(random.choice([0, 2, 8, 15, 15, 30, 30, 30, 60, 60]))
    ]
    kind = random.choice([_sql, _value, _threshold, _interval, _column, _column, _table])
    case = Case(rows, {"name": name, "kind": kind.__name__[1:]})
    kind(case, name, random)
    return case


def _aggregate(rows: list[Row], random: Random) -> tuple[str, int | None]:
    metric = random.choice(["COUNT(*)", "COUNT(x)", "SUM(x)", "MIN(x)", "MAX(x)"])
    return metric, _computed(metric, rows)


def _computed(metric: str, rows: list[Row]) -> int | None:
    values = [row.x for row in rows if row.x is not None]
    if metric.startswith("COUNT"):
        return len(rows if "*" in metric else values)
    return {"SUM(x)": sum, "MIN(x)": min, "MAX(x)": max}[metric](values) if values else None


def _near(value: int | None, random: Random) -> int:
    return (value or 0) + random.choice([0, 0, 0, -1, 1, -3, 3, -20, 20])


def _on_a_tolerance_edge(value: int | None, bound: int, tolerance: float) -> bool:
    return value is not None and abs(value - bound) == abs(bound) * Fraction(str(tolerance)) != 0


def _sql(case: Case, table: str, random: Random) -> None:
    cells = [_aggregate(case.rows, random) for _ in range(random.randint(1, 2))]
    selected = (random.choice([metric, f"{metric} >= {_near(value, random)}"]) for metric, value in cells)
    case.entry["sql"] = f"SELECT {', '.join(selected)} FROM {table}"


def _value(case: Case, table: str, random: Random) -> None:
    metric, value = _aggregate([row for row in case.rows if row.ds == DAY], random)
    expected = _near(value, random)
    case.entry["sql"] = f"SELECT {metric} FROM {table} WHERE ds = '{{{{ ds }}}}'"
    case.entry["pass_value"] = random.choice([expected, expected, str(expected)])
    if tolerance := random.choice([None, 0.05, 0.1, 0.5]):
        case.entry["tolerance"] = tolerance
        case.differs("Edge of a tolerance", _on_a_tolerance_edge(value, expected, tolerance))


def _threshold(case: Case, table: str, random: Random) -> None:
    metric, value = _aggregate(case.rows, random)
    low, high = sorted(_near(value, random) for _ in range(2))
    case.entry["sql"] = f"SELECT {metric} FROM {table}"
    case.entry["min_threshold"] = random.choice([low, low, f"SELECT {low}"])
    case.entry["max_threshold"] = random.choice([high, high, f"SELECT MAX(y) FROM {table}"])
    case.differs("NULL at a threshold", value is None or not case.rows)


def _interval(case: Case, table: str, random: Random) -> None:
    back, formula = random.choice([1, 7, 7]), random.choice(["max_over_min", "relative_diff"])
    limits = [1.1, 1.5, 2, 3] if formula == "max_over_min" else [0.1, 0.5, 1, 2]
    metrics = random.sample(["COUNT(*)", "SUM(x)", "MAX(x)"], random.randint(1, 2))
    case.entry |= {"table": table, "days_back": -back, "ratio_formula": formula}
    case.entry["metrics_thresholds"] = {metric: random.choice(limits) for metric in metrics}
    if random.random() < 0.4:
        case.entry["ignore_zero"] = random.choice([True, False])
    days = [[row for row in case.rows if row.ds == day] for day in (DAY, DAY - timedelta(days=back))]
    case.differs("No rows", not all(days))
    for metric in metrics:
        values = [value for rows in days if (value := _computed(metric, rows)) is not None]
        case.differs("One day is zero", values.count(0) == 1 and "ignore_zero" not in case.entry)
        case.differs("Both days are zero", values == [0, 0] and case.entry.get("ignore_zero") is False)
        case.differs("Negative metrics", any(value < 0 for value in values))


def _filtered(case: Case, inner: dict[str, Any], random: Random) -> list[Row]:
    """Perhaps give the entry and the check a clause each, and return the rows that both select."""
    clauses = [random.choice([None, None, *CLAUSES]) for _ in range(2)]
    for place, clause in zip((case.entry, inner), clauses, strict=True):
        if clause:
            place["partition_clause"] = clause
    rows = [row for row in case.rows if all(row.g in CLAUSES[clause] for clause in clauses)]
    case.differs("OR in a clause", all(clauses) and " OR " in str(clauses))
    case.differs("No rows", not rows)
    return rows


def _column(case: Case, table: str, random: Random) -> None:
    conditions: dict[str, Any] = {}
    rows = _filtered(case, conditions, random)
    values = [row.x for row in rows if row.x is not None]
    measures = {
        "null_check": len(rows) - len(values),
        "distinct_check": len(set(values)),
        "unique_check": len(values) - len(set(values)),
        "min": min(values, default=None),
        "max": max(values, default=None),
    }
    measure, value = random.choice(list(measures.items()))
    bound = _near(value, random) if measure in ("min", "max") else max(1, _near(value, random))
    if random.random() < 0.25:
        conditions[random.choice(["geq_to", "greater_than"])] = bound
        conditions[random.choice(["leq_to", "less_than"])] = bound + random.randint(1, 5)
    elif measure.endswith("_check") and random.random() < 0.4:
        conditions["equal_to"] = 0
    else:
        conditions[random.choice(["equal_to", "geq_to", "greater_than", "leq_to", "less_than"])] = bound
    if tolerance := random.choice([None, None, 0.1, 0.25]):
        bounds = [bound for bound in conditions.values() if isinstance(bound, int)]
        case.differs("Edge of a tolerance", any(_on_a_tolerance_edge(value, bound, tolerance) for bound in bounds))
        conditions["tolerance"] = tolerance
    case.entry |= {"table": table, "column_mapping": {"x": {measure: conditions}}}
    case.differs("Only NULLs", rows and not values)


def _table(case: Case, table: str, random: Random) -> None:
    check: dict[str, Any] = {}
    metric, value = _aggregate(_filtered(case, check, random), random)
    sign = random.choice(["=", ">=", "<", "<>"])
    check["check_statement"] = random.choice(
        [f"{metric} {sign} {_near(value, random)}"] * 4 + ["x > 0", "y BETWEEN 1 AND 50", "x IS NULL OR x <= y + 15"]
    )
    case.entry |= {"table": table, "checks": {"rule": check}}
