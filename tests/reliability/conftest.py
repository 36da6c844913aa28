import pytest

from tests import pipelines


def _using(request, tmp_path, monkeypatch):
    with request.param(tmp_path) as pipeline:
        for name, value in pipeline.env.items():
            monkeypatch.setenv(name, value)
        yield pipeline


@pytest.fixture(params=pipelines.ALL)
def pipeline(request, tmp_path, monkeypatch):
    yield from _using(request, tmp_path, monkeypatch)


@pytest.fixture(params=pipelines.OVER_HTTP)
def http_pipeline(request, tmp_path, monkeypatch):
    yield from _using(request, tmp_path, monkeypatch)


@pytest.fixture
def undisturbed(run_flow, tmp_path):
    """Run a pipeline into a folder of its own, and return its rows."""

    def run(pipeline):
        folder = tmp_path / "undisturbed"
        assert run_flow(pipeline.flow, **pipeline.parameters, data_dir=str(folder)).problems == []
        rows = pipeline.rows(folder)
        assert rows
        return rows

    return run
