"""The Model API as operators' scripts use it: real curl and jq, and a real node."""

import contextlib
import json
import re
import subprocess

import pytest

import backing
from cluster import cluster_on
from services import ENVIRONMENT, PULT, ROOT, eventually, free_port, serving

FLEET = """
- {kind: Machine, id: gpu-1, role: gpu, rackunit: 1, column: east}
- {kind: Nic, id: gpu-1.eth0, machineId: gpu-1}
- {kind: ConfigRule, id: unit, selector: {labels: {}}, path: /etc/unit, template: "{{ machine.rackunit }}"}
- {kind: Schedule, id: nightly, cron: "@yearly", enabled: false,
   action: {method: POST, path: "/machines/gpu-1:configure"}}
"""
CURL = "curl -sk --cert machine.cert --key machine.key"
JSON = '-H "Content-Type: application/json"'
CODE = "-o /dev/null -w '%{http_code}\\n'"


def shell(script):
    done = subprocess.run(["bash", "-euc", script], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def call(server, path, options="", then=""):
    """From the newest certificate folder, as scripts find it."""
    url = (server.data / "model-api.url").read_text().strip()
    return shell(f'cd "$(ls -dt {server.data}/ssl* | head -1)"\n{CURL} {options} {url}{path} {then}')


def guid(server, path, name):
    return call(server, path, then=f"""| jq -r '.[][] | select(.name == "{name}") | .guid'""")


def await_status(server, task, status):
    def has_it():
        assert call(server, f"/model/task/{task}/", then="| jq -r .task.status") == status

    eventually(has_it)


@pytest.fixture
def fleet(tmp_path):
    with serving(tmp_path, "--model-listen", f"127.0.0.1:{free_port()}") as server:
        server.run("apply", "-f", "-", stdin=FLEET)
        yield server


@contextlib.contextmanager
def node(server, folder):
    token = server.run("token", "create", "--role", "node", "--machine", "gpu-1")
    command = [PULT, "node", "--control-plane", server.url, "--data", folder / "node", "--root", folder]
    with subprocess.Popen(command, env=ENVIRONMENT | {"PULT_TOKEN": token}) as process:
        try:
            yield
        finally:
            process.terminate()


def test_an_operators_calls_work_from_the_liveness_check_to_terminate(fleet, tmp_path):
    url = (fleet.data / "model-api.url").read_text().strip()
    assert shell(f"curl -sk {url}/ {CODE}") == "400"
    listed = call(fleet, "/model/machine/", then="| jq '.machine[] | {name, role, status}'")
    assert json.loads(listed) == {"name": "gpu-1", "role": "gpu", "status": "waiting"}

    machine, column = guid(fleet, "/model/machine/", "gpu-1"), guid(fleet, "/model/column/", "east")
    nic = guid(fleet, f"/model/machine/{machine}/nic/", "eth0")
    own, proxied = f"/model/machine/{machine}/", f"/model/column/{column}/action/proxy/machine/{machine}/"
    put = """-X PUT -d '{"rackunit": 12}'"""
    assert call(fleet, own, put, CODE) == "400"
    assert call(fleet, own, f"{put} {JSON}", "| jq .machine.rackunit") == "12"

    def configure():
        options = f"""-X POST {JSON} -d '{{"targets": "{machine}"}}'"""
        return call(fleet, f"{own}nic/{nic}/action/configure/", options, "| jq -r .task.guid")

    stuck = configure()
    await_status(fleet, stuck, "STARTED")
    assert call(fleet, proxied, f"{put} {JSON}", CODE) == "423"
    assert (
        call(fleet, f"/model/task/{stuck}/action/terminate/", "-X POST", "| jq -r .task.status") == "REVOKED"
    )
    assert call(fleet, proxied, f"{put} {JSON}", CODE) == "200"

    with node(fleet, tmp_path):
        await_status(fleet, configure(), "SUCCESS")
    assert (tmp_path / "etc/unit").read_text() == "12"

    schedule = guid(fleet, "/model/taskschedule/", "nightly")
    enable = f"/model/taskschedule/{schedule}/enabled/True"
    assert call(fleet, enable, "-X PUT", "| jq .taskschedule.enabled") == "true"

    environment = f"/model/environment/{guid(fleet, '/model/environment/', 'main')}/"
    assert call(fleet, environment, f"""-X PUT {JSON} -d '{{"retention_config": 0}}'""", CODE) == "200"

    def is_pruned():
        assert call(fleet, "/model/task/?limit=10", then="| jq -c .task") == "[]"

    eventually(is_pruned)


def test_the_manuals_example_works_and_verifies_the_server(fleet):
    example = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/fleet/model-api.md").read_text(), re.DOTALL)[1]
    url = (fleet.data / "model-api.url").read_text().strip()
    printed = shell(example.replace("/var/lib/pult", str(fleet.data)).replace("https://127.0.0.1:8443", url))
    assert printed.endswith(("QUEUED", "STARTED"))
    assert fleet.json("get", "machines", "gpu-1")["rackunit"] == 12


def open_units(cluster):
    query = "SELECT count(*) FROM control_plane.units WHERE status < 3"
    return backing.tool("psql", cluster.variables["PULT_DATABASE"], "-XAtq", "-c", query)


def test_processes_share_the_authority_and_a_lock_expires_with_its_worker(postgres, tmp_path):
    with cluster_on(postgres.new_database(), tmp_path) as cluster:
        one, other = (cluster.serve(name, "--role", "api", "--model-listen", "127.0.0.1:0") for name in "ab")
        worker, admin = cluster.serve("worker", "--role", "worker"), cluster.admin()
        admin.run("apply", "-f", "-", stdin=FLEET)
        url = (other.folder / "data/model-api.url").read_text().strip()

        def across(folder):
            return shell(f"cd {folder}; {CURL} {url}/model/machine/ {CODE} || true")

        link = one.folder / "data/ssl"
        leaked = link.resolve()
        assert across(leaked) == "200"
        admin.run("model-api", "rotate")
        # No HTTP answer, once that process has heard of it and refuses the handshake.
        assert across(leaked) in ("400", "000")

        def has_new_files():
            assert across(link) == "200"

        eventually(has_new_files)

        configure = "/model/machine/gpu-1/action/configure/", "-X POST", "| jq -r .task.guid"
        first = call(admin, *configure)
        await_status(admin, first, "STARTED")
        worker.end()
        put = "/model/machine/gpu-1/rackunit/2", "-X PUT", CODE
        assert call(admin, *put) == "423"

        def is_free():
            assert call(admin, *put) == "200"

        eventually(is_free)
        second = call(admin, *configure)
        worker.start()
        await_status(admin, first, "FAILURE")
        await_status(admin, second, "STARTED")

        # With no worker to undo it, terminate itself must withdraw the work that waits for the node.
        def is_waiting():
            assert open_units(cluster) == "1"

        eventually(is_waiting)
        worker.end()
        assert call(admin, f"/model/task/{second}/action/terminate/", "-X POST", CODE) == "200"
        assert open_units(cluster) == "0"
