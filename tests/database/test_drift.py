"""Fifty runs over tables that change at random. The judge is a plain SELECT on each side."""

import itertools
import json
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

import duckdb
import pytest
import sqlalchemy

from tests.database.test_flow import WALL_TIME

pytestmark = pytest.mark.server

RUNS = 50
BY_TIME = {"time_column": "at"}
# Each is a copy of one of three source tables: `keyed`, `named` with a key of text, and `loose` with none.
COPIES = {
    "keyed": {"history": True},
    "named": {},
    "loose": {},
    "marked": {**BY_TIME, "history": True},
    "removed": {**BY_TIME, "deletes": "remove"},
    "merged": {**BY_TIME, "merge": True, "history": True, "key": "id"},
    "loose_by_time": {**BY_TIME, "deletes": "remove"},
    "by_unix_time": {"time_column": "epoch"},
    "filtered": {**BY_TIME, "query_template": "SELECT * FROM {table_name} WHERE n > 2"},
}


class Source:
    """Every table gets each change, so all hold the same rows, apart from the twins in the keyless ones."""

    def __init__(self, shop, seed):
        self.shop, self.chance, self.ids = shop, Random(seed), itertools.count(1)
        self.extras, self.names = [], (f"extra{n}" for n in itertools.count())
        self.now = datetime.now(UTC).replace(microsecond=0)
        for table in COPIES:
            key = {"named": ", PRIMARY KEY (name)", "loose": "", "loose_by_time": ""}.get(table, ", PRIMARY KEY (id)")
            columns = f"id integer, name varchar(20), at {WALL_TIME[shop.kind]}, epoch bigint, n integer"
            shop.run(f"CREATE TABLE {table} ({columns}, price decimal(8,2){key})")
        for _ in range(40):
            self.insert()

    def each(self, statement, tables=COPIES):
        self.shop.run(*(statement.format(table) for table in tables))

    def time(self):
        if self.chance.random() < 0.1:
            return "NULL", "NULL"
        at = self.now - timedelta(minutes=self.chance.choice([100, 600, 6000, 600_000]) * self.chance.uniform(-0.1, 1))
        return f"'{at:%Y-%m-%d %H:%M:%S}'", int(at.timestamp())

    def insert(self, id=None):
        id, (at, epoch) = id or next(self.ids), self.time()
        statement = (
            f"INSERT INTO {{}} (id, name, at, epoch, n, price) VALUES ({id}, 'name {id}', {at}, {epoch}, "
            f"{self.chance.randrange(9)}, {self.chance.randrange(999)}.25)"
        )
        self.each(statement)
        if self.chance.random() < 0.2:
            self.each(statement, ["loose", "loose_by_time"])

    def change(self):
        chance, id = self.chance, self.chance.randrange(1, 60)
        step = chance.choice(["insert", "update", "touch", "move", "delete", "come back"])
        if step == "insert":
            self.insert(next(self.ids) + 60)
        elif step in ("update", "touch"):
            column = chance.choice(["n", *self.extras])
            self.each(
                f"UPDATE {{}} SET {column} = {chance.randrange(9) if step == 'update' else column} WHERE id = {id}"
            )
        elif step == "move":
            self.each("UPDATE {{}} SET at = {}, epoch = {} WHERE id = {}".format(*self.time(), id))
        else:
            self.each(f"DELETE FROM {{}} WHERE id = {id}")
            if step == "come back":
                self.insert(id)

    def migrate(self, number):
        alter = {"postgresql": "ALTER COLUMN {} TYPE", "mysql": "MODIFY {}"}.get(self.shop.kind)
        if number == 12 and alter:
            self.each(f"ALTER TABLE {{}} {alter.format('n')} bigint")
        elif number == 24:
            if alter:
                self.each(f"ALTER TABLE {{}} {alter.format('price')} decimal(12,4)")
            self.each("UPDATE {} SET price = 1.2345 WHERE id < 9")
        elif number % 18 == 3:
            self.extras.append(next(self.names))
            self.each(f"ALTER TABLE {{}} ADD {self.extras[-1]} integer DEFAULT 7")
        elif number % 18 == 9:
            old, self.extras[-1] = self.extras[-1], next(self.names)
            self.each(f"ALTER TABLE {{}} RENAME COLUMN {old} TO {self.extras[-1]}")
        elif number % 18 == 15:
            self.each(f"ALTER TABLE {{}} DROP COLUMN {self.extras.pop()}")

    @contextmanager
    def busy(self):
        """Others write for as long as the block lasts."""
        stop = threading.Event()

        def write():
            while not stop.wait(0.05):
                with suppress(sqlalchemy.exc.OperationalError):
                    self.change()

        chance, self.chance = self.chance, Random(0)
        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield
        finally:
            stop.set()
            writer.join()
            self.chance = chance

    def select(self, table):
        return f"SELECT {', '.join(['id', 'name', f'{table}.at', 'epoch', 'n', 'price', *self.extras])} FROM {table}"


def plain(rows):
    """SQLite's driver gives times as text, and decimals as floats."""

    def value(each):
        return Decimal(str(each)) if isinstance(each, float) else str(each)[:19] if isinstance(each, datetime) else each

    return Counter(tuple(map(value, row)) for row in rows)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 3)
    monkeypatch.setattr("flows.engine.planning.pieces.MAX_SPANS", 3)
    monkeypatch.setattr("flows.engine.fetching.sieve.FEWEST_ROWS", 0)
    monkeypatch.setattr("flows.engine.fetching.sieve.BUCKET_ROWS", 1)
    monkeypatch.setattr("flows.database_tables.probes.FEWEST_ROWS", 0)


@pytest.mark.parametrize("kind", ["postgres", "mysql", "sqlite"])
@pytest.mark.usefixtures("small_pieces")
def test_the_copies_equal_their_sources_after_every_quiet_run(kind, request, load, sql, data_dir, monkeypatch):
    shop = request.getfixturevalue(kind)
    source = Source(shop, seed=kind)
    shop.run("CREATE VIEW seen AS SELECT id, name FROM keyed WHERE id < 50")
    monkeypatch.setenv("LAKEWARD_DATABASE_TABLES", json.dumps({**COPIES, "seen": {}}))
    for number in range(RUNS):
        source.migrate(number)
        if number % 10 == 5:
            with source.busy():
                load(shop)
        for _ in range(source.chance.choice([0, 1, 3, 8])):
            source.change()
        if number % 7 == 6:
            load(shop, compare_seconds=0)
            source.change()
        load(shop, compare_seconds=30)
        with duckdb.connect(data_dir / "warehouse.duckdb", read_only=True) as warehouse:
            assert plain(warehouse.sql("FROM seen").fetchall()) == plain(shop.run("SELECT * FROM seen"))
            for table, settings in COPIES.items():
                expected = plain(shop.run(source.select(table) + " WHERE n > 2" * (table == "filtered")))
                is_marking = "time_column" in settings and "deletes" not in settings
                live = warehouse.sql(source.select(table) + " WHERE _deleted_at IS NULL" * is_marking).fetchall()
                assert plain(live) == expected, (number, table)
                if settings.get("history"):
                    versions = warehouse.sql(source.select(f"{table}_history") + " WHERE _valid_to IS NULL").fetchall()
                    assert plain(versions) == expected, (number, table)

    tables = [*COPIES, *(f"{table}_history" for table, settings in COPIES.items() if settings.get("history"))]
    before = {table: Counter(sql(f"FROM {table}")) for table in tables}
    assert sql("SELECT count(*) > 0, count(DISTINCT id) = count(*) FROM merged WHERE _deleted_at NOTNULL") == [(1, 1)]
    overlapping = "SELECT id, lead(_valid_from) OVER (PARTITION BY id ORDER BY _valid_from) AS next, _valid_to"
    assert not sql(f"{overlapping} FROM marked_history QUALIFY next < coalesce(_valid_to, 'infinity')")
    (data_dir / "warehouse.duckdb").unlink()
    load(shop, rebuild=True)
    assert {table: Counter(sql(f"FROM {table}")) for table in tables} == before
    assert not load(shop).changes
    load(shop, verify=True)
