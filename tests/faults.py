"""Make any stand-in misbehave on the wire."""

import asyncio
import random
import zlib

from aiohttp import web


async def too_many(request, handler):
    return web.json_response({"status": 429, "message": "slow down"}, status=429)


async def server_error(request, handler):
    return web.Response(status=502, text="<html><h1>502 Bad Gateway</h1></html>", content_type="text/html")


async def invalid_json(request, handler):
    return web.Response(body=(await handler(request)).body[:-2], content_type="application/json")


async def html(request, handler):
    return web.Response(text="<html>Back soon</html>", content_type="text/html")


async def _half(request, handler):
    body = (await handler(request)).body
    response = web.StreamResponse(headers={"Content-Length": str(len(body)), "Content-Type": "application/json"})
    await response.prepare(request)
    await response.write(body[: len(body) // 2])
    return response


async def cut(request, handler):
    response = await _half(request, handler)
    request.transport.close()
    return response


async def stalled(request, handler):
    response = await _half(request, handler)
    await asyncio.sleep(60)
    return response


async def gzip_bomb(request, handler):
    response = web.StreamResponse(headers={"Content-Encoding": "gzip", "Content-Type": "application/json"})
    await response.prepare(request)
    packer = zlib.compressobj(wbits=31)
    for _ in range(4096):
        await response.write(packer.compress(b" " * 2**20))
    return response


PASSING = (too_many, server_error, invalid_json, html, cut)


class Faults:
    """`choose(request)` gives a fault, or None to answer properly."""

    def __init__(self, app):
        self.choose = lambda request: None
        self.count = 0
        app.middlewares.append(self._middleware)
        self.app = app

    @web.middleware
    async def _middleware(self, request, handler):
        if fault := self.choose(request):
            self.count += 1
            return await fault(request, handler)
        return await handler(request)

    def always(self, fault, where=""):
        self.choose = lambda request: fault if where in request.path_qs else None

    def once(self, fault, where=""):
        left = [fault]
        self.choose = lambda request: left.pop() if left and where in request.path_qs else None

    def at_random(self, share, seed):
        chance = random.Random(seed)
        self.choose = lambda request: chance.choice(PASSING) if chance.random() < share else None

    def none(self):
        self.choose = lambda request: None
