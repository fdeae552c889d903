"""The processes that the tests start, all on loopback."""

import contextlib
import functools
import itertools
import json
import os
import random
import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

ROOT = Path(__file__).parent.parent
PULT = os.environ["E2E_PULT"]
FLOWS = Path(os.environ["E2E_SAMPLES"]) / "flows"
# The developer's own settings must not reach the pult under test.
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("PULT_")}
# Each `httpx.get` would parse a file of authorities anew, in 30 ms. From a folder, it reads what it needs.
os.environ.pop("SSL_CERT_FILE", None)
os.environ.setdefault("SSL_CERT_DIR", ssl.get_default_verify_paths().openssl_capath)


@functools.cache
def installed(script: str) -> Path:
    """What a script in tools/ installs, if that is missing, and prints."""
    return Path(subprocess.check_output([ROOT / "tools" / script], env=ENVIRONMENT, text=True).strip())


# Each lane has ports of its own, below those that the kernel hands out, so none is taken before its use.
LANE = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
PORT_TURNS = itertools.count(random.randrange(2000))


def free_port() -> int:
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", 10000 + LANE % 5 * 2000 + next(PORT_TURNS) % 2000))
            return int(probe.getsockname()[1])


def eventually(check: Callable[[], None], seconds: float = 30) -> None:
    """Repeat check until its assertions hold, or else raise the last that failed."""
    start = time.monotonic()
    while True:
        tried = time.monotonic()
        try:
            return check()
        except (AssertionError, httpx.TransportError):
            now = time.monotonic()
            if now > start + seconds:
                raise
            # A check often starts a process. Asking at a fixed pace would take a core from what it waits for.
            time.sleep(min(1, max(0.02, 2 * (now - tried), (now - start) / 10)))


@contextlib.contextmanager
def running(
    command: list[Any],
    folder: Path,
    ready: Callable[[], httpx.Response],
    **variables: str,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server in folder, from when ready answers 200 until the block ends."""
    log = folder / "output.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=ENVIRONMENT | variables, stdout=output, stderr=output
        )

    def is_ready() -> None:
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} exited:\n{log.read_text()}")
        assert ready().status_code == 200, log.read_text()

    try:
        eventually(is_ready, seconds=120)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()
    assert process.returncode == 0, log.read_text()


def type_in_shell(commands: str, folder: Path, variables: dict[str, str], status: int) -> str:
    """What the commands print, and their errors too where they are meant to fail."""
    shell = ["bash", "-euo", "pipefail", "-c", commands]
    done = subprocess.run(
        shell, cwd=folder, env=variables, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr if status else done.stdout.strip()


def run_pult(*args: Any, folder: Path, stdin: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [PULT, *args],
        cwd=folder,
        env=ENVIRONMENT | variables,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


@dataclass
class Upstream:
    """A llama.cpp server, which demands a key."""

    url: str
    key: str


@dataclass
class Server:
    """A running `pult serve`, and its command line."""

    url: str
    data: Path
    pid: int

    def attempt(self, *args: Any, stdin: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
        return run_pult(*args, folder=self.data.parent, stdin=stdin, PULT_DATA=str(self.data), **variables)

    def run(self, *args: Any, stdin: str = "", **variables: str) -> str:
        done = self.attempt(*args, stdin=stdin, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def json(self, *args: Any) -> Any:
        return json.loads(self.run(*args, "-o", "json"))

    def create_key(self, *grants: str, tier: str = "standard") -> Any:
        return self.json("key", "create", "e2e", "--owner", "service:e2e", "--tier", tier, *grants)

    def expect_usage(self, key: Any, tokens: list[tuple[int, int, int]]) -> None:
        """Wait until a key has one exact record for each (input, cached input, output) in tokens."""
        fields = "requests", "estimatedRequests", "inputTokens", "cachedInputTokens", "outputTokens"
        expected = [len(tokens), 0, *map(sum, zip(*tokens, strict=True))]

        def is_counted() -> None:
            items = self.json("usage", "--by", "key")["items"]
            counts = [[item[name] for name in fields] for item in items if item["key"] == key["id"]]
            assert counts == [expected], f"{counts} is not {[expected]}"

        eventually(is_counted)

    def children(self) -> set[int]:
        """The ids of the server's child processes, zombies included."""
        found = set()
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == self.pid:
                    found.add(int(stat.parent.name))
        return found


@contextlib.contextmanager
def serving(folder: Path, *args: str, port: int | None = None, **variables: str) -> Iterator[Server]:
    address = f"127.0.0.1:{port or free_port()}"
    command = [PULT, "serve", "--data", folder / "data", "--listen", address, *args]
    with running(command, folder, lambda: httpx.get(f"http://{address}/readyz"), **variables) as process:
        yield Server(f"http://{address}", folder / "data", process.pid)
