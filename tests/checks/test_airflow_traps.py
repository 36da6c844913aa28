"""Cases that Airflow's SQL check operators judge wrongly or not at all, each with the right verdict."""

import copy

import pytest

from blocks.errors import BadInput
from flows.engine.checks import ColumnCheck, run_checks

TODAY, BEFORE = "'2024-03-08'", "'2024-03-01'"
GROUPS = ("g VARCHAR(9), x INT", "'a', -5", "'b', 1", "'c', 2")


def interval(metric, limit, more=""):
    return f"kind: interval, table: t, metrics_thresholds: {{'{metric}': {limit}}}, {more}"


def days(before, today):
    return "ds DATE, x INT", f"{BEFORE}, {before}", f"{TODAY}, {today}"


def column(mapping, more=""):
    return f"kind: column, table: t, column_mapping: {{{mapping}}}, {more}"


def table(statement, more="", inner=""):
    return f'kind: table, table: t, checks: {{s: {{check_statement: "{statement}", {inner}}}}}, {more}'


def value(cell, expected, more=""):
    return f'kind: value, sql: "SELECT {cell}", pass_value: {expected}, {more}'


def threshold(cell, low, high):
    return f'kind: threshold, sql: "SELECT {cell}", min_threshold: {low}, max_threshold: {high}'


EMPTY_RULES = "x: {null_check: {equal_to: 0}, unique_check: {equal_to: 0}, min: {geq_to: 0}, max: {leq_to: 10}}"
NULL_RULES = "x: {unique_check: {equal_to: 0}, min: {equal_to: 0}}"
NO_ROW = "1 FROM (SELECT 1 AS x) q WHERE x = 2"
TWO_ROWS = "x FROM (SELECT 1 AS x UNION ALL SELECT 0) q ORDER BY x DESC"

# The table's columns and rows, then each entry with its statuses.
CASES = {
    "01 nothing loaded today": (
        ("ds DATE, x INT", f"{BEFORE}, 1"),
        {interval("COUNT(*)", 1.5): "failed", interval("COUNT(*)", 1.5, "allow_empty: true"): "passed"},
    ),
    "01 a metric drops to zero": (
        days(9, 0),
        {interval("SUM(x)", 1.5): "failed", interval("SUM(x)", 1.5, "ignore_zero: true"): "passed"},
    ),
    "02 the date column is a timestamp": (
        ("ds TIMESTAMP", "'2024-03-01 10:00:00'", *(f"'2024-03-08 {hour}:00:00'" for hour in (10, 11, 23))),
        {interval("COUNT(*)", 1.5): "failed", interval("COUNT(*)", 3.5): "passed"},
    ),
    "03 negative values": (days(-1, -1000), {interval("SUM(x)", 1.5): "failed", interval("SUM(x)", 1001): "passed"}),
    "03 a change of sign": (days(100, -1000), {interval("SUM(x)", 1.5): "failed", interval("SUM(x)", 99): "failed"}),
    "04 relative_diff of a negative": (
        days(-1, 1000),
        {interval("SUM(x)", 0.1, "ratio_formula: relative_diff"): "failed"},
    ),
    "06 an empty table": (
        ("x INT",),
        {
            column(EMPTY_RULES): "failed failed failed failed",
            column(EMPTY_RULES, "accept_none: true"): "failed failed failed failed",
            column(EMPTY_RULES, "allow_empty: true"): "passed passed passed passed",
        },
    ),
    "07 only NULLs": (
        ("x INT", "NULL", "NULL"),
        {column(NULL_RULES): "failed failed", column(NULL_RULES, "accept_none: true"): "passed passed"},
    ),
    "08 one anchor for two columns": (
        ("a INT, b INT", "NULL, 1"),
        {column("a: &rules {null_check: {equal_to: 0}}, b: *rules"): "failed passed"},
    ),
    "10 OR in a check's clause": (
        GROUPS,
        {column("x: {max: {leq_to: 0, partition_clause: g='b' OR g='a'}}", "partition_clause: g='c'"): "failed"},
    ),
    "12 text that spells false": (
        (),
        {f'kind: sql, sql: "SELECT {cell}"': "failed" for cell in ("'0'", "'false'", "'0.0'", "'NaN'", "''", "1, NULL")}
        | {"kind: sql, sql: \"SELECT 'ok', -1, 'true'\"": "passed"},
    ),
    "13 a bad second row": ((), {f"kind: sql, sql: SELECT {TWO_ROWS}": "failed", value(TWO_ROWS, 1): "failed"}),
    "14 digits and kinds are kept": (
        (),
        {
            value(9007199254740993, 9007199254740992): "failed",
            value(9007199254740993, 9007199254740993): "passed",
            value("'007'", "'7'"): "failed",
            value("'007'", 7): "failed",
            value("'007'", "007"): "passed",
            value(7, "'7'"): "passed",
        },
    ),
    "15 NULL is not the text None": (
        (),
        {value("'None'", "null"): "failed", value("NULL", "null"): "passed", value("NULL", "None"): "failed"},
    ),
    "16 a column beside its own average": (
        GROUPS,
        {table("x < AVG(x)"): "error", table("x < (SELECT AVG(x) FROM t)"): "failed"},
    ),
    "17 OR in the entry's clause": (
        GROUPS,
        {
            column("x: {min: {geq_to: 0, partition_clause: g='b'}}", "partition_clause: g='a' OR g='b'"): "passed",
            table("x > 0", "partition_clause: g='a' OR g='b'", "partition_clause: g='b'"): "passed",
        },
    ),
    "18 the edge of a tolerance": (
        (),
        {
            value(0.77, 0.7, "tolerance: 0.1"): "passed",
            value(0.99, 1.1, "tolerance: 0.1"): "passed",
            value(0.7701, 0.7, "tolerance: 0.1"): "failed",
        },
    ),
    "19 decimals at a threshold": (
        ("x NUMERIC(5, 2)", "0.10", "0.30"),
        {threshold("MIN(x) FROM t", 0.1, 1): "passed", threshold("MAX(x) FROM t", 0, 0.3): "passed"},
    ),
    "20 a percentage": ((), {value(105, 100, "tolerance: 10%"): "passed", value(111, 100, "tolerance: 10%"): "failed"}),
    "22 a boolean": (
        (),
        {value("1 = 1", "true"): "passed", value("1 = 2", "true"): "failed", value(2, "true"): "failed"},
    ),
    "23 zero against zero": (days(0, 0), {interval("SUM(x)", 1.5, "ignore_zero: false"): "passed"}),
    "24 a ratio at its limit": (days(10, 15), {interval("SUM(x)", 1.5): "failed", interval("SUM(x)", 1.51): "passed"}),
    "25 each measure keeps its type": (
        ("big BIGINT, f DOUBLE PRECISION, s VARCHAR(9)", "9007199254740993, 0.5, 'a'"),
        {
            column(
                "big: {max: {equal_to: 9007199254740993}}, f: {min: {equal_to: 0.5}}, "
                "s: {null_check: {equal_to: 0}, min: {equal_to: a}}"
            ): "passed passed passed passed"
        },
    ),
    "26 a tolerance around zero": (
        ("x INT", "NULL"),
        {
            value(0.01, 0, "tolerance: 0.1"): "failed",
            value(0.01, 0, "absolute_tolerance: 0.01"): "passed",
            column("x: {null_check: {equal_to: 0, absolute_tolerance: 1}}"): "passed",
        },
    ),
    "28 a column's own clause": (
        GROUPS,
        {
            column("x: {partition_clause: g <> 'a', min: {equal_to: 1}}"): "passed",
            column(
                "x: {partition_clause: g <> 'a', min: {equal_to: 1}, max: {equal_to: 1, partition_clause: x < 9}}",
                "partition_clause: g <> 'c'",
            ): "passed passed",
        },
    ),
    "29 a row statement on no rows": (
        ("x INT",),
        {
            table("x > 0"): "failed",
            table("x > 0", "allow_empty: true"): "passed",
            table("x > 0", "accept_none: true"): "passed",
        },
    ),
    "30 an ordering on no rows": (("x INT",), {column("x: {min: {greater_than: 0}}", "accept_none: false"): "failed"}),
    "31 a date beside a count": (
        days(1, 2),
        {column("ds: {null_check: {equal_to: 0}, min: {geq_to: 2024-03-01}}"): "passed passed"},
    ),
    "32 bounds of other types": (
        ("ds DATE, x NUMERIC(5, 2)", f"{TODAY}, 1.21"),
        {
            column("x: {max: {leq_to: 1.10, tolerance: '0.1'}}"): "passed",
            column("ds: {max: {less_than: 2024-03-08}}"): "failed",
            column("ds: {max: {equal_to: '{{ ds }}'}}"): "passed",
        },
    ),
    "33 awkward names and empty clauses": (
        ('x INT, "order" INT, "unit price" INT', "1, 2, 3"),
        {
            column("t.x: {max: {equal_to: 1}}, order: {max: {equal_to: 2}}"): "passed passed",
            column("unit price: {max: {equal_to: 3, partition_clause: ''}}"): "passed",
            column("x: {max: {equal_to: 1, partition_clause: null}}"): "passed",
            "kind: table, table: t, checks: {select: {check_statement: x = 1}, a b: {check_statement: x = 2}}": (
                "passed failed"
            ),
        },
    ),
    "34 NULL and text at a threshold": (
        (),
        {
            threshold("NULL", 0, 1): "failed",
            threshold(1, "SELECT NULL", 2): "failed",
            threshold(1, f"SELECT {NO_ROW}", 2): "failed",
            threshold("'10'", "SELECT '9'", 11): "passed",
        },
    ),
    "35 an open end, and a date": (
        days(1, 2),
        {
            threshold(5, "null", 5): "passed",
            threshold(5, 6, ".inf"): "failed",
            threshold("MAX(ds) FROM t", "2024-03-08", "'2024-03-09'"): "passed",
        },
    ),
    "36 a date outside its bounds": (
        days(1, 2),
        {threshold("MAX(ds) FROM t", "SELECT MIN(ds) FROM t", "2024-03-07"): "failed"},
    ),
    "38 a semicolon in a string": (
        GROUPS,
        {column("x: {max: {equal_to: 2, partition_clause: g <> ';'}}", "partition_clause: g <> 'a;b'"): "passed"},
    ),
}

REFUSED = {
    "05 days_back 0": (interval("COUNT(*)", 2, "days_back: 0"), "compares a day with itself"),
    "09 a misspelt condition": (column("x: {max: {geq_to: 0, less_then: 5}}"), "did you mean 'less_than'"),
    "11 value, tolerance 10": (value(1000, 100, "tolerance: 10"), "ambiguous"),
    "11 column, tolerance 10": (column("x: {max: {leq_to: 1, tolerance: 10}}"), "'10%'"),
    "20 a tolerance that is no number": (value(1, 1, "tolerance: some"), "must be a number"),
    "21 value, negative tolerance": (value(1, 1, "tolerance: -0.1"), "zero or more"),
    "21 column, negative tolerance": (column("x: {max: {equal_to: 1, tolerance: -0.1}}"), "zero or more"),
    "24 a ratio below 1": (interval("COUNT(*)", 1), "must be above 1"),
    "24 a difference below 0": (interval("COUNT(*)", 0, "ratio_formula: relative_diff"), "must be above 0"),
    "27 minimum above maximum": (threshold(1, 5, 2), "no value can be >= 5 and <= 2"),
    "32 a tolerance on a date": (column("x: {max: {leq_to: 2024-01-01, tolerance: 0.1}}"), "needs a numeric bound"),
    "33 no column checks": (column(""), "column_mapping"),
    "33 no table checks": ("kind: table, table: t, checks: {}", "at least 1"),
    "38 a semicolon outside a string": (table("x > 0", "partition_clause: 1 = 1; DROP TABLE t"), "one statement"),
}


@pytest.mark.parametrize("case", CASES)
def test_verdict(db, case):
    contents, expected = CASES[case]
    if contents:
        db.table(*contents)
    assert {entry: db.statuses(entry) for entry in expected} == expected


@pytest.mark.parametrize("case", REFUSED)
def test_refused_by_name_before_any_query(duck, case):
    entry, complaint = REFUSED[case]
    with pytest.raises(BadInput, match=f"Check 'c1'.*{complaint}"):
        duck.results("kind: sql, sql: SELECT 1", entry)
    assert duck.queries == []


def test_08_the_callers_mapping_is_not_written_to(duck):
    duck.table("a INT, b INT", "NULL, 1")
    shared = {"null_check": {"equal_to": 0}}
    mapping = {"a": shared, "b": shared}
    before = copy.deepcopy(mapping)
    results = run_checks([ColumnCheck(name="c", table="t", column_mapping=mapping)], duck)
    assert {result.name: result.status for result in results} == {
        "c.a.null_check": "failed",
        "c.b.null_check": "passed",
    }
    assert mapping == before


def test_12_nan_fails_every_kind(duck):
    duck.table("x DOUBLE", "'NaN'")
    entries = "kind: sql, sql: SELECT x FROM t", threshold("x FROM t", 0, ".inf"), column("x: {max: {geq_to: 0}}")
    assert duck.statuses(*entries) == "failed failed failed"


def test_33_a_quoted_column(db):
    db.table('"Unit Price" INT', "3")
    name = "`Unit Price`" if db.dialect == "mysql" else '"Unit Price"'
    assert db.statuses(column(f"'{name}': {{max: {{equal_to: 3}}}}")) == "passed"


def test_every_numbered_case_is_here():
    assert {int(case[:2]) for case in CASES | REFUSED} == set(range(1, 39)) - {37}
