"""What a mirror's source held, range by range, when the table last equalled it.

The file only saves work. If it is lost, or the table has changed since, the ranges are read again.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from itertools import pairwise

import msgspec
import pyarrow as pa

from blocks.lake import MissingFile
from blocks.warehouse import Commit, Partition, Table, TableState
from blocks.warehouse.state import UNKNOWN_TIME
from flows.engine.storage import layout
from flows.engine.storage.store import Store

# Commits that leave every row as it was.
_RESTATEMENTS = ("compact", "rebuild")


@dataclass(frozen=True, slots=True)
class Piece:
    """A range of a mirror's column. `digest` is a sum of hashes of its rows; without one, `rows` is an estimate."""

    range: Partition
    rows: int = 0
    digest: int | None = None
    compared_at: datetime = UNKNOWN_TIME

    def forgotten(self) -> "Piece":
        return replace(self, digest=None)


@dataclass(frozen=True)
class Digests:
    """A table's pieces.

    Attributes:
        basis: Stands for all that decides a digest besides the rows.
        rows_a_second: How fast the rows compare.
        bucket_shift: The width of the table's buckets, if any are kept.
    """

    pieces: list[Piece]
    basis: str = ""
    rows_a_second: float | None = None
    bucket_shift: int | None = None


class _File(msgspec.Struct):
    commit: tuple[int, str, int]
    column: str
    basis: str
    rows_a_second: float | None
    pieces: list[tuple[str, int, int | None, datetime]]
    bucket_shift: int | None = None


def write_digests(store: Store, head: Commit, digests: Digests) -> None:
    pieces = [(piece.range.id, piece.rows, piece.digest, piece.compared_at) for piece in digests.pieces]
    file = _File(_mark(head), _column(head.table), digests.basis, digests.rows_a_second, pieces, digests.bucket_shift)
    store.lake.write(layout.digests_name(head.table.name), msgspec.json.encode(file))


def read_digests(store: Store, table: Table, state: TableState) -> Digests:
    """Those that hold for the table as `state` has it."""
    if not (head := state.head):
        return Digests([])
    with suppress(MissingFile, msgspec.DecodeError, ValueError):
        file = msgspec.json.decode(store.lake.read(layout.digests_name(table.name)), type=_File)
        if file.column == _column(table):
            pieces = [Piece(Partition.of_range(id), *rest) for id, *rest in file.pieces]  # type: ignore[arg-type]
            basis = file.basis if _still_holds(store, file.commit, head) else ""
            return Digests(pieces, basis, file.rows_a_second, file.bucket_shift)
    return Digests(_days(store, table, state) if head.stored and _column(head.table) == _column(table) else [])


def _mark(commit: Commit) -> tuple[int, str, int]:
    return commit.number, commit.run_id, commit.row_count


def _column(table: Table) -> str:
    name = table.partitioning.column or (table.mirror and table.mirror.column)
    kind = table.schema.field(name).type if name else ""
    return f"{name} {kind if table.partitioning.column or kind == pa.string() else 'number'}"


def _still_holds(store: Store, mark: tuple[int, str, int], head: Commit) -> bool:
    if mark == _mark(head):
        return True
    history, number = store.history(head.table.name), mark[0]
    with suppress(MissingFile):
        is_restated = all(history[later].kind in _RESTATEMENTS for later in range(number + 1, head.number + 1))
        return number < head.number and is_restated and _mark(history[number]) == mark and mark[2] == head.row_count
    return False


def _days(store: Store, table: Table, state: TableState) -> list[Piece]:
    """The table's days with their rows, so that a first comparison can stop when its time is up."""
    if not (name := table.partitioning.column) or not state.published:
        return []
    sql, kind = store.warehouse.sql(table), table.schema.field(name).type
    column = sql.columns([name], "t")
    counts = f"SELECT CAST({column} AS DATE), COUNT(*) FROM {sql.target} AS t WHERE {column} IS NOT NULL GROUP BY 1"
    days = sorted(store.warehouse.query(counts).rows)
    starts = [day if pa.types.is_date(kind) else datetime.combine(day, time.min, kind.tz and UTC) for day, _ in days]
    loaded_at = min(load.as_of for load in state.published.values())
    return [
        Piece(Partition.between(*ends), rows, None, loaded_at)
        for ends, (_, rows) in zip(pairwise([None, *starts[1:], None]), days, strict=False)
    ]
