"""The authors job in dlt: `python authors_dlt.py fastest|retrying|defaults URL IN_FLIGHT NAME...`."""

import os
import sys
from collections.abc import Iterator
from typing import Any

mode, url, in_flight, *names = sys.argv[1:]
os.environ.update(EXTRACT__WORKERS=in_flight, EXTRACT__MAX_PARALLEL_ITEMS=in_flight)

import dlt  # noqa: E402

Record = dict[str, Any]
MERGE = {"write_disposition": "merge", "primary_key": "key"}
FLAT = {} if mode == "defaults" else {"max_table_nesting": 0}


def best(name: str, reply: Record) -> Record:
    return max((doc for doc in reply["docs"] if doc["name"] == name), key=lambda doc: doc["work_count"])


def text(value: Any) -> Any:
    return value["value"] if isinstance(value, dict) else value


@dlt.resource(selected=False)
def requested() -> Iterator[str]:
    yield from names


def fastest() -> list[Any]:
    """aiohttp, Arrow and Parquet, with no retries."""
    import aiohttp
    import orjson
    import pyarrow as pa

    sessions: list[aiohttp.ClientSession] = []
    texts = ("key", "author_key", "title", "description", "first_publish_date", "created", "last_modified")
    lists = {"subjects": pa.list_(pa.string()), "covers": pa.list_(pa.int64()), "author_keys": pa.list_(pa.string())}
    schema = pa.schema({**dict.fromkeys(texts, pa.string()), **lists, "revision": pa.int64()})

    async def get(path: str, **params: Any) -> Any:
        if not sessions:
            sessions.append(aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=int(in_flight))))
        async with sessions[0].get(path, params=params, raise_for_status=True) as response:
            return orjson.loads(await response.read())

    @dlt.transformer(data_from=requested, **MERGE, **FLAT)
    async def authors(name: str) -> Record:
        return best(name, await get("/search/authors.json", q=name))

    @dlt.transformer(data_from=authors, **MERGE)
    async def works(author: Record) -> pa.Table:
        entries = (await get(f"/authors/{author['key']}/works.json", limit=1000))["entries"]
        for entry in entries:
            entry.update({name: text(entry.get(name)) for name in ("description", "created", "last_modified")})
            entry.update(author_key=author["key"], author_keys=[role["author"]["key"] for role in entry["authors"]])
        return pa.Table.from_pylist(entries, schema)

    return [authors, works]


def threaded() -> list[Any]:
    """Threads and dlt's own client, which retries."""
    from dlt.sources.helpers import requests

    @dlt.transformer(data_from=requested, parallelized=True, **MERGE, **FLAT)
    def authors(name: str) -> Record:
        return best(name, requests.get(f"{url}/search/authors.json", params={"q": name}).json())

    @dlt.transformer(data_from=authors, parallelized=True, **MERGE, **FLAT)
    def works(author: Record) -> list[Record]:
        entries = requests.get(f"{url}/authors/{author['key']}/works.json", params={"limit": 1000}).json()["entries"]
        return [{**e, "author_key": author["key"], "description": text(e.get("description"))} for e in entries]

    return [authors, works]


pipeline = dlt.pipeline(
    "authors", pipelines_dir="pipelines", destination=dlt.destinations.duckdb("peer.duckdb"), dataset_name="main"
)
pipeline.run(
    fastest() if mode == "fastest" else threaded(), loader_file_format=None if mode == "defaults" else "parquet"
)
