"""Changes that are scattered over a large table: only their neighbours are compared, and the copy stays exact."""

import json
from collections import Counter
from datetime import datetime, timedelta
from random import Random
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from blocks.database.snapshot import Snapshot
from blocks.warehouse import Partition
from flows.engine.fetching.tally import Tally
from flows.engine.publishing.patching import Patching
from flows.maintenance.forget.flow import forget
from flows.maintenance.restore.flow import restore
from tests.database.test_drift import plain
from tests.database.test_flow import WALL_TIME
from tests.database.test_replication import everything_stored, rows_read  # noqa: F401

ROWS = 600
LETTERS = "aAz'\\\"é名 /%😀"
# Each table's key, and its settings.
TABLES = {
    "by_id": ("id", {"history": True}),
    "by_wide_id": ("wide", {}),
    "by_name": ("name", {}),
    "by_uuid": ("ref", {}),
    "keyless": (None, {"exclude_columns": ["id", "wide", "n"]}),
    "by_time": ("name", {"time_column": "at"}),
    "by_day": ("id", {"time_column": "day", "deletes": "remove"}),
}


class Tables:
    """They all hold the same rows."""

    def __init__(self, shop, names=TABLES):
        self.shop, self.names, self.chance, self.ids = shop, names, Random(shop.kind), []
        uuid, text = ("uuid", "text") if shop.kind == "postgresql" else ("char(36)", "varchar(40)")
        columns = f"id integer, wide decimal(20,0), name {text}, ref {uuid}, at {WALL_TIME[shop.kind]}, day date"
        for table in names:
            key = f", PRIMARY KEY ({TABLES[table][0]})" if TABLES[table][0] else ""
            shop.run(f"CREATE TABLE {table} ({columns}, n integer, note varchar(9){key})")
        self.insert(range(-ROWS, ROWS, 2))

    @property
    def settings(self):
        return json.dumps({table: TABLES[table][1] for table in self.names})

    def each(self, statement):
        self.shop.run(*(statement.replace("TABLE", table, 1) for table in self.names))

    def time(self):
        at = datetime(1969, 6, 1) + timedelta(seconds=self.chance.randrange(400 * 86400))
        return ("NULL", "NULL") if self.chance.random() < 0.02 else (f"'{at}'", f"'{at:%Y-%m-%d}'")

    def insert(self, ids):
        def row(id):
            name = f"{''.join(self.chance.choices(LETTERS, k=4))}{id}".replace("'", "''")
            ref = UUID(int=self.chance.getrandbits(128))
            return f"({id}, {id * 1000}, '{name}', '{ref}', {', '.join(self.time())}, 0, '')"

        self.ids += ids
        self.each(f"INSERT INTO TABLE VALUES {', '.join(map(row, ids))}")

    def scatter(self):
        changed, moved, lost, *others = self.chance.sample(self.ids, 8)
        self.each(f"UPDATE TABLE SET note = 'n{changed}' WHERE id IN ({', '.join(map(str, [changed, *others]))})")
        self.each("UPDATE TABLE SET at = {}, day = {} WHERE id = {}".format(*self.time(), moved))
        # Now and then, whole buckets are emptied.
        last = lost + self.chance.choice([0, 0, 30])
        self.each(f"DELETE FROM TABLE WHERE id BETWEEN {lost} AND {last}")
        self.ids = [id for id in self.ids if not lost <= id <= last]
        self.insert(self.chance.sample(sorted({*range(-ROWS, ROWS)} - {*self.ids}), 2))

    def assert_copied(self, sql):
        for table in self.names:
            select = f"SELECT t.name, t.ref, t.at, t.note FROM {table} AS t"
            source = plain((name, str(ref), *rest) for name, ref, *rest in self.shop.run(select))
            assert plain(sql(select + " WHERE _deleted_at IS NULL" * (table == "by_time"))) == source, table


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 100)
    monkeypatch.setattr("flows.engine.fetching.sieve.FEWEST_ROWS", 0)
    monkeypatch.setattr("flows.engine.fetching.sieve.BUCKET_ROWS", 2)
    monkeypatch.setattr("flows.database_tables.probes.FEWEST_ROWS", 0)
    monkeypatch.setattr("blocks.database.postgres_reader._MOST_LISTED_SPANS", 12)


@pytest.fixture
def staged(monkeypatch):
    """How many rows of each table have been compared with the warehouse's."""
    counts, commit = Counter(), Patching.commit

    def counted(self, *arguments):
        counts[self._table.name] += self._job.rows.written.counts.total()
        return commit(self, *arguments)

    monkeypatch.setattr(Patching, "commit", counted)
    return counts


@pytest.mark.slow
@pytest.mark.usefixtures("small_buckets")
def test_scattered_changes_arrive_and_most_rows_are_kept_back(shop, load, sql, staged, monkeypatch, data_dir):
    tables, runs = Tables(shop), 8
    monkeypatch.setenv("LAKEWARD_DATABASE_TABLES", tables.settings)
    load(shop)
    staged.clear()
    for _ in range(runs):
        tables.scatter()
        load(shop)
        tables.assert_copied(sql)
    assert max(staged[table] for table in ("by_id", "by_day", "by_time")) < runs * ROWS / 3, staged
    assert max(staged.values()) < runs * ROWS * 2 / 3, staged
    (data_dir / "warehouse.duckdb").unlink()
    load(shop, rebuild=True)
    tables.assert_copied(sql)


@pytest.mark.usefixtures("small_buckets")
@pytest.mark.parametrize("harm", [lambda _: b"", lambda old: old], ids=["damaged", "out of date"])
def test_buckets_that_do_not_fit_the_table_hide_no_change(sqlite, load, sql, data_dir, harm):
    tables, file = Tables(sqlite, ["by_id"]), data_dir / "lake/_digests/by_id.parquet"
    load(sqlite, "by_id")
    old = file.read_bytes()
    sqlite.run("UPDATE by_id SET note = 'new' WHERE id = 50")
    load(sqlite, "by_id")
    file.write_bytes(harm(old))
    sqlite.run("UPDATE by_id SET note = '' WHERE id = 50")
    assert load(sqlite, "by_id").changes["by_id"]["changed"] == 1
    tables.assert_copied(sql)


@pytest.mark.usefixtures("small_buckets")
def test_checks_see_the_rows_that_were_kept_back_and_so_does_the_key(sqlite, load, sql):
    Tables(sqlite, ["keyless"])
    sqlite.run("UPDATE keyless SET at = datetime('2026-01-01', (id + 600) || ' seconds')")
    counted = f"{{check_statement: 'COUNT(*) IN (0, {ROWS})'}}"
    whole = f"{{name: c, kind: table, table: keyless, allow_empty: true, checks: {{all: {counted}}}}}"
    load(sqlite, "keyless", time_column="at", keys=["name"])
    sqlite.run("UPDATE keyless SET note = 'new' WHERE id = 50")
    assert load(sqlite, "keyless", checks=f"checks: [{whole}]").changes["keyless"]["changed"] == 1
    sqlite.run("UPDATE keyless SET name = (SELECT name FROM keyless WHERE id = 80) WHERE id = 50")
    assert "not unique" in load(sqlite, "keyless", fails=True).problems[0]
    assert sql("SELECT count(DISTINCT name) FROM keyless") == [(ROWS,)]


@pytest.mark.server
@pytest.mark.usefixtures("small_buckets")
@pytest.mark.parametrize("table", ["by_name", "by_uuid"])
def test_postgres_sends_only_the_piece_of_a_text_key_that_changed(postgres, load, sql, rows_read, table):  # noqa: F811
    tables = Tables(postgres, [table])
    # Its own order is not that of the code points.
    postgres.run(f'ALTER TABLE {table} ALTER name TYPE text COLLATE "und-x-icu"')
    load(postgres, table)
    rows_read.clear()
    load(postgres, table)
    assert sum(rows_read) == 0
    postgres.run(f"UPDATE {table} SET note = 'new' WHERE id = 50")
    load(postgres, table)
    assert 0 < sum(rows_read) <= 200
    tables.assert_copied(sql)


@pytest.mark.server
@pytest.mark.usefixtures("small_buckets")
def test_postgres_sends_few_whole_rows_when_every_piece_has_changed(postgres, load, sql, monkeypatch):
    tables, widths, read = Tables(postgres, ["by_day"]), Counter(), Snapshot.read
    monkeypatch.setenv("LAKEWARD_DATABASE_TABLES", tables.settings)
    load(postgres)

    def counted(*arguments):
        for index, batch in read(*arguments):
            widths[batch.num_columns] += len(batch)
            yield index, batch

    monkeypatch.setattr(Snapshot, "read", counted)
    postgres.run("UPDATE by_day SET note = 'new' WHERE id % 100 = 0")
    assert load(postgres).changes["by_day"]["changed"] == 12
    assert widths[2] > ROWS / 2 > widths[9] > 0
    # The first to meet this value is the read of the one column.
    postgres.run("UPDATE by_day SET note = '', day = CASE id WHEN 0 THEN 'infinity' ELSE day END WHERE id % 100 = 0")
    load(postgres)
    assert sql("SELECT * FROM _inexact") == [("by_day", "0", "day", "infinity")]
    tables.assert_copied(sql)


@pytest.mark.usefixtures("small_buckets")
def test_a_forgotten_key_is_not_left_as_the_bound_of_a_piece(sqlite, load, run_flow, data_dir):
    emails = ", ".join(f"('{n}@example.com')" for n in range(ROWS))
    sqlite.run(
        "CREATE TABLE people (email text PRIMARY KEY)",
        f"INSERT INTO people VALUES {emails}",
    )
    load(sqlite, "people")
    assert not run_flow(forget, "people", where="TRUE", yes=True).problems
    assert b"example.com" not in everything_stored(data_dir)


@pytest.mark.usefixtures("small_buckets")
@pytest.mark.parametrize("settings", [{}, {"time_column": "at"}], ids=["by key", "by time"])
def test_nor_is_it_left_in_an_earlier_commit(sqlite, load, sql, run_flow, data_dir, settings):
    rows = ", ".join(f"('{n}@example.com', '2026-01-01', 0)" for n in range(ROWS))
    sqlite.run(
        "CREATE TABLE people (email text PRIMARY KEY, at datetime, n integer)",
        f"INSERT INTO people VALUES {rows}, ('5-kept', '2026-01-01', 0)",
    )
    load(sqlite, "people", **settings)
    for n in (1, 2):
        sqlite.run(f"UPDATE people SET n = {n} WHERE email LIKE '5%'")
        load(sqlite, "people")
    assert not run_flow(forget, "people", where="email LIKE '%@%'", yes=True).problems
    assert b"example.com" not in everything_stored(data_dir)
    assert not run_flow(restore, "people", to="2").problems
    assert sql("SELECT email, n FROM people") == [("5-kept", 1)]


@pytest.mark.timeout(30)
def test_keys_that_are_spread_over_all_64_bits_are_tallied_quickly():
    tally = Tally([Partition.between(None, None)], pa.field("id", pa.int64()))
    for first in range(0, 1_000_000, 50_000):
        ids = pc.multiply(pa.arange(first, first + 50_000), 0x1E3779B97F4A7C15)
        tally.add(pa.record_batch({"id": ids}), ids)
    assert sum(rows for _, _, rows, _ in tally.wide_buckets()) == 1_000_000
