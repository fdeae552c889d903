"""Operations on a real Temporal: what its tools show, its outages, and TLS."""

import base64
import contextlib
import json
import re
import secrets
import select
import signal
import socket
import socketserver
import ssl

import httpx
import trustme

import backing
import stand_in
from services import PULT, eventually, free_port, run_pult, running, serving

CREDENTIAL, ENDPOINT = "sk-" + secrets.token_hex(16), "http://127.0.0.1:9/private-path"
PLATFORM = f"""
- {{kind: Tier, id: standard, requestsPerMinute: 600, tokensPerMinute: 200000}}
- {{kind: Provider, id: vendor, adapter: openai, endpoint: "{ENDPOINT}", credentialFrom: {{env: CREDENTIAL}}}}
- {{kind: Model, id: chat, gatewayName: chat, providerId: vendor, upstreamModel: private-model}}
"""
# A loaded machine must not turn a key command into a 504.
PATIENT = "--verification-timeout", "30s"


def ask(temporal, *args):
    return backing.tool("temporal", "workflow", *args, "-n", "control-plane", "--address", temporal.url)


def history(temporal, operation):
    """The events of an operation's workflow, once that has completed."""
    events = []

    def has_completed():
        events[:] = json.loads(ask(temporal, "show", "-w", operation, "-o", "json"))["events"]
        assert events[-1]["eventType"] == "EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED"

    eventually(has_completed)
    return events


def activities(events):
    scheduled = [event.get("activityTaskScheduledEventAttributes") for event in events]
    return [attributes["activityType"]["name"] for attributes in scheduled if attributes]


def in_the_clear(events):
    text = json.dumps(events)
    return text + "".join(base64.b64decode(data).decode() for data in re.findall(r'"data": "([^"]*)"', text))


def command(server, path, body):
    token = (server.data / "admin.token").read_text().strip()
    headers = {"authorization": f"Bearer {token}", "idempotency-key": secrets.token_hex(8)}
    return httpx.post(f"{server.url}/control-plane/api/v1{path}", json=body, headers=headers, timeout=60)


def start_tier(server, id):
    accepted = command(server, "/tiers", {"id": id, "requestsPerMinute": 1, "tokensPerMinute": 1})
    assert accepted.status_code == 202, accepted.text
    return accepted.json()["operationId"]


def expect_state(server, operation, state):
    def is_there():
        assert server.json("get", "operations", operation)["state"] == state

    eventually(is_there, seconds=60)


def expect_log(folder, text):
    def is_logged():
        assert text in (folder / "output.log").read_text()

    eventually(is_logged)


def status_with(server, key):
    headers = {"authorization": f"Bearer {key['oneTimeSecret']}"}
    return httpx.get(f"{server.url}/v1/models", headers=headers).status_code


def set_up(server):
    server.run("apply", "-f", "-", stdin=PLATFORM, CREDENTIAL=CREDENTIAL)
    return server.create_key("--model", "chat")


def doctor(folder, *options):
    done = run_pult("doctor", "--data", "data", "-o", "json", *options, folder=folder)
    return [line for line in json.loads(done.stdout)["items"] if line["part"] == "temporal"]


def test_steps_show_by_name_and_histories_hold_no_secret(temporal, tmp_path):
    with serving(tmp_path, "--temporal", temporal.url, *PATIENT) as server:
        key = set_up(server)
        rotated = server.json("key", "rotate", key["id"])
        operations = server.json("get", "operations")
        assert {"provider.create", "key.create", "key.rotate"} <= {it["type"] for it in operations}
        seen = ""
        for operation in operations:
            events = history(temporal, operation["id"])
            assert activities(events) == [step["name"] for step in operation["steps"]]
            seen += in_the_clear(events)
        assert [line["verdict"] for line in doctor(tmp_path, "--temporal", temporal.url)] == ["ok", "ok"]
    assert "providers/vendor" in seen, "the payloads were not decoded"
    for hidden in CREDENTIAL, "private-path", "private-model", key["oneTimeSecret"], rotated["oneTimeSecret"]:
        assert hidden not in seen


def test_commands_queue_while_it_is_down_and_a_revocation_does_not(tmp_path):
    temporal = backing.Service("temporal", tmp_path / "temporal")
    with contextlib.ExitStack() as stack:
        stack.callback(temporal.stop)
        server = stack.enter_context(serving(tmp_path, "--temporal", temporal.url, *PATIENT))
        early = start_tier(server, "early")
        expect_log(tmp_path, "wait for Temporal: it cannot be reached (connection refused)")
        expect_state(server, early, "queued")
        temporal.start()
        expect_state(server, early, "succeeded")
        key = set_up(server)

        temporal.stop()
        late = start_tier(server, "late")
        assert status_with(server, key) == 200
        assert command(server, f"/keys/{key['id']}:revoke", {}).status_code == 200
        assert status_with(server, key) == 401
        expect_state(server, late, "queued")

        temporal.folder = tmp_path / "temporal-without-its-data"
        temporal.start()
        expect_state(server, late, "succeeded")
        assert activities(history(temporal, late)) == ["confirming"]
    assert str(temporal.port) not in (tmp_path / "output.log").read_text()


def test_an_operation_outlives_its_workflow_and_its_engine(temporal, tmp_path):
    port, options = free_port(), ("--temporal", temporal.url)
    (gateway_folder := tmp_path / "gateway").mkdir()
    address = f"127.0.0.1:{free_port()}"
    with contextlib.ExitStack() as outer:
        with serving(tmp_path, *options, "--verification-timeout", "8s", port=port) as server:
            key = set_up(server)
            gateway = outer.enter_context(
                running(
                    [PULT, "gateway", "--control-plane", server.url, "--data", "data", "--listen", address],
                    gateway_folder,
                    lambda: httpx.get(f"http://{address}/readyz"),
                    PULT_TOKEN=server.run("token", "create", "--role", "replica"),
                )
            )
            # The last step of a rotation waits for this gateway.
            gateway.send_signal(signal.SIGSTOP)
            outer.callback(gateway.send_signal, signal.SIGCONT)
            rotated = command(server, f"/keys/{key['id']}:rotate", {}).json()
            assert rotated["unconfirmedReplicas"], rotated
            operation = rotated["operationLink"].rpartition("/")[2]
            ask(temporal, "terminate", "-w", operation)

        def has_a_new_workflow():
            events = json.loads(ask(temporal, "show", "-w", operation, "-o", "json"))["events"]
            assert activities(events) == ["confirming_withdrawal"]

        with serving(tmp_path, *options, port=port):
            eventually(has_a_new_workflow)
        gateway.send_signal(signal.SIGCONT)
        with serving(tmp_path, port=port) as server:
            expect_state(server, operation, "succeeded")


def test_a_secret_cannot_wait_for_it_and_is_undone(tmp_path):
    with serving(
        tmp_path, "--temporal", f"127.0.0.1:{free_port()}", "--verification-timeout", "1s"
    ) as server:
        refusal = command(server, "/tokens", {"id": "unshown", "role": "replica"})
        assert refusal.status_code == 504 and "no worker started it in time" in refusal.text
        expect_state(server, refusal.json()["operationLink"].rpartition("/")[2], "failed")
        assert "unshown" not in server.run("get", "tokens", "-o", "json")


def test_a_workflow_on_a_queue_that_nobody_polls_is_replaced(temporal, tmp_path):
    with serving(tmp_path, "--temporal", f"127.0.0.1:{free_port()}") as server:
        operation = start_tier(server, "waiting")
    ask(temporal, "start", "-w", operation, "--type", "pult.operation", "--task-queue", "before-the-restore")
    with serving(tmp_path, "--temporal", temporal.url) as server:
        expect_state(server, operation, "succeeded")


@contextlib.contextmanager
def behind_tls(temporal, authority):
    """The development server has no TLS of its own. This proxy demands a client certificate."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").configure_cert(context)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as near,
                socket.create_connection(("127.0.0.1", temporal.port)) as far,
            ):
                while True:
                    source = select.select([near, far], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    (far if source is near else near).sendall(data)

    with stand_in.listening(Forward) as proxy:
        yield proxy.host


def test_tls_with_a_client_certificate(temporal, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    authority.issue_cert("pult").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pult.pem")
    identity = "--temporal-cert", "pult.pem", "--temporal-key", "pult.pem"
    with behind_tls(temporal, authority) as address:
        trusting = "--temporal", address, "--temporal-ca", "ca.pem"
        with serving(tmp_path, *trusting, *identity) as server:
            expect_state(server, start_tier(server, "over-tls"), "succeeded")
        [anonymous] = doctor(tmp_path, *trusting)
        assert anonymous["verdict"] == "failed" and "cert" in anonymous["fix"]
        [untrusted] = doctor(tmp_path, "--temporal", address, "--temporal-ca", "other.pem", *identity)
        assert untrusted["saw"] == "the TLS handshake failed"


def test_the_doctor_names_a_missing_namespace_and_missing_workers(temporal, tmp_path):
    [missing] = doctor(tmp_path, "--temporal", temporal.url, "--temporal-namespace", "absent")
    assert missing["verdict"] == "failed" and "namespace create --namespace absent" in missing["fix"]
    assert [line["verdict"] for line in doctor(tmp_path, "--temporal", temporal.url)] == ["ok", "warning"]
    assert not (tmp_path / "data").exists()
