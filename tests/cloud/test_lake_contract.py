"""What both lakes promise."""

import asyncio
import os
import time

import pytest

from blocks.errors import BadInput
from blocks.lake import MissingFile, file_name


def test_files_are_written_read_listed_and_deleted(lake):
    names = ["works/a.json", f"works/deep/{file_name('Émile / ?#%')}", "works_old/a.json", "works.json"]

    async def put_all():
        await asyncio.gather(*(lake.put(name, name.encode()) for name in names))

    asyncio.run(put_all())
    listed = lake.list("works")
    assert sorted(listed) == names[:2] and listed == lake.list("works/")
    assert all(abs(written - time.time()) < 600 for written in listed.values())
    assert (lake.folders("works"), lake.folders("nothing")) == ({"deep"}, set())
    with lake.reading(names) as paths:
        assert [path.read_text() for path in paths] == names
    lake.delete([names[1], "works/never-there"])
    assert list(lake.list("works")) == names[:1] and lake.list("nothing") == {}


def test_a_large_file_arrives_whole_and_a_failed_write_changes_nothing(lake):
    data = os.urandom(9 * 2**20)
    with lake.writing("big") as path:
        path.write_bytes(data)
    with pytest.raises(RuntimeError), lake.writing("big") as path:
        path.write_bytes(b"half")
        raise RuntimeError
    assert lake.read("big") == data
    lake.write("big", b"")
    assert lake.read("big") == b""


def test_a_missing_file_is_named(lake):
    with pytest.raises(MissingFile, match="no/such"):
        lake.read("no/such")
    with pytest.raises(MissingFile, match="no/such"), lake.reading(["no/such"]):
        pass


def test_no_name_leaves_the_lake(lake):
    for name in ("/valid_authors/x", "../x", "a/../../x"):
        with pytest.raises(BadInput, match="not a path inside the lake"):
            lake.write(name, b"")
