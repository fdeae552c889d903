"""A machine with a real systemd and a real sshd on loopback, which sees nothing of this one but /usr.

What it changes in /usr stays in its own memory.
"""

import contextlib
import secrets
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from services import eventually, free_port, installed

BARE = "[Unit]\nDefaultDependencies=no\n"
JOURNAL = "/run/systemd/journal"
FILES = {
    "etc/passwd": "root:*:0:0::/root:/bin/sh\nsshd:*:100:100::/run/sshd:/bin/false\nops:*:1000:100::/:/bin/sh\n",
    "etc/shadow": "root:*:1::::::\nops:*:1::::::\n",
    "etc/group": "root:x:0:\nusers:x:100:\n",
    "etc/hosts": "127.0.0.1 localhost gpu\n",
    "etc/hostname": "gpu\n",
    "etc/sudoers": "ops ALL=(ALL) NOPASSWD: ALL\n",
    "etc/pam.d/sudo": "".join(f"{it} required pam_permit.so\n" for it in ("auth", "account", "session")),
    "etc/systemd/journald.conf": "[Journal]\nReadKMsg=no\nAudit=\n",
    # They take the place of the system's units, none of which may run here.
    **{f"units/{name}.target": BARE for name in ("sysinit", "basic", "shutdown", "network-online")},
    "units/multi-user.target": f"{BARE}Wants=systemd-journald.service sshd.service\n",
    "units/systemd-journald.socket": f"{BARE}[Socket]\nListenStream={JOURNAL}/stdout\n"
    f"ListenDatagram={JOURNAL}/socket\nPassCredentials=yes\n",
    "units/systemd-journald.service": f"{BARE}Requires=systemd-journald.socket\nAfter=systemd-journald.socket\n"
    "[Service]\nExecStart=/lib/systemd/systemd-journald\nStandardOutput=null\n",
    "units/sshd.service": "[Service]\nExecStart=/usr/sbin/sshd -D -e\nRuntimeDirectory=sshd\n",
}
BOOT = """
set -e
mount --bind "$1" "$1" && cd "$1"
for folder in bin sbin lib lib64; do ln -s usr/$folder $folder; done
mkdir -p usr proc sys dev run tmp root var/lib var/tmp etc/systemd/system empty changes
mount -t tmpfs none changes && mkdir changes/usr changes/work
mount -t overlay -o lowerdir=/usr,upperdir=changes/usr,workdir=changes/work none usr
mount --bind units usr/lib/systemd/system
mount --bind empty usr/lib/systemd/system-generators
mount -t proc proc proc && mount --bind -o ro proc/sys proc/sys
mount --bind -o ro /sys sys && mount -t cgroup2 none sys/fs/cgroup
mount -t tmpfs none run && mount -t tmpfs none dev
for it in full null random tty urandom zero; do touch dev/$it && mount --bind /dev/$it dev/$it; done
ln -s pts/ptmx dev/ptmx && chmod 1777 tmp var/tmp
exec env -i container=other /usr/sbin/chroot . /lib/systemd/systemd --unit=multi-user.target
"""


def make_key(path: Path) -> Path:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub")


@dataclass
class Host:
    root: Path
    port: int
    host_key: Path
    user_key: Path

    def run(self, command: str) -> str:
        """As root, over SSH."""
        known = self.user_key.with_name("known_hosts")
        known.write_text(f"[127.0.0.1]:{self.port} {self.host_key.read_text()}")
        ssh = ["ssh", "-F", "/dev/null", "-i", str(self.user_key), "-o", f"UserKnownHostsFile={known}"]
        ssh += ["-o", "BatchMode=yes", "-p", str(self.port), "root@127.0.0.1", command]
        done = subprocess.run(ssh, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()


@contextlib.contextmanager
def own_cgroup() -> Iterator[Path]:
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    group = Path(next(it[1] for it in mounts if it[2] == "cgroup2")) / f"pult-e2e-{secrets.token_hex(4)}"
    group.mkdir()

    def is_empty() -> None:
        assert "populated 0" in (group / "cgroup.events").read_text()

    try:
        yield group
    finally:
        eventually(is_empty)
        for procs in sorted(group.rglob("cgroup.procs"), key=lambda path: -len(path.parts)):
            procs.parent.rmdir()


@contextlib.contextmanager
def booted(folder: Path) -> Iterator[Host]:
    installed("fleet-tools")
    root, port = folder / "root", free_port()
    sshd = f"ListenAddress 127.0.0.1:{port}\nHostKey /etc/ssh/key\nAuthorizedKeysFile /etc/ssh/authorized\n"
    own = {"etc/ssh/sshd_config": sshd, "etc/ssh/authorized": make_key(folder / "user").read_text()}
    own["etc/machine-id"] = secrets.token_hex(16) + "\n"
    own["etc/os-release"] = Path("/etc/os-release").read_text()
    for name, text in (FILES | own).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    host = Host(root, port, make_key(root / "etc/ssh/key"), folder / "user")

    def is_up() -> None:
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", port)) == 0, (folder / "boot.log").read_text()

    with own_cgroup() as group, (folder / "boot.log").open("wb") as log:
        apart = ["unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--kill-child"]
        enter = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(group)]
        command = [*enter, *apart, "sh", "-c", BOOT, "boot", str(root)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as system:
            try:
                eventually(is_up)
                yield host
            finally:
                system.kill()
