"""The unit of check and replace."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Any, Self

WHOLE = "all"
UNDATED = "undated"
OPEN_END = ".."


@dataclass(frozen=True, slots=True)
class Partition:
    """Some rows of a table, told by their own columns. The id says everything, and is what the ledger stores."""

    id: str
    values: tuple[Any, ...] = field(default=(), compare=False)
    start: date | None = field(default=None, compare=False)
    end: date | None = field(default=None, compare=False)

    @classmethod
    def of(cls, *values: str | int | date) -> Self:
        """The rows with these values in the table's `partition_by` columns."""
        texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
        if len(texts) > 1:
            texts = [text.replace("%", "%25").replace("/", "%2F") for text in texts]
        return cls("/".join(texts), values)

    @classmethod
    def between(cls, start: date | None, end: date | None) -> Self:
        """The rows whose date column is in `[start, end)`. The bounds have the column's type; None is open."""
        start, end = (b.astimezone(UTC) if isinstance(b, datetime) and b.tzinfo else b for b in (start, end))
        return cls("/".join(bound.isoformat() if bound else OPEN_END for bound in (start, end)), (), start, end)

    @classmethod
    def undated(cls) -> Self:
        """The rows whose date column is NULL."""
        return cls(UNDATED)

    @classmethod
    def whole(cls) -> Self:
        return cls(WHOLE)

    @property
    def is_range(self) -> bool:
        return not self.values and self.id not in (WHOLE, UNDATED)

    @property
    def day(self) -> date | None:
        """Where the partition stands in a calendar, if anywhere."""
        moment = self.start or next((value for value in self.values if isinstance(value, date)), None)
        return moment.date() if isinstance(moment, datetime) else moment
