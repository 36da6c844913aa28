"""The unit of check and replace, and the arithmetic of ranges."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import Any, Self
from urllib.parse import quote, unquote

WHOLE = "all"
UNDATED = "undated"
OPEN_END = ".."
_TEXT = "'"

# A day, a time, an integer or a text: whatever the range's column holds.
Bound = Any
# A bound, or an open end, in a form that sorts.
Edge = tuple[Any, ...]
FIRST_EDGE: Edge = (0,)
LAST_EDGE: Edge = (2,)


@dataclass(frozen=True, slots=True)
class Partition:
    """Some rows of a table, told by their own columns. The id says everything, and is what the ledger stores."""

    id: str
    values: tuple[Any, ...] = field(default=(), compare=False)
    start: Bound = field(default=None, compare=False)
    end: Bound = field(default=None, compare=False)

    @classmethod
    def of(cls, *values: str | int | date) -> Self:
        """The rows with these values in the table's `partition_by` columns."""
        texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
        if len(texts) > 1:
            texts = [text.replace("%", "%25").replace("/", "%2F") for text in texts]
        return cls("/".join(texts), values)

    @classmethod
    def between(cls, start: Bound, end: Bound) -> Self:
        """The rows whose range column is in `[start, end)`. The bounds have the column's type; None is open."""
        start, end = (b.astimezone(UTC) if isinstance(b, datetime) and b.tzinfo else b for b in (start, end))
        return cls(f"{_spelt(start)}/{_spelt(end)}", (), start, end)

    @classmethod
    def undated(cls) -> Self:
        """The rows whose range column is NULL."""
        return cls(UNDATED)

    @classmethod
    def whole(cls) -> Self:
        return cls(WHOLE)

    @staticmethod
    @lru_cache(4096)
    def of_range(id: str) -> "Partition":
        """The range, the undated rows or the whole table that an id names. Many tables have the same ids."""
        if id in (WHOLE, UNDATED):
            return Partition(id)
        start, end = map(read_bound, id.split("/"))
        return Partition(id, (), start, end)

    @property
    def is_range(self) -> bool:
        return not self.values and self.id not in (WHOLE, UNDATED)

    @property
    def low(self) -> Edge:
        return FIRST_EDGE if self.start is None else (1, self.start)

    @property
    def high(self) -> Edge:
        return LAST_EDGE if self.end is None else (1, self.end)

    @property
    def day(self) -> date | None:
        """Where the partition stands in a calendar, if anywhere."""
        moment = next((value for value in (self.start, *self.values) if isinstance(value, date)), None)
        return moment.date() if isinstance(moment, datetime) else moment


def _spelt(bound: Bound) -> str:
    if isinstance(bound, str):
        return _TEXT + quote(bound, safe="")
    return OPEN_END if bound is None else str(bound) if isinstance(bound, int) else bound.isoformat()


def read_bound(text: str) -> Bound:
    if text == OPEN_END:
        return None
    if text.startswith(_TEXT):
        return unquote(text[1:])
    if ":" in text:
        return datetime.fromisoformat(text)
    return int(text) if text.removeprefix("-").isdigit() else date.fromisoformat(text)


def spanning(low: Edge, high: Edge) -> Partition:
    return Partition.between(*(edge[1] if len(edge) > 1 else None for edge in (low, high)))


def joined(partitions: Iterable[Partition]) -> list[Partition]:
    """The ranges among `partitions` in order, with those that touch or overlap made one."""
    spans: list[list[Edge]] = []
    for partition in sorted((each for each in partitions if each.is_range), key=lambda each: each.low):
        if spans and partition.low <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], partition.high)
        else:
            spans.append([partition.low, partition.high])
    return [spanning(*span) for span in spans]


def remainder(partition: Partition, others: Iterable[Partition]) -> list[Partition]:
    """The pieces of `partition` that none of `others` covers."""
    others = list(others)
    if not others:
        return [partition]
    if partition in others or (not partition.values and Partition.whole() in others):
        return []
    if partition == Partition.whole():
        halves = (Partition.between(None, None), Partition.undated())
        return [piece for half in halves for piece in remainder(half, others)]
    if not partition.is_range:
        return [partition]
    pieces, reached = [], partition.low
    for other in joined(others):
        if reached < min(other.low, partition.high):
            pieces.append(spanning(reached, min(other.low, partition.high)))
        reached = max(reached, other.high)
    return [*pieces, spanning(reached, partition.high)] if reached < partition.high else pieces


def cut(partitions: Iterable[Partition], by: Iterable[Partition]) -> list[list[Partition]]:
    """Each of `partitions` in the parts that the edges of the ranges `by` make of it."""
    edges = sorted({edge for each in by if each.is_range for edge in (each.low, each.high)})

    def parts(whole: Partition) -> list[Partition]:
        inner = edges[bisect_right(edges, whole.low) : bisect_left(edges, whole.high)] if whole.is_range else ()
        return [spanning(*ends) for ends in pairwise([whole.low, *inner, whole.high])] if inner else [whole]

    return list(map(parts, partitions))


def touching(ranges: Sequence[Partition], other: Partition) -> Sequence[Partition]:
    """Those of `ranges`, which are in order and apart, that share some value with another range."""
    first = bisect_right(ranges, other.low, key=attrgetter("high"))
    return ranges[first : bisect_left(ranges, other.high, key=attrgetter("low"))]


class RangeIndex:
    """Partitions that do not overlap each other, to look up by another."""

    def __init__(self, partitions: Sequence[Partition]) -> None:
        self._all = partitions
        self._ranges = sorted((each for each in partitions if each.is_range), key=attrgetter("low"))
        self._others = [each for each in partitions if not each.is_range]

    def overlapping(self, other: Partition) -> Sequence[Partition]:
        if other.id == WHOLE or Partition.whole() in self._others:
            return self._all
        return touching(self._ranges, other) if other.is_range else self._others
