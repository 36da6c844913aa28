import pytest

from tests.engine.vendor import CURRENT, current_source


@pytest.fixture
def sync_source(run_flow):
    def run(source, **options):
        CURRENT["source"] = source
        return run_flow(current_source, **options)

    return run
