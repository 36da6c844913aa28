"""The request rate that workers share, as a Prefect global concurrency limit that decays."""

import asyncio
import os
from contextlib import AsyncExitStack

import httpx
from prefect.client.orchestration import PrefectClient, get_client
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError

from blocks.errors import Transient


def started_by_worker() -> bool:
    return "PREFECT__FLOW_RUN_ID" in os.environ


def limit_name(api: str) -> str:
    return f"lakeward-{api}"


class SharedLimit:
    """Takes slots only in a run that a worker started, and only if the limit exists and is active."""

    def __init__(self, api: str) -> None:
        self._name = limit_name(api)
        self._applies = started_by_worker()
        self._client: PrefectClient | None = None
        self._exits = AsyncExitStack()
        self._turn = asyncio.Lock()

    async def acquire(self) -> None:
        # One waiter at a time: the others would only poll the server for the same slot.
        async with self._turn:
            try:
                while self._applies and (wait := await self._try_slot()):
                    await asyncio.sleep(wait)
            except httpx.HTTPError as error:
                raise Transient(f"Prefect's server did not grant a slot of {self._name}: {error}") from None

    async def _try_slot(self) -> float:
        """Take a slot and return 0, or return how long to wait."""
        try:
            if self._client is None:
                # One client for the run: Prefect's own `rate_limit` builds a new one for every slot.
                self._client = await self._exits.enter_async_context(get_client())
                limit = await self._client.read_global_concurrency_limit_by_name(self._name)
                self._applies = limit.active
            if self._applies:
                await self._client.increment_concurrency_slots([self._name], 1, "rate_limit")
        except ObjectNotFound:
            self._applies = False
        except PrefectHTTPStatusError as error:
            if error.response.status_code != httpx.codes.LOCKED:
                raise
            return max(float(error.response.headers["Retry-After"]), 0.01)
        return 0

    async def close(self) -> None:
        await self._exits.aclose()
