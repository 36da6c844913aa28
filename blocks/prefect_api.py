"""The client through which a flow's own code talks to Prefect."""

import asyncio
from functools import lru_cache
from uuid import UUID

from prefect.client.orchestration import PrefectClient, get_client
from prefect.context import FlowRunContext


def prefect_client() -> PrefectClient:
    """One for a flow run. Prefect's helpers build one a call, and each takes 25 ms to load its certificates."""
    context = FlowRunContext.get()
    return _client_for(context.flow_run.id, asyncio.get_running_loop()) if context else get_client()


@lru_cache(maxsize=1)
def _client_for(flow_run: UUID, loop: asyncio.AbstractEventLoop) -> PrefectClient:
    # The arguments are only the cache's key: connections belong to one loop, and settings to one run.
    return get_client()
