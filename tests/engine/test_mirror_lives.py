"""Seeded lives of a mirror. Whatever has happened, one quiet run makes it equal its source, and a replay agrees.

A digest that outlives the rows that it was taken of would hide a difference for ever. So rows here often change back.
"""

import os
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pyarrow as pa
import pytest

from blocks.warehouse import INSTANT, Mirror, Partition, Table
from flows.engine.intervals import Axis, TimeRanges
from flows.engine.publishing.sorting import Sorting
from flows.engine.source import Mirroring, Request, Scan, Source, batch_of
from flows.engine.storage.digests import Piece
from flows.engine.sync import sync
from flows.maintenance.forget.flow import erase
from flows.maintenance.restore.flow import restore_table
from tests.engine.lives import KILLS, NOT_NEGATIVE, Killed, Life, hour
from tests.engine.test_model import Lake, Warehouse

pytestmark = pytest.mark.slow

LIVES = int(os.environ.get("LAKEWARD_TEST_LIVES", "60"))
SCHEMA = pa.schema({"id": pa.int64(), "place": INSTANT, "value": pa.int64()})
BY_TIME = {"date_column": "place", "key": ("id",)}
SHAPES = {
    "snapshot": {"key": ("id",), "mirror": Mirror("id", history=True)},
    "keyless": {"mirror": Mirror("id")},
    "marking": {**BY_TIME, "mirror": Mirror("place", keeps_lost_rows=True, history=True)},
    "removing": {**BY_TIME, "mirror": Mirror("place")},
    "merged": {**BY_TIME, "merge": True, "mirror": Mirror("place", keeps_lost_rows=True)},
    "keyless by time": {"date_column": "place", "mirror": Mirror("place")},
}


class MirrorLife(Life):
    def __init__(self, shape, *arguments):
        super().__init__(*arguments)
        self.table, self.past = Table("life", SCHEMA, **SHAPES[shape]), [dict(self.source_rows)]

    def change_the_source(self):
        chance = self.chance
        self.past.append(dict(self.source_rows))
        if chance.random() < 0.4:
            self.source_rows = dict(chance.choice(self.past[-3:]))
            return
        for id in chance.sample(range(8), 2):
            self.source_rows[id] = (chance.choice([None, 0, 1, 2, 3, 4]), chance.randrange(2))
            if chance.random() < 0.3:
                del self.source_rows[id]

    def rows(self):
        return [(id, hour(place), value) for id, (place, value) in self.source_rows.items()]

    def compare(self, meanwhile=None, seconds=30, is_ranged=False, **options):
        @contextmanager
        def scan():
            rows = self.rows()
            yield Scan(lambda _: (batch for batch in [batch_of(rows, self.table)]))
            if meanwhile:
                meanwhile()

        def seek(keys):
            return ["present" if id in self.source_rows else "gone" for id in keys.column(0).to_pylist()]

        mirroring = Mirroring(scan, seconds, seek=seek)
        source = Source(self.table, [Partition.whole()], None, None, lambda due: [Request("read", due)])
        source = replace(source, max_age=timedelta(), mirroring=mirroring)
        if self.table.date_column:
            ends = map(hour, sorted(self.chance.sample(range(6), 2))) if is_ranged else ()
            ranges = TimeRanges(Axis(INSTANT, UTC, timedelta(days=20)), timedelta(), *ends)
            never = datetime.max.replace(tzinfo=UTC)
            source = replace(source, partitions=ranges, max_age=None, settles_at=lambda each: each.end or never)
        report = self.run(lambda run: sync(run, source), **options)
        assert not report.failures and "failed" not in {each.status for each in report.outcomes}, report.problems

    def in_part(self):
        is_ranged = self.chance.random() < 0.5
        kept = {id for id, *_ in self.live_rows(self.warehouse)} & self.source_rows.keys()
        self.compare(seconds=self.chance.choice([0, 1e-9]), is_ranged=is_ranged, refresh=is_ranged)
        assert not self.table.key or kept <= {id for id, *_ in self.live_rows(self.warehouse)}, "a moved row is absent"

    def hold(self):
        self.source_rows[self.chance.randrange(8)] = (self.chance.randrange(5), -1)
        self.compare(checks=NOT_NEGATIVE)
        assert all(value >= 0 for *_, value in self.live_rows(self.warehouse))
        self.source_rows = dict(self.past[-1])

    def interleave(self):
        def rival():
            self.change_the_source()
            self.compare(is_ranged=self.chance.random() < 0.3)

        self.compare(rival)

    def kill(self):
        stage = self.chance.choice([*KILLS.values(), "flows.engine.publishing.patching.write_digests"])
        with patch(stage, side_effect=Killed), suppress(Killed):
            self.compare()

    def let_days_pass(self):
        self.time += timedelta(days=16)
        self.compare()

    def lose(self):
        self.compare()
        self.warehouse = self.make_warehouse()
        self.compare(seconds=0)

    def restore(self):
        self.compare()
        number = self.chance.choice(self.store().history("life").numbers)
        self.run(lambda run: restore_table(run, "life", str(number)))
        self.compare(refresh=True, is_ranged=True)

    def forget(self):
        self.run(lambda run: erase(run, "life", f"id = {self.chance.randrange(8)}", yes=True))

    def live_rows(self, warehouse):
        unmarked = " WHERE _deleted_at IS NULL" * self.table.marks_deletes
        return Counter(warehouse.query(f"SELECT t.id, t.place, t.value FROM life AS t{unmarked}").rows)

    def check(self):
        self.compare()
        assert self.live_rows(self.warehouse) == Counter(self.rows()), "the table differs from its source"
        if self.table.has_history:
            versions = "SELECT t.id, t.place, t.value FROM life_history AS t WHERE _valid_to IS NULL"
            assert Counter(self.warehouse.query(versions).rows) == Counter(self.rows())
        store = self.store()
        history = store.history("life")
        assert history[history.latest].row_count == self.warehouse.row_count("life")
        with store.replayed(history, history.latest) as replay:
            for table in self.table.stored:
                replayed, live = (each.query(f"FROM {table.name} ORDER BY ALL") for each in (replay, self.warehouse))
                assert replayed == live, "a rebuild differs"

    def live(self, rounds):
        steps = [self.compare, self.in_part, self.in_part, self.hold, self.interleave, self.interleave, self.kill]
        steps += [self.let_days_pass, self.lose, self.restore, self.forget]
        self.check()
        for _ in range(rounds):
            for step in self.chance.choices(steps, k=2):
                self.change_the_source()
                step()
            self.change_the_source()
            self.check()


@pytest.fixture
def live(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEWARD_RETENTION_DAYS", "7")
    monkeypatch.setattr("flows.engine.fetching.sieve.FEWEST_ROWS", 1)
    monkeypatch.setattr("flows.engine.fetching.sieve.BUCKET_ROWS", 1)

    def run(seed):
        # Only a piece of several rows has buckets to keep back.
        monkeypatch.setattr("flows.engine.planning.pieces.PIECE_ROWS", 8 if seed // len(SHAPES) % 3 == 2 else 1)
        with ExitStack() as exits:
            shape, lake = list(SHAPES)[seed % len(SHAPES)], Lake(tmp_path / str(seed))
            MirrorLife(shape, seed, lake, lambda: exits.enter_context(closing(Warehouse(tmp_path)))).live(3)

    return run


@pytest.mark.parametrize("seed", range(LIVES))
def test_lives(live, seed):
    live(seed)


FAULTS = {
    "no digest is ever doubted": patch.object(Piece, "forgotten", lambda piece: piece),
    "no row is thought to leave an unread piece": patch.object(Sorting, "doubtful", set()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_lives_find_a_fault_that_is_put_in(live, fault):
    with FAULTS[fault], pytest.raises(AssertionError):
        for seed in range(60):
            live(seed)
