"""A known value as each type of secret, used on good and failing paths, and then looked for everywhere."""

import base64
import json
import re
import secrets
import signal
import socket
import subprocess
from fnmatch import fnmatch
from urllib.parse import parse_qs, quote, urlsplit

import pytest

import backing
from hardship import API, bearer, key, site_in
from leaks import files_in, parroting, search
from services import eventually, run_pult

OWNER = "human:ada"
MANNERS = ["good", "400", "401", "429", "500", "nonsense", "midstream"]
CHOSEN = [
    "credential", "next credential", "flow secret", "incoming webhook", "outgoing webhook", "process secret",
    "activity secret", "client secret", "database password", "valkey password", "proxy password", "mistyped",
]  # fmt: skip
# Also finds what pult makes up itself: an agent's key, a run's token, a console session.
ANY_KEY_OR_TOKEN = re.compile(rb"cp[kt]_[\w-]{40}")


def test_the_search_finds_each_spelling_within_other_bytes():
    secret = b"a/b+c d=" + bytes(range(250, 256)) * 3
    places = {"plain": secret, "hex": secret.hex().encode(), "HEX": secret.hex().upper().encode()}
    places |= {"url": quote(secret, safe="").encode(), "bytes": json.dumps(list(secret)).encode()}
    for shift in range(3):
        text = b"u" * shift + secret + b"tail"
        places |= {
            f"base64 {shift}": base64.b64encode(text),
            f"base64url {shift}": base64.urlsafe_b64encode(text),
        }
    places = {name: b"before" + content + b"after" for name, content in places.items()}
    assert search({"it": secret}, places | {"other": secret[::-1]}) == {("it", name) for name in places}


class Trial:
    """Keeps what was planted, and all that pult has said."""

    def __init__(self, site, parrot):
        self.site, self.parrot, self.said = site, parrot, {}
        self.planted = {name: f"{secrets.token_hex(8)}/+={secrets.token_hex(8)}" for name in CHOSEN}
        self.planted |= {name: secrets.token_hex(16) for name in ("endpoint", "webhook url")}
        site.http.event_hooks["response"].append(self.hear)

    def hear(self, answer):
        body = re.sub(rb'"oneTimeSecret":"[^"]*"', b"", answer.read())
        headers = [value for name, value in answer.headers.items() if name != "set-cookie"]
        self.note(
            f"{answer.request.method} {answer.url.path.removeprefix(API)}", body + str(headers).encode()
        )

    def note(self, place, content):
        self.said[place] = self.said.get(place, b"") + content

    def fails(self, *args, stdin="", **variables):
        access = {"PULT_URL": self.site.server.url, "PULT_TOKEN": self.site.token, "PULT_LOG_LEVEL": "debug"}
        done = run_pult(*args, folder=self.site.cluster.folder, stdin=stdin, **access | variables)
        assert done.returncode != 0 or "--help" in args, done.stdout
        self.note(f"pult {args[0]}", (done.stdout + done.stderr).encode())

    def expect_heard(self, *names):
        def are_heard():
            wanted = {name: self.planted[name].encode() for name in names}
            assert len(search(wanted, {"": "".join(self.parrot.heard).encode()})) == len(names)

        eventually(are_heard)

    def secret(self, id, value, user=OWNER):
        grant = {
            "kind": "Relationship",
            "id": id,
            "resource": f"secret:{id}",
            "relation": "user",
            "subject": user,
        }
        return {"kind": "Secret", "id": id, "value": value}, grant


def call_models(trial, gateways):
    site, planted = trial.site, trial.planted
    endpoint = f"{trial.parrot.url}/{planted['endpoint']}/v1"
    provider = {"kind": "Provider", "adapter": "openai", "endpoint": endpoint}
    site.apply(*(provider | {"id": it} for it in MANNERS))
    site.apply(*({"kind": "Model", "id": it, "gatewayName": it, "providerId": it} for it in MANNERS))
    planted["key"] = site.key("app", modelIds=MANNERS)
    for name in "credential", "next credential":
        for id in MANNERS if name == "next credential" else ["good"]:
            site.do("PUT", f"/providers/{id}/credential", {"secret": planted[name]})
        assert site.chat(site.server, planted["key"], model="good").status_code == 200
    for gateway in gateways:
        for model in MANNERS:
            answer = site.chat(gateway, planted["key"], model=model, stream=model == "midstream")
            assert ('"error"' in answer.text) == (model != "good" or gateway is gateways[-1]), answer.text
    assert site.call("GET", "/providers/good/models").status_code == 502
    trial.expect_heard("endpoint", "credential", "next credential")

    planted["rotated key"] = site.do("POST", "/keys/app:rotate", {"graceSeconds": 60})["oneTimeSecret"]
    assert site.do("POST", "/keys:lookup", {"secret": planted["key"]})["id"] == "app"
    site.do("POST", "/keys/app:revoke")
    assert site.chat(site.server, planted["rotated key"]).status_code == 401


def ask_an_agent(trial):
    """Its flow sends a secret to the address that the caller gives, on the origin that another secret names."""
    site, url = trial.site, trial.parrot.url
    policy = {
        "kind": "AgentPublicationPolicy",
        "desiredState": "enabled",
        "tierId": "standard",
        "modelIds": ["chat"],
    }
    grants = *trial.secret("token", trial.planted["flow secret"]), *trial.secret("site", f"{url}/home")
    site.apply(policy | {"allowedHosts": [urlsplit(url).netloc]}, *grants)
    request = {
        "url_input": {"value": "SITE", "load_from_db": True},
        "headers": {"value": [{"key": "X-Key", "value": "{{TOKEN}}"}]},
    }
    templates = {"ChatInput": {}, "APIRequest": request, "ChatOutput": {}}
    edges = [
        ("ChatInput", "message", "APIRequest", "url_input"),
        ("APIRequest", "data", "ChatOutput", "input_value"),
    ]
    data = {
        "nodes": [{"id": id, "data": {"type": id, "node": {"template": it}}} for id, it in templates.items()],
        "edges": [
            {
                "data": {
                    "sourceHandle": {"id": a, "name": output},
                    "targetHandle": {"id": b, "fieldName": field},
                }
            }
            for a, output, b, field in edges
        ],
    }
    (file := site.cluster.folder / "flow.json").write_text(json.dumps({"name": "Fetcher", "data": data}))
    site.run("agent", "publish", file, "--id", "fetcher", "--version", "1.0.0", "--owner", OWNER)
    site.publish()
    for text in f"{url}/nonsense", f"{url}/500", "not a URL":
        assert "task" in site.ask(site.token, {"text": text}, agent="fetcher").json()["result"]
    assert "task" in site.ask(site.token).json()["result"]
    trial.expect_heard("flow secret")


def pass_events(trial):
    site, planted = trial.site, trial.planted
    webhook = {"urlSecretId": "url", "secretId": "out", "auth": "bearer", "allowPrivate": True}
    site.apply(
        {"kind": "Secret", "id": "in", "value": planted["incoming webhook"]},
        {"kind": "Secret", "id": "out", "value": planted["outgoing webhook"]},
        {"kind": "Secret", "id": "url", "value": f"{trial.parrot.url}/{planted['webhook url']}/400"},
        {"kind": "EventSource", "id": "hook", "type": "webhook", "secretId": "in"},
        {"kind": "Rule", "id": "tell", "sourceId": "hook", "webhook": webhook},
    )
    event = {"line": f"KEY={planted['key']} TOKEN={site.token}", "sentWith": planted["incoming webhook"]}
    site.do("POST", "/event-sources/hook/events", event, token=planted["incoming webhook"])
    assert site.call("POST", "/event-sources/hook/events", event, planted["mistyped"]).status_code == 401
    site.expect("/rules/tell", lambda rule: rule["state"].get("lastOutcome") == "failed")
    trial.expect_heard("outgoing webhook", "webhook url")


def work_on_a_machine(trial):
    """Each program prints its secret, and fails with it."""
    site, planted = trial.site, trial.planted
    site.apply(
        {"kind": "Pipeline", "id": "p", "grants": {"machineIds": ["m"]}},
        *trial.secret("for-process", planted["process secret"]),
        *trial.secret("for-activity", planted["activity secret"], "service:pipeline/p"),
    )
    process = {"machineId": "m", "secretEnvironment": {"S": "for-process"}, "restart": "never"}
    site.do("POST", "/processes", process | {"id": "up", "command": ["sh", "-c", "env; exec sleep 120"]})
    site.call("POST", "/processes", process | {"id": "down", "command": ["sh", "-c", "echo S=$S; exit 1"]})
    site.expect("/processes/down", lambda it: it["state"]["status"] == "exited")
    site.expect("/processes/up/logs", lambda logs: "S=****" in json.dumps(logs))
    site.job("env", "env")
    assert site.result("env")["status"] == "succeeded"

    script = """#!/bin/sh
        cat "$PULT_CALL_FILE"
        printf '{"failed": {"message": "%s", "isRetryable": false}}' "$(tr -d '"' <"$PULT_CALL_FILE")" >"$PULT_RESULT_FILE"
    """
    binary = site.do("POST", "/blobs", content=script)["digest"]
    site.do("POST", "/runs", {"id": "r", "pipelineId": "p"})
    token = site.do("POST", "/runs/r:lead", {"leader": "test"})["token"]
    del trial.said["POST /runs/r:lead"]
    activity = {"binary": binary, "function": "f", "machineIds": ["m"], "secrets": ["for-activity"]}
    activity["retry"] = {"attempts": 1, "delayMilliseconds": 0}
    step = {"key": "a", "name": "a", "fingerprint": "1", "work": {"activity": activity}}
    assert "****" in json.dumps(site.do("POST", "/runs/r/steps", step, token=token))
    site.do("POST", "/runs/r:finish", {"error": "it failed"}, token=token)


def sign_in(trial):
    site, console = trial.site, f"{trial.site.server.url}/console"
    state = parse_qs(urlsplit(site.http.get(f"{console}/sign-in/start").headers["location"]).query)["state"]
    assert not site.http.get(f"{console}/sign-in/callback", params={"state": state, "code": "1"}).is_redirect
    assert any("token_endpoint" in it for it in trial.parrot.heard)
    assert not site.http.post(f"{console}/sign-in", data={"token": trial.planted["key"]}).is_redirect
    assert site.http.post(f"{console}/sign-in", data={"token": site.token}).is_redirect


def make_mistakes(trial, nowhere):
    site, value = trial.site, trial.planted["mistyped"]
    for method, path, field in ("POST", "/secrets", "value"), ("PUT", "/providers/good/credential", "secret"):
        for body in {field: [value]}, {field: {"a": value}}, {"wrong": value}, {field: value * 2000}, value:
            assert site.call(method, path, body).status_code == 400
        assert site.call(method, path, content=f'{{"{field}": "{value}",}}').status_code == 400
    for endpoint in f"http://user:{quote(value, safe='')}@{nowhere}", f"ftp://{nowhere}/{value}":
        site.call(
            "POST",
            "/plans",
            {"documents": [{"kind": "Provider", "id": "x", "adapter": "openai", "endpoint": endpoint}]},
        )
    site.call("POST", "/plans", {"documents": [{"kind": "Secret", "id": "planned", "value": value}]})
    assert site.call("POST", "/keys", key("k"), trial.planted["key"]).status_code == 401
    assert site.chat(site.server, site.token).status_code == 401
    for document in f'kind: Secret\nid: a\nvalue: "{value}\n  b: c', f"kind: Secret\nid: a\nvalue: [{value}]":
        trial.fails("apply", "-f", "-", stdin=document)
    trial.fails("get", "keys", PULT_TOKEN=trial.planted["key"])

    password = quote(trial.planted["database password"], safe="")
    for url in f"postgres://pult:{password}@{nowhere}/a?sslmode=no", f"mysql://pult:{password}@{nowhere}/a":
        for command in ["serve", "--listen", "127.0.0.1:0"], ["migrate"], ["serve", "--help"]:
            trial.fails(*command, "--data", "unused", PULT_DATABASE=url, PULT_OIDC_CLIENT_SECRET=value)
    (site.cluster.folder / "wrong.toml").write_text(f'database = "postgres://pult:{password}@{nowhere}/a\n')
    trial.fails("serve", "--config", "wrong.toml")
    (site.cluster.folder / "wrong.toml").unlink()


def read_everything(trial):
    """Each route that only reads, for each resource that its path can name, and the console's pages."""
    site = trial.site
    paths = [path.removeprefix(API) for path, it in site.get("/openapi.json")["paths"].items() if "get" in it]
    for path in paths:
        collection, has_id, rest = path.partition("/{id}")
        if "{" in collection + rest or path == "/backups:download":
            continue
        listing = site.call("GET", collection)
        site.http.get(f"{site.server.url}/console{collection}")
        for item in listing.json().get("items", [])[:8] if has_id and listing.is_success else []:
            site.call("GET", f"{collection}/{item['id']}{rest}")
    assert {"GET /operations", "GET /audit", "GET /agents/fetcher/logs", "GET /runs/r/steps"} < set(
        trial.said
    )
    for member in site.cluster.members:
        if member.url:
            assert site.http.get(f"{member.url}/metrics", headers=bearer(site.token)).status_code == 200


def an_operation(trial):
    return re.search(rb'"operationId":"([^"]+)"', trial.said["PUT /providers/good/credential"])[1]


def found_beyond(trial, places, expected):
    """Fails if an expected find is missing too, which shows that the search reaches that place."""
    planted = {name: value.encode() for name, value in trial.planted.items()}
    found = search(planted | {"master key": base64.b64decode(planted["master key"])}, places)
    found |= {
        ("a key or token", place) for place, content in places.items() if ANY_KEY_OR_TOKEN.search(content)
    }
    for name, pattern in expected:
        matches = {(it, place) for it, place in found if it == name and fnmatch(place, pattern)}
        assert matches, f"the {name} is not in {pattern}"
        found -= matches
    return [f"{name} in {place}" for name, place in sorted(found)]


@pytest.fixture
def nowhere():
    """An address of ours that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


@pytest.mark.parametrize("store", ["embedded", "postgres-and-temporal"])
def test_no_secret_is_anywhere_but_where_it_belongs(store, nowhere, tmp_path, request):
    with (
        parroting() as parrot,
        site_in(tmp_path, PULT_LOG_LEVEL="debug", PULT_OTLP_ENDPOINT=parrot.url) as site,
    ):
        trial = Trial(site, parrot)
        planted, in_url = trial.planted, lambda name: quote(trial.planted[name], safe="")
        settings = {"PULT_OIDC_CLIENT_SECRET": planted["client secret"]}
        if store != "embedded":
            postgres, temporal = map(request.getfixturevalue, ("postgres", "temporal"))
            database = postgres.new_database().replace("pult@", f"pult:{in_url('database password')}@")
            settings |= {"PULT_DATABASE": database, "PULT_TEMPORAL": temporal.url}
        server = site.serve("--oidc-issuer", parrot.url, "--oidc-client-id", "pult", **settings)
        cut_off = {
            "PULT_VALKEY": f"redis://:{in_url('valkey password')}@{nowhere}",
            "PULT_UPSTREAM_PROXY": f"http://pult:{in_url('proxy password')}@{nowhere}",
        }
        gateways = [server, site.replica("gateway"), site.replica("gateway", **cut_off)]
        planted["replica token"], planted["node token"] = (
            it.variables["PULT_TOKEN"] for it in (gateways[1], site.node())
        )
        planted["admin token"], planted["master key"] = (
            site.token,
            (server.folder / "data/master.key").read_text().strip(),
        )

        call_models(trial, gateways)
        ask_an_agent(trial)
        pass_events(trial)
        work_on_a_machine(trial)
        site.get("/providers")
        # What is said does not depend on the store.
        if store == "embedded":
            sign_in(trial)
            make_mistakes(trial, nowhere)
            read_everything(trial)
        site.run("backup", "backup")
        # It is compressed, so what it holds shows once it is restored.
        site.run("restore", "backup", "--data", "restored", "--master-key", "server/data/master.key")
        (tmp_path / "restored/master.key").unlink()

        belongs = [("master key", "server/data/master.key"), ("admin token", "server/data/admin.token")]
        belongs += [("a key or token", "server/data/admin.token")]
        # A provider's address is kept from callers, and not from admins or from whoever has the data.
        belongs += [("endpoint", it) for it in ("GET /providers*", "*/snapshot", "*/pult.db*")]
        while_it_runs = [("process secret", "node/data/units/*")]
        assert found_beyond(trial, trial.said | files_in(tmp_path, tmp_path), belongs + while_it_runs) == []

        for id in "up", "down":
            site.run("delete", "processes", id)

        def has_forgotten():
            assert [it.name for it in (tmp_path / "node/data/units").iterdir()] == ["ledger"]

        eventually(has_forgotten)
        for member in reversed(site.cluster.members):
            member.end(signal.SIGTERM)
        places = trial.said | files_in(tmp_path, tmp_path) | {"traces": b"".join(parrot.traces)}
        assert b"pult.provider.id" in places["traces"] and " DEBUG " in server.log() + gateways[2].log()
        if store != "embedded":
            dump = subprocess.check_output([backing.programs() / "pg_dump", database])
            log = files_in(postgres.folder / "data/pg_wal", postgres.folder)
            histories = b"".join(files_in(temporal.folder, temporal.folder).values())
            assert an_operation(trial) in histories
            places |= {"postgres": dump + b"".join(log.values()), "temporal": histories}
            belongs += [("endpoint", "postgres")]
        assert found_beyond(trial, places, belongs) == []
