"""Find one month's dumps in a folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from pathlib import Path

from blocks.errors import BadInput
from blocks.open_library_dumps import KINDS, NEEDED, UNFINISHED

_DUMP = re.compile(rf"(?:.*[_-])?({'|'.join(KINDS)})(?:[_-].*)?\.(?:txt|txt\.gz|gz)", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class DumpFiles:
    """`made_at` is None if the names have no date, as when they end in `latest`."""

    paths: Mapping[str, Path]
    made_at: datetime | None


def find_dumps(folder: Path, day: date | None = None) -> DumpFiles:
    """The dumps of `day`, else the newest that are complete. Files of different dates are never mixed."""
    if not folder.is_dir():
        raise BadInput(
            f"{folder} is not a folder. Give --dumps the folder of the dump files, or add --download latest."
        )
    by_date: dict[str, dict[str, Path]] = {}
    # Of x.txt and x.txt.gz the second wins, as only it can show that it is whole.
    for path in sorted(folder.iterdir()):
        if kind := _DUMP.fullmatch(path.name):
            paths = by_date.setdefault(_date_in(path), {})
            if (other := paths.get(kind[1].lower())) and f"{other.name}.gz" != path.name:
                raise BadInput(f"{folder} has both {other.name} and {path.name}. Move one of them away.")
            paths[kind[1].lower()] = path
    downloading = {_date_in(path) for path in folder.glob(f"*{UNFINISHED}")}
    usable = [d for d, paths in by_date.items() if paths.keys() >= set(NEEDED) and d not in downloading]
    if not usable or (day and str(day) not in usable):
        found = ", ".join(path.name for paths in by_date.values() for path in paths.values()) or "none"
        raise BadInput(
            f"{folder} needs an authors dump and a works dump of one date, named like "
            f"ol_dump_authors_2026-11-30.txt.gz, with no download unfinished. Found: {found}. Try --download latest."
        )
    chosen = str(day or max(usable))
    if not day and chosen and "" in usable:
        raise BadInput(f"{folder} has dumps of {chosen} and dumps with no date. Move away those that are older.")
    return DumpFiles(by_date[chosen], _midnight(chosen, folder) if chosen else None)


def _date_in(path: Path) -> str:
    return found[0] if (found := _DATE.search(path.name)) else ""


def _midnight(text: str, folder: Path) -> datetime:
    try:
        made_at = datetime.combine(date.fromisoformat(text), time.min, UTC)
        if made_at <= datetime.now(UTC):
            return made_at
    except ValueError:
        pass
    raise BadInput(f"The dumps in {folder} are dated {text}, which is not a past day. Give them their own date.")
