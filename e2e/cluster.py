"""An installation of several processes on one PostgreSQL database."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx

from services import ENVIRONMENT, PULT, Server, eventually, free_port

PLATFORM = """
- {{kind: Tier, id: standard, requestsPerMinute: 600, tokensPerMinute: 200000}}
- {{kind: Provider, id: llama, adapter: openai, endpoint: "{url}/v1", credentialFrom: {{env: LLAMA_KEY}}}}
- {{kind: Model, id: chat, gatewayName: chat, providerId: llama, upstreamModel: smol}}
- {{kind: AgentPublicationPolicy, desiredState: enabled, tierId: standard, modelIds: [chat]}}
"""
QUESTION = "What is the capital of France?"


@dataclass
class Member:
    command: list[Any]
    folder: Path
    url: str
    variables: dict[str, str]
    process: subprocess.Popen[bytes] | None = None

    def spawn(self) -> None:
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "output.log").open("ab") as output:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=ENVIRONMENT | self.variables, stdout=output, stderr=output
            )

    def wait_until_ready(self) -> None:
        def is_ready() -> None:
            if not self.process or self.process.poll() is not None:
                raise RuntimeError(f"it exited:\n{self.log()}")
            assert httpx.get(f"{self.url}/readyz").status_code == 200, self.log()

        eventually(is_ready, seconds=60)

    def start(self) -> None:
        self.spawn()
        self.wait_until_ready()

    def log(self) -> str:
        return (self.folder / "output.log").read_text()

    def send(self, number: int) -> None:
        assert self.process
        self.process.send_signal(number)

    def end(self, number: int = signal.SIGKILL) -> None:
        if self.process:
            self.send(number)
            self.process.wait(60)
            self.process = None


@dataclass
class Cluster:
    folder: Path
    variables: dict[str, str]
    members: list[Member] = field(default_factory=list)

    def add(self, name: str, *args: Any, **variables: str) -> Member:
        """A process that has not been started."""
        address, folder = f"127.0.0.1:{free_port()}", self.folder / name
        command = [PULT, *args, "--data", folder / "data", "--listen", address]
        self.members.append(Member(command, folder, f"http://{address}", self.variables | variables))
        return self.members[-1]

    def serve(self, name: str, *args: str) -> Member:
        member = self.add(name, "serve", *args)
        member.start()
        return member

    def admin(self) -> Server:
        """The command line, pointed at the first process, which holds the admin's token."""
        first = self.members[0]
        return Server(first.url, first.folder / "data", first.process.pid if first.process else 0)

    def replica(self, role: str, name: str, *apis: Member) -> Member:
        token = self.admin().run("token", "create", "--role", "replica")
        urls = ",".join(api.url for api in apis)
        member = self.add(name, role, "--control-plane", urls, "--name", name, PULT_TOKEN=token)
        member.start()
        return member

    def workloads(self) -> list[int]:
        found, needle = [], f"workload\0{self.folder}".encode()
        for line in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if needle in line.read_bytes():
                    found.append(int(line.parent.name))
        return found

    def end(self) -> None:
        for member in self.members:
            member.end()
        for workload in self.workloads():
            with contextlib.suppress(ProcessLookupError):
                os.kill(workload, signal.SIGKILL)


@contextlib.contextmanager
def cluster_on(database: str, folder: Path, **variables: str) -> Iterator[Cluster]:
    shared = {"PULT_DATABASE": database, "PULT_MASTER_KEY_FILE": str(folder / "master.key")}
    shared["PULT_BLOBS"] = str(folder / "blobs")
    cluster = Cluster(folder, shared | variables)
    try:
        yield cluster
    finally:
        cluster.end()
