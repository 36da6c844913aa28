import subprocess
import sys

import pytest

SCRIPT = """
import asyncio
from flows.engine.runtime import local_prefect
local_prefect.tune()
from prefect import get_client
from prefect.server.api.server import create_app

async def main():
    await local_prefect.migrate()
    async with get_client() as client:
        print((await client.read_flow(await client.create_flow_from_name("lazy"))).name)
        try:
            await client.read_flow_by_name("no such flow")
        except Exception as error:
            print(error.response.status_code)
    routes = create_app(ephemeral=True).api_app.routes
    print(len(routes) > 100, sum("dependant" in vars(route) for route in routes) < 10)

asyncio.run(main())
"""


@pytest.mark.slow
def test_prefects_api_answers_and_builds_only_the_routes_that_are_called(prefect_database):
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["lazy", "404", "True", "True"], done.stderr
