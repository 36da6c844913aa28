"""The `works` table: each accepted author's whole listing."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Generic, TypeVar

import msgspec
import pyarrow as pa

from blocks.errors import LakewardError
from blocks.lake import MissingFile
from blocks.open_library import MAX_PAGE_SIZE, Keyed, OpenLibraryClient
from blocks.warehouse import INSTANT, Partition, Table
from flows.engine.landings import Landed, Landing
from flows.engine.source import Parsed, Source, batch_of
from flows.favorite_authors.matches import FROM_DUMPS

MAX_PAGES = 500
PAGES_WITH_NOTHING_NEW = 3
DELETED = "Open Library has deleted this author, so there are no works."

_TEXTS = pa.list_(pa.string())
WORKS = Table(
    "works",
    pa.schema(
        {
            "author_key": pa.string(),
            "work_key": pa.string(),
            "title": pa.string(),
            "subtitle": pa.string(),
            "description": pa.string(),
            "first_sentence": pa.string(),
            "notes": pa.string(),
            "first_publish_date": pa.string(),
            "subjects": _TEXTS,
            "subject_places": _TEXTS,
            "subject_people": _TEXTS,
            "subject_times": _TEXTS,
            "covers": pa.list_(pa.int64()),
            "author_keys": _TEXTS,
            "revision": pa.int64(),
            "created": INSTANT,
            "last_modified": INSTANT,
            "merged_into": pa.string(),
        }
    ),
    key=("author_key", "work_key"),
    partition_by=("author_key",),
    first_seen="first_seen_at",
)

T = TypeVar("T")


class _Text(msgspec.Struct, gc=False):
    value: str


class _Time(msgspec.Struct, gc=False):
    value: datetime


class _Role(msgspec.Struct, gc=False):
    author: Keyed | str | None = None


class _Work(msgspec.Struct, gc=False):
    key: str
    title: str | _Text | None = None
    subtitle: str | _Text | None = None
    description: str | _Text | None = None
    first_sentence: str | _Text | None = None
    notes: str | _Text | None = None
    first_publish_date: str | None = None
    subjects: list[str] | None = None
    subject_places: list[str] | None = None
    subject_people: list[str] | None = None
    subject_times: list[str] | None = None
    covers: list[int | None] | None = None
    authors: list[_Role] | None = None
    revision: int | None = None
    created: _Time | datetime | None = None
    last_modified: _Time | datetime | None = None


class _Page(msgspec.Struct, Generic[T]):
    entries: list[T]


_WORKS_PAGE = msgspec.json.Decoder(_Page[_Work])
_RAW_PAGE = msgspec.json.Decoder(_Page[msgspec.Raw])


def works_source(
    client: OpenLibraryClient, keys: Sequence[str], max_works: int | None, max_age: timedelta, *, allow_loss: bool
) -> Source:
    return Source(
        WORKS,
        [Partition.of(key) for key in keys],
        partial(_fetch, client, max_works, allow_loss),
        _parse,
        request_settings=max_works,
        max_age=max_age,
        concurrency=client.concurrency,
        tag="open-library",
    )


class _Listing:
    """One author's pages. They come in no fixed order, so they may overlap or skip."""

    def __init__(self, client: OpenLibraryClient, landing: Landing, cap: int | None) -> None:
        self._client, self._landing, self._cap = client, landing, cap
        self._pages = 0
        self.seen: set[str] = set()
        self.size = 0

    @property
    def is_short(self) -> bool:
        return len(self.seen) < min(self.size, self._cap or self.size)

    async def read_through(self, key: str) -> bool:
        """False if Open Library has no listing under this key."""
        limit, offset, idle = min(MAX_PAGE_SIZE, self._cap or MAX_PAGE_SIZE), 0, 0
        this_time: set[str] = set()
        for _ in range(MAX_PAGES):
            if not (page := await self._client.works_page(key, offset, limit)):
                if self._pages:
                    raise LakewardError(f"The listing of {key} vanished while it was being read. Run again.")
                return False
            await self._landing.keep(f"page{self._pages}.json", page.body)
            idle = idle + 1 if this_time.issuperset(page.keys) else 0
            this_time.update(page.keys)
            self.seen.update(page.keys)
            self._pages, self.size, offset = self._pages + 1, max(self.size, page.size), offset + len(page.keys)
            # `size` and `next` come from a search index that lags behind, so a full page is followed up anyway.
            goes_on = page.keys and (page.has_next or len(page.keys) >= limit) and idle < PAGES_WITH_NOTHING_NEW
            if not goes_on or (self._cap and len(self.seen) >= self._cap):
                return True
        raise LakewardError(f"The listing of {key} goes on past the limit of {MAX_PAGES} pages. Set --max-works.")


async def _fetch(client: OpenLibraryClient, cap: int | None, allow_loss: bool, landing: Landing) -> None:
    key, listing = landing.request.name, _Listing(client, landing, cap)
    landing.params["cap"] = cap
    if not await listing.read_through(key):
        author = await client.author(key)
        if author and author.is_deleted:
            landing.params["warning"] = DELETED
            return
        if not author or author.key == key or not await listing.read_through(author.key):
            raise LakewardError(f"Open Library answers 404 for the works of {key}, but has not deleted the author.")
        key = landing.params["merged_into"] = author.key
    if listing.is_short:
        await listing.read_through(key)
    if listing.is_short:
        unseen = [] if allow_loss else _unseen_works(landing, listing.seen)
        # Kept with the new pages, so that the landing alone gives the published rows.
        await landing.keep("unseen.json", msgspec.json.encode(_Page(unseen)))
        landing.params["warning"] = (
            f"Open Library listed {len(listing.seen)} of {listing.size} works, twice. "
            f"{len(unseen)} that were loaded earlier and not listed now are kept."
        )


def _unseen_works(landing: Landing, seen: set[str]) -> list[msgspec.Raw]:
    try:
        previous = landing.previous()
        earlier = by_key(raw_works(previous, landing.request.name)) if previous else {}
    except MissingFile as error:
        raise LakewardError(
            f"The listing is short, and the earlier works cannot be carried over. {error} "
            "Run again later, or with --allow-empty to keep only what is listed now."
        ) from None
    return [record for key, record in earlier.items() if key not in seen]


def _pages(landed: Landed, author_key: str) -> list[bytes | msgspec.Raw]:
    if landed.labels == [FROM_DUMPS]:
        return [_pages_by_author(landed)[author_key]]
    return [landed.read(label) for label in landed.labels]


@lru_cache(maxsize=4)
def _pages_by_author(landed: Landed) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(landed.read(FROM_DUMPS), type=dict[str, msgspec.Raw])


def raw_works(landed: Landed, author_key: str, count: int | None = None) -> list[msgspec.Raw]:
    """The vendor's records behind an author's rows. Given the rows' `count`, this can often skip reading keys."""
    records = [record for page in _pages(landed, author_key) for record in _RAW_PAGE.decode(page).entries]
    return records if len(records) == count else list(by_key(records).values())[: landed.params["cap"]]


def by_key(records: Sequence[msgspec.Raw]) -> dict[str, msgspec.Raw]:
    return {msgspec.json.decode(record, type=Keyed).key: record for record in records}


def _parse(landed: Landed) -> Parsed:
    params, rows = landed.params, []
    failed = dict(params.get("failed", {}))
    for key in (partition.id for partition in landed.partitions if partition.id not in failed):
        try:
            works = {work.key: work for page in _pages(landed, key) for work in _WORKS_PAGE.decode(page).entries}
        except msgspec.DecodeError as error:
            failed[key] = f"A work has an unexpected shape: {error}."
            continue
        merged_into = params["merged"].get(key) if "merged" in params else params.get("merged_into")
        rows += [_row(key, work, merged_into) for work in works.values()][: params["cap"]]
    warnings = [params["warning"]] if "warning" in params else params.get("warnings", [])
    return Parsed([batch_of(rows, WORKS)], confirms_empty=True, warnings=warnings, failed=failed)


def _row(author_key: str, work: _Work, merged_into: str | None) -> tuple[object, ...]:
    authors = (role.author for role in work.authors or () if role.author)
    return (
        author_key,
        work.key.removeprefix("/works/"),
        getattr(work.title, "value", work.title),
        getattr(work.subtitle, "value", work.subtitle),
        getattr(work.description, "value", work.description),
        getattr(work.first_sentence, "value", work.first_sentence),
        getattr(work.notes, "value", work.notes),
        work.first_publish_date,
        work.subjects or (),
        work.subject_places or (),
        work.subject_people or (),
        work.subject_times or (),
        [cover for cover in work.covers if cover is not None] if work.covers else (),
        [(author if isinstance(author, str) else author.key).removeprefix("/authors/") for author in authors],
        work.revision,
        getattr(work.created, "value", work.created),
        getattr(work.last_modified, "value", work.last_modified),
        merged_into,
    )
