"""The text cells of a CSV_DUMP column as typed values, also after a spreadsheet has respelled them.

Google's own spelling is converted by Arrow. Any other goes through Python, one distinct value at a time.
"""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from blocks.errors import BadInput
from flows.ad_manager import money
from flows.ad_manager.fields import ARROW_TYPES, Kind

NULLS = ("", "-", "N/A")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y"),
    *(
        f"{order}{mark}{year}".replace("_", mark)
        for order in ("%m_%d", "%d_%m")
        for mark in "/-"
        for year in ("%Y", "%y")
    ),
    *(f"{order} %Y".replace("%b", month) for order in ("%b %d,", "%d %b") for month in ("%b", "%B")),
)
_MIDNIGHT = re.compile(r"[ T](0?0:00(:00(\.0+)?)?Z?|12:00(:00)? AM)$")
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_SYMBOLS = {"€": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW", "R$": "BRL", "US$": "USD"}
_NUMBERS = {
    mark: re.compile(
        rf"([+-]?)([1-9]\d{{0,2}}(?:[{groups}]\d{{2,3}})*[{groups}]\d{{3}}|\d*)(?:[{mark}](\d+))?(E[+-]?\d{{1,3}})?"
    )
    for mark, groups in ((".", r",'’\s"), (",", r".'’\s"))
}


def typed(cells: pa.Array, kind: Kind, *, decimal_marks: str = ".", currency: str | None = None) -> pa.Array:
    """Any kind but dates, whose spelling only a whole file can show. `decimal_marks` are those the file may use."""
    match kind:
        case "text":
            return cells
        case "integer" | "number":
            return _numbers(cells, kind, decimal_marks)
        case "money":
            with suppress(pa.ArrowInvalid):
                return money.from_micros(cells.cast(pa.int64()))
            return money.from_micros(_numbers(_without_symbol(cells, currency), kind, decimal_marks))
        case "boolean":
            return each_distinct(cells, _boolean, pa.bool_())
        case "text_list":
            # CSV_DUMP has no way to escape a separator inside a name, so the cell stays whole.
            return each_distinct(cells, lambda text: [text], ARROW_TYPES[kind])
        case _:
            return each_distinct(
                cells, lambda text: [_whole(n, ".") for n in re.split(r"[,;|\s]+", text)], ARROW_TYPES[kind]
            )


def refuse_rounded_ids(cells: pa.Array) -> None:
    """Some ids are text, and a spreadsheet takes the long ones for numbers all the same."""
    distinct = cells.unique()
    for rounded in distinct.filter(pc.match_substring_regex(distinct, r"^\d[.,]\d+E\+\d+$"))[:1]:
        raise BadInput(f"{rounded.as_py()!r} was respelled by a spreadsheet. Load the report as it was downloaded")


def each_distinct(cells: pa.Array, convert: Callable[[str], Any], to: pa.DataType) -> pa.Array:
    encoded = cells.dictionary_encode()
    texts = [text.strip() for text in encoded.dictionary.to_pylist()]
    return pa.array([None if text in NULLS else convert(text) for text in texts], to).take(encoded.indices)


def read_dates(texts: Collection[str], date_format: str | None = None) -> Mapping[str, date]:
    """Read all of a column's distinct dates in one spelling. Two spellings that fit and disagree are an error."""
    readings: list[dict[str, date]] = []
    for spelling in (date_format,) if date_format else (*_DATE_FORMATS, "digits"):
        with suppress(ValueError, re.error):
            readings.append({text: _date(text, spelling) for text in texts})
    if not readings:
        if len(texts) > 1:
            for text in texts:
                read_dates([text], date_format)
        shown = ", ".join(map(repr, sorted(texts)[:3]))
        problem = "is not a date" if len(texts) == 1 else "and the other dates are not all spelled one way"
        raise BadInput(f"{shown[:200]} {problem}. Correct it, or give the spelling, as in --date-format %d/%m/%Y")
    for text in texts:
        if len(days := sorted({reading[text] for reading in readings})) > 1:
            raise BadInput(f"{text!r} may be {days[0]} or {days[1]}. Say which, as in --date-format %d/%m/%Y")
    return readings[0]


def iso_dates(cells: pa.Array) -> pa.Array | None:
    """None unless every cell is a date in Google's own spelling."""
    with suppress(pa.ArrowInvalid):
        days = cells.cast(pa.date32())
        # Arrow also takes the year 0, which Python cannot hold.
        if not pc.less(days, date.min).true_count:
            return days
    return None


def is_iso_date(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", text))


def _date(text: str, spelling: str) -> date:
    if is_iso_date(text):
        return date.fromisoformat(text)
    if "%H" not in spelling:
        text = _MIDNIGHT.sub("", text)
    if spelling != "digits":
        return datetime.strptime(text, spelling).date()  # noqa: DTZ007
    if re.fullmatch(r"[34]\d{4}|5[0-4]\d{3}", text):
        return _SPREADSHEET_EPOCH + timedelta(int(text))
    return date.fromisoformat(text)


def _numbers(cells: pa.Array, kind: Kind, decimal_marks: str) -> pa.Array:
    to, convert = (pa.float64(), _fraction) if kind == "number" else (pa.int64(), _whole)
    with suppress(pa.ArrowInvalid):
        return cells.cast(to)

    def number(mark: str, text: str) -> float | None:
        # In any case here, while a dimension's "n/a" may be somebody's name for something.
        return None if text.upper() in NULLS else convert(text, mark)

    readings, errors = [], []
    for mark in decimal_marks:
        try:
            readings.append(each_distinct(cells, partial(number, mark), to))
        except BadInput as error:
            errors.append(error)
    if not readings:
        unit = " CSV_DUMP gives money in whole micros." if kind == "money" else ""
        raise BadInput(f"{errors[0]}{unit} Load the report as it was downloaded")
    for doubtful in cells.filter(pc.not_equal(readings[0], readings[-1]))[:1]:
        raise BadInput(f"{doubtful.as_py()!r} may have decimals or thousands. Save the column without separators")
    return readings[0]


def _decimal(text: str, mark: str) -> Decimal:
    match = _NUMBERS[mark].fullmatch(text.upper().replace("−", "-"))
    if not match or not (match[2] or match[3]):
        raise BadInput(f"{text[:80]!r} is not a number.")
    sign, whole, fraction, exponent = match.groups("")
    return Decimal(sign + re.sub(r"\D", "", whole) + "." + fraction + exponent)


def _fraction(text: str, mark: str) -> float:
    return float(_decimal(text[:-1].strip(), mark) / 100 if text.endswith("%") else _decimal(text, mark))


def _whole(text: str, mark: str) -> int:
    number = _decimal(text, mark)
    if int(number.as_tuple().exponent) > 0:
        raise BadInput(f"{text!r} has lost digits, as long numbers do in a spreadsheet.")
    if number != int(number) or abs(number) >= 2**63:
        raise BadInput(f"{text[:80]!r} is not a whole number of at most 18 digits.")
    if mark == "." and re.fullmatch(r"[1-9]\d{0,2}\.000", text) and number.as_tuple().exponent == -3:
        raise BadInput(f"{text!r} may have decimals or thousands.")
    return int(number)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "yes", "no", "1", "0"):
        raise BadInput(f"{text[:80]!r} is neither true nor false")
    return text.lower() in ("true", "yes", "1")


def _without_symbol(cells: pa.Array, currency: str | None) -> pa.Array:
    """Money in a local currency is written as a symbol, a space and micros."""
    parts = pc.extract_regex(cells, r"^(?P<symbol>[^\d\s.,+(-]{1,4}) (?P<micros>-?\d+)$")
    symbols, micros = parts.flatten()
    named = {_SYMBOLS.get(symbol, symbol) for symbol in symbols.drop_null().unique().to_pylist()}
    if len(named) > 1:
        raise BadInput(f"it mixes the currencies {', '.join(sorted(named))}. Run the report in one currency")
    for other in named - {currency}:
        if currency and re.fullmatch("[A-Z]{3}", other):
            raise BadInput(f"its money is in {other}, not {currency}. Load it with --currency {other}")
    return pc.coalesce(micros, cells)
