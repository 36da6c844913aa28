"""Time whole processes in turn, verify that their results agree, and print medians with ratios."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".tools"

QUIET = {
    "PREFECT_HOME": str(TOOLS / "benchmark-prefect"),
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_LOGGING_LEVEL": "WARNING",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "RUNTIME__LOG_LEVEL": "ERROR",
    "SODA_CORE_TELEMETRY_ENABLED": "false",
    "SCARF_ANALYTICS": "false",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "PYTHONPATH": str(ROOT),
}

# Runs the command as its own child: a child of this process would count our memory as its peak.
_MEASURED = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""
# A flow that does nothing, tuned as ours are, so that no more than Prefect's share is set aside.
EMPTY_FLOW = """
import asyncio, gc, os
gc.disable()
from flows.engine.runtime import local_prefect
local_prefect.tune()
from prefect import flow

@flow
async def empty():
    pass

async def main():
    local_prefect.quieten(verbose=False)
    await local_prefect.migrate()
    await empty()
    os._exit(0)

asyncio.run(main())
"""


@dataclass(frozen=True)
class Contender:
    """Each run is in a new, empty working folder, which `prepare` and `result` are given.

    `result` reads back what was made; all contenders that have one must agree. `once` is for slow peers.
    """

    name: str
    command: Sequence[object]
    env: Mapping[str, str] = field(default_factory=dict)
    prepare: Callable[[Path], object] | None = None
    result: Callable[[Path], object] | None = None
    once: bool = False
    exit_status: int = 0


@dataclass(frozen=True)
class Measure:
    wall: float
    cpu: float
    megabytes: float


def options(description: str | None, *own: argparse.ArgumentParser) -> argparse.Namespace:
    """The flags of every benchmark, and those of `own`."""
    parser = argparse.ArgumentParser(description=description, parents=own)
    parser.add_argument("--scale", type=float, default=1.0, help="A fraction of the full size.")
    parser.add_argument("--runs", type=int, default=3, help="Rounds to take the median of.")
    parser.add_argument("--quick", action="store_true", help="Leave out the slow peers that run only once.")
    return parser.parse_args()


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    dropped = ("PREFECT_", "LAKEWARD_", "PYTHONDONTWRITEBYTECODE")
    return {**{k: v for k, v in os.environ.items() if not k.startswith(dropped)}, **QUIET, **(extra or {})}


def lakeward(flow: str, *arguments: object) -> list[object]:
    """The command for a flow that writes to `data/` in the working folder."""
    _warm_up()
    return [sys.executable, "-m", f"flows.{flow}", *arguments, "--data-dir", "data"]


@cache
def _warm_up() -> None:
    """Make Prefect's database and Python's bytecode, which are made once in a machine's life."""
    with scratch() as folder:
        run_in(folder, Contender("warm-up", [sys.executable, "-m", "flows.favorite_authors", "--demo"]))


def peer_python(name: str, *requirements: str) -> Path:
    """The interpreter of an environment of the peer's own, made on first use."""
    folder, wanted = TOOLS / name, "\n".join(requirements)
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, *requirements], check=True)
        stamp.write_text(wanted)
    return python


@contextmanager
def scratch() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="lakeward-benchmark-"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def serving(module: str, *arguments: object) -> Iterator[str]:
    """The URL of a stand-in that runs in a process of its own."""
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def run_in(folder: Path, contender: Contender) -> Measure:
    """Run the command once. Its output is left in `output.txt`."""
    figures, output = folder / "figures.txt", folder / "output.txt"
    with output.open("w") as log:
        status = subprocess.run(
            [sys.executable, "-S", "-c", _MEASURED, figures, *map(str, contender.command)],
            cwd=folder,
            env=environment(contender.env),
            stdout=log,
            stderr=subprocess.STDOUT,
        ).returncode
    if status != contender.exit_status:
        raise SystemExit(f"{contender.name} ended with status {status}:\n{output.read_text()[-4000:]}")
    return Measure(*map(float, figures.read_text().split()))


def race(title: str, contenders: Sequence[Contender], settings: argparse.Namespace) -> dict[str, Measure]:
    """Print each contender's medians, and its wall time as a multiple of the first one's."""
    measures: dict[str, list[Measure]] = {}
    results = {}
    for round_number in range(settings.runs):
        for contender in contenders:
            if contender.once and (round_number or settings.quick):
                continue
            with scratch() as folder:
                if contender.prepare:
                    contender.prepare(folder)
                # So that nobody pays for writing out what the one before left in the page cache.
                os.sync()
                time.sleep(0.2)
                measures.setdefault(contender.name, []).append(run_in(folder, contender))
                if contender.result and not round_number:
                    results[contender.name] = contender.result(folder)
    if any(result != next(iter(results.values())) for result in results.values()):
        raise SystemExit(f"{title}: the results differ: {results}")
    medians = {
        name: Measure(*(statistics.median(getattr(run, f) for run in runs) for f in ("wall", "cpu", "megabytes")))
        for name, runs in measures.items()
    }
    first = next(iter(medians.values()))
    print(f"\n### {title}\n\n| | runs | wall s | CPU s | peak MB | wall, against the first row |\n{'|---' * 6}|")
    for name, m in medians.items():
        cells = f"{len(measures[name])} | {m.wall:.2f} | {m.cpu:.2f} | {m.megabytes:.0f} | {m.wall / first.wall:.2f}x"
        print(f"| {name} | {cells} |", flush=True)
    return medians
