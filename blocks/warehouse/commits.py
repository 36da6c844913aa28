"""A table's definition, and the record of one publish. The lake and `_commits` both hold these as JSON."""

import base64
from datetime import datetime
from typing import Any, Literal

import msgspec
import pyarrow as pa

from blocks.format_version import FORMAT_VERSION, refuse_newer
from blocks.warehouse.loads import Load
from blocks.warehouse.tables import INSTANT, StoredTable, Table

# Lake files, each with its checksum.
Files = dict[str, int]
KeyRange = tuple[int | str, int | str]
Kind = Literal["load", "upgrade", "edit", "rebuild", "restore", "forget", "compact", "migrate", "erase"]


class Definition(msgspec.Struct, frozen=True):
    """Whose a table is, and how it is loaded. It holds no secret.

    Attributes:
        pipeline: None for a table of format 1, until a run gives it a definition.
        source: What tells this source from another of its kind, such as a database's address.
        settings: The pipeline's parameters that shape the rows, as JSON values.
        checks: The text of the suite that gates the table.
        checks_path: The file that the text came from, if any.
        views: The names of the views that the pipeline keeps over the table.
    """

    table: Table
    pipeline: str | None = None
    source: dict[str, str] = {}
    settings: dict[str, Any] = {}
    checks: str | None = None
    checks_path: str | None = None
    views: list[str] = []


class Patch(msgspec.Struct, frozen=True):
    """How a commit changes a mirror. Its files hold the rows that come and go, each labelled with what becomes of it.

    Attributes:
        read_at: When the source was read.
        leaving: The ids of ranges that hold all the rows that go.
        only_adds: The files are the rows as they were read, and none of them is in the table.
        drops_null_keys: The table has just been given its key, and the rows that lack one go.
    """

    read_at: datetime
    leaving: list[str] = []
    only_adds: bool = False
    drops_null_keys: bool = False


class Commit(msgspec.Struct, frozen=True, kw_only=True):
    """One publish. Applying a table's commits in order gives the table.

    Attributes:
        number: Its place in the table's order, from 1. No clock has a say in it.
        stored: The table and its companions, as they are after it.
        snapshot: If not None, the stored tables are first emptied and filled from these files, by table name.
        replaced: The ids of the partitions that then take their rows from `files`.
        partial: `files` also hold rows outside those partitions.
        key_range: The least and the greatest value in `files` of the key's first column, if an integer or text.
        patch: For a mirror, this takes the place of `replaced`.
        first_loads: Those of `replaced` that had never been published.
        loads: Its ledger rows.
        base: The ledger rows of this commit number and later ones say all there is to know of the table.
        row_count: The table's rows after it.
        rows_written: The rows in the `files` of all commits so far, which tells pruning how much it could free.
        paused: The table was restored, and runs leave it alone until one has `--refresh`.
    """

    number: int
    kind: Kind
    run_id: str
    committed_at: datetime
    definition: Definition
    stored: list[StoredTable]
    snapshot: dict[str, Files] | None = None
    replaced: list[str] = []
    files: Files = {}
    partial: bool = False
    key_range: KeyRange | None = None
    patch: Patch | None = None
    first_loads: list[str] = []
    loads: list[Load] = []
    base: int
    row_count: int
    added: int = 0
    changed: int = 0
    removed: int = 0
    rows_written: int = 0
    paused: bool = False
    format_version: int = FORMAT_VERSION

    @property
    def table(self) -> Table:
        return self.definition.table

    @property
    def all_files(self) -> Files:
        return self.files | {name: sum for files in (self.snapshot or {}).values() for name, sum in files.items()}

    def encode(self) -> bytes:
        return _ENCODER.encode(self)

    @staticmethod
    def decode(text: bytes | str, place: str) -> "Commit":
        commit = _DECODER.decode(text)
        refuse_newer(place, commit.format_version)
        return commit

    def row(self) -> tuple[object, ...]:
        """Its row of `_commits`. The loads are left out, as `_loads` has them."""
        record = msgspec.structs.replace(self, loads=[]).encode().decode()
        return (self.table.name, *(getattr(self, name) for name in COMMITS.schema.names[1:-1]), record)


_ENCODER = msgspec.json.Encoder(enc_hook=lambda schema: base64.b64encode(schema.serialize()).decode())
_DECODER = msgspec.json.Decoder(
    Commit, dec_hook=lambda _, text: pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
)

COMMITS = StoredTable(
    "_commits",
    pa.schema(
        {"table_name": pa.string(), "number": pa.int64(), "kind": pa.string(), "run_id": pa.string()}
        | {"committed_at": INSTANT}
        | dict.fromkeys(("base", "row_count", "added", "changed", "removed", "format_version"), pa.int64())
        | {"record": pa.string()}
    ),
    looked_up_by=("table_name", "number"),
)
