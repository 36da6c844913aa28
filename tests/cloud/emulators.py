"""Start the GCS and BigQuery emulators on loopback ports, sharing one folder."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BIGQUERY_PYTHON = HERE.parents[1] / ".tools" / "bigquery" / "bin" / "python"
PROJECT = "lakeward-test"
BUCKET = "lakeward-test"
IN_THE_CLOUD = [pytest.mark.cloud, pytest.mark.server, pytest.mark.xdist_group("cloud")]


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@contextmanager
def running(command, port, log, **environment):
    """Yield a server's URL once its port is open."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [str(word) for word in command], env=os.environ | environment, stdout=output, stderr=output, cwd=log.parent
        )
    try:
        deadline = time.monotonic() + 180
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def gcs_emulator(folder):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--quiet", "--host", "127.0.0.1"]
    command += ["--port", port, "--default-bucket", BUCKET]
    return running(command, port, folder / "gcs.log", STORAGE_BASE=str(folder), STORAGE_DIR="gcs")


def bigquery_emulator(folder):
    port, grpc_port = free_ports(2)
    command = [BIGQUERY_PYTHON, "-I", HERE / "run_bigquery_emulator.py", "--host", "127.0.0.1", "--port", port]
    command += ["--grpc-port", grpc_port, "--project", PROJECT, "--data-dir", folder / "bigquery"]
    return running(command, port, folder / "bigquery.log", GCS_LOCAL_ROOT=str(folder / "gcs"))
