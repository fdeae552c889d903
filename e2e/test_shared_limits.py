"""Three gateways that share limits and budgets through a real Valkey."""

import contextlib
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import pytest
import trustme

import backing
from services import ENVIRONMENT, PULT, ROOT, Server, eventually, free_port, running, serving

PASSWORD = "valkey-secret-7"
RIGHTS = re.search(r"~pult:\* .*", (ROOT / "docs/operating/shared-limits.md").read_text())[0].split()
PLENTY = {"requestsPerMinute": 10**6, "tokensPerMinute": 10**9}
TIERS = {
    "plenty": {},
    "ten": {"requestsPerMinute": 10},
    "nine": {"requestsPerMinute": 9},
    "one-at-once": {"maxConcurrentRequests": 1},
    "twenty-calls": {"budget": {"amount": 20, "period": "total"}},
}


class Gateway:
    def __init__(self, server, folder, valkey_url):
        self.url, self.log = f"http://127.0.0.1:{free_port()}", folder / "output.log"
        self.command = [PULT, "gateway", "--control-plane", server.url, "--data", folder / "data"]
        self.command += ["--listen", self.url.removeprefix("http://")]
        token = server.run("token", "create", "--role", "replica")
        self.variables = ENVIRONMENT | {"PULT_TOKEN": token, "PULT_VALKEY": valkey_url}
        self.admin = (server.data / "admin.token").read_text().strip()
        self.http = httpx.Client(base_url=self.url, timeout=30)

    def start(self):
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(self.command, env=self.variables, stdout=output, stderr=output)

        def is_ready():
            assert self.http.get("/readyz").status_code == 200, self.log.read_text()

        eventually(is_ready)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, key, model="echo"):
        body = {"model": model, "messages": [{"role": "user", "content": "word"}]}
        return self.http.post("/v1/chat/completions", json=body, headers={"x-api-key": key})

    def metric(self, name):
        page = self.http.get("/metrics", headers={"authorization": f"Bearer {self.admin}"}).text
        return float(re.search(rf'^pult_shared_limits_{name}{{role="gateway"}} (.*)', page, re.MULTILINE)[1])


@dataclass
class Fleet:
    server: Server
    valkey: backing.Service
    gateways: list[Gateway]
    silent_provider: socket.socket

    def key(self, tier):
        return self.server.create_key("--model", "echo", "--model", "silent", tier=tier)["oneTimeSecret"]

    def expect(self, metric, value):
        def holds():
            assert [gateway.metric(metric) for gateway in self.gateways] == [value] * 3

        eventually(holds)


def served(gateways, key, calls):
    statuses = [gateways[turn % len(gateways)].call(key).status_code for turn in range(calls)]
    assert set(statuses) <= {200, 429}
    return statuses.count(200)


@contextlib.contextmanager
def refill(per_minute):
    """Gives a function that tells how many requests have come back since the block began."""
    started = time.monotonic()
    yield lambda: int((time.monotonic() - started) * per_minute / 60)


@pytest.fixture(scope="module")
def started_fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared-limits")
    user = ["--user", "pult", "on", f">{PASSWORD}", *RIGHTS]
    with contextlib.ExitStack() as stack:
        valkey = stack.enter_context(backing.started("valkey", folder, *user))
        url = f"valkey://pult:{PASSWORD}@127.0.0.1:{valkey.port}"
        server = stack.enter_context(serving(folder, PULT_VALKEY=url))
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        silent.settimeout(30)
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        documents = [{"kind": "Tier", "id": id} | PLENTY | limits for id, limits in TIERS.items()]
        for id, provider in (
            ("echo", {"adapter": "echo"}),
            ("silent", {"adapter": "openai", "endpoint": endpoint}),
        ):
            # An echo of one word costs 1.
            model = {
                "gatewayName": id,
                "providerId": id,
                "upstreamModel": id,
                "price": {"input": 0, "output": 10**6},
            }
            documents += [{"kind": "Provider", "id": id} | provider, {"kind": "Model", "id": id} | model]
        server.run("apply", "-f", "-", stdin=json.dumps(documents))
        gateways = [Gateway(server, tmp_path_factory.mktemp("gateway"), url) for _ in range(3)]
        for gateway in gateways:
            stack.callback(gateway.kill)
            gateway.start()
        yield Fleet(server, valkey, gateways, silent)
    for log in folder / "output.log", *(gateway.log for gateway in gateways):
        assert PASSWORD not in log.read_text() and f":{valkey.port}" not in log.read_text()


@pytest.fixture
def fleet(started_fleet):
    started_fleet.expect("connected", 1)
    # The gateway inside `pult serve` has had no call, and takes no share.
    started_fleet.expect("sharers", 3)
    return started_fleet


def test_a_small_limit_holds_across_gateways(fleet):
    key = fleet.key("ten")
    with refill(10) as returned:
        assert 10 <= served(fleet.gateways, key, 30) <= 10 + returned()
    refusal = next(answer for gateway in fleet.gateways if (answer := gateway.call(key)).status_code == 429)
    assert 1 <= int(refusal.headers["retry-after"]) <= 6
    assert refusal.headers["x-ratelimit-limit-requests"] == "10"
    assert refusal.headers["x-ratelimit-remaining-requests"] == "0"


def test_calls_far_from_a_limit_seldom_wait_and_all_keys_expire(fleet):
    key, before = fleet.key("plenty"), sum(gateway.metric("waits_total") for gateway in fleet.gateways)
    assert served(fleet.gateways, key, 90) == 90
    assert sum(gateway.metric("waits_total") for gateway in fleet.gateways) - before == 3
    info = backing.tool("valkey-cli", "-u", fleet.valkey.url, "info", "keyspace")
    keys, expiring = re.search(r"keys=(\d+),expires=(\d+)", info).groups()
    assert keys == expiring


def test_a_budget_holds_across_gateways_without_the_control_plane(fleet):
    key = fleet.key("twenty-calls")
    with frozen(fleet.server.pid):
        assert 20 <= served(fleet.gateways, key, 60) <= 22
        assert {gateway.call(key).json()["error"]["code"] for gateway in fleet.gateways} == {
            "budget_exceeded"
        }


def test_a_killed_gateway_frees_its_slot(fleet):
    key, (doomed, other, _) = fleet.key("one-at-once"), fleet.gateways
    with ThreadPoolExecutor() as pool:
        pool.submit(doomed.call, key, "silent")
        with fleet.silent_provider.accept()[0]:
            assert "concurrent" in other.call(key).json()["error"]["message"]
            doomed.kill()

    def is_free():
        assert other.call(key).status_code == 200

    eventually(is_free)
    doomed.start()


def test_each_enforces_its_share_in_an_outage_and_an_empty_valkey_forgives_nothing(fleet):
    spent, key, budgeted, later = (fleet.key(tier) for tier in ("nine", "nine", "twenty-calls", "nine"))
    first, second, third = fleet.gateways
    with refill(9) as returned:
        assert served([first], spent, 9) == 9
        fleet.valkey.stop()
        fleet.expect("connected", 0)
        assert "enforces its share of each limit: 1 in 3" in first.log.read_text()
        second.kill()
        second.start()
        in_outage = [served([gateway], key, 6) for gateway in (first, second)]
        assert all(3 <= count <= 3 + returned() // 3 for count in in_outage), in_outage
        assert served([third], budgeted, 20) == 7

        asks = [gateway.metric("asks_total") for gateway in fleet.gateways]
        fleet.valkey.start()
        fleet.expect("connected", 1)

        def have_told():
            assert all(
                gateway.metric("asks_total") > n for gateway, n in zip(fleet.gateways, asks, strict=True)
            )

        eventually(have_told)
        assert served([third], spent, 9) <= returned()
        assert 9 <= sum(in_outage) + served([third], key, 9) <= 9 + returned()
        assert 13 <= served(fleet.gateways, budgeted, 30) <= 15
    assert served([third], later, 9) == 9


def test_no_call_hangs_on_a_frozen_valkey(fleet):
    key, (first, second, _) = fleet.key("nine"), fleet.gateways
    with frozen(fleet.valkey.process.pid):
        assert served([first], key, 5) == 3
        second.kill()
        second.start()
        assert served([second], key, 5) == 3
        fleet.expect("connected", 0)
    fleet.expect("connected", 1)


@pytest.mark.parametrize("kind", ["Model", "Provider"])
def test_a_call_that_waited_does_not_start_on_what_was_withdrawn_meanwhile(fleet, kind):
    gateway, server = fleet.gateways[0], fleet.server
    resource = f"{server.url}/control-plane/api/v1/{kind.lower()}s/echo"

    def set_state(state):
        headers = {"authorization": f"Bearer {gateway.admin}"}
        etag = httpx.get(resource, headers=headers).headers["etag"]
        headers |= {"if-match": etag, "idempotency-key": secrets.token_hex(16)}
        change = httpx.patch(resource, json={"desiredState": state}, headers=headers).raise_for_status()

        def is_confirmed():
            assert httpx.get(resource, headers=headers).json()["verifiedState"] == state, change.text

        eventually(is_confirmed)

    def is_refused():
        """It is repeated if the call's wait of 500 ms ended before the withdrawal came."""
        fleet.expect("connected", 1)
        key, waits = fleet.key("plenty"), gateway.metric("waits_total")

        def is_waiting():
            assert gateway.metric("waits_total") > waits

        try:
            with frozen(fleet.valkey.process.pid), ThreadPoolExecutor() as pool:
                answer = pool.submit(gateway.call, key)
                eventually(is_waiting, seconds=2)
                set_state("disabled")
                assert answer.result().status_code == 404
        finally:
            set_state("enabled")

    eventually(is_refused)


def test_registries_share_a_limit_and_an_embedded_gateway_counts_once_it_is_called(fleet, tmp_path):
    """It comes last, since it leaves a fourth gateway with a share."""
    server, address = fleet.server, f"127.0.0.1:{free_port()}"
    policy = {
        "kind": "AgentPublicationPolicy",
        "desiredState": "enabled",
        "tierId": "plenty",
        "modelIds": ["echo"],
    }
    server.run("apply", "-f", "-", stdin=json.dumps(policy))
    server.run(
        "agent", "publish", ROOT / "examples/flows/assistant.json", "--id", "helper", "--version", "1.0.0"
    )
    headers = {"x-api-key": server.create_key("--agent", "helper", tier="ten")["oneTimeSecret"]}
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "word"}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    command = [PULT, "registry", "--control-plane", server.url, "--data", "data", "--listen", address]
    variables = fleet.gateways[0].variables
    with (
        running(command, tmp_path, lambda: httpx.get(f"http://{address}/readyz"), **variables),
        refill(10) as returned,
    ):
        urls = [f"{url}/agent-registry/agents/helper" for url in (server.url, f"http://{address}")] * 10
        statuses = [httpx.post(url, json=body, headers=headers).status_code for url in urls]
        assert set(statuses) == {200, 429} and 10 <= statuses.count(200) <= 10 + returned()
    fleet.expect("sharers", 4)


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def findings(server, url, *flags):
    done = server.attempt("doctor", "-o", "json", *flags, PULT_VALKEY=url)
    assert PASSWORD not in done.stdout + done.stderr
    items = [item for item in json.loads(done.stdout)["items"] if item["part"] == "valkey"]
    assert "127.0.0.1" not in str(items)
    return "\n".join(f"{item['verdict']}: {item['saw']}" for item in items)


def test_doctor_says_what_is_wrong(started_fleet, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    options = ["--tls-port", str(port), "--tls-auth-clients", "no", "--requirepass", PASSWORD]
    options += [
        "--tls-cert-file",
        str(tmp_path / "server.pem"),
        "--tls-key-file",
        str(tmp_path / "server.pem"),
    ]
    options += ["--user", "pult", "on", f">{PASSWORD}", *RIGHTS]
    options += ["--user", "reader", "on", f">{PASSWORD}", "~*", "+@read", "+@scripting", "+time"]
    options += ["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]
    server, secure = started_fleet.server, f"rediss://pult:{PASSWORD}@127.0.0.1:{port}"
    with backing.started("valkey", tmp_path, *options) as valkey:
        trusted = findings(server, secure, "--valkey-ca", tmp_path / "ca.pem")
        assert (
            "Valkey runs scripts" in trusted and "warning: Valkey's eviction policy is allkeys-lru" in trusted
        )
        for url, expected in [
            (secure, "certificate is not trusted"),
            (valkey.url, "refuses the password"),
            (f"redis://:wrong-{PASSWORD}@127.0.0.1:{valkey.port}", "refuses the password"),
            (f"redis://reader:{PASSWORD}@127.0.0.1:{valkey.port}", "does not let this user"),
            (f"http://:{PASSWORD}@127.0.0.1:{valkey.port}", "is not a URL such as"),
        ]:
            assert re.fullmatch(f"failed: .*{expected}.*", findings(server, url))
    assert findings(server, valkey.url) == "failed: Valkey cannot be reached"
    assert "ok: Valkey evicts no keys" in findings(server, started_fleet.valkey.url)
