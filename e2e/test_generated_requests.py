"""Requests that schemathesis makes from the OpenAPI document get no 500, and no answer outside it.

The server has a stored installation, so that ids name something. It has no network, no node and no program
on its PATH, so nothing that a request names is called or run.
E2E_SEED and E2E_EXAMPLES make a run other or longer.
"""

import json
import os
import random
import re
import uuid
from collections import Counter

import hypothesis
import pytest
import requests
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from services import ROOT
from stored_data import API, OPENED_AT, STORED, installation, unpack
from stored_sample import ADA, HOOK_SECRET

SEED, EXAMPLES = int(os.environ.get("E2E_SEED", "1")), int(os.environ.get("E2E_EXAMPLES", "2"))
CHECKS = [checks.status_code_conformance, checks.content_type_conformance, checks.response_schema_conformance]
# Where a path's first words do not list its ids.
LISTS = {"/bulk/previews": "/bulk-previews", "/recovery/previews": "/recovery-previews"}
# Values that chance would not find, and values that hold no answer back.
PARAMETERS = {
    "format": "csv",
    "groupBy": "key,day",
    "namespace": "team",
    "path": "/keys",
    "wait": "0",
    "follow": "false",
}
# Their operations would wait for a node, and keep its machine locked.
FOR_NODES = ":configure$|^POST /jobs$"
# Bodies that work, for routes that take no resource.
BODIES = {
    "transfer": {"parent": "tiers/once"},
    "transfer-owner": {"owner": ADA},
    "credential": {"secret": "sk-made-up-for-a-test"},
    "lead": {"leader": "test", "takeOver": True},
    "steps": {"key": "a", "name": "a", "fingerprint": "1", "work": {"note": {"value": 1}}},
    "configure": {"machineIds": ["gpu-1"]},
    "previews": {"action": "set_key_tier", "tierId": "capped", "ids": ["key"]},
    "secrets": {"value": "made-up"},
    "sources": json.loads((ROOT / "examples/flows/assistant.json").read_text()),
    "plans": {"documents": [{"kind": "Namespace", "id": "planned"}]},
    "versions": {"version": "3.0.0", "sourceId": ""},
}


def rank(operation):
    """Reads see what the writes have made. What takes something away comes last."""
    takes_away = re.search(
        "revoke|unpublish|cancel|finish|resign|terminate|abandon|execute|transfer$", operation.path
    )
    return {"get": 1, "delete": 3}.get(operation.method, 2 if takes_away else 0)


def generated(operation, mode):
    cases = []

    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(operation.as_strategy(generation_mode=mode))
    def collect(case):
        cases.append(case)

    collect()
    return cases


class Driver:
    """Ties generated requests to what the server has, so that they get past the first checks."""

    def __init__(self, admin, others):
        self.admin, self.others, self.dice = admin, others, random.Random(SEED)
        self.session = requests.Session()
        self.session.trust_env = False
        self.document = admin.get("openapi.json")
        self.own_token = admin.get("me")["tokenId"]
        self.referents = {
            "digest": [item["digest"] for item in self.items("/artifacts")],
            "version": ["1.0.0"],
        }
        for kind in admin.get("kinds")["items"]:
            for reference in kind["references"]:
                field = re.findall(r"\w+", reference["field"])[-1]
                self.referents[field] = [item["id"] for item in self.items(f"/{reference['collections'][0]}")]
        self.statuses, self.faults, self.reached = Counter(), {}, set()

    def items(self, collection):
        found = self.admin.send("GET", LISTS.get(collection, collection)[1:]).json()
        return [item for item in found.get("items", [found]) if item.get("id") not in (None, self.own_token)]

    def ground(self, value, name=None):
        if isinstance(value, dict):
            return {name: self.ground(it, name) for name, it in value.items()}
        if isinstance(value, list):
            return [self.ground(it, name) for it in value]
        if isinstance(value, str) and self.referents.get(name) and self.dice.random() < 0.9:
            return self.dice.choice(self.referents[name])
        return value

    def working_body(self, operation, like):
        """What the route's schema takes of a resource, and of the examples above."""
        content = operation.definition.raw["requestBody"]["content"]
        schema = next(iter(content.values()))["schema"]
        name = schema.get("$ref", "").rpartition("/")[2] if isinstance(schema, dict) else ""
        fields = self.document["components"]["schemas"].get(name, {}).get("properties")
        example = self.ground(BODIES.get(re.split("[/:]", operation.path)[-1], {}))
        own = {name: like[name] for name in like if name not in ("id", "labels", "parent")}
        if operation.method == "post":
            own |= {name: f"n{self.dice.getrandbits(32)}" for name in ("name", "gatewayName") if name in own}
        return {name: it for name, it in (own | example).items() if name in fields} if fields else example

    def token_for(self, case):
        if self.dice.random() < 0.1 or case.path.startswith("/me"):
            return self.dice.choice(self.others)
        if case.method == "POST" and case.path == "/event-sources/{id}/events":
            return HOOK_SECRET
        if case.method == "POST" and re.fullmatch(r"/runs/\{id\}(/steps|/logs|:resign|:finish)", case.path):
            case.path_parameters["id"] = "open"
            return self.admin.send("POST", "runs/open:lead", json=BODIES["lead"]).json().get("token")
        return None

    def try_out(self, operation):
        has_body = any(it.media_type.endswith("json") for it in operation.body)
        items = (
            self.items(re.split(r"/\{|:", operation.path)[0]) if has_body or "{id}" in operation.path else []
        )
        stored = [item for item in items if item.get("createdAt", "") < f"{OPENED_AT:%FT%H:%M}"]
        modes = list(schemathesis.GenerationMode) if has_body else [schemathesis.GenerationMode.POSITIVE]
        for case in (case for mode in modes for case in generated(operation, mode)):
            # The stored ones have a history, logs and users, which those that were just made lack.
            like = self.dice.choice(self.dice.choice([items, stored]) or items or [{}])
            if like and self.dice.random() < 0.9:
                case.path_parameters = self.ground(case.path_parameters) | {"id": like["id"]}
            elif "digest" in case.path_parameters:
                case.path_parameters = self.ground(case.path_parameters)
            # One bad value hides all that lies behind it, so only some of the generated ones are used.
            declared = [it.name for it in operation.query]
            query = case.query | {name: it for name, it in PARAMETERS.items() if name in declared}
            chance = 0.3 if case.method == "GET" else 0.05
            case.query = {
                name: it for name, it in query.items() if name == "path" or self.dice.random() < chance
            }
            body = self.ground(case.body)
            bodies = [body]
            if has_body and isinstance(body, dict):
                some = self.dice.sample(list(body.items()), min(len(body), self.dice.randint(0, 2)))
                bodies.append(self.working_body(operation, like) | dict(some))
            for case.body in bodies:
                self.judge(case, self.send(case, like))

    def send(self, case, like):
        case.headers = self.admin.headers | {"Idempotency-Key": str(uuid.uuid4())}
        if token := self.token_for(case):
            case.headers["authorization"] = f"Bearer {token}"
        if case.method in ("PUT", "PATCH", "DELETE") and like:
            resource = self.admin.send("GET", case.path[1:].replace("{id}", like["id"]))
            if tag := resource.headers.get("etag"):
                case.headers["If-Match"] = tag
        answer = self.session.request(**case.as_transport_kwargs(base_url=API), stream=True, timeout=60)
        if answer.headers.get("content-type") == "text/event-stream":
            # It has no end.
            answer.close()
            answer._content = b""
        if answer.status_code == 202 and re.search(FOR_NODES, f"{case.method} {case.path}"):
            self.admin.send("POST", f"operations/{answer.json()['operationId']}:terminate")
        return answer

    def judge(self, case, answer):
        label = case.operation.label
        self.statuses[answer.status_code] += 1
        if answer.ok:
            self.reached.add(label)
        try:
            # The rest of its class is documented: a provider, a database or a replica that does not answer.
            case.validate_response(answer, checks=CHECKS + [not_a_server_error] * (answer.status_code == 500))
        except FailureGroup as group:
            for failure in group.exceptions:
                sent = f"{answer.request.path_url} {answer.request.body!r:.1000}"
                report = f"{label}: {failure.title}: {failure.message:.600}\n  sent {sent}"
                report += f"\n  got {answer.text:.300}"
                self.faults.setdefault((label, failure.title), report)


@pytest.fixture
def driver(tmp_path):
    hypothesis.configuration.set_hypothesis_home_dir(tmp_path / "hypothesis")
    secrets = unpack(max(STORED.glob("*.tar.xz")), tmp_path)["secrets"]
    with installation(tmp_path, OPENED_AT) as parts:
        parts.start_server(PATH="/nonexistent")
        admin = parts.client(secrets["admin"])
        # Each withdrawal would wait for it.
        gateway = next(it for it in admin.get("replicas")["items"] if it["name"] == "edge")
        admin.do("DELETE", f"replicas/{gateway['id']}")
        yield Driver(admin, [secrets["ada"], secrets["team"]])
    assert "panicked" not in (tmp_path / "serve.log").read_text()


def test_no_request_gets_a_500_or_an_undocumented_answer(driver):
    schema = schemathesis.openapi.from_dict(driver.document)
    operations = sorted((result.ok() for result in schema.get_all_operations()), key=rank)
    # Users are deleted before what they use.
    deletions = [it for it in operations if it.method == "delete"]
    for operation in operations[: -len(deletions)] + deletions[::-1]:
        driver.try_out(operation)
    unreached = [operation.label for operation in operations if operation.label not in driver.reached]
    print(f"{driver.statuses}; of {len(operations)} routes, {len(unreached)} never succeeded: {unreached}")
    assert not driver.faults, "\n".join(driver.faults.values())
    assert len(unreached) < len(operations) / 4, "too few requests reach their handlers"


def test_an_answer_outside_the_document_is_noticed(driver):
    driver.document["components"]["schemas"]["Tier"]["properties"]["requestsPerMinute"] = {"type": "string"}
    driver.try_out(schemathesis.openapi.from_dict(driver.document)["/tiers"]["GET"])
    assert [title for _, title in driver.faults] == ["Response violates schema"]
