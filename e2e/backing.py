"""The real services behind pult: PostgreSQL, Temporal, Valkey and S3, all on loopback."""

import contextlib
import secrets
import signal
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from services import ROOT, eventually, free_port, installed

SCRIPT = ROOT / "tools/test-service"
S3_KEY_ID, S3_SECRET = "pult", "pult-test-secret"


def programs() -> Path:
    return installed("services-env")


def tool(name: str, *args: str) -> str:
    """Run one of the services' own programs, such as psql or temporal."""
    done = subprocess.run([programs() / name, *args], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@dataclass
class Service:
    """It can be stopped and started again, on the same port and data."""

    name: str
    folder: Path
    options: tuple[str, ...] = ()
    port: int = field(default_factory=free_port)
    process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        """As pult's flag takes it."""
        address = f"127.0.0.1:{self.port}"
        return {
            "postgres": f"postgres://pult@{address}/postgres",
            "temporal": address,
            "valkey": f"redis://{address}",
            "s3": f"http://{address}",
        }[self.name]

    def start(self) -> None:
        programs()
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "output.log"
        with log.open("wb") as output:
            command = [SCRIPT, self.name, str(self.port), self.folder, *self.options]
            process = self.process = subprocess.Popen(command, stdout=output, stderr=output)

        def answers() -> None:
            if process.poll() is not None:
                raise RuntimeError(f"{self.name} exited:\n{log.read_text()}")
            with socket.socket() as probe:
                assert probe.connect_ex(("127.0.0.1", self.port)) == 0, log.read_text()
            if self.name == "postgres":
                tool("pg_isready", "-d", self.url)
            elif self.name == "temporal":
                tool(
                    "temporal",
                    "operator",
                    "namespace",
                    "describe",
                    "-n",
                    "control-plane",
                    "--address",
                    self.url,
                )

        eventually(answers, seconds=120)

    def stop(self) -> None:
        """End it as a crash would."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if self.name == "postgres" else signal.SIGKILL)
            self.process.wait(60)
            self.process = None

    def new_database(self) -> str:
        name = f"e2e_{secrets.token_hex(4)}"
        tool("psql", self.url, "-c", f"CREATE DATABASE {name}")
        return self.url.removesuffix("postgres") + name

    def new_bucket(self) -> str:
        name = f"e2e-{secrets.token_hex(4)}"
        sign = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{S3_KEY_ID}:{S3_SECRET}"]
        empty = "x-amz-content-sha256: UNSIGNED-PAYLOAD"
        command = ["curl", "-sSf", "--noproxy", "*", *sign, "-H", empty, "-X", "PUT", f"{self.url}/{name}"]

        def is_made() -> None:
            done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
            assert done.returncode == 0, done.stderr

        eventually(is_made)
        return f"s3://{name}"

    def s3_variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": S3_KEY_ID,
            "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        }


@contextlib.contextmanager
def started(name: str, folder: Path, *options: str) -> Iterator[Service]:
    service = Service(name, folder / name, options)
    try:
        service.start()
        yield service
    finally:
        service.stop()
