"""An installation whose processes get a small disk, a false clock or tight limits. The machine's own stay as they are."""

import contextlib
import errno
import json
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx

from cluster import Cluster, Member
from services import PULT, ROOT, eventually, installed, run_pult

API = "/control-plane/api/v1"
HOUR, DAY = 3600, 86400
PLATFORM = [
    {"kind": "Tier", "id": "standard", "requestsPerMinute": 100000, "tokensPerMinute": 10**9},
    {"kind": "Provider", "id": "echo", "adapter": "echo"},
    {
        "kind": "Model",
        "id": "chat",
        "gatewayName": "chat",
        "providerId": "echo",
        "price": {"input": 1000000, "output": 0},
    },
    {"kind": "AgentPublicationPolicy", "desiredState": "enabled", "tierId": "standard", "modelIds": ["chat"]},
]


@dataclass
class Disk:
    """A tmpfs that only the processes started through `enter` have at `path`."""

    path: Path
    holder: int

    @property
    def enter(self) -> list[str]:
        return ["nsenter", f"--mount=/proc/{self.holder}/ns/mnt"]

    def seen(self, path: Path) -> Path:
        return Path(f"/proc/{self.holder}/root{path}")

    def fill(self) -> None:
        with self.seen(self.path / "filler").open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def make_room(self) -> None:
        self.seen(self.path / "filler").unlink()


@contextlib.contextmanager
def small_disk(path: Path) -> Iterator[Disk]:
    path.mkdir()
    # The namespace lasts as long as this pipe, so it goes even if the tests are killed.
    script = 'mount -t tmpfs -o size=32m small "$0" && echo mounted && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline() == b"mounted\n"
        yield Disk(path, holder.pid)


@dataclass
class Clock:
    """The wall clock of the processes that get its `variables`; with `is_monotonic`, their timers too."""

    file: Path
    is_monotonic: bool = False
    offset: int = 0

    def __post_init__(self) -> None:
        self.set(0)

    @property
    def variables(self) -> dict[str, str]:
        return {
            "LD_PRELOAD": str(installed("faketime")),
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": str(int(not self.is_monotonic)),
            "NO_FAKE_STAT": "1",
        }

    def set(self, offset: int) -> None:
        self.offset, draft = offset, self.file.with_suffix(".new")
        draft.write_text(f"{offset:+}\n")
        draft.replace(self.file)

    def at(self, seconds_from_now: int) -> str:
        return datetime.fromtimestamp(time.time() + self.offset + seconds_from_now, UTC).isoformat()


@dataclass
class Site:
    """A server, and whatever replicas and nodes a test adds to it."""

    cluster: Cluster
    http: httpx.Client
    server: Member = field(init=False)
    token: str = field(init=False)

    def launch(self, member: Member, disk: Disk | None, limits: tuple[str, ...]) -> Member:
        """Start it under these options of prlimit, and with its data and its log on the disk."""
        if disk:
            member.command[member.command.index("--data") + 1] = disk.path / "data"
            member.command = [*disk.enter, *member.command]
        member.command = ["prlimit", *limits, *member.command] if limits else member.command
        member.start() if member.url else member.spawn()
        return member

    def serve(
        self, *args: Any, disk: Disk | None = None, limits: tuple[str, ...] = (), **variables: str
    ) -> Member:
        self.server = self.launch(self.cluster.add("server", "serve", *args, **variables), disk, limits)
        data = disk.seen(disk.path / "data") if disk else self.server.folder / "data"
        self.token = (data / "admin.token").read_text().strip()
        self.apply(*PLATFORM)
        return self.server

    def replica(
        self, role: str, *args: Any, disk: Disk | None = None, limits: tuple[str, ...] = (), **variables: str
    ) -> Member:
        token = self.do("POST", "/tokens", {"role": "replica"})["oneTimeSecret"]
        name = f"{role}-{len(self.cluster.members)}"
        args = (role, "--control-plane", self.server.url, "--name", name, *args)
        return self.launch(self.cluster.add(name, *args, PULT_TOKEN=token, **variables), disk, limits)

    def node(
        self, *args: Any, disk: Disk | None = None, limits: tuple[str, ...] = (), **variables: str
    ) -> Member:
        """That of the machine `m`, whose files go to `root` beside its data."""
        folder = self.cluster.folder / "node"
        command = [PULT, "node", "--control-plane", self.server.url, "--data", folder / "data", *args]
        command += ["--root", (disk.path if disk else folder) / "root"]
        variables |= {"PULT_TOKEN": self.run("machine", "add", "m")}
        self.cluster.members.append(Member(command, folder, "", self.cluster.variables | variables))
        node = self.launch(self.cluster.members[-1], disk, limits)
        self.expect("/machines/m", lambda machine: machine["state"]["connected"])
        return node

    def attempt(self, *args: Any, stdin: str = "") -> subprocess.CompletedProcess[str]:
        access = {"PULT_URL": self.server.url, "PULT_TOKEN": self.token}
        return run_pult(*args, folder=self.cluster.folder, stdin=stdin, **access)

    def run(self, *args: Any, stdin: str = "") -> str:
        done = self.attempt(*args, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def apply(self, *documents: Any) -> None:
        self.run("apply", "-f", "-", stdin=json.dumps(documents))

    def publish(self, id: str = "assistant") -> None:
        self.run("agent", "publish", ROOT / "examples/flows/assistant.json", "--id", id, "--version", "1.0.0")

    def call(self, method: str, path: str, body: Any = None, token: str = "", **more: Any) -> httpx.Response:
        headers = {"authorization": f"Bearer {token or self.token}", "idempotency-key": uuid.uuid4().hex}
        headers |= more.pop("headers", {})
        return self.http.request(method, self.server.url + API + path, json=body, headers=headers, **more)

    def do(self, method: str, path: str, body: Any = None, **more: Any) -> Any:
        """The answer of a call that must succeed, once its operation has too."""
        answer = self.call(method, path, body, **more)
        assert answer.is_success, answer.text
        if answer.status_code == 202 and (id := answer.json().get("operationId")):
            operation = self.get(f"/operations/{id}?wait=30")
            assert operation["state"] == "succeeded", operation
        return answer.json()

    def get(self, path: str) -> Any:
        return self.do("GET", path)

    def expect(self, path: str, condition: Any) -> None:
        def holds() -> None:
            found = self.get(path)
            assert condition(found), found

        eventually(holds)

    def expect_log(self, member: Member, text: str) -> None:
        def is_logged() -> None:
            assert text in member.log()

        eventually(is_logged)

    def key(self, id: str, **fields: Any) -> str:
        return str(self.do("POST", "/keys", key(id, **fields))["oneTimeSecret"])

    def chat(self, gateway: Member, secret: str, text: str = "hello", **fields: Any) -> httpx.Response:
        body = {"model": "chat", "messages": [{"role": "user", "content": text}]} | fields
        return self.http.post(f"{gateway.url}/v1/chat/completions", json=body, headers=bearer(secret))

    def expect_chat(self, gateway: Member, secret: str, status: int) -> None:
        def is_answered() -> None:
            answer = self.chat(gateway, secret)
            assert answer.status_code == status, answer.text

        eventually(is_answered)

    def ask(self, secret: str, *parts: Any, agent: str = "assistant", **fields: Any) -> httpx.Response:
        message = {
            "messageId": "m",
            "role": "ROLE_USER",
            "parts": list(parts) or [{"text": "hello"}],
        } | fields
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
        return self.http.post(
            f"{self.server.url}/agent-registry/agents/{agent}", json=body, headers=bearer(secret)
        )

    def job(self, id: str, script: str, **fields: Any) -> None:
        body = {"id": id, "machineIds": ["m"], "command": ["sh", "-c", script]} | fields
        assert self.call("POST", "/jobs", body).status_code == 202

    def result(self, job: str) -> Any:
        self.expect(f"/jobs/{job}", lambda job: job["phase"] != "creating")
        return self.get(f"/jobs/{job}")["state"]["results"][0]

    def requests_of(self, key: str, count: int) -> None:
        """Wait until the usage has exactly so many."""
        path = f"/usage?key={key}&from=2000-01-01T00:00:00Z&to=2200-01-01T00:00:00Z"
        self.expect(path, lambda usage: usage["items"][0]["requests"] == count)


def key(id: str, **fields: Any) -> dict[str, Any]:
    return {
        "id": id,
        "owner": {"type": "service", "id": id},
        "tierId": "standard",
        "modelIds": ["chat"],
    } | fields


def bearer(secret: str) -> dict[str, str]:
    return {"authorization": f"Bearer {secret}"}


def pid(member: Member) -> int:
    assert member.process and member.process.poll() is None, member.log()
    return member.process.pid


def cpu_seconds(member: Member) -> float:
    times = Path(f"/proc/{pid(member)}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


def connect(url: str) -> socket.socket:
    return socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=30)


@contextlib.contextmanager
def site_in(folder: Path, **variables: str) -> Iterator[Site]:
    cluster = Cluster(folder, variables)
    try:
        with httpx.Client(timeout=60, trust_env=False) as http:
            yield Site(cluster, http)
    finally:
        cluster.end()
    for member in cluster.members:
        assert "panicked" not in member.log(), member.log()
