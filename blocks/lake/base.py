"""What every lake does. A name is a relative path with forward slashes."""

import asyncio
import hashlib
import json
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from filelock import FileLock

from blocks.errors import BadInput, LakewardError
from blocks.format_version import FORMAT_VERSION, refuse_newer

T = TypeVar("T")
R = TypeVar("R")

STAMP = "_lakeward.json"
MAX_FILE_NAME = 160


class MissingFile(LakewardError):
    """The lake has no file of that name."""


def file_name(text: str) -> str:
    """Any text as one harmless path component. Different texts give different names."""
    name = quote(text, safe="")
    if not name or name.startswith("."):
        name = "%2E" + name[1:] if name else "%"
    if len(name) > MAX_FILE_NAME:
        name = f"{name[: MAX_FILE_NAME - 17]}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return name


def checked(name: str) -> str:
    """`name`, if it stays inside the lake."""
    if "\\" in name or "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise BadInput(f"{name!r} is not a path inside the lake. Give a relative path with no '.' or '..' in it.")
    return name


class Lake(ABC):
    """Files by name. Every method may be called from any thread."""

    location: str
    local_path: Path | None = None

    def uri(self, name: str) -> str:
        return f"{self.location}/{checked(name)}"

    @abstractmethod
    def writing(self, name: str) -> AbstractContextManager[Path]:
        """A local path to create. It becomes `name`, atomically, if the block ends without an error."""

    @abstractmethod
    def reading(self, names: Sequence[str]) -> AbstractContextManager[list[Path]]:
        """Local paths with the files' contents, good until the block ends. Raises MissingFile."""

    @abstractmethod
    def list(self, folder: str) -> dict[str, float]:
        """Every file at any depth under `folder`, with when it was written, in seconds since the epoch."""

    @abstractmethod
    def folders(self, folder: str) -> set[str]:
        """The bare names of the folders directly in `folder`."""

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """Remove files. One that is already gone is no error."""

    def write(self, name: str, data: bytes) -> None:
        with self.writing(name) as path:
            path.write_bytes(data)

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises MissingFile."""

    async def put(self, name: str, data: bytes) -> None:
        """Write a file whose name was never used, without holding up the event loop. It need not be atomic."""
        await asyncio.to_thread(self.write, name, data)

    def each(self, use_file: Callable[[T], R], items: Sequence[T]) -> Sequence[R]:
        """Call a function that reads or writes files on each item, as many at once as suits this lake."""
        with ThreadPoolExecutor(16) as pool:
            return [*pool.map(use_file, items)]

    def lock(self, purpose: str) -> FileLock:
        """A lock among this machine's processes. The system frees it when its holder dies."""
        digest = hashlib.sha256(f"{self.location}/{purpose}".encode()).hexdigest()[:24]
        folder = self.local_path / ".locks" if self.local_path else Path(tempfile.gettempdir())
        return FileLock(folder / f"lakeward-{digest}.lock", thread_local=False)

    def check_format(self, *, stamp: bool) -> None:
        """Refuse a lake that a later release wrote, and stamp a new one if asked."""
        try:
            refuse_newer(f"The lake at {self.location}", json.loads(self.read(STAMP))["format_version"])
        except MissingFile:
            if stamp:
                self.write(STAMP, json.dumps({"format_version": FORMAT_VERSION}).encode())
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{self.uri(STAMP)} is damaged. Delete it, and it will be written again.") from None
