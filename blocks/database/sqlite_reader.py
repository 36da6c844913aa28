"""SQLite, whose columns may hold a value of any kind: types are the declared ones, and each value is held to them."""

import sqlite3
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import sqlalchemy

from blocks.database.columns import TEXT, WALL_TIME, Column, TableName, named_type
from blocks.database.reader import CONNECT_SECONDS, Reader
from blocks.errors import BadInput

# The first of these words that a declared type contains decides, as in SQLite's own rules of affinity.
_WORDS = (
    ("interval", TEXT),
    ("point", TEXT),
    ("int", pa.int64()),
    ("blob", pa.binary()),
    ("binary", pa.binary()),
    ("real", pa.float64()),
    ("floa", pa.float64()),
    ("doub", pa.float64()),
    ("bool", pa.bool_()),
    ("datetime", WALL_TIME),
    ("timestamp", WALL_TIME),
    ("date", pa.date32()),
)
# A stored time's own date is at most this far from its date in any other zone.
_MARGIN = timedelta(days=2)
_ISO_DATE = "[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*"


class SqliteReader(Reader):
    def _describe(
        self, connection: sqlalchemy.Connection, table: TableName, query: str
    ) -> list[tuple[str, pa.DataType, str]]:
        # Only a view tells the declared types behind a query. A temporary one leaves the file alone.
        cursor: Any = connection.connection.cursor()
        cursor.execute(f"CREATE TEMP VIEW lakeward_described AS {query}")
        fields = cursor.execute("SELECT name, lower(type) FROM pragma_table_info('lakeward_described')").fetchall()
        if any(declared == "blob" for _, declared in fields):
            # Since SQLite 3.41, a view calls a column without a type a BLOB.
            own = cursor.execute("SELECT name FROM pragma_table_xinfo(?) WHERE type = ''", [table.name]).fetchall()
            fields = [(name, "" if (name,) in own else declared) for name, declared in fields]
        return [(name, declared_type(declared), declared) for name, declared in fields]

    def primary_key(self, table: TableName) -> list[str]:
        keys = self.query(f"SELECT name FROM pragma_table_info({self.constant(table.name)}) WHERE pk ORDER BY pk")
        return [name for (name,) in keys.rows]

    def constant(self, value: object) -> str:
        if isinstance(value, datetime):
            # As text, 05:00 with a T before it would sort after 23:00 with a space.
            return f"('{value.isoformat(' ')}' COLLATE by_time)"
        if isinstance(value, date):
            return f"'{value.isoformat()}'"
        return super().constant(value)

    def within(self, column: Column, start: Any, end: Any) -> str:
        """Compare days as text, which is quick, and only the days near a bound as times."""
        name = self.quote(column.name)
        bounds = []
        if start is not None:
            near, far = _day(start, -_MARGIN), _day(start, _MARGIN)
            bounds.append(f"{name} >= '{near}' AND ({name} >= '{far}' OR {name} >= {self._moment(start)})")
        if end is not None:
            near, far = _day(end, _MARGIN), _day(end, -_MARGIN)
            bounds.append(f"{name} < '{near}' AND ({name} < '{far}' OR {name} < {self._moment(end)})")
        # A value that is no ISO time is in no interval. Reading it fails the table; leaving it would lose the row.
        return f"({' AND '.join(bounds)} OR {name} NOT GLOB '{_ISO_DATE}')" if bounds else f"{name} IS NOT NULL"

    def _moment(self, bound: date) -> str:
        return self.constant(bound if isinstance(bound, datetime) else datetime.combine(bound, datetime.min.time()))

    def _fetcher(self, connection: sqlalchemy.Connection, statement: str) -> Callable[[int], Sequence[Any]]:
        cursor: Any = connection.connection.cursor()
        return cursor.execute(statement).fetchmany

    def _create_engine(self) -> sqlalchemy.Engine:
        path = Path((self.url.database or "").removeprefix("file:")).expanduser().resolve()
        if not path.is_file():
            raise BadInput(f"There is no SQLite file at {path}. Check the database Block's url.")
        zone = ZoneInfo(self.zone)

        def wall_time(text: str) -> str:
            try:
                moment = datetime.fromisoformat(text)
                return (moment.astimezone(zone).replace(tzinfo=None) if moment.tzinfo else moment).isoformat()
            except (ValueError, OverflowError):
                return text

        def by_time(left: str, right: str) -> int:
            left, right = wall_time(left), wall_time(right)
            return (left > right) - (left < right)

        def connect() -> sqlite3.Connection:
            uri = f"{path.as_uri()}?mode=ro"
            connection = sqlite3.connect(uri, CONNECT_SECONDS, uri=True, isolation_level=None, check_same_thread=False)
            connection.create_collation("by_time", by_time)
            return connection

        return self._engine_for(sqlalchemy.make_url("sqlite://"), creator=connect)

    def _begin(self, connection: sqlalchemy.Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def _may_pass(self, error: Any) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def declared_type(declared: str) -> pa.DataType:
    """The Arrow type for a declared type in lower case. A NUMERIC without a precision, or no type at all, is text."""
    if declared.startswith(("decimal", "numeric")):
        return named_type(declared) or TEXT
    return next((arrow for word, arrow in _WORDS if word in declared), TEXT)


def _day(bound: date, margin: timedelta) -> str:
    return date.fromordinal(min(max(bound.toordinal() + margin.days, 1), date.max.toordinal())).isoformat()
