"""Kafka as a source of events, against librdkafka's mock cluster and its real producer."""

import contextlib
import ctypes
import functools
import json
import os
import signal
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

import kafka_cluster
from services import ENVIRONMENT, PULT, Server, eventually, free_port, serving

FETCH, TOPIC_AUTHORIZATION_FAILED, HANG_UP = 1, 29, -195


@pytest.fixture(scope="module")
def cluster():
    with kafka_cluster.started(brokers=3) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def pult(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kafka")
    with serving(folder) as server:
        yield server
    log = (folder / "output.log").read_text()
    assert not [line for line in log.splitlines() if "127.0.0.1" in line and "serving on" not in line]
    assert "sesame" not in log


def source(id, brokers, topics=None, fields=None, **kafka):
    kafka = {"brokers": brokers, "topics": topics or [id]} | kafka
    return {"kind": "EventSource", "id": id, "type": "kafka", "kafka": kafka} | (fields or {})


def apply(pult, *documents):
    pult.run("apply", "-f", "-", stdin=json.dumps(documents))


def refusal(pult, document):
    done = pult.attempt("apply", "-f", "-", stdin=json.dumps(document))
    assert done.returncode == 1 and "127.0.0.1" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def read(pult, path, **parameters):
    headers = {"authorization": f"Bearer {(pult.data / 'admin.token').read_text().strip()}"}
    answer = httpx.get(f"{pult.url}/control-plane/api/v1/{path}", params=parameters, headers=headers)
    assert answer.status_code == 200, answer.text
    return answer.json()


def events(pult, id):
    """Oldest first."""
    found, more = [], {}
    while True:
        page = read(pult, f"event-sources/{id}/events", limit=100, **more)
        found += page["items"]
        if not page.get("nextCursor"):
            return found[::-1]
        more = {"cursor": page["nextCursor"]}


def expect_bodies(pult, id, expected):
    def is_so():
        assert [event["body"] for event in events(pult, id)] == expected

    eventually(is_so)


def expect_state(pult, id, **expected):
    state = {}

    def is_so():
        state.update(read(pult, f"event-sources/{id}")["state"]["kafka"])
        assert {name: state[name] for name in expected} == expected, state

    eventually(is_so)
    return state


def test_a_rule_starts_a_job_with_a_messages_text_as_data(pult, cluster, tmp_path):
    cluster.create("alerts", partitions=3)
    cluster.send("alerts", json.dumps({"type": "disk_full", "path": "from before the source"}))
    script, values = (
        f'echo "$1 $2" >> {tmp_path}/done',
        ["{{ meta.headers['kafka-key'] }}", "{{ event.path }}"],
    )
    job = {"machineIds": ["m1"], "command": ["sh", "-c", script, "sh", *values]}
    rule = {"kind": "Rule", "id": "tidy", "sourceId": "alerts", "condition": "event.type == 'disk_full'"}
    rule["action"] = {"method": "POST", "path": "/jobs", "body": job}
    apply(pult, source("alerts", cluster.brokers[:1]), {"kind": "Machine", "id": "m1"}, rule)
    token = pult.run("token", "create", "--role", "node", "--machine", "m1")
    command = [PULT, "node", "--control-plane", pult.url, "--data", tmp_path / "node"]
    path = "/srv; echo $(id) {{ 6 * 7 }}"

    def is_connected():
        assert read(pult, "machines/m1")["phase"] == "ready"

    def has_run():
        assert (tmp_path / "done").exists() and (tmp_path / "done").read_text() == f"gpu-1 {path}\n"

    with subprocess.Popen(
        command, env=ENVIRONMENT | {"PULT_TOKEN": token}, stderr=subprocess.DEVNULL
    ) as node:
        try:
            eventually(is_connected)
            messages = [json.dumps({"type": type, "path": path}) for type in ("fine", "disk_full")]
            cluster.send("alerts", *messages, key="gpu-1")
            eventually(has_run)
        finally:
            node.terminate()
    assert len(events(pult, "alerts")) == 2 and len(read(pult, "jobs")["items"]) == 1
    expect_state(pult, "alerts", status="reading", partitions=3, lag=0, skipped=0)


def test_any_message_becomes_an_event_or_is_counted(pult, cluster):
    cluster.create("mixed")
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        cluster.send("mixed", json.dumps([codec] * 99), settings={"compression_type": codec})
    headers = {"Trace": "7", "kafka-topic": "forged", "Authorization": "Basic sesame"}
    cluster.send("mixed", "\ufeffplain text", b"\xff\0", None, headers=headers)
    cluster.send(
        "mixed", "x" * (2 << 20), settings={"compression_type": "zstd", "message_max_bytes": 4 << 20}
    )
    cluster.send("mixed", "last")

    apply(pult, source("mixed", cluster.brokers, start="earliest"))
    bodies = [[codec] * 99 for codec in codecs] + ["plain text", {"base64": "/wA="}, None, "last"]
    expect_bodies(pult, "mixed", bodies)
    expected = {"trace": "7", "kafka-topic": "mixed", "kafka-partition": "0", "kafka-offset": "4"}
    assert expected.items() <= events(pult, "mixed")[4]["headers"].items()
    assert "sesame" not in json.dumps(events(pult, "mixed"))
    state = expect_state(pult, "mixed", lag=0, skipped=1)
    assert state["lastSkipped"] == "offset 7 of mixed/0: an event may be at most 1 MiB"

    # The mock writes the mark that ends a transaction with a wrong checksum.
    producer = cluster.producer(transactional_id="e2e")
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce("mixed", "in a transaction")
    producer.commit_transaction(30)
    assert "mixed-0 offset 10 is damaged" in expect_state(pult, "mixed", status="failing")["problem"]


@contextlib.contextmanager
def doomed(folder, port):
    """A server that is killed when the block ends."""
    command = [PULT, "serve", "--data", folder / "data", "--listen", f"127.0.0.1:{port}"]
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert httpx.get(f"{url}/readyz").status_code == 200

    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(is_ready)
            yield Server(url, folder / "data", process.pid)
        finally:
            os.kill(process.pid, signal.SIGKILL)


def test_each_message_is_one_event_however_often_the_server_is_killed(cluster, tmp_path):
    cluster.create("many", partitions=4)
    # The mock gives one batch for each fetch, so small batches would take long.
    port, producer, sent, stop = free_port(), cluster.producer(linger_ms=500), [], threading.Event()

    def produce():
        while not stop.wait(0.02):
            producer.produce("many", str(len(sent)), partition=len(sent) % 4)
            sent.append(len(sent))

    def has_reached(server, number):
        assert (
            max((it["body"] for it in read(server, "event-sources/many/events")["items"]), default=-1)
            >= number
        )

    with doomed(tmp_path, port) as server:
        apply(server, source("many", cluster.brokers))
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        pool.submit(produce)
        stack.callback(stop.set)
        for _ in range(3):
            with doomed(tmp_path, port) as server:
                eventually(functools.partial(has_reached, server, len(sent)))
    assert producer.flush(30) == 0

    def has_each_once_and_in_order():
        bodies = [event["body"] for event in events(server, "many")]
        # A stable sort keeps each partition's own order.
        assert sorted(bodies, key=lambda it: it % 4) == sorted(sent, key=lambda it: it % 4)

    with serving(tmp_path) as server:
        eventually(has_each_once_and_in_order)


def test_it_follows_leaders_outages_retention_and_a_topic_that_is_made_again(pult):
    with kafka_cluster.started(brokers=2) as cluster:
        cluster.create("moving")
        cluster.do("partition_set_leader", "moving", 0, 1)
        apply(pult, source("moving", cluster.brokers))
        cluster.do("partition_set_leader", "moving", 0, 2)
        cluster.send("moving", "moved")
        expect_bodies(pult, "moving", ["moved"])

        cluster.do("broker_set_down", -1)
        assert "the brokers" in expect_state(pult, "moving", status="failing", lag=None)["problem"]
        # Neither of these needs the brokers.
        apply(pult, source("moving", cluster.brokers, fields={"description": "away"}))
        apply(pult, source("moving", cluster.brokers, fields={"enabled": False}))
        expect_state(pult, "moving", status="off")
        assert "the brokers" in refusal(pult, source("moving", cluster.brokers, fields={"enabled": True}))
        cluster.do("broker_set_up", -1)
        cluster.send("moving", "expired", "expired")
        cluster.send("moving", "kept")
        assert cluster.do("partition_delete_records", "moving", 0, ctypes.c_int64(3)) == 0
        apply(pult, source("moving", cluster.brokers, fields={"enabled": True}))
        expect_bodies(pult, "moving", ["moved", "kept"])
        assert "offsets 1 to 2" in expect_state(pult, "moving", status="reading", skipped=2)["lastSkipped"]

        cluster.do("topic_delete", "moving")
        cluster.create("moving", partitions=2)
        cluster.send("moving", "anew", partition=0)
        expect_bodies(pult, "moving", ["moved", "kept", "anew"])
        pult.run("delete", "event-sources", "moving")


def refuse_fetches(cluster, error):
    cluster.do("push_request_errors_array", FETCH, ctypes.c_size_t(999), (ctypes.c_int * 999)(*[error] * 999))


def test_a_right_that_is_lost_shows_once_messages_wait(pult):
    with kafka_cluster.started(brokers=1) as cluster:
        cluster.create("lost")
        apply(pult, source("lost", cluster.brokers))
        refuse_fetches(cluster, TOPIC_AUTHORIZATION_FAILED)
        cluster.send("lost", "late")
        assert "right to read" in expect_state(pult, "lost", status="failing")["problem"]


def test_a_change_that_cannot_be_read_fails_and_the_source_goes_on(pult, cluster):
    cluster.create("steady")
    apply(pult, source("steady", cluster.brokers))
    with kafka_cluster.started(brokers=1) as strict, ThreadPoolExecutor() as pool:
        strict.create("closed")
        refuse_fetches(strict, HANG_UP)
        nobody = [f"127.0.0.1:{free_port()}"]
        wrong = {
            "the topic typo does not exist": source("steady", cluster.brokers, ["steady", "typo"]),
            "may lack the right to read": source("closed", strict.brokers),
            "the connection was refused": source("nobody", nobody),
        }
        for words, said in zip(wrong, pool.map(lambda it: refusal(pult, it), wrong.values()), strict=True):
            assert words in said
    assert read(pult, "event-sources/steady")["kafka"]["topics"] == ["steady"]
    cluster.send("steady", "still")
    expect_bodies(pult, "steady", ["still"])


def test_tls_a_client_certificate_and_each_sasl_mechanism(pult):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode, own = ssl.CERT_REQUIRED, authority.issue_cert("pult.test")
    tls = {
        "caCertificate": "\ufeff" + authority.cert_pem.bytes().decode().replace("\n", "\r\n"),
        "clientCertificate": own.cert_chain_pems[0].bytes().decode(),
        "clientKeySecretId": "key",
    }
    values = {
        "key": own.private_key_pem.bytes().decode(),
        "password": "open sesame\n",
        "stale": "shut sesame",
    }
    apply(pult, *({"kind": "Secret", "id": id, "value": value} for id, value in values.items()))
    mechanisms = {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}
    with kafka_cluster.started(brokers=1) as cluster:
        cluster.create("guarded")
        cluster.send("guarded", "inside")
        guard = cluster.guard = kafka_cluster.Guard(context, "open sesame")
        with ThreadPoolExecutor() as pool:

            def guarded(id, mechanism="SCRAM-SHA-512", secret="password", tls=tls):
                brokers, sasl = cluster.brokers, {"mechanism": mechanism, "username": "pult"}
                return source(
                    id, brokers, ["guarded"], {"secretId": secret}, start="earliest", tls=tls, sasl=sasl
                )

            apply(pult, *(guarded(mechanism.lower(), mechanism) for mechanism in mechanisms))
            for mechanism in mechanisms:
                expect_bodies(pult, mechanism.lower(), ["inside"])
            assert guard.mechanisms == mechanisms

            wrong = {
                "user name or password": guarded("stale", secret="stale"),
                "certificate is not trusted": guarded("untrusted", tls={}),
                "kafka.tls": guarded("anonymous", tls={"caCertificate": tls["caCertificate"]}),
            }
            for words, said in zip(
                wrong, pool.map(lambda it: refusal(pult, it), wrong.values()), strict=True
            ):
                assert words in said

            apply(pult, {"kind": "Secret", "id": "password", "value": "new sesame"})
            assert "password" in expect_state(pult, "plain", status="failing")["problem"]
            guard.password = "new sesame"
            expect_state(pult, "plain", status="reading")
