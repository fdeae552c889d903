"""Input at each limit that the manual states is taken, and one more is refused by name. Memory is capped throughout."""

import contextlib
import json
import uuid

import pytest

import stand_in
from hardship import API, bearer, connect, pid, site_in

KIB, MIB = 1 << 10, 1 << 20
# The limit counts what is reserved, and a thread that renders templates reserves 512 MiB for its stack.
SERVER_MEMORY, GATEWAY_MEMORY, NODE_MEMORY = 1280 * MIB, 640 * MIB, 64 * MIB
HOOK = "a-long-enough-secret"
ACTION = {"method": "POST", "path": "/namespaces"}
JSON = {"content-type": "application/json"}
SELDOM = "0 0 29 2 *"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with site_in(tmp_path_factory.mktemp("site")) as site:
        site.serve("--max-blob", str(MIB), limits=(f"--data={SERVER_MEMORY}",))
        site.node(limits=(f"--data={NODE_MEMORY}",))
        site.apply(
            {"kind": "Secret", "id": "hook", "value": HOOK},
            {"kind": "EventSource", "id": "hook", "type": "webhook", "secretId": "hook"},
            {"kind": "Machine", "id": "away"},
            {"kind": "Pipeline", "id": "p"},
        )
        site.publish()
        yield site
        assert all(map(pid, site.cluster.members))


@pytest.fixture(scope="module")
def secret(site):
    return site.key("app", agentIds=["assistant"])


@pytest.fixture(scope="module")
def gateway(site):
    return site.replica("gateway", limits=(f"--data={GATEWAY_MEMORY}",))


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def padded(value, size):
    return compact(value).ljust(size)


def sized(size):
    """An object whose JSON has so many bytes."""
    return {"a": "x" * (size - len('{"a":""}'))}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def names(count):
    return [f"n{number}" for number in range(count)]


def job(**fields):
    return {"machineIds": ["away"], "connectTimeoutSeconds": 1} | fields


def process(**fields):
    return {"machineId": "away", "command": ["true"]} | fields


def rule(**fields):
    return {
        "path": f"/etc/{uuid.uuid4().hex}",
        "selector": {"labels": {"no": "machine"}},
        "template": "a",
    } | fields


def manifests(count):
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in names(count)]


TIER = {"requestsPerMinute": 1, "tokensPerMinute": 1}
# The collection, the field that the refusal names, the limit, and a body of a given size.
# Arguments and variables count as the kernel does, with a NUL after each.
FIELDS = [
    ("tiers", "id", 63, lambda n: TIER | {"id": "t" * n}),
    ("tiers", "labels", 64, lambda n: TIER | {"labels": dict.fromkeys(names(n), "v")}),
    ("tiers", "displayName", 256, lambda n: TIER | {"displayName": "é" * n}),
    ("secrets", "value", 16 * KIB, lambda n: {"value": "x" * n}),
    ("machines", "settings", 64 * KIB, lambda n: {"settings": sized(n)}),
    ("machines", "capabilities", 64, lambda n: {"capabilities": [{"name": it} for it in names(n)]}),
    ("machines", "needs", 64, lambda n: {"needs": [{"name": it} for it in names(n)]}),
    ("config-rules", "template", 256 * KIB, lambda n: rule(template="x" * n)),
    ("config-rules", "settings", 256 * KIB, lambda n: rule(settings=sized(n))),
    ("config-rules", "timeoutSeconds", 3600, lambda n: rule(timeoutSeconds=n)),
    ("jobs", "command", 100 * KIB, lambda n: job(command=["x" * (n - 1)])),
    ("jobs", "playbook", 256 * KIB, lambda n: job(playbook="- hosts: all\n#".ljust(n, "x"))),
    ("jobs", "variables", 256 * KIB, lambda n: job(playbook="- hosts: all", variables=sized(n))),
    ("jobs", "environment", 100 * KIB, lambda n: job(command=["true"], environment={"A": "x" * (n - 3)})),
    ("jobs", "timeoutSeconds", 30 * 86400, lambda n: job(command=["true"], timeoutSeconds=n)),
    ("jobs", "connectTimeoutSeconds", 30 * 86400, lambda n: job(command=["true"], connectTimeoutSeconds=n)),
    ("processes", "command", 100 * KIB, lambda n: process(command=["x" * (n - 1)])),
    ("processes", "environment", 100 * KIB, lambda n: process(environment={"A": "x" * (n - 3)})),
    (
        "processes",
        "secretEnvironment",
        32,
        lambda n: process(secretEnvironment=dict.fromkeys(names(n), "hook")),
    ),
    ("processes", "timeoutSeconds", 86400, lambda n: process(timeoutSeconds=n)),
    ("schedules", "action.body", 64 * KIB, lambda n: {"cron": SELDOM, "action": ACTION | {"body": sized(n)}}),
    (
        "rules",
        "condition",
        1000,
        lambda n: {"sourceId": "hook", "condition": "false".ljust(n), "action": ACTION},
    ),
    ("runs", "input", 256 * KIB, lambda n: {"pipelineId": "p", "input": sized(n)}),
    (
        "service-configs",
        "id",
        53,
        lambda n: {"id": "s" * n, "chart": "oci://charts.invalid/a", "version": "1.0.0"},
    ),
    ("cluster-profiles", "manifests", 256, lambda n: {"manifests": manifests(n)}),
    (
        "plans",
        "documents",
        1000,
        lambda n: {"documents": [{"kind": "Namespace", "id": it} for it in names(n)]},
    ),
]


@pytest.mark.parametrize(
    ("collection", "field", "limit", "body"), FIELDS, ids=[f"{it[0]}.{it[1]}" for it in FIELDS]
)
def test_a_field(site, collection, field, limit, body):
    past = site.call("POST", f"/{collection}", body(limit + 1))
    assert past.is_client_error and field in past.json()["detail"], past.text[:500]
    at = site.call("POST", f"/{collection}", body(limit))
    assert at.is_success, at.text[:500]


@pytest.mark.parametrize(
    ("collection", "body"),
    [
        ("schedules", {"cron": SELDOM, "action": ACTION}),
        ("event-sources", {"type": "platform"}),
        ("rules", {"sourceId": "own", "condition": "false", "action": ACTION}),
    ],
)
def test_a_hundred_in_a_namespace(site, collection, body):
    site.do("POST", "/namespaces", {"id": collection})
    if collection == "rules":
        site.do("POST", "/event-sources?namespace=rules", {"id": "own", "type": "platform"})
    answers = [site.call("POST", f"/{collection}?namespace={collection}", body) for _ in range(101)]
    assert [it.is_success for it in answers] == [True] * 100 + [False], answers[-1].text
    assert answers[-1].is_client_error and "100" in answers[-1].json()["detail"]


def flow(nodes=2):
    """It repeats what it is told."""
    ends = {
        "sourceHandle": {"id": "in", "name": "message"},
        "targetHandle": {"id": "out", "fieldName": "input_value"},
    }
    both = {"in": "ChatInput", "out": "ChatOutput"}
    stock = [{"id": id, "data": {"type": name, "node": {"template": {}}}} for id, name in both.items()]
    notes = [{"id": id, "type": "noteNode", "data": {"type": "note", "node": {}}} for id in names(nodes - 2)]
    return {"name": "Parrot", "data": {"nodes": stock + notes, "edges": [{"data": ends}]}}


def in_chunks(body):
    """Without a length, so that the size shows only on the way."""
    return (body[start : start + MIB] for start in range(0, len(body), MIB))


@pytest.mark.parametrize(
    ("path", "limit", "body", "token"),
    [
        ("/tiers", MIB, TIER, ""),
        ("/sources", 16 * MIB, flow(), ""),
        ("/blobs", MIB, {}, ""),
        ("/event-sources/hook/events", MIB, {}, HOOK),
    ],
    ids=["command", "flow", "blob", "event"],
)
def test_the_size_of_a_body(site, path, limit, body, token):
    for send in bytes, in_chunks:
        past = site.call("POST", path, token=token, content=send(padded(body, limit + 1)))
        assert past.status_code == 413 and str(limit) in past.json()["detail"], past.text
    at = site.call("POST", path, token=token, content=padded(body, limit))
    assert at.is_success, at.text


def test_the_depth_of_json(site, gateway, secret):
    for limit, send in [
        (128, lambda depth: site.call("POST", "/runs", {"pipelineId": "p", "input": nested(depth - 1)})),
        (128, lambda depth: site.chat(gateway, secret, extra=nested(depth - 1))),
        (64, lambda depth: site.call("POST", "/event-sources/hook/events", nested(depth), HOOK)),
    ]:
        at, past = send(limit), send(limit + 1)
        assert at.is_success, at.text
        assert past.status_code == 400 and str(limit) in past.text, past.text
    # What was taken can be read again.
    site.do("POST", "/machines", {"settings": nested(127)})
    for command in ["get", "runs"], ["get", "machines"], ["audit"]:
        site.run(*command)
    site.get("/event-sources/hook/events")


def test_the_other_limits_of_the_api(site):
    def event(**more):
        return site.call("POST", "/event-sources/hook/events", token=HOOK, **more)

    for limit, word, send in [
        (1000, "limit", lambda n: site.call("GET", f"/tiers?limit={n}")),
        (
            128,
            "Idempotency-Key",
            lambda n: site.call("POST", "/tiers", TIER, headers={"idempotency-key": "k" * n}),
        ),
        (256, "nodes", lambda n: site.call("POST", "/sources", flow(n))),
        (256, "secrets", lambda n: event(body=[f"sk-{number:020}" for number in range(n)])),
    ]:
        at, past = send(limit), send(limit + 1)
        assert at.is_success, at.text
        assert past.is_client_error and word in past.text and str(limit) in past.text, past.text
    assert event(body={}, headers={"x-a": "x" * (15 * KIB)}).is_success
    assert "16 KiB" in event(body={}, headers={"x-a": "x" * (16 * KIB)}).json()["detail"]


def test_the_body_of_a_call(site, gateway, secret):
    url, limit = f"{gateway.url}/v1/chat/completions", 64 * MIB
    body = {"model": "chat", "messages": [{"role": "user", "content": "hello"}]}
    for send in bytes, in_chunks:
        past = site.http.post(url, headers=bearer(secret), content=send(padded(body, limit + 1)))
        assert past.status_code == 413 and past.json()["error"]["code"] == "request_too_large"
    assert site.http.post(url, headers=bearer(secret), content=padded(body, limit)).status_code == 200


def test_a_body_of_tiny_values(site, gateway, secret):
    """It is within the limit of bytes, and would take gigabytes as a tree."""
    body = b'{"model": "chat", "max_tokens": 1, "messages": [], "a": [' + b"0," * 1_000_000 + b"0]}"
    as_flow = site.call("POST", "/sources", content=body)
    as_call = site.http.post(f"{gateway.url}/v1/messages", headers=bearer(secret), content=body)
    for answer in as_flow, as_call:
        assert answer.status_code == 413 and "1,000,000 values" in answer.text, answer.text


def test_a_length_that_is_only_announced_takes_no_memory(site, gateway, secret):
    def announce(url, path, token, length):
        connection = connect(url)
        lines = f"authorization: Bearer {token}\r\nidempotency-key: {uuid.uuid4().hex}\r\ncontent-length: {length}"
        connection.sendall(f"POST {path} HTTP/1.1\r\nhost: pult\r\n{lines}\r\n\r\n{{".encode())
        return connection

    for url, path, token in [
        (gateway.url, "/v1/chat/completions", secret),
        (site.server.url, "/agent-registry/agents/assistant", secret),
        (site.server.url, f"{API}/tiers", site.token),
        (site.server.url, f"{API}/blobs", site.token),
    ]:
        with announce(url, path, token, 1 << 50) as connection:
            assert connection.recv(12) == b"HTTP/1.1 413", path
    waiting = [announce(gateway.url, "/v1/chat/completions", secret, 64 * MIB) for _ in range(32)]
    assert [site.chat(gateway, secret).status_code for _ in range(3)] == [200] * 3
    for connection in waiting:
        connection.close()


def test_a_message_to_an_agent(site, secret):
    for limit, word, send in [
        (256, "parts", lambda n: site.ask(secret, *[{"text": "a"}] * n)),
        (256, "messageId", lambda n: site.ask(secret, messageId="m" * n)),
        (MIB, "text", lambda n: site.ask(secret, {"text": "x" * n})),
    ]:
        at, past = send(limit).json(), send(limit + 1).json()
        assert "task" in at.get("result", {}), at
        assert past["error"]["code"] == -32602 and word in past["error"]["message"], past
    url = f"{site.server.url}/agent-registry/agents/assistant"
    body = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}
    at, past = (
        site.http.post(url, headers=bearer(secret) | JSON, content=padded(body, 8 * MIB + n)) for n in (0, 1)
    )
    assert "result" in at.json(), at.text
    assert past.status_code == 413, past.text


@pytest.mark.parametrize(
    ("template", "refusal"),
    [
        (f"{{{{ 'x' * {MIB} }}}}", None),
        (f"{{{{ 'x' * {MIB} }}}}x", "larger than 1024 KiB"),
        ("{{ 'x' * 10**10 }}", "cannot render"),
        (
            "{% set ns = namespace(a='xx') %}{% for _ in range(64) %}{% set ns.a = ns.a ~ ns.a %}{% endfor %}",
            "work",
        ),
    ],
    ids=["at", "past", "repeated", "doubled"],
)
def test_a_render(site, template, refusal):
    site.apply({"kind": "ConfigRule", "id": "large", "path": "/etc/large", "template": template})
    done = site.attempt("configure", "m")
    if refusal:
        assert done.returncode == 1 and refusal in done.stderr, done.stderr
    else:
        assert done.returncode == 0, done.stderr
        assert (site.cluster.folder / "node/root/etc/large").stat().st_size == MIB


def test_a_job_that_prints_more_than_its_node_has_memory(site):
    site.job("loud", f"head -c {NODE_MEMORY + MIB} /dev/zero | tr '\\0' x; echo; echo the end")
    assert site.result("loud")["status"] == "succeeded"
    output = site.run("job", "logs", "loud")
    assert 8 * MIB < len(output) < 9 * MIB and "left out" in output and output.endswith("the end")


def test_the_steps_of_a_run(site):
    site.apply({"kind": "Pipeline", "id": "granted", "grants": {"machineIds": ["m"]}})
    site.do("POST", "/runs", {"id": "r", "pipelineId": "granted"})
    token = site.do("POST", "/runs/r:lead", {"leader": "test"})["token"]
    # It answers with as many bytes of JSON as its input says.
    script = r"""#!/bin/sh
        size=$(sed 's/.*"input":\([0-9]*\).*/\1/' "$PULT_CALL_FILE")
        printf '%-*s' "$size" '{"completed": {"value": 1}}' >"$PULT_RESULT_FILE"
    """
    binary = site.do("POST", "/blobs", content=script)["digest"]

    def step(**work):
        body = {"key": uuid.uuid4().hex, "name": "a", "fingerprint": "1", "work": work}
        return site.call("POST", "/runs/r/steps", body, token)

    def activity(**fields):
        return step(activity={"binary": binary, "function": "f", "machineIds": ["m"], "input": 1} | fields)

    for limit, word, send in [
        (256 * KIB, "256 KiB", lambda n: step(note={"value": sized(n)})),
        (100, "100", lambda n: activity(retry={"attempts": n, "delayMilliseconds": 0})),
    ]:
        at, past = send(limit), send(limit + 1)
        assert at.json()["status"] == "succeeded", at.text
        assert past.is_client_error and word in past.text, past.text
    for word, fields in [
        ("256 KiB", {"input": sized(256 * KIB + 1)}),
        ("64", {"secrets": names(65)}),
        ("1000", {"machineIds": names(1001)}),
    ]:
        past = activity(**fields)
        assert past.is_client_error and word in past.text.replace(",", ""), past.text
    assert activity(input=MIB).json()["status"] == "succeeded"
    assert "more than 1 MiB" in activity(input=MIB + 1).text
    at, past = ({"output": sized(256 * KIB + more)} for more in (0, 1))
    assert "256 KiB" in site.call("POST", "/runs/r:finish", past, token).json()["detail"]
    site.do("POST", "/runs/r:finish", at, token=token)


class Endless(stand_in.Handler):
    """A provider whose answer never ends."""

    def do_POST(self):
        self.body()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            while True:
                self.wfile.write(b" " * MIB)


def test_a_form_and_the_answer_of_a_provider(site, gateway):
    with stand_in.listening(Endless) as provider:
        site.apply(
            {"kind": "Provider", "id": "endless", "adapter": "openai", "endpoint": provider.url},
            {"kind": "Model", "id": "endless", "gatewayName": "endless", "providerId": "endless"},
        )
        secret = site.key("endless", modelIds=["endless"])
        answer = site.chat(gateway, secret, model="endless")
        assert (answer.status_code, answer.json()["error"]["code"]) == (502, "upstream_error")

    def send(parts):
        files = [("model", (None, "unknown")), *((name, (None, "")) for name in names(parts - 1))]
        return site.http.post(f"{gateway.url}/v1/audio/transcriptions", files=files, headers=bearer(secret))

    assert [send(parts).json()["error"]["code"] for parts in (1000, 1001)] == [
        "model_not_found",
        "invalid_form",
    ]
