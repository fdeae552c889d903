"""Network namespaces, joined by cables that can be cut. They need root, and have no way out."""

import contextlib
import ctypes
import itertools
import os
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from services import ENVIRONMENT, eventually


@dataclass
class Host:
    """A network namespace, and a folder for what runs in it."""

    folder: Path
    holder: int
    cleanup: contextlib.ExitStack

    def _inside(self, command: tuple[Any, ...]) -> list[str]:
        return ["nsenter", f"--net=/proc/{self.holder}/ns/net", *map(str, command)]

    def attempt(self, *command: Any, stdin: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self._inside(command),
            cwd=self.folder,
            env=ENVIRONMENT | variables,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def run(self, *command: Any, stdin: str = "", **variables: str) -> str:
        done = self.attempt(*command, stdin=stdin, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def start(self, *command: Any, **variables: str) -> subprocess.Popen[bytes]:
        """It is killed with the network. Its output is added to output.log."""
        with (self.folder / "output.log").open("ab") as log:
            process = subprocess.Popen(
                self._inside(command), cwd=self.folder, env=ENVIRONMENT | variables, stdout=log, stderr=log
            )
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def log(self) -> str:
        return (self.folder / "output.log").read_text()


@dataclass
class Cable:
    name: str
    ends: tuple[Host, Host]
    addresses: tuple[str, str]

    def address_of(self, host: Host) -> str:
        return self.addresses[self.ends.index(host)]

    def cut(self) -> None:
        """Packets vanish, and neither end is told."""
        hook = f'type filter hook input priority 0; iifname "{self.name}" drop;'
        for host in self.ends:
            host.run("nft", "-f", "-", stdin=f"table ip {self.name} {{\nchain input {{ {hook} }}\n}}\n")

    def mend(self) -> None:
        for host in self.ends:
            host.run("nft", "delete", "table", "ip", self.name)


class Network:
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._folder, self._cleanup, self._numbers = folder, cleanup, itertools.count(1)

    def host(self, name: str) -> Host:
        # The namespace lasts as long as this pipe, so it goes even if the tests are killed.
        holder = self._cleanup.enter_context(
            subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        )

        def is_apart() -> None:
            assert os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")

        eventually(is_apart)
        host = Host(self._folder / name, holder.pid, self._cleanup)
        host.folder.mkdir()
        host.run("ip", "link", "set", "lo", "up")
        return host

    def join(self, one: Host, other: Host) -> Cable:
        number = next(self._numbers)
        cable = Cable(f"cable{number}", (one, other), (f"10.99.{number}.1", f"10.99.{number}.2"))
        peer = ["peer", "name", cable.name, "netns", other.holder]
        one.run("ip", "link", "add", "name", cable.name, "type", "veth", *peer)
        for host, address in zip(cable.ends, cable.addresses, strict=True):
            host.run("ip", "address", "add", f"{address}/24", "dev", cable.name)
            host.run("ip", "link", "set", cable.name, "up")
        return cable


@contextlib.contextmanager
def network(folder: Path) -> Iterator[Network]:
    with contextlib.ExitStack() as cleanup:
        yield Network(folder, cleanup)


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Moves this thread, and all that it starts, to a host named `test` that has only a loopback of its own."""
    libc = ctypes.CDLL(None, use_errno=True)
    network_and_name = 0x40000000 | 0x04000000
    with open("/proc/thread-self/ns/net") as network, open("/proc/thread-self/ns/uts") as name:
        assert libc.unshare(network_and_name) == 0, os.strerror(ctypes.get_errno())
        try:
            socket.sethostname("test")
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert [libc.setns(home.fileno(), 0) for home in (network, name)] == [0, 0]
