"""Compare a mirror's source with its digests, and write the pieces that differ to the lake."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from tempfile import SpooledTemporaryFile

import pyarrow as pa
import tenacity

from blocks.errors import Transient
from blocks.lake import Lake
from blocks.read_ahead import interleaved
from blocks.warehouse import Partition
from blocks.warehouse.partitions import Bound, RangeIndex, cut
from blocks.warehouse.patches import Extent
from blocks.warehouse.row_hashes import row_hashes
from flows.engine.fetching.sieve import Sieve, Sifted
from flows.engine.fetching.tally import Tally
from flows.engine.planning import pieces as arithmetic
from flows.engine.planning.pieces import DIGESTS
from flows.engine.source import Scan, Source
from flows.engine.storage.digests import Digests, Piece
from flows.engine.storage.parts import Written, labelled
from flows.engine.storage.store import Store

ATTEMPTS = 3
# Until a table's pace is known, a comparison takes this many rows before it looks at the clock.
FIRST_ROWS = 1_000_000
# Reading a row takes about this many times as long as probing it.
READING_COST = 8
# Once this share of a table's rows lies in pieces that differ, it pays to find the buckets first, and read only those.
OUTLINED_SHARE = 0.25
SPOOLED_IN_MEMORY_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Baseline:
    """What a comparison starts from. Of the `settled` partitions, the `recent` times are compared on every run."""

    digests: Digests
    settled: Sequence[Partition] = ()
    recent: Sequence[Partition] = ()


@dataclass
class Comparison:
    """What it found.

    Attributes:
        digests: What will hold once the rows that were `read` are published.
        whole: Those of `read` of which every row was written. Of the others, the `sieve` has kept some back.
        touched: The settled partitions that have a share in those.
        counts: The source's rows in each partition that was compared whole.
        waiting: The rows that were left to later runs, as the time was up.
    """

    digests: Digests
    sieve: Sieve | None
    read: list[Partition] = field(default_factory=list)
    whole: list[Partition] = field(default_factory=list)
    unchanged: list[Partition] = field(default_factory=list)
    touched: list[Partition] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    waiting: list[Piece] = field(default_factory=list)
    has_null_keys: bool = False

    @property
    def extent(self) -> Extent:
        return Extent(self.read, self.whole, self.sieve.shift if self.sieve and self.whole != self.read else None)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(Transient),
    stop=tenacity.stop_after_attempt(ATTEMPTS),
    wait=tenacity.wait_exponential(0.5),
    reraise=True,
)
def compare(
    store: Store, source: Source, due: Sequence[Partition], baseline: Baseline, as_of: datetime
) -> tuple[Comparison, Written]:
    assert source.mirroring
    partitions = [*due, *baseline.settled]
    with source.mirroring.open() as scan, store.parts(source.table) as parts:
        comparer = _Comparer(store.lake, source, scan, due, baseline, as_of)
        with closing(comparer.differing_rows()) as rows:
            return comparer.found, parts.add(labelled(source.table, rows, partitions, as_of))


class _Comparer:
    """A cell is what a piece and a partition share. Summing by cells gives both the digests and the counts."""

    def __init__(
        self, lake: Lake, source: Source, scan: Scan, due: Sequence[Partition], baseline: Baseline, as_of: datetime
    ) -> None:
        assert source.mirroring and source.table.mirror
        self._table, self._mirroring, self._scan, self._as_of = source.table, source.mirroring, scan, as_of
        self._due, self._baseline, self._partitions = due, baseline, [*due, *baseline.settled]
        name = source.table.mirror.column
        self._column = source.table.schema.field(name) if name else None
        self._basis, self._pace = source.basis(scan.salt), baseline.digests.rows_a_second
        self._compared: list[Piece] = []
        self._counts: Counter[Partition] = Counter()
        column = self._column if source.mirroring.cuts_freely else None
        self._sieve = column and Sieve(lake, source.table.name, column, self._basis, baseline.digests)
        self.found = Comparison(baseline.digests, self._sieve)

    def differing_rows(self) -> Generator[pa.RecordBatch, None, None]:
        """`found` is complete once this ends."""
        digests = self._baseline.digests
        known = digests.pieces if digests.basis == self._basis else [piece.forgotten() for piece in digests.pieces]
        window = self._partitions
        if self._column and Partition.whole() in window:
            window = [Partition.between(None, None), Partition.undated()]
        inside, outside = (arithmetic.tiled if self._mirroring.cuts_freely else arithmetic.one_each)(known, window)
        urgent = [RangeIndex(self._due), RangeIndex(self._baseline.recent)]
        chunk, waiting = list[Piece](), list[Piece]()
        for piece in inside:
            (chunk if any(each.overlapping(piece.range) for each in urgent) else waiting).append(piece)
        # The least recent come last, since they are taken from the end.
        waiting.sort(key=lambda piece: piece.compared_at, reverse=True)
        seconds = self._mirroring.compare_seconds
        while chunk := chunk + self._affordable(waiting, seconds):
            started, cost = time.monotonic(), sum(map(self._cost, chunk))
            cost += yield from self._compare(arithmetic.in_order(chunk))
            elapsed = time.monotonic() - started
            self._pace, chunk, seconds = cost / elapsed or self._pace, [], seconds - elapsed
        self._conclude(waiting, outside)

    def _cost(self, piece: Piece) -> int:
        return piece.rows * (READING_COST if self._scan.probe and piece.digest is None else 1)

    def _affordable(self, waiting: list[Piece], seconds: float) -> list[Piece]:
        rows, taken = seconds * self._pace if self._pace else FIRST_ROWS, []
        while waiting and seconds > 0 and rows > 0:
            taken.append(waiting.pop())
            rows -= self._cost(taken[-1])
        return taken

    def _compare(self, pieces: list[Piece]) -> Generator[pa.RecordBatch, None, int]:
        """Yield the rows of the pieces that differ. Return the cost of what was read beyond the estimate."""
        estimate = sum(self._cost(piece) for piece in pieces if piece.digest is None)
        if self._scan.probe and (known := [piece for piece in pieces if piece.digest is not None]):
            cells = self._cells(known)
            sums = [(place, 0, *each) for place, each in enumerate(self._scan.probe([cell for cell, _ in cells]))]
            differing = self._differing(pieces, self._summed(known, cells, sums))
            self._keep([piece for piece in pieces if piece.range not in differing])
            pieces = [piece for piece in pieces if piece.range in differing]
        if not pieces:
            return 0
        cells = self._cells(pieces)
        tally = Tally([cell for cell, _ in cells], self._column, (self._sieve and self._sieve.shift) or 0)
        with ExitStack() as exits:
            read_again = yield from self._tally(tally, pieces, exits)
            found = self._summed(pieces, cells, tally.wide_buckets())
            differing = self._differing(pieces, found)
            read = [piece for piece in pieces if piece.range in differing]
            if self._sieve:
                self._sieve.note([cell for cell, _ in cells], tally.buckets())
            whole = [piece.range for piece in read]
            if read_again and read:
                sifted = self._sieve.sift(read) if self._sieve else Sifted.all_of(read, self._column)
                whole = sifted.whole
                yield from map(sifted.rows_of, read_again(sifted))
        self._keep([piece for piece in pieces if piece.range not in differing])
        self.found.whole += whole
        size = arithmetic.piece_size(sum(piece.rows for piece, _ in found.values()))
        for piece, buckets in (found[each.range] for each in read):
            self.found.read.append(piece.range)
            may_cut = self._mirroring.cuts_freely
            self._compared += arithmetic.divided(piece, buckets, tally.finder.bound, size) if may_cut else [piece]
        is_extra = self._scan.probe or not read_again
        return sum(self._cost(piece.forgotten()) for piece, _ in found.values() if is_extra) - estimate

    def _tally(
        self, tally: Tally, pieces: Sequence[Piece], exits: ExitStack
    ) -> Generator[pa.RecordBatch, None, Callable[[Sifted], Iterable[pa.RecordBatch]] | None]:
        """Count the pieces' rows. Yield them if none can be unchanged, and otherwise return a way to get at them."""

        def ahead(batches: Generator[pa.RecordBatch, None, None]) -> Iterable[pa.RecordBatch]:
            """The next batch is read in another thread while this one is hashed and written."""
            return exits.enter_context(closing(interleaved([batches])))

        scan, ranges = self._scan, [piece.range for piece in pieces]
        known = [piece.rows for piece in pieces if piece.digest is not None]
        is_much = sum(known) > OUTLINED_SHARE * sum(piece.rows for piece in self._baseline.digests.pieces)
        if is_much and scan.outline and self._sieve and self._sieve.shift is not None:
            for batch in ahead(scan.outline(ranges)):
                tally.add(batch, batch.columns[-1])
            return lambda sifted: map(self._declared, ahead(scan.read(sifted.spans())))
        counted = (self._counted(tally, batch) for batch in ahead(scan.read(ranges)))
        if not known:
            yield from counted
            return None
        spool = exits.enter_context(SpooledTemporaryFile(SPOOLED_IN_MEMORY_BYTES, prefix="lakeward-"))  # noqa: SIM115
        with pa.ipc.new_stream(spool, self._table.schema) as writer:
            for batch in counted:
                writer.write_batch(batch)
        spool.seek(0)
        return lambda _: pa.ipc.open_stream(spool)

    def _counted(self, tally: Tally, batch: pa.RecordBatch) -> pa.RecordBatch:
        rows = self._declared(batch)
        return tally.add(rows, batch.columns[-1] if self._scan.probe else row_hashes(rows))

    def _declared(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        rows = batch.select(range(len(self._table.schema)))
        self.found.has_null_keys |= any(rows.column(name).null_count for name in self._table.key)
        return rows

    def _cells(self, pieces: Sequence[Piece]) -> list[tuple[Partition, Piece]]:
        parts = cut([piece.range for piece in pieces], self._partitions)
        return [(cell, piece) for piece, cells in zip(pieces, parts, strict=True) for cell in cells]

    def _summed(
        self,
        pieces: Sequence[Piece],
        cells: Sequence[tuple[Partition, Piece]],
        sums: Iterable[tuple[int, Bound, int, int]],
    ) -> dict[Partition, tuple[Piece, list[tuple[Bound, int, int]]]]:
        """Each piece as the source has it now, with its buckets in order. The cells' counts are noted."""
        counts: Counter[Partition] = Counter({cell: 0 for cell, _ in cells})
        buckets: dict[Partition, dict[Bound, tuple[int, int]]] = defaultdict(dict)
        for place, start, rows, digest in sums:
            cell, piece = cells[place]
            counts[cell] += rows
            before = buckets[piece.range].get(start, (0, 0))
            buckets[piece.range][start] = (before[0] + rows, before[1] + digest)
        dict.update(self._counts, counts)
        found = {}
        for piece in pieces:
            own = sorted((start, *each) for start, each in buckets[piece.range].items())
            rows, digest = sum(each[1] for each in own), sum(each[2] for each in own) % DIGESTS
            found[piece.range] = (Piece(piece.range, rows, digest, self._as_of), own)
        return found

    @staticmethod
    def _differing(pieces: Sequence[Piece], found: dict[Partition, tuple[Piece, list]]) -> set[Partition]:
        now = {span: (piece.rows, piece.digest) for span, (piece, _) in found.items()}
        return arithmetic.in_few_spans(pieces, {p.range for p in pieces if now.get(p.range) != (p.rows, p.digest)})

    def _keep(self, unchanged: Sequence[Piece]) -> None:
        self.found.unchanged += [piece.range for piece in unchanged]
        self._compared += [replace(piece, compared_at=self._as_of) for piece in unchanged]

    def _conclude(self, waiting: list[Piece], outside: Sequence[Piece]) -> None:
        found, pieces = self.found, [*self._compared, *waiting, *outside]
        shift = self._sieve.shift if self._sieve else None
        found.digests = Digests(arithmetic.in_order(pieces), self._basis, self._pace, shift)
        found.waiting = waiting
        read, left, cells = RangeIndex(found.read), RangeIndex([p.range for p in waiting]), RangeIndex([*self._counts])
        found.touched = [partition for partition in self._baseline.settled if read.overlapping(partition)]
        found.counts = {
            partition.id: sum(self._counts[cell] for cell in cells.overlapping(partition))
            for partition in (*self._due, *found.touched)
            if not left.overlapping(partition)
        }
