"""Tell whether a catalogue's title is one on a reading list."""

import re
from collections.abc import Container

import msgspec
from anyascii import anyascii

from blocks.open_library import MAX_PAGE_SIZE, OpenLibraryClient

MAX_WORKS_SEARCHED = 10_000


def title_key(title: str) -> str:
    """A title without its series, subtitle, article, accents and punctuation."""
    main = re.split(r"(?<=\S)\s*[:(\[]", anyascii(title).lower().replace("&", " and "), maxsplit=1)[0]
    return re.sub(r"^\s*(?:the|an?)\s+|,\s*(?:the|an?)\s*$|[\W_]", "", main)


def text_of(field: object) -> str:
    """Open Library writes text bare, or as an object with a `value`."""
    return str((field.get("value") if isinstance(field, dict) else field) or "")


async def has_written(client: OpenLibraryClient, key: str, titles: Container[str]) -> bool:
    """Whether any of the author's works has one of these `title_key`s."""
    for offset in range(0, MAX_WORKS_SEARCHED, MAX_PAGE_SIZE):
        if not (page := await client.works_page(key, offset, MAX_PAGE_SIZE)):
            break
        if any(title_key(text_of(work.get("title"))) in titles for work in msgspec.json.decode(page.body)["entries"]):
            return True
        if len(page.keys) < MAX_PAGE_SIZE:
            break
    return False
