"""The mesh across real networks, and its picture in the console."""

import contextlib
import json
import ssl
import subprocess

import httpx
import pytest
import trustme

import netns
from cluster import cluster_on
from services import ENVIRONMENT, PULT, Server, eventually, free_port, running

RULE = """
kind: ConfigRule
id: motd
selector: {{labels: {{site: far}}}}
path: /etc/motd
template: "{greeting} {{{{ machine.id }}}}\\n"
"""
# It gives up after two minutes, so a failed test leaves nothing running for long.
JOB = """
cd "$0" && echo run >> runs && echo before the cut
for _ in $(seq 1200); do [ -e gate ] && break; sleep 0.1; done
echo after the cut && touch finished
"""


class Site:
    """core - a - gpu, and core - b - gpu. The hop a dials the control plane, which dials the hop b."""

    def __init__(self, network):
        self.core, self.a, self.b, self.gpu = map(network.host, ["core", "a", "b", "gpu"])
        self.core_a, self.core_b = network.join(self.core, self.a), network.join(self.core, self.b)
        self.a_gpu, self.b_gpu = network.join(self.a, self.gpu), network.join(self.b, self.gpu)
        self.core.start(PULT, "serve", "--data", "data", "--mesh-listen", "0.0.0.0")
        eventually(lambda: self.pult("mesh"), seconds=60)
        self.tokens = {
            name: self.pult("machine", "add", name, "--label", f"site={site}")
            for name, site in [("a", "dmz"), ("b", "dmz"), ("gpu", "far")]
        }
        self.pult("mesh", "admit", "a")
        self.pult("mesh", "admit", "b", "--address", self.core_b.address_of(self.b))

    def pult(self, *args, stdin=""):
        return self.core.run(PULT, *args, stdin=stdin, PULT_DATA="data")

    def start_node(self, host, *args):
        (host.folder / "root").mkdir(exist_ok=True)
        token = self.tokens[host.folder.name]
        return host.start(PULT, "node", "--data", "data", "--root", "root", *args, PULT_TOKEN=token)

    def expect(self, machine, is_true):
        def check():
            [node] = [
                n for n in json.loads(self.pult("mesh", "-o", "json"))["nodes"] if n["machineId"] == machine
            ]
            assert is_true(node), f"{node}\n{self.gpu.folder.parent}"

        eventually(check, seconds=60)

    def expect_way(self, hop):
        self.expect("gpu", lambda node: node["connectedSince"] and node["via"] == [hop])

    def configure(self, greeting):
        self.pult("apply", "-f", "-", stdin=RULE.format(greeting=greeting))
        self.pult("configure", "gpu")
        assert (self.gpu.folder / "root/etc/motd").read_text() == f"{greeting} gpu\n"


@pytest.fixture
def site(tmp_path):
    with netns.network(tmp_path) as network:
        yield Site(network)


def test_a_node_behind_hops_is_configured_and_runs_a_job_through_cut_links_and_a_killed_hop(site):
    gpu, core = site.gpu, site.core_a.address_of(site.core)
    site.start_node(site.a, "--mesh-listen", "0.0.0.0", "--mesh-peer", core)
    hop_b = site.start_node(site.b, "--mesh-listen", "0.0.0.0")
    for hop in "a", "b":
        site.expect(hop, lambda node: node.get("routes"))

    # Even with the hop as its router, the node does not reach the control plane.
    gpu.run("ip", "route", "add", "default", "via", site.a_gpu.address_of(site.a))
    site.a.run("sh", "-c", "echo 0 > /proc/sys/net/ipv4/ip_forward")
    knock = "timeout", "1", "bash", "-c", f"exec 3<>/dev/tcp/{core}/27199"
    assert (site.a.attempt(*knock).returncode, gpu.attempt(*knock).returncode) == (0, 124)

    site.start_node(gpu, "--mesh-peer", f"{site.a_gpu.address_of(site.a)},{site.b_gpu.address_of(site.b)}")
    site.expect_way("a")
    assert gpu.run("ss", "--listening", "--tcp", "--udp", "--no-header") == ""
    site.configure("hello")

    job = {"kind": "Job", "id": "long", "machineIds": ["gpu"], "command": ["sh", "-c", JOB, str(gpu.folder)]}
    site.pult("apply", "--no-wait", "-f", "-", stdin=json.dumps(job))

    def has_begun():
        assert "before the cut" in site.pult("job", "logs", "long")

    eventually(has_begun)
    site.a_gpu.cut()
    site.expect_way("b")
    site.configure("rerouted")

    site.a_gpu.mend()
    hop_b.kill()
    site.expect_way("a")

    # The job ends while no way is left at all.
    site.core_a.cut()
    (gpu.folder / "gate").touch()
    site.expect("a", lambda node: not node.get("routes"))
    assert (gpu.folder / "finished").exists()
    assert "after the cut" not in site.pult("job", "logs", "long")

    site.start_node(site.b, "--mesh-listen", "0.0.0.0")
    site.expect_way("b")
    output = site.pult("job", "logs", "long", "--follow")
    assert (output.count("before the cut"), output.count("after the cut")) == (1, 1)

    def has_succeeded():
        results = json.loads(site.pult("get", "jobs", "long", "-o", "json"))["state"]["results"]
        assert [(result["status"], result.get("exitCode")) for result in results] == [("succeeded", 0)]

    eventually(has_succeeded)
    assert (gpu.folder / "runs").read_text() == "run\n"
    for host in site.core, site.a, site.b, gpu:
        assert not any(token in host.log() for token in [site.tokens["gpu"], site.tokens["a"]])


@contextlib.contextmanager
def node(server, name, *args):
    token, folder = server.run("machine", "add", name), server.data.parent / name
    command = [PULT, "node", "--data", folder, "--root", folder, *args]
    with subprocess.Popen(command, env=ENVIRONMENT | {"PULT_TOKEN": token}) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_node_links_through_an_https_port(tmp_path):
    authority, port, ca = trustme.CA(), free_port(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    url, trust = f"https://127.0.0.1:{port}", ssl.create_default_context(cafile=ca)
    command = [PULT, "serve", "--data", "data", "--listen", f"127.0.0.1:{port}"]
    command += ["--tls-cert", "tls.pem", "--tls-key", "tls.pem"]
    (tmp_path / "pult.toml").write_text('ca = "ca.pem"\n')
    with running(command, tmp_path, lambda: httpx.get(f"{url}/readyz", verify=trust)) as process:
        server = Server(url, tmp_path / "data", process.pid)
        with node(server, "gpu", "--control-plane", url, "--ca", ca):
            assert "hello" in server.run("job", "run", "--machine", "gpu", "--", "echo", "hello")


def test_a_hop_moves_to_another_process_of_the_control_plane(postgres, tmp_path):
    with cluster_on(postgres.new_database(), tmp_path) as cluster, contextlib.ExitStack() as nodes:
        cluster.serve("first")
        second, admin = cluster.serve("second", "--role", "api"), cluster.admin()
        address = f"127.0.0.1:{free_port()}"
        nodes.enter_context(node(admin, "edge", "--control-plane", second.url, "--mesh-listen", address))
        admin.run("mesh", "admit", "edge")
        nodes.enter_context(node(admin, "gpu", "--mesh-peer", address))

        def is_seen_by_the_other():
            edge, gpu = admin.json("mesh")["nodes"]
            assert edge.get("routes") == [{"via": [], "hasDialled": True}] and gpu["via"] == ["edge"]

        eventually(is_seen_by_the_other)
        admin.run("mesh", "dismiss", "edge")
        assert admin.json("mesh")["nodes"][1]["connectedSince"] is None

        admin.run("mesh", "admit", "edge")
        eventually(is_seen_by_the_other)
        admin.run("mesh", "admit", "edge", "--address", address)
        second.end()
        assert "hello" in admin.run("job", "run", "--machine", "gpu", "--", "echo", "hello")


def test_the_console_draws_the_mesh_and_follows_it(fresh, visit):
    visitor = visit(fresh).sign_in()
    visitor.open("/console/mesh")
    visitor.sees("No machines")
    left, right, inner = (f"127.0.0.1:{free_port()}" for _ in range(3))
    with contextlib.ExitStack() as nodes:
        for name, args in {
            "left": ["--control-plane", fresh.url, "--mesh-listen", left],
            "right": ["--control-plane", fresh.url, "--mesh-listen", right],
            "inner": ["--mesh-peer", f"{left},{right}", "--mesh-listen", inner],
        }.items():
            nodes.enter_context(node(fresh, name, *args))
            fresh.run("mesh", "admit", name)
        gpu = nodes.enter_context(node(fresh, "gpu-with-a-very-long-name", "--mesh-peer", inner))

        def is_drawn():
            assert "4 of 4 connected" in visitor.page.locator(".graph").all_text_contents()[0]
            assert visitor.page.locator(".graph path[stroke-dasharray]").count() == 1

        visitor.open("/console/mesh")
        eventually(is_drawn)
        assert visitor.page.locator(".graph .node").count() == 5
        visitor.sees("inner →")
        visitor.check("mesh")
        gpu.kill()

        def is_gone():
            assert visitor.page.locator(".graph .node").count() == 4

        eventually(is_gone)
