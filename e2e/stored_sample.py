"""Has the binary under test write a folder with something of everything, through its API.

Every later version is tested on what this wrote, by these ids. So add to it, and rename nothing.
"""

import hashlib
import json
import signal
from pathlib import Path
from typing import Any

from services import PULT, ROOT, eventually
from stored_data import (
    GATEWAY,
    PROVIDER_KEY,
    PROVIDER_PORT,
    WRITTEN_AT,
    Api,
    Installation,
    formats,
    installation,
    query,
    records,
)

TEXT = 'Grüße, 世界 🙂 <&"\\>'
SETTINGS = {"note": TEXT, "deep": {"list": [1, -2.5, None, True]}}
SECRET, HOOK_SECRET = "made-up-secret-ü-7Hq2", "made-up-secret-of-the-hook"
ADA, SEARCH = {"type": "human", "id": "ada"}, {"type": "service", "id": "search"}
BLOB = bytes(range(256)) * 4
ACTIVITY = b"""#!/bin/sh
echo measuring
echo '{"completed":{"value":42}}' >"$PULT_RESULT_FILE"
"""
REPEATED = {"id": "once", "requestsPerMinute": 1, "tokensPerMinute": 1}
QUEUED_CALLS = 3
MONTH = 30 * 86400
# Tables that only hold work in passing, or that need a service or a restore.
MAY_BE_EMPTY = {
    "usage_inbox",
    "relationship_outbox",
    "snapshot_past",
    "links",
    "link_processes",
    "blob_pins",
    "loose_blobs",
    "locks",
}
# What these give is not read from stored data.
UNRECORDED = {
    "/kinds",
    "/health",
    "/auth/can",
    "/backups:download",
    "/providers/{id}/models",
    "/agents/{id}/logs",
}


def write(folder: Path) -> Any:
    """Returns the notes, which it also leaves in the folder."""
    with installation(folder, WRITTEN_AT) as parts:
        parts.start_server()
        secrets = {"admin": (folder / "serve/admin.token").read_text().strip()}
        admin = parts.client(secrets["admin"])
        admin.post("backups")
        add_models(admin)
        secrets |= add_people(admin)
        add_agents(admin)
        secrets |= add_keys(parts, admin)
        add_services(admin)
        secrets |= add_fleet(parts, admin)
        add_runs(parts, admin)
        add_events(parts, admin)
        secrets["replica"] = admin.post("tokens", id="edge", role="replica")["oneTimeSecret"]
        parts.start_gateway(secrets["replica"])
        task = make_calls(parts, secrets)
        admin.post("bulk/previews", action="set_key_tier", tierId="standard", ids=["capped"])
        admin.post("recovery/previews")
        open_job = leave_work_undelivered(parts, admin, secrets["key"])

        # The answers are those of a server that has just opened the folder, as they will be in the test.
        parts.start_server()
        eventually(lambda: assert_agents_are_active(admin))
        parts.run(PULT, "backup", "pult.backup", PULT_DATA="serve")
        answers = {who: read_everything(parts.client(secrets[who])) for who in ("admin", "ada", "team")}
        unwritten = [kind for kind in admin.get("kinds")["items"] if not has_records(kind, answers["admin"])]
        assert not unwritten, f"{__name__}.py makes no {[kind['kind'] for kind in unwritten]}"
        parts.stop("serve", signal.SIGTERM)

    tables = query(folder, "SELECT name FROM sqlite_schema WHERE type = 'table'")
    empty = {table for table in tables if not query(folder, f"SELECT 1 FROM {table} LIMIT 1")} - MAY_BE_EMPTY
    assert not empty, f"{__name__}.py leaves these tables empty: {empty}"
    notes = {
        "formats": formats(folder),
        "secrets": secrets,
        "task": task,
        "openJob": open_job,
        "answers": answers,
    }
    (folder / "notes.json").write_text(json.dumps(notes, indent=1))
    return notes


def has_records(kind: Any, answers: dict[str, Any]) -> bool:
    found = answers.get(f"{kind['collection']}{'' if kind['singleton'] else '?limit=1000'}", {})
    return bool(found.get("revision") if kind["singleton"] else found.get("items"))


def assert_agents_are_active(admin: Api) -> None:
    for agent in "assistant", "teller":
        assert admin.get(f"agents/{agent}/status")["publicationState"] == "active"


def add_models(admin: Api) -> None:
    limits = {"requestsPerMinute": 600, "tokensPerMinute": 200000}
    admin.post("tiers", id="standard", displayName=TEXT, labels={"team": "search"}, **limits)
    admin.post(
        "tiers", id="capped", budget={"amount": 0.00001, "period": "month"}, maxConcurrentRequests=2, **limits
    )
    admin.finish(
        admin.send("POST", "tiers", {"idempotency-key": "sent-before-the-upgrade"}, json=REPEATED).json()
    )
    admin.post("providers", id="echo", adapter="echo")
    admin.post("providers", id="hosted", adapter="openai", endpoint=f"http://127.0.0.1:{PROVIDER_PORT}/v1")
    admin.do("PUT", "providers/hosted/credential", secret=PROVIDER_KEY)
    price = {"input": 3, "cachedInput": 0.3, "output": 15}
    admin.post(
        "models", id="chat", gatewayName="team/chat", providerId="hosted", profile="external", price=price
    )
    admin.post("models", id="echo", gatewayName="echo", providerId="echo")
    admin.post("models", id="off", gatewayName="off", providerId="echo", desiredState="disabled")
    admin.post("models/off:transfer", parent="providers/echo", ttlSeconds=MONTH)
    targets = [{"modelId": "chat", "weight": 3}, {"modelId": "echo", "priority": 1}]
    admin.post("routes", id="any", gatewayName="any", targets=targets)
    admin.post("namespaces", id="team", tierIds=["standard"], modelIds=["echo"])
    for policy in "agent-publication-policy", "key-issuance-policy":
        admin.do("PUT", policy, desiredState="enabled", tierId="standard", modelIds=["echo"])
    admin.post("secrets", id="crm_token", value=SECRET, description=TEXT)
    action = {"method": "PATCH", "path": "/models/off", "body": {"desiredState": "disabled"}}
    admin.post("schedules", id="nightly", cron="0 22 * * 1-5", action=action)


def add_people(admin: Api) -> dict[str, str]:
    tokens = {
        "ada": {"role": "user", "subject": ADA, "groups": ["analysts"]},
        "team": {"role": "admin", "namespace": "team"},
        "leaver": {"role": "user", "subject": {"type": "human", "id": "leaver"}},
    }
    secrets = {id: admin.post("tokens", id=id, **fields)["oneTimeSecret"] for id, fields in tokens.items()}
    admin.post(
        "relationships", resource="control_plane:main", relation="usage_reader", subject="group:analysts"
    )
    admin.post("relationships", resource="secret:crm_token", relation="user", subject="human:ada")
    admin.post("offboardings", id="leaver", subject=tokens["leaver"]["subject"])
    return secrets


def add_agents(admin: Api) -> None:
    """The assistant asks a model. The teller says its secret, and what it was told before."""

    def node(id: str, kind: str, **template: Any) -> Any:
        return {"id": id, "data": {"type": kind, "node": {"template": template}}}

    def edge(source: str, output: str, target: str, field: str) -> Any:
        ends = {
            "sourceHandle": {"id": source, "name": output},
            "targetHandle": {"id": target, "fieldName": field},
        }
        return {"data": ends}

    token = {"value": "crm_token", "load_from_db": True}
    prompt = node(
        "prompt", "Prompt", template={"value": "{token} {past} {now}"}, token=token, past={}, now={}
    )
    nodes = [node("in", "ChatInput"), node("memory", "Memory"), prompt, node("out", "ChatOutput")]
    edges = [edge("in", "message", "prompt", "now"), edge("memory", "messages_text", "prompt", "past")]
    flows = {
        "assistant": json.loads((ROOT / "examples/flows/assistant.json").read_text()),
        "teller": {
            "data": {"nodes": nodes, "edges": [*edges, edge("prompt", "prompt", "out", "input_value")]}
        },
    }
    for id, flow in flows.items():
        source = admin.post("sources", **flow)["resourceId"]
        admin.post("agents", id=id, description=TEXT, owner=ADA)
        for version in ["1.0.0", "2.0.0"] if id == "assistant" else ["1.0.0"]:
            admin.post(f"agents/{id}/versions", version=version, sourceId=source)
            admin.post(f"agents/{id}:publish", version=version)


def add_keys(parts: Installation, admin: Api) -> dict[str, str]:
    def key(id: str, **fields: Any) -> Any:
        return admin.post(
            "keys", **{"id": id, "owner": SEARCH, "tierId": "standard", "modelIds": ["chat"]} | fields
        )

    grants = {"modelIds": ["chat", "any"], "agentIds": ["assistant", "teller"]}
    made = {
        "key": key(
            "key", name=f"Search {TEXT}", labels={"env": "prod"}, expiresAt="2026-01-01T00:00:00Z", **grants
        ),
        "capped": key("capped", tierId="capped"),
        "revoked": key("revoked", owner=ADA),
        "in grace": key("rotated"),
        "rotated": admin.post("keys/rotated:rotate", graceSeconds=MONTH),
        "team key": admin.post(
            "keys?namespace=team", id="key", owner=SEARCH, tierId="standard", modelIds=["echo"]
        ),
    }
    admin.post("keys/revoked:revoke")
    return {name: answer["oneTimeSecret"] for name, answer in made.items()}


def add_services(admin: Api) -> None:
    admin.post("service-configs", id="web", chart="web", version="1.2.3", customvalues=SETTINGS)
    admin.post("service-patches", id="size", serviceConfigId="web", customvalues={"deep": None, "size": 3})
    note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "b"}}
    admin.post("cluster-profiles", id="base", serviceConfigIds=["web"], manifests=[note])


def add_fleet(parts: Installation, admin: Api) -> dict[str, str]:
    admin.do("PUT", "environment", name="Lab", settings=SETTINGS)
    admin.post("columns", id="east", settings=SETTINGS)
    admin.post("networks", id="lan", cidr="192.0.2.0/24", gateway="192.0.2.1", vlan=7)
    gpu = {"name": "gpu", "labels": {"model": "h100"}}
    admin.post("machines", id="gpu-1", role="worker", column="east", rackunit=3, capabilities=[gpu])
    admin.post("nics", id="gpu-1.eth0", machineId="gpu-1", networkId="lan", addresses=["192.0.2.10"])
    admin.post("disks", id="gpu-1.data", machineId="gpu-1", type="nvme", mountpoint="/data")
    admin.post("hops", id="gpu-1")
    token = admin.post("tokens", id="gpu-1", role="node", machineId="gpu-1")["oneTimeSecret"]
    parts.start_node(token)
    eventually(lambda: admin.get("machines/gpu-1/facts"))
    admin.post(
        "config-rules", id="note", path="/etc/note", template="{{ settings.note }}\n", settings=SETTINGS
    )
    admin.post("machines/gpu-1:configure")
    admin.post("jobs", id="greet", machineIds=["gpu-1"], command=["echo", TEXT])
    command = ["sh", "-c", 'echo "$ROUND $(printf %s "$TOKEN" | sha256sum)"; exec sleep 100000']
    secret = {"TOKEN": "crm_token"}
    admin.post("processes", id="daemon", machineId="gpu-1", command=command, secretEnvironment=secret)
    return {"node": token}


def take_step(leader: Api, run: str, key: str, **work: Any) -> Any:
    step = {"status": "running"}
    while step["status"] == "running":
        step = leader.start("POST", f"runs/{run}/steps", key=key, name=key, fingerprint="1", work=work)
    assert step["status"] == "succeeded", step
    return step.get("result")


def add_runs(parts: Installation, admin: Api) -> None:
    blob, binary, _ = (
        admin.send("POST", "blobs", content=it).json()["digest"] for it in (BLOB, ACTIVITY, b"unused")
    )
    admin.post("artifacts", id="weights", digest=blob, description=TEXT)
    admin.post("pipelines", id="eval", grants={"models": True, "machineIds": ["gpu-1"]})
    for run in "ended", "open":
        admin.post("runs", id=run, pipelineId="eval", input=SETTINGS, leaderTimeoutSeconds=86400)
        leader = parts.client(admin.post(f"runs/{run}:lead", leader="first")["token"])
        take_step(leader, run, "dice", note={"value": 4})
        take_step(
            leader, run, "make", create={"collection": "secrets", "body": {"id": run, "value": "made-up"}}
        )
        take_step(leader, run, "ready", ready={"collection": "secrets", "id": run})
        leader.post(f"runs/{run}/logs", number=1, lines=["one", TEXT])
        if run == "ended":
            take_step(
                leader, run, "measure", activity={"binary": binary, "function": "f", "machineIds": ["gpu-1"]}
            )
            take_step(
                leader, run, "keep", transfer={"collection": "secrets", "id": run, "parent": "stands/eval"}
            )
            assert leader.start("POST", f"runs/{run}:finish", output=SETTINGS)["status"] == "succeeded"


def send_event(parts: Installation, id: str, name: str) -> Any:
    headers = {"idempotency-key": id}
    answer = parts.client(HOOK_SECRET).send("POST", "event-sources/hook/events", headers, json={"name": name})
    assert answer.status_code == 202, answer.text
    return answer.json()


def add_events(parts: Installation, admin: Api) -> None:
    admin.post("secrets", id="hook", value=HOOK_SECRET)
    admin.post("event-sources", id="hook", type="webhook", secretId="hook")
    action = {"method": "PATCH", "path": "/tiers/once", "body": {"displayName": "{{ event.name }}"}}
    admin.post(
        "rules",
        id="rename",
        sourceId="hook",
        action=action,
        throttle={"windowSeconds": 3600, "groupBy": "event.name"},
    )
    send_event(parts, "first", TEXT)

    def has_fired() -> None:
        assert [firing["outcome"] for firing in admin.get("rules/rename/history")["items"]] == ["succeeded"]

    eventually(has_fired)


def requests_of(admin: Api, key: str) -> tuple[int, int]:
    """In usage, and in activity, which also has the refused ones."""
    usage, activity = (
        admin.get(f"{log}?key={key}&namespace=default")["items"] for log in ("usage", "activity")
    )
    return sum(item["requests"] for item in usage), len(activity)


def make_calls(parts: Installation, secrets: dict[str, str]) -> Any:
    """Returns an agent's task."""
    key, admin = parts.client(secrets["key"]), parts.client(secrets["admin"])
    assert [key.chat("team/chat"), key.chat("any", GATEWAY), key.chat("off")] == [200, 200, 404]
    assert parts.client(secrets["capped"]).chat("team/chat") == 200
    assert parts.client(secrets["team key"]).chat("echo") == 200
    key.ask("assistant", "ping")
    task = key.ask("teller", "remember this")

    def are_counted() -> None:
        counts = requests_of(admin, "key"), requests_of(admin, "capped")
        assert counts == ((4, 5), (1, 1)), counts

    eventually(are_counted)
    return task


def leave_work_undelivered(parts: Installation, admin: Api, key: str) -> Any:
    """Once the server has stopped, a job ends and a gateway serves, and then both are killed."""
    wait = 'echo started; until [ -e "$0" ]; do sleep 0.05; done; echo finished'
    go = parts.folder / "go"
    job = admin.start("POST", "jobs", id="open", machineIds=["gpu-1"], command=["sh", "-c", wait, str(go)])

    def has_started() -> None:
        assert "started" in json.dumps(admin.get("jobs/open/logs"))

    eventually(has_started)
    parts.stop("serve", signal.SIGTERM)
    go.touch()
    assert [parts.client(key).chat("team/chat", GATEWAY) for _ in range(QUEUED_CALLS)] == [200] * QUEUED_CALLS

    def is_on_disk() -> None:
        notes = [note.read_text() for note in (parts.folder / "node/units").glob("*.note")]
        assert any('"outcome"' in note and "finished" in note for note in notes)
        batches = [batch for file in (parts.folder / "gateway/usage").iterdir() for batch in records(file)]
        assert sum(row["counts"]["requests"] for batch in batches for row in batch["rows"]) == QUEUED_CALLS

    eventually(is_on_disk)
    for role in "node", "gateway":
        parts.stop(role, signal.SIGKILL)
    go.unlink()
    return job


def read(api: Api, path: str) -> Any:
    """The body as JSON, or else its digest. A refusal is its status."""
    answer = api.send("GET", path)
    if not answer.is_success:
        return answer.status_code
    is_json = answer.headers["content-type"].startswith("application/json")
    return answer.json() if is_json else hashlib.sha256(answer.content).hexdigest()


def read_everything(api: Api) -> dict[str, Any]:
    """What each GET of the OpenAPI document gives this caller, for each resource that it can list."""
    routes = {path: item["get"] for path, item in api.get("openapi.json")["paths"].items() if "get" in item}
    paths = [
        "keys?search=sea",
        "keys?labels=env%3Dprod",
        "models?parent=providers/echo",
        "usage?groupBy=key,model,day",
    ]
    paths += [f"blobs/sha256:{hashlib.sha256(BLOB).hexdigest()}"]
    paths += [f"agents/assistant/versions/1.0.0{part}" for part in ("", "/content")]
    answers = {}
    for template, route in sorted(routes.items()):
        if template in UNRECORDED or "{" in template.replace("{id}", ""):
            continue
        page = "?limit=1000" if any(parameter["name"] == "limit" for parameter in route["parameters"]) else ""
        collection, is_of_one, rest = template[1:].partition("/{id}")
        if not is_of_one:
            answers[collection + page] = read(api, collection + page)
        # A list of operations has them whole.
        elif isinstance(listed := answers.get(f"{collection}?limit=1000"), dict) and (collection, rest) != (
            "operations",
            "",
        ):
            paths += [f"{collection}/{item['id']}{rest}{page}" for item in listed["items"]]
    answers |= {path: read(api, path) for path in paths}
    return {path: answer for path, answer in answers.items() if not isinstance(answer, int)}
