"""Installing a node through a real sshd under a real systemd, and the facts that it reports."""

import json
import os
import shutil
import subprocess

import pytest

from browser import MARKUP
from services import PULT, eventually, free_port, serving
from ssh_host import booted, make_key

UNIT = "etc/systemd/system/pult-node.service"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    with booted(folder) as host:
        yield host
    shutil.rmtree(host.root / "opt", ignore_errors=True)


@pytest.fixture(scope="module")
def control(host, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("control")) as server:
        # As an editor on Windows saves it.
        key = "\ufeff" + host.user_key.read_text().strip().replace("\n", "\r\n")
        apply(server, kind="Secret", id="deploy", value=key)
        yield server


def apply(server, **document):
    server.run("apply", "-f", "-", stdin=json.dumps(document))


def add(control, host, id, user="root", host_key=None, secret="deploy"):
    ssh = ["--ssh", f"{user}@127.0.0.1:{host.port}", "--host-key", host_key or host.host_key]
    return control.attempt("machine", "add", id, *ssh, "--ssh-secret", secret)


def settled(control, id):
    def has_ended():
        assert control.json("get", "machines", id)["state"]["installation"]["endedAt"]

    eventually(has_ended, 60)
    return control.json("get", "machines", id)["state"]


def tokens(control, id):
    return [it["id"] for it in control.json("get", "tokens") if it.get("machineId") == id]


def unreachable(host):
    """A node that is sent to a closed port. The binary is there already, which saves sending it."""
    program = host.root / "pult"
    if not program.exists():
        shutil.copy(PULT, program)
    ssh = {"host": "127.0.0.1", "port": host.port, "hostKey": host.host_key.read_text(), "secretId": "deploy"}
    return ssh | {"controlPlane": f"http://127.0.0.1:{free_port()}", "program": "/pult", "timeoutSeconds": 2}


def test_a_wrong_host_key_or_user_key_changes_nothing(control, host, tmp_path):
    other = make_key(tmp_path / "other")
    apply(control, kind="Secret", id="other", value=other.with_suffix("").read_text())
    apply(control, kind="Secret", id="public", value=other.read_text())
    for id, options, words in [
        ("impostor", {"host_key": other}, "the host's key is not the one in ssh.hostKey"),
        ("stranger", {"secret": "other"}, "does not accept this user with this key"),
        ("mixed-up", {"secret": "public"}, "does not hold a private key"),
    ]:
        done = add(control, host, id, **options)
        assert done.returncode == 1 and words in done.stderr, done.stderr
        assert settled(control, id)["status"] == "install_failed"
        assert tokens(control, id) == []
    assert not (host.root / UNIT).exists() and not (host.root / "opt").exists()


def test_a_node_that_never_connects_is_removed_and_its_log_is_kept(control, host):
    apply(control, kind="Machine", id="astray", ssh=unreachable(host))
    state = settled(control, "astray")
    assert state["status"] == "install_failed"
    assert "did not connect" in state["installation"]["error"]
    assert "Started pult-node" in state["installation"]["error"]
    assert not (host.root / UNIT).exists() and os.listdir(host.root / "opt/pult-node") == []
    assert host.run("systemctl is-active pult-node || true") == "inactive"


def test_a_cancelled_installation_is_undone(control, host):
    apply(control, kind="Machine", id="unwanted", ssh=unreachable(host) | {"timeoutSeconds": 600})

    def is_installed():
        assert (host.root / UNIT).exists()

    eventually(is_installed)
    operation = control.json("get", "machines", "unwanted")["state"]["installation"]["operationId"]
    control.run("operation", "cancel", operation)
    assert "cancelled" in settled(control, "unwanted")["installation"]["error"]
    assert not (host.root / UNIT).exists()
    assert host.run("systemctl is-active pult-node || true") == "inactive"


@pytest.fixture(scope="module")
def installed(control, host):
    done = add(control, host, "gpu-1", user="ops")
    assert done.returncode == 0, done.stderr
    return "gpu-1"


def test_the_node_runs_under_systemd_and_its_token_is_in_one_file(control, host, installed):
    assert control.json("get", "machines", installed)["phase"] == "ready"
    assert host.run("systemctl is-enabled pult-node") == "enabled"
    [environment] = host.root.glob("opt/pult-node/*/environment")
    assert environment.stat().st_mode & 0o077 == 0
    token = environment.read_text().strip().removeprefix("PULT_TOKEN=")
    seen = host.run("journalctl --quiet; systemctl cat pult-node; cat /proc/[0-9]*/cmdline || true")
    seen += (control.data.parent / "output.log").read_text() + control.run("audit", "-o", "json")
    assert token.startswith("cpt_") and token not in seen

    since = control.json("get", "machines", installed)["state"]["since"]
    host.run("systemctl kill --signal KILL pult-node")

    def is_back():
        state = control.json("get", "machines", installed)["state"]
        assert state["status"] == "ready" and state["since"] != since

    eventually(is_back)


def test_the_facts_are_what_the_systems_own_tools_say(control, installed):
    def output(*command):
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    facts = control.json("machine", "facts", installed)
    assert facts["hostname"] == "gpu"
    assert facts["cpu"]["count"] == os.cpu_count()
    assert facts["memory"]["totalBytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    links = {link["ifname"]: link for link in output("ip", "-json", "address")}
    for interface in facts["interfaces"]:
        link = links[interface["name"]]
        addresses = [it for it in link["addr_info"] if it["scope"] == "global" and not it.get("temporary")]
        assert interface["addresses"] == [f"{it['local']}/{it['prefixlen']}" for it in addresses]
        assert (interface["mac"], interface["mtu"]) == (link.get("address"), link["mtu"])
    assert facts["addresses"] and "127.0.0.1" not in facts["addresses"]
    disks = output("lsblk", "--json", "--bytes", "--nodeps", "--output", "NAME,SIZE")["blockdevices"]
    assert facts["disks"]
    assert all({"name": it["name"], "size": it["sizeBytes"]} in disks for it in facts["disks"])


def test_the_console_shows_facts_parts_and_what_failed(control, host, installed, visit):
    apply(control, kind="Nic", id="gpu-1.ib0", machineId=installed, name=MARKUP, addresses=["10.1.0.7"])
    apply(control, kind="Machine", id="twin", ssh=unreachable(host), needs=[{"name": "cuda"}])
    settled(control, "twin")
    visitor = visit(control).sign_in()
    visitor.open(f"/console/machines/{installed}")
    for text in (os.uname().release, "10.1.0.7", MARKUP):
        visitor.sees(text)
    visitor.check()
    visitor.open("/console/machines/twin")
    visitor.sees("is not of this machine")
    visitor.sees("cuda (no such capability is declared)")
    visitor.check()
    first = settled(control, "twin")["installation"]["operationId"]
    visitor.press("Try again")
    assert settled(control, "twin")["installation"]["operationId"] != first


def test_an_upgrade_retires_the_old_node_and_a_failed_one_brings_it_back(control, host, installed):
    unit, [old] = (host.root / UNIT).read_text(), tokens(control, installed)
    apply(control, kind="Machine", id=installed, ssh=unreachable(host))
    state = settled(control, installed)
    assert "did not connect within" in state["installation"]["error"] and state["status"] == "ready"
    assert (host.root / UNIT).read_text() == unit

    def is_ready_with(check):
        assert control.json("get", "machines", installed)["phase"] == "ready"
        [token] = tokens(control, installed)
        assert check(token)

    eventually(lambda: is_ready_with(lambda token: token == old))

    working = unreachable(host) | {"controlPlane": control.url, "timeoutSeconds": 60}
    apply(control, kind="Machine", id=installed, ssh=working)
    assert settled(control, installed)["installation"]["error"] is None
    control.run("machine", "install", installed)
    eventually(lambda: is_ready_with(lambda token: token != old))
    assert len(os.listdir(host.root / "opt/pult-node")) == 1
