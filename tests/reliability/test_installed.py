"""The package as users get it: in a clean environment, away from the checkout. This needs the package index."""

import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.server
UV = [sys.executable, "-m", "uv", "--quiet"]


def find_python(version):
    found = subprocess.run([".ci/find-python", version], cwd=ROOT, capture_output=True, text=True)
    if found.returncode:
        pytest.skip(f"Python {version} is not installed")
    return found.stdout.strip()


@pytest.mark.parametrize("version", ["3.11", "3.12"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_every_demo_runs_and_a_missing_extra_is_named(tmp_path, version, source):
    if source == "wheel":
        subprocess.run([*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    requirement = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([*UV, "venv", "--no-project", "--python", find_python(version), python.parent.parent], check=True)
    install = [*UV, "pip", "install", "--python", python, "--constraint", ROOT / "constraints.txt", requirement]
    subprocess.run(install, check=True, cwd=tmp_path)

    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"cwd": tmp_path, "capture_output": True, "text": True}
    done = subprocess.run([python, "-m", "flows.demo"], env=env, **options)
    assert (done.returncode, "Warning" in done.stderr, "Traceback" in done.stderr) == (0, False, False), done.stderr
    page = (tmp_path / "status.html").read_text()
    assert all(name in page for name in ("works", "similarweb_figures", "ad_manager_daily", "orders", 'id="checks"'))

    env["LAKEWARD_TRANSACTION_DB_URL"] = "postgresql://127.0.0.1:9/shop"
    done = subprocess.run([python, "-m", "flows.database_tables", "orders"], env=env, **options)
    assert done.returncode == 2
    assert "pip install" in done.stderr
    assert "[postgres]" in done.stderr
