"""Keep back the rows that are read with a changed one, but lie in a bucket that has not changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from blocks.lake import Lake
from blocks.warehouse import Partition
from blocks.warehouse.buckets import bucket_of
from flows.engine.planning.pieces import DIGESTS, in_few_spans
from flows.engine.storage.buckets import Buckets, read_buckets, write_buckets
from flows.engine.storage.digests import Digests, Piece
from flows.engine.storage.labels import RangeFinder

# A smaller table is compared with its copy about as quickly as its buckets are read.
FEWEST_ROWS = 100_000
# Below a tally's limit, so that the table can grow between two runs and keep the width of its buckets.
MAX_KEPT_BUCKETS = 160_000
BUCKET_ROWS = 16


@dataclass(frozen=True)
class Sifted:
    """What is wanted of some pieces that differ.

    Attributes:
        whole: The pieces of which every row is.
        rows_of: Picks the wanted rows from a batch.
        spans: Works out ranges that hold them all.
    """

    whole: list[Partition]
    rows_of: Callable[[pa.RecordBatch], pa.RecordBatch]
    spans: Callable[[], list[Partition]]

    @classmethod
    def all_of(cls, pieces: Sequence[Piece], column: pa.Field | None) -> "Sifted":
        ranges = [piece.range for piece in pieces]
        return cls(ranges, RangeFinder(ranges, column).within, ranges.copy)


class Sieve:
    """The buckets of one comparison. A row is let through if its bucket differs, or its piece is taken whole.

    The warehouse learns which buckets differ from the rows that come. So a bucket comes with all its rows or none,
    and a piece in which a bucket has lost every row is taken whole.
    """

    def __init__(self, lake: Lake, table_name: str, column: pa.Field, basis: str, digests: Digests) -> None:
        self._lake, self._table_name, self._column, self._basis = lake, table_name, column, basis
        self.shift = digests.bucket_shift if digests.basis == basis else None
        self._noted: list[tuple[Sequence[Partition], Buckets | None]] = []

    @cached_property
    def _stored(self) -> Buckets | None:
        return None if self.shift is None else read_buckets(self._lake, self._table_name, self._basis)

    def note(self, cells: Sequence[Partition], buckets: Buckets | None) -> None:
        """Take the buckets of the ranges that have just been read."""
        self._noted.append((cells, buckets))

    def sift(self, pieces: Sequence[Piece]) -> Sifted:
        """For some of the pieces that were noted last."""
        ranges, (cells, fresh) = [piece.range for piece in pieces], self._noted[-1]
        finder = RangeFinder(ranges, self._column)
        if not (fresh and fresh.shift == self.shift and self._stored and self._stored.shift == self.shift):
            return Sifted.all_of(pieces, self._column)
        shift = fresh.shift
        old, new = (_placed(each, finder).sums for each in (self._stored, self._apart(fresh, cells)))
        taken_away = old.set_column(2, "rows", pa.repeat(0, len(old))).set_column(3, "digest", pc.negate(old["digest"]))
        changes = Buckets(pa.concat_tables([new, taken_away]), shift).summed().sums
        emptied = changes["place"].filter(pc.equal(changes["rows"], 0)).unique().to_pylist()
        sound = _adding_up(old, pieces) - {*emptied}
        whole = in_few_spans(pieces, {each for place, each in enumerate(ranges) if place not in sound})
        # A piece's first and last bucket may reach into its neighbours, where they can differ.
        ends = new.group_by("place", use_threads=False).aggregate([("start", "min"), ("start", "max")])
        starts = (changes["start"].filter(pc.not_equal(changes["digest"], 0)), ends["start_min"], ends["start_max"])
        wanted = bucket_of(pa.concat_arrays([each.combine_chunks() for each in starts]), shift)
        is_whole = pa.array([each in whole for each in ranges])

        def sifted(batch: pa.RecordBatch) -> pa.RecordBatch:
            values = finder.ordinals(batch)
            is_wanted = pc.is_in(bucket_of(values, shift), wanted)
            return batch.filter(pc.or_(is_whole.take(finder.places(values)), is_wanted))

        is_wanted = pc.is_in(bucket_of(new["start"], shift), wanted)
        spans = partial(_spans, ranges, whole, new.append_column("is_wanted", is_wanted), finder)
        return Sifted([each for each in ranges if each in whole], sifted, spans)

    def keep(self, pieces: Sequence[Piece]) -> int | None:
        """Write the buckets as they are now, for a table with these pieces. Return their shift, if it has any."""
        rows = sum(piece.rows for piece in pieces)
        if rows < FEWEST_ROWS or not (known := [self._apart(each, cells) for cells, each in self._noted if each]):
            return self.shift
        if stored := self._stored:
            read = RangeFinder([cell for cells, _ in self._noted for cell in cells], self._column)
            is_unread = read.places(stored.sums["start"].combine_chunks()).is_null()
            known.append(Buckets(stored.sums.filter(is_unread), stored.shift))
        ranges = [piece.range for piece in pieces]
        together = Buckets(pa.concat_tables(each.sums for each in known), max(each.shift for each in known))
        summed = _placed(together, RangeFinder(ranges, self._column)).summed()
        summed = summed.widened(min(rows // BUCKET_ROWS, MAX_KEPT_BUCKETS))
        write_buckets(self._lake, self._table_name, self._basis, self._apart(summed, ranges))
        return summed.shift

    def _apart(self, buckets: Buckets, ranges: Sequence[Partition]) -> Buckets:
        """Each bucket's share of a range starts within that range, so that it is found there without its place."""
        sums = buckets.sums.drop_null()
        lows = RangeFinder(ranges, self._column).starts().take(sums["place"])
        return Buckets(sums.set_column(1, "start", pc.max_element_wise(sums["start"], lows)), buckets.shift)


def _spans(ranges: Sequence[Partition], whole: set[Partition], sums: pa.Table, finder: RangeFinder) -> list[Partition]:
    """A wanted bucket reaches to the start of the next that has rows. Those at a piece's ends are always wanted."""
    spans = list(whole)
    buckets = zip(*(sums[name].to_pylist() for name in ("place", "start", "is_wanted")), strict=True)
    for place, own in groupby(buckets, lambda bucket: bucket[0]):
        if (piece := ranges[place]) not in whole:
            turns = [finder.bound(start) for (*_, before), (_, start, now) in pairwise(own) if before != now]
            edges = [piece.start, *turns, piece.end]
            spans += map(Partition.between, edges[::2], edges[1::2])
    return sorted(spans, key=lambda span: (not span.is_range, span.low))


def _placed(buckets: Buckets, finder: RangeFinder) -> Buckets:
    """The buckets that lie in the finder's ranges, with their places among those."""
    places = finder.places(buckets.sums["start"].combine_chunks())
    return Buckets(buckets.sums.set_column(0, "place", places).drop_null(), buckets.shift)


def _adding_up(sums: pa.Table, pieces: Sequence[Piece]) -> set[int]:
    """The places of the pieces whose buckets are those of the rows that the table has."""
    totals = sums.group_by("place", use_threads=False).aggregate([("rows", "sum"), ("digest", "sum")]).to_pylist()
    return {
        total["place"]
        for total in totals
        for piece in [pieces[total["place"]]]
        if (total["rows_sum"], total["digest_sum"] % DIGESTS) == (piece.rows, piece.digest)
    }
