"""A stand-in catalogue as dump files, and a server for them."""

import gzip
import json

from aiohttp import web

STORED = ("name", "alternate_names", "birth_date", "death_date")


def line(kind, key, **fields):
    record = {"key": key, "type": {"key": f"/type/{kind}"}, **fields}
    return f"/type/{kind}\t{key}\t1\t2024-05-01T12:00:00.250000\t{json.dumps(record)}\n"


def lines_of(catalogue):
    gone = {*catalogue.merged, *catalogue.deleted}
    works = {work["key"]: work for listing in catalogue.works.values() for work in listing}
    return {
        "authors": [
            line("author", f"/authors/{key}", revision=1, **{name: author[name] for name in STORED if name in author})
            for key, author in catalogue.authors.items()
            if key not in gone
        ],
        "works": [line("work", **work) for work in works.values()],
        "redirects": [line("redirect", f"/authors/{a}", location=f"/authors/{b}") for a, b in catalogue.merged.items()],
        "deletes": [line("delete", f"/authors/{key}") for key in catalogue.deleted],
    }


def write(folder, lines, day="2024-05-31"):
    folder.mkdir(exist_ok=True)
    for kind, each in lines.items():
        (folder / f"ol_dump_{kind}_{day}.txt.gz").write_bytes(gzip.compress("".join(each).encode()))
    return str(folder)


class DumpServer:
    """Redirects as Open Library does, to the files of a folder. `cut_after` ends every reply after so many bytes."""

    def __init__(self, folder, latest):
        self.folder, self.latest = folder, latest
        self.cut_after = None
        self.honours_ranges = True
        self.ranges = []

    def app(self):
        app = web.Application()
        app.router.add_get("/data/{name}", self._redirect)
        app.router.add_get("/download/{name}", self._file)
        return app

    async def _redirect(self, request):
        raise web.HTTPFound("/download/" + request.match_info["name"].replace("latest", self.latest))

    async def _file(self, request):
        path = self.folder / request.match_info["name"]
        if not path.exists():
            raise web.HTTPNotFound
        data, start = path.read_bytes(), (request.http_range.start or 0) if self.honours_ranges else 0
        self.ranges.append((path.name, start))
        if start >= len(data):
            return web.Response(status=416, headers={"Content-Range": f"bytes */{len(data)}"})
        headers = {
            "Content-Length": str(len(data) - start),
            "Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}",
        }
        response = web.StreamResponse(status=206 if start else 200, headers=headers)
        await response.prepare(request)
        await response.write(data[start:][: self.cut_after])
        if self.cut_after is not None:
            request.transport.close()
        return response
