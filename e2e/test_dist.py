"""What `cargo xtask dist` packs: unpacked outside the checkout, and installed on a host with a real systemd."""

import gzip
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from services import ENVIRONMENT, PULT, eventually, free_port, installed, running
from ssh_host import booted

UNITS = ["pult-server", "pult-gateway", "pult-registry", "pult-node"]
# A pipeline in name only: it tells what it may do, and waits to be cancelled.
PROBE = """#!/bin/sh
touch own /tmp/own && echo "user $(id -u) writes its own files"
touch /etc/own || echo "but not the system's"
sleep 600
"""


def run(*command, folder=None):
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def packs():
    """The same binary, packed twice under different umasks."""
    installed("fleet-tools")
    with tempfile.TemporaryDirectory() as name:
        folders = {0o022: Path(name, "first"), 0o077: Path(name, "second")}
        dist = [Path(PULT).with_name("xtask"), "dist", "--quick", "--pult", PULT, "--time", "1790000000"]
        packers = [subprocess.Popen([*dist, "--out", out], umask=umask) for umask, out in folders.items()]
        assert [packer.wait() for packer in packers] == [0, 0]
        yield list(folders.values())


@pytest.fixture
def archive(packs):
    return next(packs[0].glob("pult-*.tar.gz"))


@pytest.fixture
def package(packs):
    return next(packs[0].glob("pult_*.deb"))


@pytest.fixture
def outside():
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def host(outside):
    with booted(outside) as host:
        yield host


def test_one_binary_packs_to_the_same_bytes(packs, archive, package):
    first, second = ((folder / "SHA256SUMS").read_text() for folder in packs)
    assert first == second
    checked = run("sha256sum", "--check", "SHA256SUMS", folder=packs[0])
    assert checked == f"{archive.name}: OK\n{package.name}: OK\n"


def check_demo_and_console(pult, folder):
    address = f"127.0.0.1:{free_port()}"
    settings = ["--data", "data", "--listen", address]
    assert run(pult, "demo", "--exit", *settings, folder=folder).count("\n  < ") == 2
    with (
        httpx.Client(base_url=f"http://{address}", follow_redirects=True) as web,
        running([pult, "serve", *settings], folder, lambda: web.get("/readyz")),
    ):
        for path, title in ("/", "Sign in"), ("/control-plane/docs", "swagger-ui"):
            page = web.get(path, headers={"Accept": "text/html"}).text
            assets = re.findall(r'(?:href|src)="(/[^"]+\.(css|js|svg))"', page)
            assert title in page and {"css", "js"} <= {kind for _, kind in assets}, page
            for asset, kind in assets:
                answer = web.get(asset).raise_for_status()
                assert answer.content and kind.replace("js", "javascript") in answer.headers["content-type"]


def test_the_archive_runs_the_demo_and_the_console(archive, outside):
    run("tar", "xf", archive, folder=outside)
    [top] = outside.iterdir()
    listed = {
        line.removesuffix(": OK") for line in run("sha256sum", "-c", "SHA256SUMS", folder=top).splitlines()
    }
    assert listed | {"SHA256SUMS"} == {str(it.relative_to(top)) for it in top.rglob("*") if it.is_file()}
    assert {"LICENSE", "README.md", "examples/platform.yaml", "share/zsh/site-functions/_pult"} < listed
    notices = (top / "THIRD-PARTY-NOTICES").read_text()
    for work in "\ntokio v1.", "\nplotters\n", "\nswagger-ui-":
        assert work in notices
    check_demo_and_console(top / "bin/pult", outside)


def test_the_package_runs_the_demo_and_the_console(package, outside):
    run("dpkg-deb", "--extract", package, outside)
    assert "libc6 (>= " in run("dpkg-deb", "--field", package, "Depends")
    pages = outside / "usr/share/man/man1"
    assert b"PULT_MASTER_KEY_FILE" in gzip.decompress((pages / "pult-serve.1.gz").read_bytes())
    assert (pages / "pult-key-create.1.gz").exists() and not (pages / "pult-workload.1.gz").exists()
    assert "offboard" in (outside / "usr/share/fish/vendor_completions.d/pult.fish").read_text()
    check_demo_and_console(outside / "usr/bin/pult", outside)


def take_free_ports(host):
    """The host shares this machine's loopback. Returns the URLs of the server, the gateway and the registry."""
    ports = {default: str(free_port()) for default in ("7400", "7401", "7402")}
    for file in host.root.glob("etc/pult/*.toml"):
        file.write_text(re.sub("740[0-2]", lambda found: ports[found[0]], file.read_text()))
    return [f"http://127.0.0.1:{port}" for port in ports.values()]


def test_the_archive_installs_under_usr_local(archive, host):
    shutil.copy(archive, host.root / "root")
    host.run("tar xf pult-*.tar.gz && cd pult-*/ && cp -r bin lib share /usr/local && cp -rnp etc/pult /etc")
    server, *_ = take_free_ports(host)
    host.run("systemd-sysusers pult.conf && systemctl daemon-reload && systemctl enable --now pult-server")
    assert httpx.get(f"{server}/readyz").status_code == 200


def test_the_package_runs_every_role_and_keeps_its_data_to_the_end(package, host):
    # The host has this machine's /usr, so it has its packages too, and perhaps a container's ban on services.
    (host.root / "var/lib/dpkg/updates").mkdir(parents=True)
    shutil.copy("/var/lib/dpkg/status", host.root / "var/lib/dpkg")
    os.link(package, host.root / "root/pult.deb")
    install = "dpkg --force-unsafe-io --log=/dev/null --install pult.deb"
    host.run(f"rm -f /usr/sbin/policy-rc.d && {install}")

    def states():
        return host.run(f"systemctl is-active {' '.join(UNITS)} || true").split()

    def processes():
        return host.run(f"systemctl show --property=MainPID --value {' '.join(UNITS)}").split()

    def append(file, line):
        with (host.root / file).open("a") as text:
            print(line, file=text)

    assert states() == ["inactive"] * 4
    assert host.run(f"systemd-analyze verify --man=no {' '.join(f'{it}.service' for it in UNITS)} 2>&1") == ""
    server, gateway, registry = take_free_ports(host)

    # systemctl returns once the server answers.
    host.run(
        f"systemctl enable --now pult-server && pult login {server} --with-token </var/lib/pult/admin.token"
    )
    examples = "/usr/share/doc/pult/examples"
    host.run(f"pult apply -f {examples}/platform.yaml")
    host.run(f"pult agent publish {examples}/flows/assistant.json --id assistant --version 1.0.0")
    key = host.run("pult key create app --owner service:app --tier standard --model chat --agent assistant")
    replica = "token create --role replica"
    for role, command in ("gateway", replica), ("registry", replica), ("node", "machine add here"):
        append(f"etc/pult/{role}.env", f"PULT_TOKEN={host.run(f'pult {command}')}")
    host.run("systemctl enable --now pult-gateway pult-registry pult-node")

    def ask(url, body):
        answer = httpx.post(url, json=body, headers={"Authorization": f"Bearer {key}"})
        assert answer.status_code == 200 and "error" not in answer.json(), answer.text
        return answer.json()

    def agent_answers():
        message = {"role": "user", "messageId": "1", "parts": [{"kind": "text", "text": "marco"}]}
        call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
        task = ask(f"{registry}/agent-registry/agents/assistant", call)["result"]
        assert task["status"]["state"] == "completed" and "marco" in str(task["artifacts"]), task

    def all_serve():
        chat = {"model": "chat", "messages": [{"role": "user", "content": "marco"}]}
        assert "marco" in ask(f"{gateway}/v1/chat/completions", chat)["choices"][0]["message"]["content"]
        agent_answers()
        assert json.loads(host.run("pult get machines here -o json"))["state"]["connected"]

    def expect_managed_run(name, user):
        def has_spoken():
            log = host.run(f"pult run logs {name}")
            assert f"user {user} writes its own files" in log and "but not the system's" in log, log

        host.run(f"pult run start probe --id {name} --no-wait")
        eventually(has_spoken)
        host.run(f"pult run cancel {name}")

    eventually(all_serve)
    host.run("pult job run --machine here -- touch /etc/by-a-job")
    assert (host.root / "etc/by-a-job").exists()
    (host.root / "root/probe").write_text(PROBE)
    host.run("pult pipeline push probe probe")
    expect_managed_run("plain", host.run("id -u pult"))
    owners = host.run("cd /var/lib && stat -c '%U %a' pult pult-gateway pult-registry /etc/pult/node.env")
    assert owners.splitlines() == ["pult 700", "pult-gateway 700", "pult-registry 700", "root 600"]

    # An upgrade keeps the settings, and restarts what runs. These two take a drop-in each.
    append("etc/pult/server.toml", f'agent-gateway = "{gateway}"\nrun-users = "61800-61801"')
    drop_ins = "/etc/systemd/system/pult-server.service.d"
    before = processes()
    host.run(f"install -D -t {drop_ins} -m 644 /usr/share/pult/drop-ins/* && {install}")
    assert states() == ["active"] * 4 and set(processes()).isdisjoint(before)
    eventually(all_serve)
    expect_managed_run("apart", 61800)
    host.run("systemctl stop pult-server")
    agent_answers()

    host.run("dpkg --log=/dev/null --remove pult")
    assert states() == ["inactive"] * 4 and (host.root / "etc/pult/server.toml").exists()
    assert "keeping the data in /var/lib/pult\n" in host.run("dpkg --log=/dev/null --purge pult")
    assert not (host.root / "etc/pult").exists() and not list(
        host.root.glob("etc/systemd/system/*.wants/pult*")
    )

    host.run(f"systemctl kill pult-server; rm -r {drop_ins}; {install}")
    server, *_ = take_free_ports(host)
    host.run("systemctl start pult-server")
    assert httpx.get(f"{server}/v1/models", headers={"Authorization": f"Bearer {key}"}).status_code == 200
