"""Rows from the raw replies of either API version."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import msgspec

from blocks.errors import LakewardError
from blocks.similarweb import says_no_data
from flows.similarweb.purchases import Purchase

_REFRESH = "The reply is kept; to buy it again, run with --refresh."


@dataclass
class Figures:
    """Rows in the table's column order, and by metric the reason why it has none that can be trusted."""

    rows: list[tuple[Any, ...]] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)


def read_figures(purchase: Purchase, replies: Sequence[tuple[Sequence[str], bytes]]) -> Figures:
    """`replies` pairs each body with the metrics that it was asked for. A null or missing figure gets no row."""
    addends: dict[str, list[tuple[dict[date, float], date | None]]] = defaultdict(list)
    figures = Figures()
    for metrics, body in replies:
        document = _decoded(body)
        meta = document["meta"] if isinstance(document.get("meta"), dict) else {}
        for metric in metrics:
            try:
                values = {} if says_no_data(meta) else _values(_periods(document, metric), metric, purchase)
                addends[metric].append((values, _day(meta.get("last_updated"))))
            except ValueError as error:
                figures.faults[metric] = f"Similarweb's reply {error}. {_REFRESH}"
    for metric, parts in addends.items():
        if metric not in figures.faults:
            # A sum with a part missing would count "no data" as zero.
            for day in sorted(set.intersection(*(set(values) for values, _ in parts))):
                value = sum(values[day] for values, _ in parts)
                figures.rows.append((*purchase.series, metric, day.replace(day=1), day, value, parts[0][1]))
    return figures


def _decoded(body: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(body, type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise LakewardError(f"Similarweb's reply is not a JSON object. {_REFRESH}") from None


def _periods(document: dict[str, Any], metric: str) -> list[dict[str, Any]]:
    name = metric if metric in document else "data"
    periods = document.get(name) or []
    if name not in document or not isinstance(periods, list) or not all(isinstance(each, dict) for each in periods):
        raise ValueError(f"has no list of periods for {metric}")
    if periods and not any(metric in period for period in periods):
        raise ValueError(f"has periods, but no field {metric} in them")
    return periods


def _values(periods: Sequence[dict[str, Any]], metric: str, purchase: Purchase) -> dict[date, float]:
    granularity, values, seen = purchase.series.granularity, {}, set()
    for period in periods:
        day, value = _day(period.get("date")), period.get(metric)
        if day is None or (granularity == "monthly" and day.day != 1):
            raise ValueError(f"has {str(period.get('date'))[:40]!r} where a {granularity} period's first day belongs")
        if day in seen:
            raise ValueError(f"has the period {day} twice")
        seen.add(day)
        if not purchase.first <= day.replace(day=1) <= purchase.last:
            # A week belongs to the month in which it starts, and is bought with that month.
            if granularity == "weekly" and 0 < (purchase.first - day).days < 7:
                continue
            raise ValueError(f"has the period {day}, which was not asked for")
        if value is not None:
            highest = 1 if metric == "bounce_rate" else 2**53
            if type(value) not in (int, float) or not 0 <= value <= highest:
                raise ValueError(f"gives {str(value)[:40]!r} as {metric} for {day}, which it cannot be")
            values[day] = float(value)
    return values


def _day(text: object) -> date | None:
    try:
        return date.fromisoformat(f"{text}-01"[:10])
    except ValueError:
        return None
