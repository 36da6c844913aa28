"""Stream a dump's records. A line is five tab-separated cells: type, key, revision, time of change, and JSON."""

import re
import sys
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Generic, TypeVar

import msgspec
from isal import igzip, isal_zlib

from blocks.errors import BadInput
from flows.engine.progress import progress_bar

BLOCK_BYTES = 2 * 2**20
MAX_LINE_BYTES = 16 * 2**20
# With more, the file is something else, and reading on would only be slow.
MAX_DAMAGED_LINES = 100_000
_CELLS = 5
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

T = TypeVar("T")


@dataclass
class Reading:
    """What one pass over a file met.

    Attributes:
        damaged: The numbers of the lines that could not be read.
        damaged_works: The works' keys that could be made out in them.
        last_change: The latest time of change before `cutoff`. It is kept only if there is a cutoff.
    """

    path: Path
    cutoff: bytes = b""
    lines: int = 0
    damaged: list[int] = field(default_factory=list)
    damaged_works: set[str] = field(default_factory=set)
    last_change: bytes = b""


@dataclass(frozen=True)
class Block(Generic[T]):
    """Records, each beside its JSON text."""

    records: list[T]
    texts: list[bytes]


def read_dump(reading: Reading, kind: str, shape: type[T]) -> Iterator[Block[T]]:
    """The records of the type `/type/<kind>`, as `shape`. A cut file raises BadInput, if only at its end."""
    decode, wanted = msgspec.json.Decoder(shape).decode, f"/type/{kind}".encode()
    found = 0
    with closing(_blocks(reading.path)) as blocks:
        for data in blocks:
            # One split of the whole block is several times quicker than one for each line.
            cells = data.replace(b"\n", b"\t").split(b"\t")
            types, texts = cells[0:-1:_CELLS], cells[4::_CELLS]
            try:
                is_regular = len(cells) == _CELLS * len(texts) + 1 and types.count(wanted) == len(texts)
                block = Block(list(map(decode, texts)), texts) if is_regular else None
            except _UNREADABLE:
                block = None
            if block:
                reading.lines += len(texts)
            else:
                cells = list(_sound_cells(data, reading, wanted, decode))
                block = Block(list(map(decode, cells[4::_CELLS])), cells[4::_CELLS])
            if reading.cutoff:
                changes = filter(reading.cutoff.__gt__, cells[3::_CELLS])
                reading.last_change = max(reading.last_change, max(changes, default=b""))
            found += len(block.texts)
            yield block
    if len(reading.damaged) > found + 10:
        raise _not_a_dump(reading, kind)


def _sound_cells(data: bytes, reading: Reading, wanted: bytes, decode: Callable[[bytes], object]) -> Iterator[bytes]:
    for line in data.removesuffix(b"\n").split(b"\n"):
        reading.lines += 1
        cells = line.removeprefix(b"\xef\xbb\xbf").split(b"\t")
        if not line.strip() or (len(cells) == _CELLS and cells[0] != wanted and cells[0] in _OTHER_TYPES):
            continue
        if len(cells) == _CELLS and cells[0] == wanted and _decodes(decode, cells[4]):
            yield from cells
            continue
        reading.damaged.append(reading.lines)
        reading.damaged_works.update(key.decode() for key in re.findall(rb"/works/(OL\d+W)", line))
        if len(reading.damaged) > MAX_DAMAGED_LINES:
            raise _not_a_dump(reading, wanted.decode().removeprefix("/type/"))


_OTHER_TYPES = {b"/type/" + kind for kind in (b"author", b"work", b"edition", b"redirect", b"delete")}


def _decodes(decode: Callable[[bytes], object], text: bytes) -> bool:
    try:
        decode(text)
    except _UNREADABLE:
        return False
    return True


def _not_a_dump(reading: Reading, kind: str) -> BadInput:
    return BadInput(
        f"{reading.path} is not a dump of {kind}s: {len(reading.damaged):,} of its first {reading.lines:,} lines "
        "cannot be read. Download it again."
    )


def _blocks(path: Path) -> Generator[bytes, None, None]:
    """Whole lines, inflated in a second thread while the first reads the block before."""
    try:
        with ExitStack() as stack:
            raw = stack.enter_context(path.open("rb"))
            is_gzip = path.suffix == ".gz" or raw.peek(2).startswith(b"\x1f\x8b")
            file = stack.enter_context(igzip.open(raw)) if is_gzip else raw
            advance = stack.enter_context(progress_bar(path.name, path.stat().st_size))
            # The inflating thread needs the GIL briefly but often, and by default waits 5 ms for it each time.
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(0.0002)
            thread = stack.enter_context(ThreadPoolExecutor(1, "inflate"))
            coming, position = thread.submit(_next_block, file), 0
            while data := coming.result():
                advance(raw.tell() - position)
                position, coming = raw.tell(), thread.submit(_next_block, file)
                if data.endswith(b"\n"):
                    yield data
                elif coming.result():
                    raise BadInput(f"{path} has a line of over {MAX_LINE_BYTES >> 20} MiB, so it is not a dump.")
                elif is_gzip or (_decodes(msgspec.json.decode, data.rpartition(b"\t")[2]) and data.endswith(b"}")):
                    yield data + b"\n"
                else:
                    raise EOFError("its last line is incomplete")
            if is_gzip and not raw.tell():
                raise EOFError("it is empty")
    except (EOFError, igzip.BadGzipFile, isal_zlib.IsalError) as error:
        raise BadInput(f"{path} is cut short or corrupt ({error}). Delete it and download it again.") from None


def _next_block(file: IO[bytes]) -> bytes:
    return file.read(BLOCK_BYTES) + file.readline(MAX_LINE_BYTES)
