"""One source table as the user set it up: its columns, and its declaration for the warehouse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import pyarrow as pa

from blocks.database import Database
from blocks.database.columns import INSTANT, TEXT, WALL_TIME, Column, TableName, named_type
from blocks.errors import BadInput, LakewardError
from blocks.warehouse import Mirror, Table, Warehouse
from blocks.warehouse.inexact import ORIGINAL_PREFIX
from blocks.warehouse.tables import DELETED_AT, VALID_FROM, VALID_TO
from flows.database_tables import column_types, names
from flows.database_tables.query_template import BOUNDS, TABLE_NAME, parse_template, shape_of
from flows.database_tables.range_columns import TICKS, UNIX_TIME, RangeColumn, is_integer, ticks_a_second
from flows.database_tables.settings import TableSettings
from flows.engine.intervals import DAY, Axis

# What a template gets for the open ends of the first and the last partition.
EARLIEST = datetime.fromisoformat("0001-01-03T00:00:00Z")
LATEST = datetime.fromisoformat("9999-12-29T00:00:00Z")
_SAMPLED_TIMES = 100
# Keys of a field's metadata: the source's column, and why its values made it text.
_OF, _AS_TEXT = b"of", b"kept_as_text"


@dataclass(frozen=True)
class Target:
    """Where a table goes. `database` is the name of the source's Block.

    `before` is the table's last declaration there, and `stored` are the columns that it has.
    """

    warehouse: Warehouse
    name: str
    database: str
    before: Table | None = None
    stored: pa.Schema | None = None


class Extract:
    """Making one reads the catalogue, and raises LakewardError if the settings do not fit the table."""

    def __init__(self, block: Database, name: TableName, settings: TableSettings, target: Target) -> None:
        self.reader, self.name, self.settings, self.target = block.reader, name, settings, target
        self.hash_key = block.hash_key.get_secret_value().encode() if block.hash_key else b""
        self.template = parse_template(settings.query_template, self.reader.dialect, settings.query_params)
        self.shape = shape_of(self.template, self.reader.dialect)
        if self.template.uses_bounds and not settings.time_column:
            raise LakewardError("Its query uses the interval's bounds. Give time_column: the column that they bound.")
        self.described = self.reader.columns(name, self.query(EARLIEST, EARLIEST))
        self.columns = self._selected()
        self.time: RangeColumn | None = self._time_column(settings.time_column) if settings.time_column else None
        self.outgrown: list[Column] | None = None
        self.plan(self.columns)

    def plan(self, columns: Sequence[Column]) -> None:
        """Declare the table with these columns: the catalogue's, or those that a read has turned out to need."""
        target = self.target
        marks = (field.metadata or {} for field in (target.before.schema if target.before else ()))
        as_text = {mark[_OF].decode(): mark[_AS_TEXT].decode() for mark in marks if _AS_TEXT in mark}
        self.columns = column_types.planned(columns, target.warehouse, target.name, target.stored, as_text)
        self.key = [self._column(name, "key") for name in self._key()]
        self.ranged_by = self.time or self._range_column()
        self.table = self._declared()

    def is_hashed(self, column: Column) -> bool:
        return _is_among(column, self.settings.hash_columns)

    def _selected(self) -> list[Column]:
        self.columns = [column for column in self.described if not _is_among(column, self.settings.exclude_columns)]
        if not self.columns:
            raise LakewardError("It has no columns. Leave it out.")
        if not self.hash_key and any(map(self.is_hashed, self.columns)):
            raise BadInput(
                f"To hash columns of {self.name}, give the database's Block a hash_key: a long random secret, such as "
                "`openssl rand -hex 32` prints."
            )
        chosen = {self._column(name, "column_types"): kind for name, kind in self.settings.column_types.items()}
        chosen |= {c: "text" for c in self.columns if self.is_hashed(c) and not pa.types.is_binary(c.type)}
        return [
            replace(c, type=named_type(chosen[c]), follows_values=False) if c in chosen else c for c in self.columns
        ]

    def _column(self, wanted: str, setting: str) -> Column:
        present = [column.name for column in self.columns]
        if len(found := names.same_name(wanted, present)) != 1:
            raise LakewardError(f'It has no column "{wanted}" for {setting}. Choose from {", ".join(present)}.')
        return self.columns[present.index(found[0])]

    def _time_column(self, wanted: str) -> RangeColumn:
        column = replace(found := self._column(wanted, "time_column"), follows_values=False)
        if self.is_hashed(column):
            raise LakewardError(f'The time column "{column.name}" cannot be hashed. Take it out of hash_columns.')
        ticks = self._unix_unit(column) if is_integer(column.type) else None
        if self.reader.dialect == "sqlite" and not ticks and TEXT in (column.type, column.catalogue_type):
            # SQLite has no type for times, so they are often declared as TEXT.
            column = replace(column, type=WALL_TIME)
        if not (ticks or pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)):
            raise LakewardError(
                f'The time column "{column.name}" is of type {column.type}, and holds no times. Choose a date, a '
                "timestamp or a Unix time. A table with a rising id needs no time column."
            )
        self.columns[self.columns.index(found)] = column
        return RangeColumn(self.reader, column, ticks)

    def _unix_unit(self, column: Column) -> int | None:
        """The unit is stored once values have shown it, so that a stray value cannot change every row's time."""
        before = self.target.before
        stored = (before.schema.field(before.date_column).metadata or {}) if before and before.date_column else {}
        if TICKS in stored and stored[_OF] == column.name.encode():
            self._unit = stored
            return int(stored[TICKS])
        name = self.reader.quote(column.name)
        query = f"SELECT {name} FROM {self.relation(EARLIEST, LATEST)} WHERE {name} <> 0 LIMIT {_SAMPLED_TIMES}"
        samples = [value for (value,) in self.reader.query(query).rows]
        if not samples:
            self._unit = {}
            return 1
        ticks = None if any(isinstance(each, str) for each in samples) else ticks_a_second(list(map(int, samples)))
        self._unit = {_OF: column.name.encode(), TICKS: str(ticks).encode()}
        return ticks

    @property
    def axis(self) -> Axis | None:
        if not self.time:
            return None
        kind, step = INSTANT if self.time.ticks else self.time.column.type, self.settings.interval
        return Axis(kind, ZoneInfo(self.reader.zone), -(-step // DAY) * DAY if pa.types.is_date(kind) else step)

    @cached_property
    def _primary_key(self) -> list[str]:
        """The table's own, if the query's rows are the table's and still have it. A join may repeat a key."""
        may_repeat = not (self.shape.only_selects or (self.shape.keeps_rows and self.time))
        primary = [] if may_repeat else self.reader.primary_key(self.name)
        return primary if {column.name for column in self.columns}.issuperset(primary) else []

    def _key(self) -> list[str]:
        key = self._primary_key if self.settings.key is None else self.settings.key
        if not key and (self.settings.merge or self.settings.history):
            why = "merge" if self.settings.merge else "keep a history"
            raise LakewardError(f"It has no primary key to {why} by. Give key: the columns that identify a row.")
        return key

    @property
    def is_key_enforced(self) -> bool:
        """SQLite takes 1 and '1' for two keys, unless the key is its own row number."""
        is_exact = all(c.type == c.catalogue_type or c.type == TEXT for c in self.key)
        if self.reader.dialect == "sqlite":
            is_exact = all(pa.types.is_integer(c.type) and c.type == c.catalogue_type for c in self.key)
        return is_exact and self.shape.only_selects and {c.name for c in self.key} == set(self._primary_key)

    def _range_column(self) -> RangeColumn | None:
        """Without a key, a row's place has no meaning, so any column will do. An `id` is the likeliest to rise."""
        candidates = self.key or sorted(self.columns, key=lambda column: column.name.lower() != "id")
        plain = [c for c in candidates if c.type == c.catalogue_type and not (self.is_hashed(c) or c.original_of)]
        texts = (c for c in plain if c.type == TEXT and self.reader.can_range_by(c))
        found = next((c for c in plain if is_integer(c.type)), None) or next(texts, None)
        if found and found.type == TEXT and not self.target.warehouse.sorts_by_code_point(self.target.name):
            return None
        return RangeColumn(self.reader, found) if found else None

    def _declared(self) -> Table:
        settings, warehouse = self.settings, self.target.warehouse
        keeps_lost_rows = bool(self.time) and settings.deletes == "mark"
        reserved = [*[DELETED_AT] * keeps_lost_rows, *[VALID_FROM, VALID_TO] * settings.history]
        *own, unix_time = warehouse.column_names([*(column.name for column in self.columns), UNIX_TIME], reserved)
        stored = dict(zip((column.name for column in self.columns), own, strict=True))
        marks = {name: {_OF: name, _AS_TEXT: why} for name, why in column_types.kept_as_text(self.columns).items()}
        fields = [
            pa.field(stored[c.name], TEXT if self.is_hashed(c) else c.type, metadata=marks.get(c.name))
            for c in self.columns
        ]
        ranged_by = stored[self.ranged_by.column.name] if self.ranged_by else None
        if self.time and self.time.ticks:
            fields.append(pa.field(ranged_by := unix_time, INSTANT, metadata=self._unit))
        excluded = {
            warehouse.column_names([name])[0].lower()
            for column in settings.exclude_columns
            for name in (column, ORIGINAL_PREFIX + column)
        }
        return Table(
            self.target.name,
            pa.schema(fields),
            key=tuple(stored[column.name] for column in self.key),
            date_column=ranged_by if self.time else None,
            merge=settings.merge,
            origin=origin_of(self.name, self.target.database),
            mirror=Mirror(
                ranged_by,
                keeps_lost_rows,
                settings.history,
                excluded=tuple(sorted(excluded - {name.lower() for name in own})),
                hashed=tuple(stored[column.name] for column in self.columns if self.is_hashed(column)),
                hidden=tuple(
                    c.name for c in self.described if _is_among(c, settings.exclude_columns + settings.hash_columns)
                ),
            ),
        )

    def relation(self, start: date | None = None, end: date | None = None) -> str:
        return f"(\n{self.query(start, end)}\n) source"

    def query(self, start: date | None = None, end: date | None = None, excluded: Sequence[str] | None = None) -> str:
        values = {**self.settings.query_params, **dict(zip(BOUNDS, (start, end), strict=True))}
        constants = {name: self._constant(values[name]) for name in self.template.names if name != TABLE_NAME}
        query = self.template.fill({**constants, TABLE_NAME: self.reader.quote_table(self.name)})
        if self.shape.takes_everything:
            # The readers divide a table among connections or processes only when it is asked for in just these words.
            query = f"SELECT * FROM {self.reader.quote_table(self.name)}"
        excluded = self.settings.exclude_columns if excluded is None else excluded
        return self.reader.spell_out(self.reader.one_select(query), self.name, excluded)

    def _constant(self, value: object) -> str:
        if isinstance(value, list):
            return f"({', '.join(map(self.reader.constant, value or [None]))})"
        return self.reader.constant(value)


def target_name(warehouse: Warehouse, table: TableName, load_as: str | None) -> str:
    return warehouse.table_name(load_as or default_name(table))


def default_name(table: TableName) -> str:
    """A table outside the default schema has its schema in front: `sales.orders` becomes `sales_orders`."""
    return f"{table.schema}_{table.name}" if table.schema else table.name


def origin_of(table: TableName, database: str) -> str:
    return f"{table} in {database}"


def _is_among(column: Column, listed: Sequence[str]) -> bool:
    return (column.original_of or column.name).lower() in map(str.lower, listed)
