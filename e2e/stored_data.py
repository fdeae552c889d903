"""An installation in one folder, which can be stored and opened again, on any machine and at any date.

Its parts have fixed addresses, so they run within `netns.isolated`.
Their clock starts at a fixed time, so nothing expires.
"""

import contextlib
import json
import lzma
import os
import signal
import sqlite3
import subprocess
import tarfile
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx

import netns
import stand_in
from services import ENVIRONMENT, PULT, ROOT, eventually, installed

STORED = ROOT / "e2e/released/data"
WRITTEN_AT = datetime(2025, 1, 15, 12, 5, tzinfo=UTC)
OPENED_AT = WRITTEN_AT + timedelta(minutes=10)
SERVER, GATEWAY, MODEL_API = "127.0.0.1:7400", "127.0.0.1:7401", "127.0.0.1:7443"
PROVIDER_PORT, PROVIDER_KEY = 7500, "sk-made-up-for-the-provider"
API = f"http://{SERVER}/control-plane/api/v1/"
# It stays, to reap orphans. libfaketime leaves files in /dev/shm that are named by process id.
INIT = 'mount -t tmpfs tmpfs /dev/shm && "$@"; exit $?'


class Api:
    """A client with one credential."""

    def __init__(self, http: httpx.Client, credential: str) -> None:
        self.http, self.headers = http, {"authorization": f"Bearer {credential}"}

    def send(
        self, method: str, path: str, headers: dict[str, str] | None = None, **content: Any
    ) -> httpx.Response:
        headers = self.headers | {"idempotency-key": str(uuid.uuid4())} | (headers or {})
        if method in ("PUT", "PATCH", "DELETE") and (tag := self.send("GET", path).headers.get("etag")):
            headers["if-match"] = tag
        return self.http.request(method, path, headers=headers, **content)

    def start(self, method: str, path: str, /, **body: Any) -> Any:
        answer = self.send(method, path, json=body if method != "GET" else None)
        assert answer.is_success, f"{method} {path}: {answer.text}"
        return answer.json()

    def get(self, path: str) -> Any:
        return self.start("GET", path)

    def finish(self, accepted: Any) -> Any:
        if "operationId" in accepted:
            operation = self.get(f"operations/{accepted['operationId']}?wait=50")
            assert operation["state"] == "succeeded", operation
        return accepted

    def do(self, method: str, path: str, /, **body: Any) -> Any:
        return self.finish(self.start(method, path, **body))

    def post(self, path: str, /, **body: Any) -> Any:
        return self.do("POST", path, **body)

    def chat(self, model: str, address: str = SERVER) -> int:
        body = {"model": model, "messages": [{"role": "user", "content": "Hello there"}]}
        return self.send("POST", f"http://{address}/v1/chat/completions", json=body).status_code

    def call_agent(self, agent: str, method: str, **params: Any) -> Any:
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        url = f"http://{SERVER}/agent-registry/agents/{agent}"
        answer = self.send("POST", url, {"a2a-version": "1.0"}, json=call)
        assert answer.is_success and "result" in answer.json(), answer.text
        return answer.json()["result"]

    def ask(self, agent: str, text: str) -> Any:
        """The task, in the one conversation that there is."""
        message = {"messageId": text, "contextId": "talk", "role": "ROLE_USER", "parts": [{"text": text}]}
        return self.call_agent(agent, "SendMessage", message=message)["task"]


class Provider(stand_in.Handler):
    def do_POST(self) -> None:
        self.body()
        choice = {"index": 0, "message": {"role": "assistant", "content": "Yes"}, "finish_reason": "stop"}
        answer = {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
        is_known = self.headers["authorization"] == f"Bearer {PROVIDER_KEY}"
        self.reply(json.dumps(answer), status=200 if is_known else 401)


@dataclass
class Installation:
    folder: Path
    clock: dict[str, str]
    http: httpx.Client
    running: dict[str, subprocess.Popen[bytes]] = field(default_factory=dict)

    def client(self, credential: str) -> Api:
        return Api(self.http, credential)

    def run(self, *command: Any, **variables: str) -> str:
        environment = ENVIRONMENT | self.clock | variables
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _start(self, role: str, *args: str, **variables: str) -> None:
        # All that a part starts ends with it, and no stored process id is that of another's process.
        command = ["setpriv", "--pdeathsig", "KILL"]
        command += ["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-c", INIT, "sh", "env"]
        command += [f"{name}={value}" for name, value in (self.clock | variables).items()]
        with (self.folder / f"{role}.log").open("ab") as log:
            self.running[role] = subprocess.Popen(
                [*command, PULT, role, "--data", role, *args],
                cwd=self.folder,
                env=ENVIRONMENT,
                stdout=log,
                stderr=log,
            )

    def _await_ready(self, role: str, address: str) -> None:
        def is_ready() -> None:
            if self.running[role].poll() is not None:
                raise RuntimeError(f"{role} exited:\n{(self.folder / f'{role}.log').read_text()}")
            assert self.http.get(f"http://{address}/readyz").is_success

        eventually(is_ready, seconds=60)

    def start_server(self, *args: str, **variables: str) -> None:
        backups = "--backup-to", "backups", "--backup-schedule", "off"
        self._start("serve", "--listen", SERVER, "--model-listen", MODEL_API, *backups, *args, **variables)
        self._await_ready("serve", SERVER)

    def start_gateway(self, token: str) -> None:
        options = (
            "--control-plane",
            f"http://{SERVER}",
            "--listen",
            GATEWAY,
            "--name",
            "edge",
            "--threads",
            "1",
        )
        self._start("gateway", *options, PULT_TOKEN=token)
        self._await_ready("gateway", GATEWAY)

    def start_node(self, token: str) -> None:
        (self.folder / "machine").mkdir(exist_ok=True)
        self._start("node", "--control-plane", f"http://{SERVER}", "--root", "machine", PULT_TOKEN=token)

    def stop(self, role: str, by: signal.Signals) -> None:
        holder = self.running.pop(role)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, IndexError):
            init = first_child(holder.pid)
            os.kill(init if by == signal.SIGKILL else first_child(init), by)
        assert holder.wait(60) == 0 or by == signal.SIGKILL, (self.folder / f"{role}.log").read_text()


def first_child(parent: int) -> int:
    return int(Path(f"/proc/{parent}/task/{parent}/children").read_text().split()[0])


def clock_at(start: datetime) -> dict[str, str]:
    """The variables under which a program's wall clock runs on from there."""
    return {
        "LD_PRELOAD": str(installed("faketime")),
        "FAKETIME": f"{start.timestamp() - time.time():+.0f}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }


@contextlib.contextmanager
def installation(folder: Path, at: datetime) -> Iterator[Installation]:
    """Nothing runs yet, but a provider that demands its credential."""
    clock = clock_at(at)
    with (
        netns.isolated(),
        ThreadingHTTPServer(("127.0.0.1", PROVIDER_PORT), Provider) as provider,
        httpx.Client(base_url=API, timeout=60, trust_env=False, verify=False) as http,
    ):
        threading.Thread(target=provider.serve_forever, args=[0.05], daemon=True).start()
        parts = Installation(folder, clock, http)
        try:
            yield parts
        finally:
            provider.shutdown()
            for role in list(parts.running):
                parts.stop(role, signal.SIGKILL)


def query(folder: Path, statement: str) -> list[Any]:
    """The first column, from the database of a server that has stopped."""
    with contextlib.closing(sqlite3.connect(folder / "serve/pult.db")) as database:
        return [row[0] for row in database.execute(statement)]


def records(file: Path) -> Iterator[Any]:
    """Of a replica's file: JSON behind its length and its checksum."""
    rest = file.read_bytes()
    while 8 < (end := 8 + int.from_bytes(rest[:4], "little")) <= len(rest):
        yield json.loads(rest[8:end])
        rest = rest[end:]


def formats(folder: Path) -> dict[str, Any]:
    """The version that each sort of file in a written folder declares, and the kinds of its records."""
    return {
        "schema": query(folder, "SELECT MAX(number) FROM migrations")[0],
        "kinds": query(
            folder, "SELECT DISTINCT substr(path, 1, instr(path, '/') - 1) FROM resources ORDER BY 1"
        ),
        "activity": query(folder, "SELECT DISTINCT hex(substr(entries, 1, 1)) FROM activity"),
        "backup": (folder / "pult.backup").read_bytes().partition(b"\n")[0].decode(),
        "replica identity": json.loads((folder / "gateway/identity").read_text())["format"],
        "replica snapshot": next(records(folder / "gateway/snapshot"))["format"],
        "replica usage": sorted({file.suffix for file in (folder / "gateway/usage").iterdir()}),
    }


def pack(folder: Path, archive: Path) -> None:
    def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
        return entry

    with tarfile.open(archive, "x:xz", preset=6 | lzma.PRESET_EXTREME) as tar:
        for entry in sorted(folder.iterdir()):
            if entry.suffix != ".log":
                tar.add(entry, entry.name, filter=without_owner)


def unpack(archive: Path, folder: Path) -> Any:
    """Returns the writer's notes. Files count as new, since an agent ages its tasks by the real clock."""
    subprocess.run(["tar", "--extract", "--touch", "--file", archive, "--directory", folder], check=True)
    return json.loads((folder / "notes.json").read_text())
