"""Short lives of database tables in BigQuery. Google's analyser judges each statement when a test ends."""

# ruff: noqa: F811

from decimal import Decimal
from functools import partial

import pytest
from google.cloud import bigquery

from tests.cloud.conftest import bigquery_url, cloud, emulated, emulator_folder, gcs_url  # noqa: F401
from tests.cloud.emulators import IN_THE_CLOUD
from tests.cloud.quotas import unbounded_scans
from tests.database.test_flow import ago, events
from tests.database.test_sieve import Tables, small_buckets  # noqa: F401

pytestmark = IN_THE_CLOUD

BY_TIME = {"time_column": "at"}
OLD = "2026-01-01 00:30:00"
NOTHING_BAD = """
checks:
  - {name: c, kind: table, table: events, allow_empty: true, checks: {ok: {check_statement: note <> 'bad'}}}
"""


@pytest.fixture
def load(load, cloud, monkeypatch):
    for name, value in cloud.environment.items():
        monkeypatch.setenv(name, value)
    return partial(load, lake="data-lake")


@pytest.fixture
def sql(cloud):
    return lambda text: cloud.warehouse().query(text).rows


@pytest.fixture
def assert_exact(cloud, load, sqlite, sql):
    """The copy equals its source, a further run changes nothing, and a rebuild gives the same tables."""

    def check(*tables):
        def everything():
            return [sorted(sql(f"SELECT * FROM {table}"), key=repr) for table in tables]

        assert "equals its source" in load(sqlite, tables[0], verify=True).as_text()
        assert not load(sqlite, tables[0]).changes
        live = everything()
        cloud.client.delete_dataset(cloud.name, delete_contents=True)
        load(sqlite, tables[0], rebuild=True)
        assert everything() == live

    return check


def counts(report):
    (changes,) = report.changes.values()
    return changes["added"], changes["changed"], changes["removed"]


@pytest.mark.parametrize("key", ["id", "d, s"])
def test_a_keyed_table_with_history(sqlite, load, sql, assert_exact, key):
    # The short names are also the statements' aliases, and BigQuery partitions no window by a float such as `d`.
    sqlite.run(
        "CREATE TABLE t (id integer, s text, r date, d real, t blob, ok boolean, price decimal(8,2), opens time, "
        f"at datetime, gone text, PRIMARY KEY ({key}))",
        "INSERT INTO t SELECT value, 'k' || value, '2026-01-0' || value, value + 0.5, x'00ff', 1, 1.25, '09:30:00', "
        f"'{OLD}', 'x' FROM json_each('[1, 2, 3]')",
    )
    load(sqlite, "t", history=True)
    sqlite.run(
        "UPDATE t SET price = 2.5, t = NULL WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
        "INSERT INTO t (id, s, r, d) VALUES (4, 'k4', '2026-01-04', 4.5)",
        "ALTER TABLE t DROP gone",
    )
    assert counts(load(sqlite, "t")) == (1, 1, 1)
    rows = [(1, Decimal("2.5"), None), (3, Decimal("1.25"), b"\0\xff"), (4, None, None)]
    assert sql("SELECT id, price, x.t FROM t AS x ORDER BY id") == rows
    versions = sql("SELECT id, _valid_to IS NULL FROM t_history ORDER BY id, _valid_from")
    assert versions == [(1, False), (1, True), (2, False), (3, True), (4, True)]
    assert_exact("t", "t_history")


@pytest.mark.parametrize("settings", [{}, {**BY_TIME, "deletes": "remove"}], ids=["whole", "by time"])
def test_a_keyless_table_with_equal_rows(sqlite, load, sql, assert_exact, settings):
    events(sqlite, OLD, None, ago(minutes=5), key="")
    sqlite.run(
        *(f"ALTER TABLE events ADD {name} integer" for name in "strd"), "INSERT INTO events SELECT * FROM events"
    )
    load(sqlite, "events", **settings)
    sqlite.run(
        "DELETE FROM events WHERE rowid = 1",
        "UPDATE events SET note = NULL WHERE rowid = 2",
        "INSERT INTO events SELECT * FROM events WHERE rowid = 3",
    )
    assert counts(load(sqlite, "events")) == (2, 0, 2)
    rows = [(1, "old"), (2, None), (2, "old"), *[(3, "old")] * 3]
    assert sql("SELECT id, note FROM events ORDER BY id, note") == rows
    assert_exact("events")


def test_keyless_rows_stay_and_keep_a_dropped_column(sqlite, load, sql):
    events(sqlite, OLD, "2026-01-02 00:00:00", key="")
    load(sqlite, "events", **BY_TIME)
    sqlite.run("DELETE FROM events WHERE id = 1", "ALTER TABLE events DROP note")
    sqlite.run(f"INSERT INTO events VALUES (3, '{ago(days=2)}')")
    assert "no longer has 1 of its rows. They stay" in load(sqlite, "events").as_text()
    assert sql("SELECT id, note FROM events ORDER BY id") == [(1, "old"), (2, "old"), (3, None)]


@pytest.mark.parametrize("merge", [False, True], ids=["intervals", "merged"])
def test_late_moved_and_marked_rows(sqlite, load, sql, assert_exact, merge):
    events(sqlite, OLD, OLD, None, ago(minutes=5))
    load(sqlite, "events", **BY_TIME, merge=merge)
    sqlite.run(
        "DELETE FROM events WHERE id IN (1, 2)",
        f"UPDATE events SET at = '{ago(days=6)}' WHERE id IN (3, 4)",
        f"INSERT INTO events VALUES (5, '{ago(days=400)}', 'late')",
    )
    assert counts(load(sqlite, "events")) == (1, 2, 2)
    marks = "SELECT id, note, _deleted_at IS NOT NULL FROM events ORDER BY id"
    others = [(3, "old", False), (4, "old", False), (5, "late", False)]
    assert sql(marks) == [(1, "old", True), (2, "old", True), *others]
    sqlite.run(f"INSERT INTO events VALUES (1, '{ago(minutes=1)}', 'back')")
    load(sqlite, "events", history=True)
    assert sql(marks) == [(1, "back", False), (2, "old", True), *others]
    assert sql("SELECT id FROM events_history ORDER BY id") == [(1,), (3,), (4,), (5,)]
    assert_exact("events", "events_history")
    load(sqlite, "events", deletes="remove")
    assert sql("SELECT id FROM events ORDER BY id") == [(1,), (3,), (4,), (5,)]


def test_a_large_table_is_searched_whole_only_if_a_key_has_moved(sqlite, load, sql, emulated, monkeypatch):
    monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 1)
    monkeypatch.setattr("flows.engine.publishing.patching.LARGE_TABLE_ROWS", 1)
    sqlite.run(
        "CREATE TABLE t (id text PRIMARY KEY, at datetime, note text)",
        f"INSERT INTO t VALUES ('a', '{OLD}', ''), ('b', '{ago(days=9)}', ''), ('c', '{ago(days=8)}', '')",
    )
    load(sqlite, "t", **BY_TIME)
    sqlite.run(f"INSERT INTO t VALUES ('d', '{ago(minutes=1)}', '')")
    emulated.tap.metered()
    assert counts(load(sqlite, "t")) == (1, 0, 0)
    (scan,) = unbounded_scans(emulated.tap.queries, "t", ["at"])
    assert scan.startswith("SELECT 1 FROM") and "note" not in scan
    sqlite.run(f"UPDATE t SET at = '{ago(minutes=1)}', note = 'moved' WHERE id = 'a'")
    assert counts(load(sqlite, "t", compare_seconds=0)) == (0, 1, 0)
    assert sql("SELECT id, note FROM t ORDER BY id") == [("a", "moved"), ("b", ""), ("c", ""), ("d", "")]


@pytest.mark.usefixtures("small_buckets")
@pytest.mark.parametrize(
    "table, column", [("by_id", "id"), ("by_uuid", "ref"), ("keyless", "name"), ("by_time", "at"), ("by_day", "day")]
)
def test_a_change_scans_only_constant_ranges_and_scattered_ones_arrive(
    sqlite, load, sql, emulated, monkeypatch, table, column
):
    tables = Tables(sqlite, [table])
    monkeypatch.setenv("LAKEWARD_DATABASE_TABLES", tables.settings)
    load(sqlite)
    tables.each("UPDATE TABLE SET note = 'new' WHERE id = 50")
    emulated.tap.metered()
    load(sqlite)
    layout = emulated.warehouse().dataset.table(table)
    assert column == (layout.time_partitioning.field if layout.time_partitioning else layout.clustering_fields[0])
    assert unbounded_scans(emulated.tap.queries, table, [column, layout.clustering_fields[0]]) == []
    tables.scatter()
    load(sqlite)
    tables.assert_copied(sql)


def test_text_that_sorts_otherwise_is_not_cut_into_ranges(cloud):
    dataset = cloud.warehouse().dataset
    dataset.ensure()
    column = {"name": "name", "type": "STRING"}
    for name, columns in {"plain": [column], "folded": [{**column, "collation": "und:ci"}]}.items():
        cloud.client.create_table(bigquery.Table(dataset.table_reference(name), columns))
    assert list(map(cloud.warehouse().sorts_by_code_point, ["plain", "folded", "new"])) == [True, False, True]


@pytest.mark.parametrize("settings", [{}, BY_TIME], ids=["by key", "by time"])
def test_checks_hold_a_change_until_it_is_corrected(sqlite, load, sql, monkeypatch, settings):
    monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 1)
    events(sqlite, OLD, OLD, ago(days=3))
    load(sqlite, "events", **settings, checks=NOTHING_BAD)
    sqlite.run("UPDATE events SET note = 'bad' WHERE id = 1", "UPDATE events SET note = 'new' WHERE id = 2")
    assert "Check c" in load(sqlite, "events", fails=True).problems[0]
    assert sql("SELECT DISTINCT note FROM events") == [("old",)]
    sqlite.run("UPDATE events SET note = 'old' WHERE id = 1")
    load(sqlite, "events")
    assert sql("SELECT id FROM events WHERE note <> 'old'") == [(2,)]


def test_a_key_that_turns_up_twice_is_held(sqlite, load, sql, monkeypatch):
    monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 1)
    events(sqlite, OLD, ago(days=9), ago(days=8), key="")
    sqlite.run("ALTER TABLE events RENAME id TO s", "ALTER TABLE events RENAME at TO t")
    load(sqlite, "events", time_column="t", keys=["s"], checks=NOTHING_BAD, path_template="c/{interval_end}.csv")
    sqlite.run(f"INSERT INTO events VALUES (1, '{ago(minutes=1)}', 'twin')")
    assert "not unique" in load(sqlite, "events", fails=True).problems[0]
    assert sql("SELECT DISTINCT note FROM events") == [("old",)]


@pytest.mark.parametrize("settings", [{}, BY_TIME], ids=["by key", "by time"])
def test_columns_are_retyped_dropped_and_added(sqlite, load, sql, cloud, assert_exact, settings):
    sqlite.run(
        "CREATE TABLE t (id integer PRIMARY KEY, at datetime, price decimal(8,2), code integer, gone text)",
        f"INSERT INTO t VALUES (1, '{OLD}', 1.25, 7, 'kept')",
    )
    load(sqlite, "t", **settings, history=True)
    sqlite.run(
        "DROP TABLE t",
        "CREATE TABLE t (id integer PRIMARY KEY, at datetime, price decimal(20,12), code text, team text)",
        f"INSERT INTO t VALUES (1, '{OLD}', 1.25, '7', 'a'), (2, '{OLD}', 0.000000000125, 'x', 'b')",
    )
    assert "was migrated" in load(sqlite, "t").as_text()
    rows = [(Decimal("1.25"), "7", "a"), (Decimal("0.000000000125"), "x", "b")]
    assert sql("SELECT price, code, team FROM t ORDER BY id") == rows
    if settings:
        assert sql("SELECT gone FROM t ORDER BY id") == [("kept",), (None,)]
    else:
        assert "gone" not in cloud.warehouse().columns("t")
    assert_exact("t", "t_history")


def test_an_excluded_column_is_erased_and_a_hashed_one_converted(sqlite, load, sql, cloud, assert_exact, monkeypatch):
    monkeypatch.setenv("LAKEWARD_TRANSACTION_DB_HASH_KEY", "a secret")
    sqlite.run(
        "CREATE TABLE staff (id integer PRIMARY KEY, at datetime, email text, password text)",
        f"INSERT INTO staff VALUES (1, '{OLD}', 'ann@example.com', 'hunter2'), (2, '{OLD}', 'bo@example.com', 'x')",
    )
    load(sqlite, "staff", **BY_TIME, history=True)
    sqlite.run("DELETE FROM staff WHERE id = 2")
    load(sqlite, "staff")
    load(sqlite, "staff", exclude_columns=["password"], hash_columns=["email"])
    assert sql("SELECT LENGTH(email) FROM staff") == [(64,), (64,)]
    stored = repr([sql(f"SELECT * FROM {name}") for name in cloud.warehouse().dataset.table_names()])
    assert "hunter2" not in stored and "@example.com" not in stored
    assert_exact("staff", "staff_history")


def test_verify_shows_a_row_that_was_edited_in_the_warehouse(sqlite, load, cloud):
    events(sqlite, OLD, None)
    load(sqlite, "events", **BY_TIME)
    warehouse = cloud.warehouse()
    warehouse.execute([f"UPDATE {warehouse.relation('events')} SET note = 'edited' WHERE id = 2"])
    shown = load(sqlite, "events", verify=True, fails=True).sections[0][1]
    assert [(row["only in"], row["id"], row["note"]) for row in shown] == [
        ("source", 2, "old"),
        ("warehouse", 2, "edited"),
    ]


def test_odd_names_and_arrays(postgres, cloud, load):
    postgres.run(
        'CREATE TABLE "2026 Año.`x`" '
        '("select" integer PRIMARY KEY, "a.b" text, "a b" int[], "_FILE_at" timestamptz, "名" numeric(38,18))',
        """INSERT INTO "2026 Año.`x`" VALUES (1, 'x', '{1,NULL}', '2026-01-01Z', 0.123456789012345678)""",
    )
    load(postgres, "*", time_column="_FILE_at")
    (row,) = cloud.warehouse().query("SELECT * FROM _2026_Ano__x_").dicts()
    assert (row["select"], row["a_b"], row["a_b_2"], row["c_FILE_at"].year) == (1, "x", "{1,NULL}", 2026)
    assert str(row["Ming"]) == "0.123456789012345678"


def test_inexact_values_and_open_numbers(postgres, load, sql):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, until date, n numeric)", "INSERT INTO t VALUES (1, NULL, 0.5)")
    load(postgres, "t")
    postgres.run("INSERT INTO t VALUES (2, 'infinity', 0.000000000125)")
    load(postgres, "t")
    assert sql("SELECT n FROM t ORDER BY id") == [(Decimal("0.5"),), (Decimal("0.000000000125"),)]
    assert sql("SELECT * FROM _inexact") == [("t", "2", "until", "infinity")]
