"""Pipelines' binaries, and a node to run their activities."""

import contextlib
import os
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from services import ENVIRONMENT, PULT, Server, eventually

BINARIES = Path(os.environ.get("E2E_PIPELINES") or Path(PULT).parent)


def admin(server: Server) -> dict[str, str]:
    return {"PULT_URL": server.url, "PULT_TOKEN": (server.data / "admin.token").read_text().strip()}


def start_run(server: Server, **fields: Any) -> None:
    """One that waits for a leader."""
    headers = {"authorization": f"Bearer {admin(server)['PULT_TOKEN']}", "idempotency-key": uuid.uuid4().hex}
    answer = httpx.post(f"{server.url}/control-plane/api/v1/runs", json=fields, headers=headers, timeout=30)
    assert answer.is_success, answer.text


@contextlib.contextmanager
def node(server: Server, machine: str, token: str) -> Iterator[None]:
    folder = server.data.parent
    command = [PULT, "node", "--control-plane", server.url, "--data", str(folder / "node" / machine)]
    variables = ENVIRONMENT | {"PULT_TOKEN": token, "NO_PROXY": "*"}

    def is_ready() -> None:
        assert server.json("get", "machines", machine)["phase"] == "ready"

    with (
        (folder / f"{machine}.log").open("wb") as log,
        subprocess.Popen(command, env=variables, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(is_ready)
            yield
        finally:
            process.terminate()
