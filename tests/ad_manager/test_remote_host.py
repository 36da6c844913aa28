"""The report host, against a real OpenSSH server."""

import asyncio
import os
import shlex
import sys
import time
from datetime import date
from pathlib import Path

import pytest

from blocks.errors import BadInput, Fatal, LakewardError
from blocks.remote_host import RemoteHost, RemoteJob
from flows.ad_manager.command import render, takes_windows

pytestmark = pytest.mark.server
DAY = date(2026, 3, 4)
# Ends the sshd process that serves this one session, which is the nearest ancestor of that name.
DROP_CONNECTION = (
    'p=$$; until grep -q ^sshd /proc/$p/comm; do p=$(grep ^PPid /proc/$p/status | cut -f2); done; kill -KILL "$p"'
)


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def start(sshd, tmp_path, work):
    def start(template, files="*", user=None, base=None, **settings):
        host = RemoteHost(**{**(base or sshd.settings), "work_dir": str(work), **settings})
        return host.run(RemoteJob(lambda folder: render(template, DAY, DAY, folder), files, user), tmp_path)

    return start


@pytest.fixture
def run(start):
    return lambda *args, **kwargs: {f.name: f.path.read_bytes() for f in asyncio.run(start(*args, **kwargs))}


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid_file):
    try:
        return Path(f"/proc/{pid_file.read_text().strip()}/stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


AWKWARD = ["two  spaces", "it's", '"quoted"', "$HOME `id` ;", "línea\nnueva", "*"]
WRITE_ARGUMENTS = (
    f"printf '%s|' {shlex.join(AWKWARD)} {{start}} '{{end:%Y%m%d}}' > \"{{output_dir}}/it's a report.csv\""
)
WRITTEN = {"it's a report.csv": "|".join([*AWKWARD, "2026-03-04", "20260304", ""]).encode()}


def test_spaces_and_quotes_arrive_as_written_and_the_folder_is_removed(run, work):
    assert run(WRITE_ARGUMENTS) == WRITTEN
    assert not list(work.iterdir())


def test_the_folder_is_private_and_takes_temporary_files(run):
    (content,) = run("echo chatter; stat -c %a {output_dir} > $(mktemp --suffix .csv)", "*.@(csv|gz)").values()
    assert content == b"700\n"


def test_large_binary_files_and_a_talkative_script(run, tmp_path):
    (tmp_path / "source").write_bytes(content := os.urandom(5_000_000))
    assert run(f"seq 200000; cp {tmp_path}/source {{output_dir}}/a; : > {{output_dir}}/b") == {"a": content, "b": b""}


def test_a_file_still_being_written_in_the_background_is_awaited(run):
    assert run("(echo one; sleep 0.3; echo two) > {output_dir}/a &") == {"a": b"one\ntwo\n"}


@pytest.mark.parametrize("status", [3, 124, 255])
def test_a_failing_script_is_reported_with_its_status_and_stderr(run, status):
    with pytest.raises(LakewardError, match=f"exit status {status}. It said: no quota left"):
        run(f"echo half > {{output_dir}}/a; echo no quota left >&2; exit {status}")


def test_no_file_is_an_error(run):
    with pytest.raises(LakewardError, match=r"wrote no new file that matches \*.csv"):
        run("touch {output_dir}/notes.txt", "*.csv")


def test_leftovers_in_a_shared_folder_are_never_picked_up(run, tmp_path):
    (shared := tmp_path / "shared folder").mkdir()
    (shared / "old.csv").write_text("old")
    assert run(f"echo new > '{shared}'/$RANDOM.csv", f"{shared}/*.csv").popitem()[1] == b"new\n"
    assert [path.name for path in shared.iterdir()] == ["old.csv"]


def test_a_hang_is_ended_on_the_remote_machine(run, tmp_path, work):
    with pytest.raises(LakewardError, match="was ended after 1 s"):
        run(f"(trap '' TERM; exec sleep 300) & echo $! > {tmp_path}/pid; wait", timeout_seconds=1)
    eventually(lambda: has_ended(tmp_path / "pid") and not list(work.iterdir()))


def test_a_dropped_connection_ends_the_script_and_is_retried_in_a_new_folder(run, tmp_path, work):
    first = f"echo $$ > {tmp_path}/pid; echo half > {{output_dir}}/first; {DROP_CONNECTION}; exec sleep 300"
    assert run(f"if [ -e {tmp_path}/pid ]; then echo whole > {{output_dir}}/second; else {first}; fi") == {
        "second": b"whole\n"
    }
    eventually(lambda: has_ended(tmp_path / "pid") and not list(work.iterdir()))


def test_a_connection_that_always_drops_fails(run):
    with pytest.raises(LakewardError, match=r"(?s)connection was lost.*last of 2 tries"):
        run(f"echo half > {{output_dir}}/a; {DROP_CONNECTION}; sleep 300", attempts=2)


def test_cancelling_ends_the_script(start, tmp_path):
    async def cancel_once_running():
        task = asyncio.create_task(start(f"echo $$ > {tmp_path}/pid; exec sleep 300"))
        await asyncio.to_thread(eventually, (tmp_path / "pid").exists)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    asyncio.run(cancel_once_running())
    eventually(lambda: has_ended(tmp_path / "pid"))


@pytest.mark.parametrize(("filter", "fault"), [("tr a b", "arrived damaged"), ("head -c 2; exit 1", "cut short")])
def test_a_bad_transfer_is_caught(run, sshd, filter, fault):
    cat = sshd.install("cat", f"#!/bin/sh\n[ -f /dev/stdin ] || exec /bin/cat\n{filter}\n")
    try:
        with pytest.raises(LakewardError, match=fault):
            run("echo aaaa > {output_dir}/report", attempts=1)
    finally:
        cat.unlink()


@pytest.mark.parametrize("known", ["another key", "no key"])
def test_an_unknown_host_key_runs_nothing(run, sshd, tmp_path, known):
    with pytest.raises(Fatal, match=r"host key of 127\.0\.0\.1 is unknown or has changed"):
        run(f"touch {tmp_path}/ran", host_key=(sshd.folder / "client.pub").read_text() if known != "no key" else None)
    assert not (tmp_path / "ran").exists()


def test_a_refused_login_stops_the_run(run, sshd):
    with pytest.raises(Fatal, match="Permission denied"):
        run("true", private_key=(sshd.folder / "host").read_text(), attempts=1)


def test_another_user_is_reached_through_sudo(run, sshd):
    sshd.install("sudo", '#!/bin/sh\nexport ASKED="$1 $2 $3 $4 $5"; shift 5; exec "$@"\n')
    assert run('echo "$ASKED" > {output_dir}/a', user="reports") == {"a": b"-n -H -u reports --\n"}
    with pytest.raises(BadInput, match="not a user name"):
        run("true", user="-s")


GCLOUD = """\
import argparse, os, sys
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("words", nargs=3)
for flag in ("--zone", "--project", "--command", "--strict-host-key-checking"):
    parser.add_argument(flag, required=True)
parser.add_argument("--quiet", action="store_true", required=True)
parser.add_argument("--ssh-flag", action="append")
parser.add_argument(ROUTE, action="store_true", required=True)
got = parser.parse_args()
assert got.words == ["compute", "ssh", "reports-vm"], got.words
assert (got.zone, got.project, got.strict_host_key_checking) == ("europe-west1-b", "ads", "yes")
# As gcloud does, hand the command to ssh in pieces.
os.execvp("ssh", ["ssh", "-T", *SSH, *got.ssh_flag, "127.0.0.1", "--", *got.command.split(" ")])
"""


@pytest.mark.parametrize("route", ["internal_ip", "tunnel_through_iap"])
def test_gcloud(run, sshd, tmp_path, monkeypatch, route):
    (tmp_path / "known").write_text("* " + (sshd.folder / "host.pub").read_text())
    ssh = ["-p", str(sshd.port), "-i", str(sshd.folder / "client"), f"-oUserKnownHostsFile={tmp_path}/known"]
    flag = "--" + route.replace("_", "-")
    (tmp_path / "gcloud").write_text(f"#!{sys.executable}\nROUTE, SSH = {flag!r}, {ssh!r}\n{GCLOUD}")
    (tmp_path / "gcloud").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    instance = {"instance": "reports-vm", "zone": "europe-west1-b", "project": "ads", route: True}

    assert run(WRITE_ARGUMENTS, base=instance) == WRITTEN
    with pytest.raises(LakewardError, match="exit status 1"):
        run("false", base=instance)


@pytest.mark.parametrize(
    "settings", [{}, {"host": "-oProxyCommand=x"}, {"instance": "vm"}, {"host": "a", "work_dir": "/tmp/a b"}]
)
def test_unusable_settings_are_refused(settings):
    with pytest.raises(ValueError, match="RemoteHost"):
        RemoteHost(**settings)


def test_only_our_placeholders_are_filled_in():
    assert (
        render("awk '{print}' ${start} {start} {end:%d/%m}", DAY, DAY, "") == "awk '{print}' ${start} 2026-03-04 04/03"
    )
    assert takes_windows("run {start} {end}")
    assert not takes_windows("run {start}")
    for template in ("run {output_dir}", "run {start:%Y %m}"):
        with pytest.raises(BadInput):
            takes_windows(template)
