"""The arithmetic of the pieces by which a mirror is compared with its source."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from blocks.warehouse import Partition
from blocks.warehouse.partitions import Bound, RangeIndex, cut, joined, remainder, spanning
from flows.engine.storage.digests import Piece

# A changed row costs the reading of its piece. A larger table has larger pieces, so that their list stays short.
PIECE_ROWS = 8192
MAX_PIECES = 4096
# The most separate ranges that one statement names. With no index, each of them is tested on every row.
MAX_SPANS = 128
DIGESTS = 2**64


def tiled(known: Sequence[Piece], window: Sequence[Partition]) -> tuple[list[Piece], list[Piece]]:
    """The pieces that make up the window, and the rest. One that the window's edge cuts loses its digest."""
    spans = [*joined(window), *(each for each in window if not each.is_range)]
    clipped = [
        piece if part == piece.range else replace(piece, range=part, digest=None)
        for piece, parts in zip(known, cut([piece.range for piece in known], spans), strict=True)
        for part in parts
    ]
    inside, outside = _split(clipped, spans)
    gaps = [gap for span in spans for gap in remainder(span, [piece.range for piece in inside])]
    return in_order([*inside, *map(Piece, gaps)]), outside


def one_each(known: Sequence[Piece], window: Sequence[Partition]) -> tuple[list[Piece], list[Piece]]:
    """The same, for a source that must be asked for each partition just as it is."""
    inside, outside = _split(known, window)
    by_range = {piece.range: piece for piece in inside}
    return in_order(by_range.get(each) or Piece(each) for each in window), outside


def _split(pieces: Sequence[Piece], ranges: Sequence[Partition]) -> tuple[list[Piece], list[Piece]]:
    index = RangeIndex(ranges)
    return [p for p in pieces if index.overlapping(p.range)], [p for p in pieces if not index.overlapping(p.range)]


def in_order(pieces: Iterable[Piece]) -> list[Piece]:
    return sorted(pieces, key=lambda piece: (not piece.range.is_range, piece.range.low))


def in_few_spans(pieces: Sequence[Piece], chosen: set[Partition]) -> set[Partition]:
    """The chosen among `pieces`, and as few rows between them as make MAX_SPANS spans of them."""
    places = [place for place, piece in enumerate(pieces) if piece.range in chosen and piece.range.is_range]
    gaps = [pieces[first + 1 : last] for first, last in pairwise(places) if last > first + 1]
    gaps.sort(key=lambda gap: sum(piece.rows for piece in gap), reverse=True)
    return chosen | {piece.range for gap in gaps[MAX_SPANS - 1 :] for piece in gap}


def divided(
    piece: Piece, buckets: Sequence[tuple[Bound, int, int]], bound: Callable[[Bound], Bound], size: int
) -> list[Piece]:
    """A piece that has grown, as several. `buckets` are its starts, rows and digests, in order."""
    if piece.rows <= 2 * size or not piece.range.is_range:
        return [piece]
    pieces, low, rows, digest = [], piece.range.low, 0, 0
    for start, count, bucket_digest in buckets:
        if rows >= size:
            high = (1, bound(start))
            pieces.append(replace(piece, range=spanning(low, high), rows=rows, digest=digest))
            low, rows, digest = high, 0, 0
        rows, digest = rows + count, (digest + bucket_digest) % DIGESTS
    return [*pieces, replace(piece, range=spanning(low, piece.range.high), rows=rows, digest=digest)]


def united(pieces: Sequence[Piece], size: int) -> list[Piece]:
    """Neighbours made one, where they are small together. Digests are sums, so nothing has to be read for it."""
    result: list[Piece] = []
    for piece in in_order(pieces):
        last = result[-1] if result else None
        is_next = last and piece.range.is_range and last.range.high == piece.range.low
        if last and is_next and last.rows + piece.rows <= size and last.digest is not None and piece.digest is not None:
            span, digest = spanning(last.range.low, piece.range.high), (last.digest + piece.digest) % DIGESTS
            result[-1] = Piece(span, last.rows + piece.rows, digest, min(last.compared_at, piece.compared_at))
        else:
            result.append(piece)
    return result


def piece_size(rows: int) -> int:
    return max(PIECE_ROWS, rows // MAX_PIECES)
