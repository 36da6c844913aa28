"""A proxy in front of an emulator. It records requests, and plays the faults that the emulator cannot."""

import json
import re
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

EMULATORS_CONFLICT = rb"Failed to commit DuckLake transaction"


def error_reply(status, reason, message):
    error = {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}
    return web.json_response({"error": error}, status=status)


def failed_job(job, reason, *messages):
    errors = [{"reason": reason, "message": message} for message in messages]
    return {**job, "status": {"state": "DONE", "errorResult": errors[0], "errors": errors}}


@dataclass
class Wiretap:
    """`intercept(request, body, forward)` may answer in the emulator's place; it returns None to let a request by."""

    target: str
    intercept: object = None
    jobs: list = field(default_factory=list)
    created_tables: list = field(default_factory=list)
    # Jobs that a test answered for itself, by id.
    made_up_jobs: dict = field(default_factory=dict)

    @property
    def queries(self):
        return [job["configuration"]["query"]["query"] for job in self.jobs if "query" in job["configuration"]]

    @property
    def loads(self):
        return [job["configuration"]["load"] for job in self.jobs if "load" in job["configuration"]]

    def app(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._relay)
        return app

    def fail_jobs(self, word, reason, *messages, times=1):
        """Have the next jobs whose configuration holds `word` end in an error, without running them."""
        remaining = iter(range(times))

        async def intercept(request, body, forward):
            if "jobReference" in body and word in json.dumps(body) and next(remaining, None) is not None:
                job = self.made_up_jobs[body["jobReference"]["jobId"]] = failed_job(body, reason, *messages)
                return web.json_response(job)
            return None

        self.intercept = intercept

    async def _relay(self, request):
        data = await request.read()
        body = _document(request, data)
        if "jobReference" in body:
            self.jobs.append(body)
        elif request.method == "POST" and request.path.endswith("/tables"):
            self.created_tables.append(body)

        async def forward(replacement=None):
            headers = {name: value for name, value in request.headers.items() if name.lower() != "content-length"}
            sent = data if replacement is None else json.dumps(replacement)
            url = self.target + request.raw_path
            async with aiohttp.request(request.method, url, data=sent, headers=headers) as reply:
                kept = {name: reply.headers[name] for name in ("Content-Type", "Location") if name in reply.headers}
                # The emulator cancels the loser of two transactions as BigQuery does, but in its own words.
                content = re.sub(EMULATORS_CONFLICT, b"aborted due to concurrent update", await reply.read())
                return web.Response(status=reply.status, body=content, headers=kept)

        if job := self.made_up_jobs.get(request.path.rpartition("/")[2]):
            return web.json_response(job)
        answer = await self.intercept(request, body, forward) if self.intercept else None
        return await forward() if answer is None else answer


def _document(request, data):
    """A request's JSON: its body, or the first part of a multipart upload."""
    if request.content_type == "multipart/related":
        data = data.split(b"\r\n\r\n", 2)[1].split(b"\r\n--")[0]
    elif request.content_type != "application/json":
        return {}
    return json.loads(data or "{}")
