"""A server, a gateway and a node whose disk fills. Nothing that was acknowledged is lost, and room mends all."""

import signal

import pytest

from hardship import site_in, small_disk
from services import eventually

FULL = "No space left on device"


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        yield disk


@pytest.fixture
def site(tmp_path, disk):
    with site_in(tmp_path) as site:
        yield site


def secrets_until_refused(site):
    """SQLite writes over its old log first, so a full disk does not refuse at once."""
    for number in range(1000):
        answer = site.call("POST", "/secrets", {"id": f"s{number:03}", "value": "x" * 16000})
        if answer.status_code != 202:
            return [f"s{it:03}" for it in range(number)], answer
    raise AssertionError("the disk never ran out")


def test_a_server_serves_on_refuses_clearly_and_loses_nothing(site, disk):
    server = site.serve(disk=disk)
    site.publish()
    secret, doomed = site.key("app", agentIds=["assistant"]), site.key("doomed")
    disk.fill()

    accepted, refusal = secrets_until_refused(site)
    assert refusal.status_code == 503 and "disk is full" in refusal.json()["detail"], refusal.text
    blob = site.call("POST", "/blobs", content=bytes(1 << 20))
    assert blob.status_code == 503 and "disk is full" in blob.json()["detail"], blob.text
    revocation = site.call("POST", "/keys/doomed:revoke")
    assert revocation.status_code in (503, 504), revocation.text
    assert [site.chat(server, secret).status_code for _ in range(5)] == [200] * 5
    for _ in range(40):
        # Each is a line of the workload's log, which is on the same disk.
        task = site.ask(secret).json()["result"]["task"]
        assert task["status"]["state"] == "TASK_STATE_COMPLETED", task
    assert site.get("/keys/app")["verifiedState"] == "enabled"
    assert site.http.get(f"{server.url}/readyz").status_code == 200

    disk.make_room()
    site.do("POST", "/keys/doomed:revoke")
    assert site.chat(server, doomed).status_code == 401
    site.requests_of("app", 45)
    site.expect("/secrets?limit=1000", lambda page: {it["phase"] for it in page["items"]} <= {"ready"})
    site.expect("/agents/assistant/status", lambda status: status["publicationState"] == "active")
    site.do("POST", "/blobs", content=bytes(1 << 20))

    server.end()
    server.start()
    assert [it["id"] for it in site.get("/secrets?limit=1000")["items"]] == accepted
    assert (site.chat(server, secret).status_code, site.chat(server, doomed).status_code) == (200, 401)
    site.run("audit", "verify")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_server_that_ends_on_a_full_disk_says_why_it_cannot_start(site, disk, ending):
    server = site.serve(disk=disk)
    secret = site.key("app")
    disk.fill()
    accepted, _ = secrets_until_refused(site)
    server.end(ending)
    disk.fill()
    before = len(server.log())
    server.spawn()
    assert server.process.wait(30) == 1
    assert FULL in server.log()[before:] or "disk is full" in server.log()[before:], server.log()

    disk.make_room()
    server.start()
    assert [it["id"] for it in site.get("/secrets?limit=1000")["items"]] == accepted
    assert site.chat(server, secret).status_code == 200


def test_a_gateway_enforces_what_it_cannot_store_and_does_not_confirm_it(site, disk):
    site.serve("--verification-timeout", "2s")
    secret, doomed = site.key("app"), site.key("doomed")
    gateway = site.replica("gateway", disk=disk)
    disk.fill()
    # The last page of its snapshot's file still has room.
    for number in range(16):
        model = {"gatewayName": f"m{number:02}" * 40, "providerId": "echo"}
        assert site.call("POST", "/models", model).status_code == 202
    site.expect_log(gateway, FULL)

    revocation = site.call("POST", "/keys/doomed:revoke")
    assert (revocation.status_code, revocation.json()["unconfirmedReplicas"]) == (504, ["gateway-1"])
    site.expect_chat(gateway, doomed, 401)
    assert [site.chat(gateway, secret).status_code for _ in range(5)] == [200] * 5

    disk.make_room()
    operation = revocation.json()["operationLink"].rpartition("/")[2]
    assert site.get(f"/operations/{operation}?wait=30")["state"] == "succeeded"
    site.requests_of("app", 5)
    site.server.end()
    gateway.end()
    gateway.start()
    assert (site.chat(gateway, secret).status_code, site.chat(gateway, doomed).status_code) == (200, 401)


def test_a_node_starts_nothing_that_it_cannot_note_and_reports_what_ran(site, disk, tmp_path):
    site.serve()
    site.node(disk=disk)
    rule = {"kind": "ConfigRule", "id": "motd", "path": "/etc/motd"}
    site.apply(rule | {"template": "old"})
    site.run("configure", "m")
    site.apply(rule | {"template": "new"})
    site.job("early", f"touch {tmp_path}/began; until [ -e {tmp_path}/gate ]; do sleep 0.05; done; exit 3")

    def has_begun():
        assert (tmp_path / "began").exists()

    eventually(has_begun)
    disk.fill()
    site.job("late", f"touch {tmp_path}/ran")
    late = site.result("late")
    assert FULL in late["detail"] and "nothing ran" in late["detail"] and not (tmp_path / "ran").exists()
    refusal = site.attempt("configure", "m")
    assert refusal.returncode == 1 and FULL in refusal.stderr + refusal.stdout, refusal.stderr
    assert disk.seen(disk.path / "root/etc/motd").read_text() == "old"
    disk.fill()
    (tmp_path / "gate").touch()
    early = site.result("early")
    assert (early["status"], early.get("exitCode")) == ("failed", 3), early

    disk.make_room()
    site.run("configure", "m")
    assert disk.seen(disk.path / "root/etc/motd").read_text() == "new"
    site.job("again", "true")
    assert site.result("again")["status"] == "succeeded"
