"""The names of the engine's files in the lake. This is format version 2.

_lakeward.json                           the format version, and the warehouse that the lake belongs to
raw/TABLE/RUN/N-REQUEST.LABEL            a reply, as it came
raw/TABLE/RUN/N-REQUEST.manifest.json    written last: the landing is complete
tables/TABLE/RUN/N-partK.parquet         typed rows
_commits/TABLE/NUMBER-TIME.json          a commit's record
_commits/TABLE/NUMBER-TIME.checkpoint.json    the same commit, with a snapshot that stands for all before it
_digests/TABLE.json                      what a mirror's source held when it was last compared
_digests/TABLE.parquet                   the same, in finer detail
_open/TABLE/RUN                          the run has landings that the ledger does not know yet
_exports/TABLE.json                      the exported files, and the rows that each was made from
_runs/FLOW/JOB.json                      how each job's latest run ended
_status.json                             the problems that `status` last sent an alert about
"""

import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime

from blocks.lake import base, file_name

STAMP = "_lakeward.json"
RAW, TABLES = base.RAW, base.TABLES
COMMITS, OPEN, EXPORTS, DIGESTS = "_commits", "_open", "_exports", "_digests"
MANIFEST = ".manifest.json"
CHECKPOINT = ".checkpoint.json"
_TIME = "%Y%m%dT%H%M%SZ"


def new_run_id(now: datetime) -> str:
    return f"{now:{_TIME}}-{uuid.uuid4().hex[:8]}"


def folder(area: str, table_name: str, run_id: str | None = None) -> str:
    return "/".join(filter(None, (area, file_name(table_name), run_id)))


def landing_name(table_name: str, run_id: str, number: int, request_name: str) -> str:
    hint = re.sub(r"[^A-Za-z0-9]+", "_", request_name).strip("_")[:48]
    return f"{folder(RAW, table_name, run_id)}/{number:05}-{hint}"


def raw_name(landing: str, label: str) -> str:
    return f"{landing}.{file_name(label)}"


@dataclass(frozen=True)
class PartNames:
    """Names the Parquet files of one writer, by their numbers."""

    table_name: str
    run_id: str
    number: int

    def __call__(self, part: int) -> str:
        return f"{folder(TABLES, self.table_name, self.run_id)}/{self.number:05}-part{part}.parquet"


def record_name(table_name: str, number: int, committed_at: datetime, *, checkpoint: bool = False) -> str:
    return f"{folder(COMMITS, table_name)}/{number:010}-{committed_at:{_TIME}}{CHECKPOINT if checkpoint else '.json'}"


def export_index_name(table_name: str) -> str:
    return f"{folder(EXPORTS, table_name)}.json"


def digests_name(table_name: str) -> str:
    return f"{folder(DIGESTS, table_name)}.json"


def buckets_name(table_name: str) -> str:
    return f"{folder(DIGESTS, table_name)}.parquet"


def time_in(name: str) -> datetime | None:
    """The time in a run's id or in a record's name."""
    found = re.search(r"\d{8}T\d{6}Z", name.rpartition("/")[2])
    return datetime.fromisoformat(found[0]).astimezone(UTC) if found else None


def run_of(name: str) -> str:
    """The run that wrote a file or a landing."""
    return name.split("/")[2]


def landing_of(raw_file: str) -> str:
    parent, _, name = raw_file.rpartition("/")
    return f"{parent}/{name.partition('.')[0]}"
