"""HTTP for every vendor: time-outs, pacing, retries, size limits and redaction."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx
import msgspec
import tenacity
from aiolimiter import AsyncLimiter
from pydantic.v1 import Field, validator
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from blocks.configured import Configured
from blocks.errors import Fatal, LakewardError, Transient
from blocks.redaction import redact
from blocks.shared_limit import SharedLimit

T = TypeVar("T")

MAX_REPLY_BYTES = 64 * 2**20
MAX_REDIRECTS = 5
MAX_RETRY_AFTER_SECONDS = 900
ATTEMPTS_WHEN_NEVER_REACHED = 3
FAILED_CALLS_IN_AN_OUTAGE = 20


class ApiBlock(Configured):
    """The settings that every HTTP API has. A subclass redeclares those whose default differs."""

    url: str = Field(..., description="The API's base address.")
    requests_per_second: float | None = Field(None, ge=0, description="The pace of requests; 0 switches pacing off.")
    concurrency: int = Field(4, ge=1, le=256, description="Requests in flight at once.")
    timeout_seconds: float = Field(60, gt=0, description="How long one attempt may take, its whole body included.")
    attempts: int = Field(6, ge=1, le=20, description="Tries for each request.")
    backoff_seconds: float = Field(0.5, ge=0, description="The wait before the second try; it doubles after each.")

    @validator("url")
    def _is_http(cls, url: str) -> str:
        if not url.startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        return url.rstrip("/")


@dataclass(frozen=True)
class Reply:
    """A complete HTTP reply, of any status."""

    status: int
    headers: httpx.Headers
    body: bytes

    def raise_for_status(self) -> None:
        if self.status < 300:
            return
        message = f"HTTP {self.status} {self.excerpt()}".strip()
        if self.status in (408, 429) or self.status >= 500:
            raise Transient(message, self.retry_after())
        raise LakewardError(message)

    def json(self, shape: type[T] | Any = Any) -> T:
        """The body as `shape`. Invalid JSON is worth another try; JSON of another shape is not."""
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (msgspec.ValidationError, RecursionError) as error:
            raise LakewardError(f"the reply has an unexpected shape: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Transient(f"the reply is not valid JSON {self.excerpt()}") from None

    def excerpt(self) -> str:
        # Redacted before it is cut, or half a secret could survive.
        text = " ".join(redact(self.body[:4096].decode(errors="replace")).split())[:160]
        return f"({text})" if text else ""

    def retry_after(self) -> float:
        try:
            return Retry().parse_retry_after(self.headers.get("retry-after", "0"))
        except InvalidHeader:
            return 0.0


def json_body(reply: Reply) -> bytes:
    """The bytes of a successful reply that holds valid JSON."""
    reply.raise_for_status()
    reply.json(msgspec.Raw)
    return reply.body


class ApiClient:
    """Calls to one service. Enter and use it on one event loop."""

    def __init__(
        self,
        service: str,
        settings: ApiBlock,
        *,
        headers: Mapping[str, str] | None = None,
        requests_per_second: float | None = None,
    ) -> None:
        """`requests_per_second` is the pace to keep when the Block sets none."""
        self.service = service
        self.concurrency = settings.concurrency
        self._settings = settings
        self._base = httpx.URL(settings.url)
        self._headers = {"User-Agent": "Lakeward", "Accept": "application/json", "Accept-Encoding": "gzip"}
        self._headers.update(headers or {})
        pace = requests_per_second if settings.requests_per_second is None else settings.requests_per_second
        self._pacer = AsyncLimiter(1, 1 / pace) if pace else None
        self._shared_limit = SharedLimit(settings.default_name)
        self._in_flight = asyncio.Semaphore(settings.concurrency)
        self._backoff = tenacity.wait_exponential(settings.backoff_seconds, 30) + tenacity.wait_random(
            0, settings.backoff_seconds
        )
        self._paused_until = 0.0
        self._ever_answered = False
        self._failed_calls = 0
        self._transport: httpx.AsyncBaseTransport | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._transport:
            await self._transport.aclose()
        await self._shared_limit.close()

    async def call(
        self,
        path: str,
        read: Callable[[Reply], T],
        *,
        method: str = "GET",
        params: Mapping[str, Any] | None = None,
        json: object = None,
        before_attempt: Callable[[httpx.Request], Awaitable[None]] | None = None,
    ) -> T:
        """Send a request, and return what `read` makes of the reply. `read` raises Transient to have it sent again.

        `before_attempt` may add a header, count the attempt against a budget, or raise to stop it.
        """
        body = None if json is None else msgspec.json.encode(json)
        headers = self._headers if body is None else {**self._headers, "Content-Type": "application/json"}
        request = httpx.Request(method, self._settings.url + path, params=params, headers=headers, content=body)
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Transient), stop=self._should_stop, wait=self._wait, reraise=True
        )
        try:
            result: T = await retrying(self._attempt, request, read, before_attempt)
        except Transient as error:
            raise self._given_up(path, error) from None
        self._failed_calls = 0
        return result

    async def _attempt(
        self,
        request: httpx.Request,
        read: Callable[[Reply], T],
        before_attempt: Callable[[httpx.Request], Awaitable[None]] | None,
    ) -> T:
        async with self._in_flight:
            await self._take_turn()
            if before_attempt:
                await before_attempt(request)
            reply = await self._exchange(request)
        if reply.status == 429:
            # The limit is the account's, so every request waits, not just this one.
            self._paused_until = time.monotonic() + min(reply.retry_after(), MAX_RETRY_AFTER_SECONDS)
        if reply.status in (429, 503) and reply.retry_after() > MAX_RETRY_AFTER_SECONDS:
            self._paused_until = 0
            raise Fatal(f"{self.service} asks for a pause of {reply.retry_after():.0f} s. Run again after that.")
        return read(reply)

    async def _take_turn(self) -> None:
        if (pause := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        if self._pacer:
            await self._shared_limit.acquire()
            await self._pacer.acquire()

    async def _exchange(self, request: httpx.Request) -> Reply:
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                for _ in range(MAX_REDIRECTS + 1):
                    reply = await self._send(request)
                    if reply.status not in (301, 302, 307, 308) or "location" not in reply.headers:
                        return reply
                    request = self._redirected(request, reply.headers["location"])
        except TimeoutError:
            raise Transient(f"no complete reply in {self._settings.timeout_seconds:g} s") from None
        except LakewardError:
            raise
        except Exception as error:
            # The transport lets some of aiohttp's own errors through, and any of them may quote the URL.
            raise Transient(redact(f"{type(error).__name__}: {error}")) from None
        raise LakewardError(f"{self.service} redirects more than {MAX_REDIRECTS} times. Check the Block's url.")

    def _redirected(self, request: httpx.Request, location: str) -> httpx.Request:
        target = request.url.join(location)
        if (target.scheme, target.netloc) != (self._base.scheme, self._base.netloc):
            raise LakewardError(
                f"{self.service} redirects to another address ({target.scheme}://{target.host}), "
                "which is not followed. If the service has moved, change the Block's url."
            )
        return httpx.Request(request.method, target, headers=request.headers, content=request.content)

    async def _send(self, request: httpx.Request) -> Reply:
        request.extensions["timeout"] = {"connect": min(10.0, self._settings.timeout_seconds)}
        response = await self._connection().handle_async_request(request)
        self._ever_answered = True
        chunks, size = [], 0
        try:
            async for chunk in response.aiter_bytes():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise LakewardError(
                        f"{self.service} sent a reply of more than {MAX_REPLY_BYTES >> 20} MiB, which is the limit."
                    )
        finally:
            await response.aclose()
        return Reply(response.status_code, response.headers, b"".join(chunks))

    def _connection(self) -> httpx.AsyncBaseTransport:
        if self._transport is None:
            # A fifth of the CPU of httpx's own transport; imported late, as a run with nothing due needs none.
            from httpx_aiohttp import AiohttpTransport

            proxy = None if proxy_bypass(self._base.host) else getproxies().get(self._base.scheme)
            self._transport = transport = AiohttpTransport(
                limits=httpx.Limits(max_connections=self._settings.concurrency),
                proxy=httpx.Proxy(proxy) if proxy else None,
            )
            transport.client = transport.get_client()
            # aiohttp would resend a GET whose connection dropped, unpaced and uncounted, and it has no public switch.
            transport.client._retry_connection = False
        return self._transport

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        never_reached = not self._ever_answered and state.attempt_number >= ATTEMPTS_WHEN_NEVER_REACHED
        return never_reached or state.attempt_number >= self._settings.attempts

    def _wait(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        return max(self._backoff(state), min(getattr(error, "retry_after", 0), MAX_RETRY_AFTER_SECONDS))

    def _given_up(self, path: str, error: Transient) -> LakewardError:
        self._failed_calls += 1
        if not self._ever_answered:
            return Fatal(
                f"{self.service} cannot be reached at {self._base.host}: {error}. "
                "Check the network and the Block's url, or try --demo, which needs no network."
            )
        if self._failed_calls >= FAILED_CALLS_IN_AN_OUTAGE:
            return Fatal(f"{self.service} is failing every request: {error}. Run again when it is back.")
        return LakewardError(f"{self.service} failed {self._settings.attempts} tries for {path}: {error}.")
