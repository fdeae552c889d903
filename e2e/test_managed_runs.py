"""Managed runs as users of their own, which needs root."""

import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from services import eventually, run_pult, serving

USERS = range(61700, 61702)
# Its child leaves the process group, and takes no variable with it.
SCRIPT = """#!/bin/sh
setsid env -i sleep 600 &
touch /var/tmp/pult-e2e-$(id -u)
ls {data} >/dev/null 2>&1 && echo "it sees the data"
echo "user $(id -u) groups $(id -G) $(grep NoNewPrivs /proc/self/status | tr -d '\\t') process $$"
wait
"""


@pytest.fixture
def folder():
    """One that other users can pass through."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def processes(user):
    listed = subprocess.run(
        ["ps", "-o", "stat=", "-U", str(user)], capture_output=True, text=True, check=False
    )
    return [state for state in listed.stdout.split() if not state.startswith("Z")]


def test_a_namespaces_admin_starts_runs_that_see_neither_the_data_nor_each_other(folder):
    settings = "--run-users", f"{USERS[0]}-{USERS[-1]}", "--run-folder", str(folder / "runs")
    (folder / "script").write_text(SCRIPT.format(data=folder / "data"))
    with serving(folder, *settings) as server:
        token = server.run("token", "create", "--role", "admin", "--namespace", "default")
        admin = {"PULT_URL": server.url, "PULT_TOKEN": token}
        server.run("pipeline", "push", folder / "script", "idle", **admin)

        def has_started(run, user):
            log = server.run("run", "logs", run)
            assert (
                re.search(rf"user {user} groups {user} NoNewPrivs:1 process", log) and "it sees" not in log
            ), log
            assert len(processes(user)) == 2

        for run, user in zip("ab", USERS, strict=True):
            server.run("run", "start", "idle", "--id", run, "--no-wait", **admin)
            eventually(lambda run=run, user=user: has_started(run, user))
        assert Path(f"/var/tmp/pult-e2e-{USERS[0]}").exists()
        server.run("run", "cancel", "a", **admin)
        assert not Path(f"/var/tmp/pult-e2e-{USERS[0]}").exists()
        assert [len(processes(user)) for user in USERS] == [0, 2]
        assert [path.name for path in (folder / "runs").iterdir()] == [str(USERS[1])]

        # The kernel counts a process that has ended until its parent asks, and so does a run's start.
        with subprocess.Popen(["true"], user=USERS[0]):
            ended = server.attempt("run", "start", "idle", **admin)
        assert ended.returncode == 1 and "has another process" in ended.stderr, ended.stderr
    assert processes(USERS[1]) == [] and list((folder / "runs").iterdir()) == []

    # The worker goes by its own settings, and not by those under which the run was accepted.
    with serving(folder) as server:
        ended = server.attempt("run", "wait", "b")
        assert ended.returncode == 1 and "an admin of the installation" in ended.stderr, ended.stderr

    (folder / "data").chmod(0o755)
    refused = run_pult("serve", "--data", folder / "data", *settings, folder=folder)
    assert refused.returncode == 1 and "chmod 700" in refused.stderr, refused.stderr
