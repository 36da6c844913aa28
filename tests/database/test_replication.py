"""What happens to a copy in the weeks after its first load."""

import hmac
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq
import pytest

from blocks.database.snapshot import Snapshot
from blocks.warehouse import Ledger
from blocks.warehouse.embedded import EmbeddedWarehouse
from tests.database.test_flow import ago, events
from tests.database.test_readers import NUMBERS

BY_TIME = {"time_column": "at"}
OLD = "2026-01-01 00:30:00"


@pytest.fixture
def live(sql):
    return lambda: [id for (id,) in sql("SELECT id FROM events WHERE _deleted_at IS NULL ORDER BY id")]


@pytest.fixture
def rows_read(monkeypatch):
    """The sizes of the batches that the database has sent."""
    sizes, read = [], Snapshot.read

    def counted(*arguments):
        for index, batch in read(*arguments):
            sizes.append(len(batch))
            yield index, batch

    monkeypatch.setattr(Snapshot, "read", counted)
    return sizes


def data_files(data_dir):
    return set(data_dir.glob("lake/tables/*/*/*"))


def everything_stored(data_dir):
    files = [file for file in data_dir.rglob("*") if file.is_file()]
    decoded = (str(pq.ParquetFile(file).read().to_pylist()).encode() for file in files if file.suffix == ".parquet")
    return b"".join([*(file.read_bytes() for file in files), *decoded])


@pytest.mark.parametrize("zone", ["America/New_York", "America/Los_Angeles", "Asia/Tokyo"])
def test_rows_stamped_in_another_zone_arrive_even_with_no_time_to_compare(sqlite, load, live, zone):
    events(sqlite, OLD)
    load(sqlite, "events", **BY_TIME, compare_seconds=0)
    sqlite.run(f"INSERT INTO events VALUES (2, '{datetime.now(ZoneInfo(zone)):%Y-%m-%d %H:%M:%S}', '')")
    load(sqlite, "events")
    assert live() == [1, 2]


def test_late_and_moved_rows_are_found(sqlite, load, live, sql):
    events(sqlite, OLD, None, ago(minutes=5))
    load(sqlite, "events", **BY_TIME)
    sqlite.run(
        f"INSERT INTO events VALUES (4, '{ago(hours=5)}', ''), (5, '{ago(days=400)}', '')",
        f"UPDATE events SET at = '{ago(hours=6)}' WHERE id IN (2, 3)",
    )
    assert load(sqlite, "events").changes == {"events": {"added": 2, "changed": 2, "removed": 0}}
    assert live() == [1, 2, 3, 4, 5]
    assert sql("SELECT count(*), count(DISTINCT events.at) FROM events WHERE id IN (2, 3)") == [(2, 1)]


def test_a_row_that_moves_where_no_time_is_left_to_look_stays_until_it_is_found(
    sqlite, load, live, sql, data_dir, monkeypatch
):
    monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 1)
    events(sqlite, OLD, ago(days=9), ago(days=8), ago(minutes=5), ago(minutes=4))
    load(sqlite, "events", **BY_TIME)
    first = Ledger(EmbeddedWarehouse(data_dir / "warehouse.duckdb")).state("events").compared_since
    sqlite.run(f"UPDATE events SET at = '{OLD}' WHERE id = 4", "DELETE FROM events WHERE id = 5")
    assert "compare_seconds ran out" in load(sqlite, "events", compare_seconds=0).as_text()
    assert live() == [1, 2, 3, 4]
    assert Ledger(EmbeddedWarehouse(data_dir / "warehouse.duckdb")).state("events").compared_since == first
    sqlite.run("DELETE FROM events WHERE id = 4")
    load(sqlite, "events", compare_seconds=30)
    assert live() == [1, 2, 3]
    assert Ledger(EmbeddedWarehouse(data_dir / "warehouse.duckdb")).state("events").compared_since > first


def test_short_comparisons_take_the_ranges_in_turn(sqlite, load, sql, monkeypatch):
    monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 1)
    events(sqlite, *(ago(days=days) for days in (9, 8, 7, 6)))
    load(sqlite, "events", **BY_TIME, compare_seconds=1e-9)
    sqlite.run("UPDATE events SET note = 'new'")
    assert [load(sqlite, "events").changes["events"]["changed"] for _ in range(3)] == [2, 1, 1]
    assert sql("SELECT DISTINCT note FROM events") == [("new",)]


def test_a_merge_marks_hard_deletes_and_withdrawn_consent_until_told_to_remove_them(sqlite, load, live, sql):
    events(sqlite, OLD, OLD, ago(minutes=5), OLD)
    load(sqlite, "events", **BY_TIME, merge=True, query_template="SELECT * FROM {table_name} WHERE note <> 'no'")
    sqlite.run("DELETE FROM events WHERE id = 3", "UPDATE events SET note = 'no' WHERE id = 2")
    assert load(sqlite, "events").changes == {"events": {"added": 0, "changed": 0, "removed": 2}}
    assert (live(), sql("SELECT count(*) FROM events")) == ([1, 4], [(4,)])
    sqlite.run(f"INSERT INTO events VALUES (3, '{OLD}', 'back')")
    load(sqlite, "events", deletes="remove")
    assert sql("SELECT id, note FROM events ORDER BY id") == [(1, "old"), (3, "back"), (4, "old")]


def test_rows_without_a_key_stay_but_are_not_doubled(sqlite, load, sql):
    events(sqlite, OLD, "2026-01-02 00:00:00", key="")
    load(sqlite, "events", **BY_TIME)
    sqlite.run(
        "DELETE FROM events WHERE id = 1", "UPDATE events SET note = 'new'", "ALTER TABLE events ADD n DEFAULT 7"
    )
    assert "no longer has 1 of its rows. They stay" in load(sqlite, "events").as_text()
    assert sql("SELECT id, note, n FROM events ORDER BY id") == [(1, "old", None), (2, "new", 7)]


def test_a_key_that_is_respelt_under_a_collation_is_there_once(sqlite, load, sql):
    sqlite.run(
        "CREATE TABLE people (email text COLLATE NOCASE PRIMARY KEY, at datetime)",
        f"INSERT INTO people VALUES ('Ann@example.com', '{OLD}'), ('bo@example.com', '{OLD}')",
    )
    load(sqlite, "people", **BY_TIME, merge=True)
    sqlite.run("UPDATE people SET email = lower(email)", "DELETE FROM people WHERE email LIKE 'bo%'")
    load(sqlite, "people")
    expected = [("ann@example.com", False), ("bo@example.com", True)]
    assert sql("SELECT email, _deleted_at NOTNULL FROM people ORDER BY 1") == expected


def test_a_key_that_turns_up_twice_in_distant_ranges_is_held(sqlite, load, sql, monkeypatch):
    monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 1)
    events(sqlite, OLD, ago(days=9), ago(days=8), key="")
    load(sqlite, "events", **BY_TIME, keys=["id"])
    sqlite.run(f"INSERT INTO events VALUES (1, '{ago(minutes=1)}', 'twin')")
    assert "not unique" in load(sqlite, "events", fails=True).problems[0]
    assert sql("SELECT DISTINCT note FROM events") == [("old",)]


def test_a_table_that_gets_its_first_key(sqlite, load, sql):
    sqlite.run("CREATE TABLE t (note text)", "INSERT INTO t VALUES ('a'), ('b')")
    load(sqlite, "t")
    sqlite.run("DROP TABLE t", "CREATE TABLE t (note text, id integer PRIMARY KEY)", "INSERT INTO t VALUES ('a', 1)")
    load(sqlite, "t")
    assert sql("FROM t") == [("a", 1)]


def test_checks_judge_whole_partitions_and_a_held_change_arrives_once_mended(sqlite, load, sql, monkeypatch):
    monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 1)
    events(sqlite, *[OLD] * 5)
    statements = "{n: {check_statement: count(*) = 5}, ok: {check_statement: note <> 'bad'}}"
    load(sqlite, "events", checks=f"checks: [{{name: c, kind: table, table: events, checks: {statements}}}]")
    sqlite.run("UPDATE events SET note = 'bad' WHERE id = 1", "UPDATE events SET note = 'new' WHERE id = 5")
    load(sqlite, "events", fails=True)
    assert sql("SELECT DISTINCT note FROM events") == [("old",)]
    sqlite.run("UPDATE events SET note = 'old' WHERE id = 1")
    load(sqlite, "events")
    assert sql("SELECT id FROM events WHERE note <> 'old'") == [(5,)]


@pytest.mark.server
@pytest.mark.parametrize("settings", [{}, BY_TIME])
def test_migrations(postgres, load, sql, settings, data_dir):
    postgres.run(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamp, price numeric(8,2), gone text, name text, code int)",
        f"INSERT INTO t VALUES (1, '{OLD}', 1.25, 'kept', 'a', 7)",
    )
    load(postgres, "t", **settings)
    postgres.run(
        "ALTER TABLE t ALTER id TYPE bigint, ALTER price TYPE numeric(12,4), ALTER code TYPE text, DROP gone",
        "ALTER TABLE t RENAME name TO title",
        f"INSERT INTO t VALUES (5000000000, '{OLD}', 1.2345, 'b', 'x')",
    )
    refusal = load(postgres, "t", on_schema_change="fail", fails=True).problems[0]
    assert "--on-schema-change migrate" in refusal
    assert not load(postgres, "t").warnings
    expected = [(1, Decimal("1.25"), "a", "7"), (5_000_000_000, Decimal("1.2345"), "b", "x")]
    for _ in range(2):
        assert sql("SELECT id, price, title, code FROM t ORDER BY id") == expected
        if settings:
            assert sql("SELECT gone, name FROM t ORDER BY id") == [("kept", "a"), (None, None)]
        else:
            assert [column[0] for column in sql("DESCRIBE t")] == ["id", "at", "price", "code", "title"]
        (data_dir / "warehouse.duckdb").unlink()
        load(postgres, "t", rebuild=True)

    postgres.run("ALTER TABLE t ALTER code TYPE int USING length(code), ALTER price TYPE float8")
    assert load(postgres, "t", fails=True).problems[0].endswith("--redefine")
    assert sql("SELECT id, price, title, code FROM t ORDER BY id") == expected
    load(postgres, "t", **settings, redefine=True)
    assert sql("SELECT price, code FROM t ORDER BY id") == [(1.25, 1), (1.2345, 1)]


@pytest.mark.parametrize("unit", [1, 1000, 10**9])
def test_a_unix_time_keeps_its_value_and_gets_a_time(shop, load, sql, unit):
    moment = datetime(2026, 1, 1, 0, 30, tzinfo=UTC)
    ticks = int(moment.timestamp()) * unit
    shop.run("CREATE TABLE t (id integer PRIMARY KEY, at bigint)", f"INSERT INTO t VALUES (1, {ticks}), (2, NULL)")
    shop.run(f"INSERT INTO t VALUES (3, {ticks + 3600 * unit})")
    load(shop, "t", **BY_TIME, start=moment, end=moment + timedelta(hours=1))
    assert sql("SELECT id, t.at, _time FROM t ORDER BY id") == [(1, ticks, moment), (2, None, None)]


def test_only_what_has_changed_is_written(shop, load, sql, data_dir, rows_read, monkeypatch):
    monkeypatch.setattr("flows.database_tables.probes.FEWEST_ROWS", 0)
    shop.run(
        "CREATE TABLE t (id integer PRIMARY KEY, v integer)",
        f"INSERT INTO t SELECT i, 0 FROM ({NUMBERS[shop.kind].format(50_000)}) n",
    )
    load(shop, "t")
    first, is_probed = data_files(data_dir), shop.kind == "postgresql"
    rows_read.clear()
    assert not load(shop, "t").changes
    assert (data_files(data_dir), sum(rows_read)) == (first, 0 if is_probed else 50_000)
    shop.run("UPDATE t SET v = 1 WHERE id = 7", "DELETE FROM t WHERE id = 8", "INSERT INTO t VALUES (60000, 2)")
    assert load(shop, "t").changes == {"t": {"added": 1, "changed": 1, "removed": 1}}
    assert [pq.ParquetFile(file).metadata.num_rows for file in data_files(data_dir) - first] == [4]
    assert sql("SELECT count(*), sum(v) FROM t") == [(50_000, 3)]
    assert sum(rows_read) < 20_000 or not is_probed


@pytest.mark.server
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", ("fine", "(1)", 1)),
        ("ALTER TABLE t DROP n, ADD n int DEFAULT 2", ("ok", "(1)", 2)),
        ("ALTER TABLE t ALTER n TYPE int USING n + 2", ("ok", "(1)", 3)),
        ("ALTER TYPE pair ADD ATTRIBUTE b int", ("ok", "(1,)", 1)),
    ],
)
def test_changes_that_write_no_row_do_not_slip_past_the_probe(postgres, load, sql, monkeypatch, change, expected):
    monkeypatch.setattr("flows.database_tables.probes.FEWEST_ROWS", 0)
    postgres.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a int)",
        f"CREATE TABLE t AS SELECT 'ok'::mood AS m, '(1)'::{'pair' if 'pair' in change else 'text'} AS p, 1 AS n",
    )
    load(postgres, "t")
    postgres.run(change)
    load(postgres, "t")
    assert sql("FROM t") == [expected]


@pytest.mark.server
def test_values_that_duckdb_would_hash_alike_are_told_apart(postgres, load, sql):
    postgres.run(
        "CREATE TABLE t (id int PRIMARY KEY, d numeric(30,4), f float8, l int[])",
        "INSERT INTO t SELECT i, 0, 0, '{}' FROM generate_series(1, 3) i",
    )
    load(postgres, "t")
    for id, change in enumerate(("d = -0.0001", "f = '-0'", "l = NULL"), 1):
        postgres.run(f"UPDATE t SET {change} WHERE id = {id}")
        assert load(postgres, "t").changes["t"]["changed"] == 1
    assert sql("SELECT min(d), max(signbit(f)), count(l) FROM t") == [(Decimal("-0.0001"), True, 2)]


def test_history_begins_with_the_rows_of_the_moment_and_keeps_each_version(sqlite, load, sql):
    events(sqlite, OLD, OLD)
    load(sqlite, "events")
    load(sqlite, "events", history=True)
    sqlite.run("UPDATE events SET note = 'new' WHERE id = 1", "DELETE FROM events WHERE id = 2")
    load(sqlite, "events")
    first, second, gone = sql("SELECT id, note, _valid_from, _valid_to FROM events_history ORDER BY id, _valid_from")
    assert [version[:2] for version in (first, second, gone)] == [(1, "old"), (1, "new"), (2, "old")]
    assert first[2] < first[3] == second[2] == gone[3] and second[3] is None


def test_history_leaves_a_users_table_of_that_name_alone(sqlite, load, sql):
    events(sqlite, OLD)
    load(sqlite, "events")
    sql("CREATE TABLE events_history AS SELECT 'mine'")
    assert "events_history" in load(sqlite, "events", history=True, fails=True).problems[0]
    assert sql("FROM events_history") == [("mine",)]


def test_verify_shows_the_rows_that_differ_and_changes_nothing(sqlite, load, sql, data_dir):
    events(sqlite, OLD, OLD, None)
    load(sqlite, "events", **BY_TIME)
    assert "equals its source: 3 rows" in load(sqlite, "events", verify=True).as_text()
    sql("UPDATE events SET note = 'edited' WHERE id = 1")
    sqlite.run("DELETE FROM events WHERE id = 3")
    before = sql("FROM events"), sql("FROM _loads"), data_files(data_dir)
    report = load(sqlite, "events", verify=True, fails=True)
    shown = [(row["only in"], row["id"], row["note"]) for row in report.sections[0][1]]
    assert shown == [("source", 1, "old"), ("warehouse", 1, "edited"), ("warehouse", 3, "old")]
    assert (sql("FROM events"), sql("FROM _loads"), data_files(data_dir)) == before


def test_configs_for_two_databases_on_disk_and_in_the_lake(sqlite, load, sql, tmp_path, data_dir, monkeypatch):
    events(sqlite, OLD)
    sqlite.run("CREATE TABLE tmp_1 (a int)", "CREATE TABLE staff AS SELECT 1 AS id, 'x' AS password")
    for name in ("EU", "US"):
        monkeypatch.setenv(f"LAKEWARD_{name}_URL", sqlite.url)
    text = """
        database: {0}
        prefix: {0}_
        defaults: {{deletes: remove, lookback: 1d, exclude_columns: password}}
        exclude: ["TMP_*"]
        tables:
          "*":
          events: {{time_column: at}}
    """
    (tmp_path / "eu.yaml").write_text(text.format("eu") + "#" * 6000)
    load(sqlite, config=str(tmp_path / "eu.yaml"))
    (data_dir / "lake" / "us.yaml").write_text(text.format("us"))
    monkeypatch.setenv("LAKEWARD_DATABASE_TABLES", "us.yaml")
    load(sqlite)
    assert [name for (name,) in sql("SHOW TABLES") if name[0] != "_"] == "eu_events eu_staff us_events us_staff".split()
    assert sql("FROM us_staff") == [(1,)]


@pytest.mark.parametrize("loaded_before", [False, True])
@pytest.mark.slow
def test_personal_columns_reach_nothing_in_the_clear(sqlite, load, sql, data_dir, monkeypatch, loaded_before):
    sqlite.run(
        "CREATE TABLE staff (id integer PRIMARY KEY, at datetime, email text, password text)",
        f"INSERT INTO staff VALUES (1, '{OLD}', 'ann@example.com', 'hunter2'), (2, '{OLD}', 'bo@example.com', 'x')",
    )
    settings = {**BY_TIME, "history": True, "path_template": "copies/{table_name}/{interval_end}.csv"}
    if loaded_before:
        load(sqlite, "staff", **settings)
        sqlite.run("DELETE FROM staff WHERE id = 2")
        load(sqlite, "staff")
        assert b"hunter2" in everything_stored(data_dir)
    assert "hash_key" in load(sqlite, "staff", hash_columns=["email"], fails=True).problems[0]
    monkeypatch.setenv("LAKEWARD_TRANSACTION_DB_HASH_KEY", "a secret")
    assert "password" in load(sqlite, "staff", exclude_columns=["pasword"], fails=True).problems[0]
    load(sqlite, "staff", **settings, exclude_columns=["PASSWORD"], hash_columns=["email"])
    sqlite.run("ALTER TABLE staff ADD pin text DEFAULT 'pin-1234'", "ALTER TABLE staff ADD team text DEFAULT 'data'")
    load(sqlite, "staff", exclude_columns=["pin"])
    digests = [(hmac.digest(b"a secret", email, "sha256").hex(),) for email in (b"ann@example.com", b"bo@example.com")]
    for _ in range(2):
        stored = everything_stored(data_dir)
        assert not [text for text in (b"hunter2", b"@example.com", b"pin-1234", b"a secret") if text in stored]
        assert sql("SELECT email FROM staff ORDER BY id") == digests
        assert sql("SELECT team FROM staff WHERE id = 1") == [("data",)]
        (data_dir / "warehouse.duckdb").unlink()
        load(sqlite, "staff", rebuild=True)


@pytest.mark.parametrize("setting", ["exclude_columns", "hash_columns"])
def test_a_hidden_column_that_is_renamed_does_not_arrive(sqlite, load, sql, data_dir, monkeypatch, setting):
    monkeypatch.setenv("LAKEWARD_TRANSACTION_DB_HASH_KEY", "a secret")
    sqlite.run("CREATE TABLE staff AS SELECT 1 AS id, 'hunter2' AS password")
    load(sqlite, "staff", **{setting: ["password"]})
    sqlite.run("ALTER TABLE staff RENAME password TO passphrase", "UPDATE staff SET id = 2")
    assert "password is gone, and passphrase is new" in load(sqlite, "staff", fails=True).problems[0]
    load(sqlite, "staff", **{setting: ["passphrase"]})
    assert sql("SELECT id FROM staff") == [(2,)]
    assert b"hunter2" not in everything_stored(data_dir)


def test_a_column_that_may_not_be_read_can_be_excluded_but_not_misspelt(server, load, sql):
    server.run("CREATE TABLE staff (id integer, password text, pin text)", "INSERT INTO staff VALUES (1, 'x', 'y')")
    with server.user("SELECT (id, pin) ON staff") as reader:
        if server.kind == "postgresql":
            assert '"pn"' in load(reader, "staff", exclude_columns=["password", "pn"], fails=True).problems[0]
        load(reader, "staff", exclude_columns=["password", "pin"])
    assert sql("FROM staff") == [(1,)]


def test_an_erasure_that_is_killed_is_finished_by_the_next_run(sqlite, load, data_dir, monkeypatch):
    sqlite.run("CREATE TABLE staff AS SELECT 1 AS id, 'hunter2' AS password")
    load(sqlite, "staff")
    with monkeypatch.context() as patches:
        patches.setattr("flows.engine.publishing.migration.erase_past", Mock(side_effect=OSError("killed")))
        load(sqlite, "staff", exclude_columns=["password"], fails=True)
    load(sqlite, "staff")
    assert b"hunter2" not in everything_stored(data_dir)


def test_checks_do_not_hold_the_lack_of_undated_and_future_rows(sqlite, load, sql):
    events(sqlite, ago(seconds=0))
    checks = "checks: [{name: c, kind: table, table: events, checks: {ok: {check_statement: id > 0}}}]"
    load(sqlite, "events", **BY_TIME, interval="36500d", start=datetime(2026, 1, 1), checks=checks)
    assert sql("SELECT id FROM events") == [(1,)]


def test_lost_digests_only_cost_a_read(sqlite, load, sql, data_dir):
    events(sqlite, OLD, ago(days=3))
    load(sqlite, "events", **BY_TIME)
    digests = data_dir / "lake/_digests/events.json"
    for harm in (digests.unlink, lambda: digests.write_text(json.dumps({"pieces": 1}))):
        harm()
        sqlite.run("UPDATE events SET note = note || '!' WHERE id = 1")
        assert load(sqlite, "events").changes == {"events": {"added": 0, "changed": 1, "removed": 0}}
    assert sql("SELECT note FROM events ORDER BY id") == [("old!!",), ("old",)]


@pytest.mark.server
def test_the_server_shares_a_probe_among_its_workers(postgres, load, monkeypatch):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t SELECT generate_series(1, 400000)", "ANALYZE t")
    load(postgres, "t")
    asked, query = [], Snapshot.query
    monkeypatch.setattr(Snapshot, "query", lambda snapshot, sql: asked.append(sql) or query(snapshot, sql))
    load(postgres, "t")
    (probe,) = (sql for sql in asked if "width_bucket" in sql)
    assert "Parallel Seq Scan" in str(postgres.run(f"EXPLAIN {probe}"))
