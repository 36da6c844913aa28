"""Download Open Library's monthly dumps: all of one date, and never the same byte twice."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path

import httpx
import tenacity
from filelock import FileLock

from blocks.errors import BadInput, LakewardError, Transient
from blocks.open_library import OpenLibrary

NEEDED = ("authors", "works")
KINDS = ("redirects", "deletes", *NEEDED)
UNFINISHED = ".part"
_DATED = re.compile(r"ol_dump_\w+_(\d{4}-\d\d-\d\d)\.txt\.gz")

# Given a file's name and size, it yields a function that counts bytes.
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


def download(settings: OpenLibrary, folder: Path, day: date | None, progress: Progress) -> date:
    """Bring the dumps of `day` into the folder. With none: those of an unfinished download, else the latest."""
    folder.mkdir(parents=True, exist_ok=True)
    headers = {"User-Agent": settings.user_agent, "Accept-Encoding": "identity"}
    with (
        FileLock(folder / "download.lock"),
        httpx.Client(base_url=settings.url, headers=headers, timeout=settings.timeout_seconds) as client,
    ):
        downloader = _Downloader(settings, client, progress)
        begun = (_DATED.match(path.name) for path in folder.glob(f"*{UNFINISHED}"))
        day = day or max((date.fromisoformat(name[1]) for name in begun if name), default=None) or downloader.latest()
        missing = {k: path for k in KINDS if not (path := folder / f"ol_dump_{k}_{day}.txt.gz").exists()}
        # All at once, so that a stop between two files still leaves the date pinned and the set unusable.
        for path in missing.values():
            _part(path).touch()
        for kind, path in missing.items():
            if downloader.fetch(path):
                _part(path).replace(path)
            elif kind in NEEDED:
                for unfinished in missing.values():
                    _part(unfinished).unlink(missing_ok=True)
                raise BadInput(f"Open Library has no {kind} dump of {day}. Give another date, or --download latest.")
            else:
                _part(path).unlink()
    return day


def _part(path: Path) -> Path:
    return path.with_name(path.name + UNFINISHED)


def _raise_for_status(response: httpx.Response) -> None:
    if response.is_error:
        is_passing = response.is_server_error or response.status_code in (408, 429)
        raise (Transient if is_passing else LakewardError)(f"HTTP {response.status_code}")


class _Downloader:
    def __init__(self, settings: OpenLibrary, client: httpx.Client, progress: Progress) -> None:
        self._client, self._progress = client, progress
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((Transient, httpx.TransportError)),
            stop=tenacity.stop_after_attempt(settings.attempts),
            wait=tenacity.wait_exponential(settings.backoff_seconds, 30),
            reraise=True,
        )

    def latest(self) -> date:
        def ask() -> str:
            with self._client.stream("GET", "/data/ol_dump_authors_latest.txt.gz") as response:
                _raise_for_status(response)
                return str(response.headers.get("location", ""))

        try:
            if dated := _DATED.search(self._retrying(ask)):
                return date.fromisoformat(dated[1])
            cause = "the reply names no date"
        except (LakewardError, httpx.HTTPError, ValueError) as error:
            cause = str(error)
        raise LakewardError(f"Cannot tell which dump is the latest: {cause}. Try again, or give --download a date.")

    def fetch(self, path: Path) -> bool:
        """Complete the file's part. False if there is no such dump. Only attempts that bring nothing are counted."""
        part = _part(path)
        while True:
            before = part.stat().st_size
            try:
                return self._retrying(self._resume, path.name, part)
            except (LakewardError, httpx.HTTPError) as error:
                if part.stat().st_size <= before:
                    raise LakewardError(
                        f"The download of {path.name} stopped at {before:,} bytes: {error}. Run again to resume it."
                    ) from None

    def _resume(self, name: str, part: Path) -> bool:
        have = part.stat().st_size
        headers = {"Range": f"bytes={have}-"} if have else {}
        with self._client.stream("GET", f"/data/{name}", headers=headers, follow_redirects=True) as response:
            extent = response.headers.get("content-range", "")
            if response.status_code == 404:
                return False
            if response.status_code == 416 and extent == f"bytes */{have}":
                return True
            if response.status_code == 416 or (response.status_code == 206 and not extent.startswith(f"bytes {have}-")):
                part.write_bytes(b"")
                raise Transient("the server's file does not continue ours")
            _raise_for_status(response)
            have = have if response.status_code == 206 else 0
            size = have + int(response.headers.get("content-length", 0))
            with part.open("ab" if have else "wb") as file, self._progress(name, size) as advance:
                advance(have)
                for chunk in response.iter_raw():
                    advance(file.write(chunk))
        if (total := extent.rpartition("/")[2]).isdigit() and part.stat().st_size < int(total):
            raise Transient("the server sent only a part")
        return True
