"""From nested records to a table's columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from blocks.errors import LakewardError
from flows.rest_api.column_types import INTEGER, TEXT, Evidence, as_arrow, declared_type, encode, type_name

MAX_COLUMNS = 1_000
# An object that lies deeper than this is one JSON column.
MAX_NESTING = 8

Path = tuple[str, ...]
Fields = dict[Path, list[Any]]

# A column's metadata, which is stored in the table's definition.
_PATH, _WIDENED = b"path", b"widened"


def plain_name(path: Sequence[str] | str) -> str:
    return re.sub(r"\W", "_", path if isinstance(path, str) else "_".join(path))[:250]


def flattened(records: Sequence[Any], whole: Collection[str], prefix: Path = ()) -> Iterator[tuple[Path, list[Any]]]:
    """Each field's values, with None where a record lacks it. The columns named in `whole` are not taken apart."""
    names = dict.fromkeys(chain.from_iterable(records))
    if len(names) > MAX_COLUMNS:
        raise _too_many_columns(prefix)
    for name in names:
        path, values = (*prefix, name), [record.get(name) for record in records]
        classes = set(map(type, values))
        if dict not in classes or len(path) >= MAX_NESTING or (whole and plain_name(path) in whole):
            yield path, values
        elif len(classes) == 1:
            yield from flattened(values, whole, path)
        else:
            yield path, [None if type(value) is dict else value for value in values]
            yield from flattened([value if type(value) is dict else {} for value in values], whole, path)


def _too_many_columns(path: Path) -> LakewardError:
    return LakewardError(
        f"The records have more than {MAX_COLUMNS:,} fields, which is the limit. Choose some with `select`, or keep "
        f"an object whole with `columns: {{{plain_name(path) or 'NAME'}: json}}`."
    )


class Columns:
    """A table's columns so far, and what new records add to them. A column keeps its name, and its type only widens."""

    def __init__(
        self,
        own: Mapping[str, pa.DataType],
        stored: pa.Schema,
        declared: Mapping[str, str],
        required: Sequence[str],
        legal_names: Callable[[Sequence[str]], list[str]],
    ) -> None:
        """`own` are Lakeward's columns, which come first. The `required` ones exist even if no record has them."""
        self._own, self._required, self._legal_names = own, required, legal_names
        self.declared = {plain_name(name): declared_type(kind) for name, kind in declared.items()}
        self._stored = {_path_of(field): field for field in stored if field.name not in own}
        self._seen: dict[Path, Evidence] = defaultdict(Evidence)

    def add(self, fields: Fields) -> None:
        if len(fields.keys() | self._seen.keys() | self._stored.keys()) > MAX_COLUMNS:
            raise _too_many_columns(())
        for path, values in fields.items():
            self._seen[path].add(values)

    def names_seen(self) -> list[str]:
        return list(map(plain_name, self._seen))

    def schema(self) -> pa.Schema:
        stored = dict(self._stored)
        for path in self._seen:
            # A column that was made before any record had it goes to the first field of its name.
            if path not in stored and (path_unknown := ("", plain_name(path))) in stored:
                stored = {path if each == path_unknown else each: field for each, field in stored.items()}
        kinds = {path: self._type(path, stored.get(path)) for path in (*stored, *self._seen)}
        kinds = {path: kind for path, kind in kinds.items() if kind is not None}
        stems = {path: stored[path].name if path in stored else plain_name(path) for path in kinds}
        for name in (*self._required, *self.declared, *([] if kinds or self._own or self._required else ["value"])):
            if name not in stems.values():
                stems["", name], kinds["", name] = name, self.declared.get(name, INTEGER)
        # Of `state_id` and `state.id`, the first keeps its name, whichever reply came first.
        claims = sorted(kinds, key=lambda path: (False,) if path in stored else (True, len(path), path))
        legal = self._legal_names([*self._own, *(stems[path] for path in claims)])[len(self._own) :]
        names, fields = dict(zip(claims, legal, strict=True)), []
        for path, kind in kinds.items():
            metadata = {_PATH: msgspec.json.encode(path)}
            if (old := stored.get(path)) and (_WIDENED in (old.metadata or {}) or old.type != kind == TEXT):
                metadata[_WIDENED] = b"to text"
            fields.append(pa.field(names[path], kind, metadata=metadata))
        return pa.schema([*self._own.items(), *fields])

    def _type(self, path: Path, stored: pa.Field | None) -> pa.DataType | None:
        if (name := stored.name if stored else plain_name(path)) in self.declared:
            return self.declared[name]
        return self._seen.get(path, Evidence()).type(stored.type if stored else None)


def widened_to_text(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if _WIDENED in (field.metadata or {})]


def _path_of(field: pa.Field) -> Path:
    text = (field.metadata or {}).get(_PATH)
    return msgspec.json.decode(text, type=Path) if text else ("", field.name)


class Batches:
    """Makes batches with one schema."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._columns = [(field.name, field.type, _path_of(field)) for field in schema]
        self._paths = {path for *_, path in self._columns}

    def of(self, fields: Fields, own: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
        """`own` has each row's values for Lakeward's columns."""
        count = len(own)
        if any(path not in self._paths and values.count(None) < count for path, values in fields.items()):
            raise _too_many_columns(())
        arrays = []
        for name, kind, path in self._columns:
            if own and name in own[0]:
                arrays.append(pa.array([values[name] for values in own], kind))
            else:
                arrays.append(_converted(name, fields[path], kind) if path in fields else pa.nulls(count, kind))
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)


def _converted(name: str, values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    try:
        return as_arrow(values, kind)
    except ValueError:
        if len(values) > 1:
            # By halves, to name the value.
            for half in (values[: len(values) // 2], values[len(values) // 2 :]):
                _converted(name, half, kind)
        value = encode(values[0]).decode()[:80]
        raise LakewardError(
            f"Column {name} is declared as {type_name(kind)}, which cannot hold {value}. Declare a wider type, or none."
        ) from None
