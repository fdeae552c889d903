"""The pages that every kind gets."""

import json
import re
import uuid

import httpx
import pytest
from playwright.sync_api import expect

from browser import MARKUP
from services import eventually

LIMITS = {"requestsPerMinute": 600, "tokensPerMinute": 200000}
ADA = {"type": "human", "id": "ada"}
NOTE = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "a", "namespace": "b"},
    "data": {"c": MARKUP},
}
PLATFORM = [
    {"kind": "Tier", "id": "standard", "budget": {"amount": 25.5}, "labels": {"team": "search"}} | LIMITS,
    {"kind": "Tier", "id": "gold", "displayName": MARKUP} | LIMITS,
    {"kind": "Provider", "id": "echo", "adapter": "echo"},
    {
        "kind": "Model",
        "id": "chat",
        "gatewayName": "team/chat",
        "providerId": "echo",
        "price": {"input": 1e-6},
    },
    {
        "kind": "Model",
        "id": "spare",
        "gatewayName": "spare",
        "providerId": "echo",
        "parent": "providers/echo",
    },
    {"kind": "Route", "id": "any", "gatewayName": "any", "targets": [{"modelId": "chat"}]},
    {"kind": "Agent", "id": "helper", "description": f"Two\nlines {MARKUP}", "owner": ADA},
    {"kind": "ServiceConfig", "id": "web", "chart": "web", "customvalues": {"a": {"b": MARKUP, "c": None}}},
    {"kind": "ServicePatch", "id": "size", "serviceConfigId": "web", "customvalues": {"a": None}},
    {"kind": "ClusterProfile", "id": "base", "serviceConfigIds": ["web"], "manifests": [NOTE]},
]

SETTINGS = {"settings": {"note": MARKUP, "deep": {"list": [1, None]}}}
FLEET = [
    {"kind": "Environment", "name": MARKUP} | SETTINGS,
    {"kind": "Column", "id": "east", "name": MARKUP} | SETTINGS,
    {"kind": "Network", "id": "lan", "cidr": "192.0.2.0/24", "gateway": "192.0.2.1", "vlan": 7} | SETTINGS,
    {
        "kind": "Machine",
        "id": "gpu-1",
        "name": MARKUP,
        "role": MARKUP,
        "column": "east",
        "rackunit": 3,
        "capabilities": [{"name": "gpu", "labels": {"model": "h100"}, "version": MARKUP}],
        "needs": [{"name": "gpu", "labels": {"model": ["a100", "h100"]}}],
    }
    | SETTINGS,
    {
        "kind": "Nic",
        "id": "gpu-1.eth0",
        "machineId": "gpu-1",
        "networkId": "lan",
        "addresses": ["192.0.2.10"],
    },
    {"kind": "Disk", "id": "gpu-1.data", "machineId": "gpu-1", "type": "nvme", "mountpoint": f"/{MARKUP}"},
    {"kind": "Hop", "id": "gpu-1"},
    {
        "kind": "ConfigRule",
        "id": "note",
        "selector": {"labels": {"site": "ams"}},
        "path": "/etc/note",
        "template": f"\n{{{{ machine.id }}}}\n  {MARKUP}\n",
        "check": ["test", "-s", "%s"],
        "reload": "echo reloaded",
    }
    | SETTINGS,
]

AUTOMATION = [
    {"kind": "Pipeline", "id": "nightly", "description": MARKUP},
    {"kind": "EventSource", "id": "own", "type": "platform"},
    {
        "kind": "Rule",
        "id": "revoke",
        "sourceId": "own",
        "condition": "event.type == 'none'",
        "action": {"method": "POST", "path": "/keys/{{ event.id }}:revoke"},
    },
]


@pytest.fixture
def api(fresh):
    fresh.run("apply", "-f", "-", stdin=json.dumps(PLATFORM))
    headers = {"authorization": f"Bearer {(fresh.data / 'admin.token').read_text().strip()}"}
    with httpx.Client(base_url=f"{fresh.url}/control-plane/api/v1/", headers=headers, timeout=60) as client:

        def call(path, method="GET", **body):
            own = {"idempotency-key": str(uuid.uuid4())}
            if method == "PATCH":
                own["if-match"] = client.get(path).headers["etag"]
            answer = client.request(method, path, headers=own, json=body if method != "GET" else None)
            assert answer.is_success, answer.text
            if answer.status_code == 202:
                assert call(f"operations/{answer.json()['operationId']}?wait=30")["state"] == "succeeded"
            return answer.json()

        yield call


def add_key(api, id, **fields):
    api(
        "keys", "POST", **{"id": id, "owner": ADA, "tierId": "standard", "modelIds": ["any", "chat"]} | fields
    )


def control(visitor, name):
    return visitor.page.get_by_role("main").locator(f'[name="{name}"]')


def fill(visitor, fields):
    for name, text in fields.items():
        field = control(visitor, name)
        (field.select_option if field.evaluate("it => it.tagName") == "SELECT" else field.fill)(text)


def unfold(visitor, title):
    visitor.page.get_by_role("main").locator("summary", has_text=title).click()


def test_every_kind_has_its_list_detail_and_forms(fresh, api, visit):
    add_key(api, "k", name=MARKUP, expiresAt="2090-01-01T10:20:30.456Z", labels={"note": MARKUP})
    api("secrets", "POST", id="s", value="hidden", description=MARKUP)
    api("bulk/previews", "POST", action="revoke_keys", ids=["k"])
    api("recovery/previews", "POST")
    api("offboardings", "POST", id="ada", subject=ADA)
    fresh.run("apply", "-f", "-", stdin=json.dumps(FLEET))
    # No node runs, so the job waits.
    fresh.run("job", "run", "--no-wait", "--machine", "gpu-1", "--", "echo", MARKUP)
    api("artifacts", "POST", id="report", digest=api("blobs", "POST")["digest"], description=MARKUP)
    fresh.run("apply", "-f", "-", stdin=json.dumps(AUTOMATION))
    api("runs", "POST", id="r", pipelineId="nightly", input={"note": MARKUP})
    process = {"kind": "Process", "id": "web", "machineId": "gpu-1", "command": ["echo", MARKUP]}
    fresh.run("apply", "--no-wait", "-f", "-", stdin=json.dumps(process))
    visitor = visit(fresh).sign_in()

    def walk(path):
        assert visitor.page.goto(f"{fresh.url}/console/{path}").status == 200, path
        expect(visitor.page.locator("h1")).to_be_visible()
        assert visitor.page.locator("#injected, img[onerror], .notice.bad").count() == 0, path

    without_any = []
    for kind in api("kinds")["items"]:
        name = kind["collection"]
        walk(name)
        if kind["creatable"]:
            walk(f"new/{name}")
        found = [api(name)] if kind["singleton"] else api(name)["items"]
        if not found:
            without_any.append(name)
            continue
        one = f"{name}/{found[0]['id']}"
        if not kind["singleton"]:
            walk(one)
        if kind["deletable"]:
            walk(f"delete/{one}")
        if kind["changeable"]:
            walk(f"edit/{one}")
            visitor.press("Save")
            visitor.sees("You changed nothing")
    assert without_any == ["sources", "agent-versions", "backups"]

    visitor.open("/console/sources")
    visitor.check("list-empty")
    visitor.open("/console/offboardings/ada")
    expect(visitor.page.get_by_role("region", name="Agents to transfer")).to_contain_text("helper")
    visitor.check("detail-offboarding")


def test_forms_keep_what_was_typed_through_refusals_and_conflicts(fresh, api, visit):
    visitor = visit(fresh).sign_in()
    visitor.open("/console/new/tiers?id=trial")
    unfold(visitor, "Budget")
    unfold(visitor, "Labels and more")
    typed = {"displayName": MARKUP, "budget.amount": "0.000000123456", "labels": f"note={MARKUP}\nenv=prod"}
    fill(visitor, typed | {"requestsPerMinute": "0", "tokensPerMinute": "5"})
    visitor.press("Create")
    expect(control(visitor, "requestsPerMinute")).to_be_focused()
    visitor.check("form-refused")
    fill(visitor, {"requestsPerMinute": "60"})
    visitor.page.keyboard.press("Enter")
    expect(visitor.page.locator("#status")).to_have_text("Enabled")
    visitor.sees("0.000000123456")
    visitor.sees(f"note={MARKUP}")

    visitor.press("Edit")
    fill(visitor, {"requestsPerMinute": "61", "labels": "env=prod"})
    api("tiers/trial", "PATCH", tokensPerMinute=777, labels={"theirs": "too"})
    visitor.press("Save")
    expect(visitor.page.get_by_role("region", name="Their changes")).to_contain_text("777")
    visitor.check("form-conflict")
    visitor.press("Save")
    expect(visitor.page.locator("#status")).to_have_text("Enabled")
    tier = api("tiers/trial")
    assert (tier["requestsPerMinute"], tier["tokensPerMinute"]) == (61, 777)
    assert (tier["labels"], tier["budget"]["amount"]) == ({"env": "prod", "theirs": "too"}, 0.000000123456)

    visitor.open("/console/edit/routes/any")
    expect(control(visitor, "gatewayName")).to_be_disabled()
    visitor.press("Add to targets")
    fill(visitor, {"targets[1].modelId": "spare", "targets[1].weight": "3"})
    visitor.check("form-rows")
    visitor.press("Remove")
    expect(control(visitor, "targets[0].weight")).to_have_value("3")
    control(visitor, "targets[0].weight").press("Enter")
    expect(visitor.page.locator("#status")).to_have_text("Enabled")
    assert api("routes/any")["targets"] == [{"modelId": "spare", "weight": 3, "priority": 0}]

    visitor.open("/console/key-issuance-policy")
    visitor.press("Edit")
    fill(visitor, {"desiredState": "enabled", "tierId": "gold"})
    visitor.page.get_by_label("chat (team/chat)").check()
    visitor.press("Save")
    expect(visitor.page.locator("#status")).to_have_text("Enabled")
    assert api("key-issuance-policy")["modelIds"] == ["chat"]


def test_secrets_go_in_or_come_out_once_and_a_deletion_shows_its_reach(fresh, api, visit):
    visitor = visit(fresh).sign_in()
    visitor.open("/console/new/keys?id=k&tierId=gold&modelIds=chat&owner.type=human&owner.id=ada")
    visitor.check("form-key")
    visitor.press("Create")
    visitor.sees("cpk_")
    visitor.open("/console/new/tokens?id=ci&role=admin")
    visitor.press("Create")
    visitor.sees("cpt_")
    visitor.open("/console/tokens/ci")
    unfold(visitor, "Revoke")
    visitor.press("Revoke the token")
    expect(visitor.page.locator("#status")).to_have_text("Revoked")

    visitor.open("/console/providers/echo")
    visitor.page.get_by_label("API key").fill("sk-made-up")
    visitor.press("Set the credential")
    expect(visitor.page).to_have_url(re.compile("operation="))
    assert api("providers/echo")["hasCredential"] and "sk-made-up" not in visitor.page.content()
    visitor.check("detail-provider")

    visitor.press("Delete")
    expect(visitor.page.locator(".card", has_text="What uses it")).to_contain_text("models/chat")
    expect(visitor.page.locator(".card", has_text="What goes with it")).to_contain_text("models/spare")
    expect(visitor.page.get_by_role("button", name="Delete for good")).to_have_count(0)
    visitor.check("delete")
    visitor.open("/console/delete/models/spare")
    api("models/spare", "PATCH", upstreamModel="other")
    visitor.press("Delete for good")
    visitor.sees("Someone changed it meanwhile")
    visitor.press("Delete for good")
    expect(visitor.page.locator("#list .identity")).to_have_text(["chat"])


def test_a_list_is_searched_paged_and_changed_in_bulk(fresh, api, visit):
    for number in range(52):
        add_key(api, f"k{number:02}", name=f"Service {number}", labels={"team": f"t{number // 3}"})
    visitor = visit(fresh).sign_in()
    ids = visitor.page.locator("#list .identity")
    visitor.open("/console/keys?search=SERV")
    expect(ids).to_have_count(50)
    visitor.press("Next page")
    expect(ids).to_have_count(2)
    fill(visitor, {"search": MARKUP})
    visitor.press("Filter")
    visitor.sees("Nothing matches")
    fill(visitor, {"search": "", "labels": MARKUP + ","})
    visitor.press("Filter")
    expect(control(visitor, "labels")).to_have_attribute("aria-invalid", "true")
    visitor.press("Clear")
    visitor.press("team=t0")
    expect(ids).to_have_text(["k00", "k01", "k02"])
    visitor.check("list")

    api("keys/k00", "PATCH", tierId="gold")
    visitor.press("Change all with these labels…")
    fill(visitor, {"tierId": "gold"})
    visitor.check("bulk-choice")
    visitor.press("Preview")
    visitor.sees("Skipped: it is as asked already")
    api("keys/k01", "PATCH", name=MARKUP)
    visitor.press("Change 2 keys")
    visitor.sees("keys/k01: was changed")
    visitor.press("Make a new preview")
    visitor.sees(MARKUP)
    visitor.check("bulk-preview")
    visitor.press("Change 2 keys")
    expect(visitor.page).to_have_url(re.compile("operation="))
    assert [api(f"keys/k0{number}")["tierId"] for number in (1, 2, 3)] == ["gold", "gold", "standard"]

    visitor.press("any")
    expect(visitor.page).to_have_url(f"{fresh.url}/console/routes/any")
    visitor.open("/console/models")
    visitor.press("Tick all or none")
    visitor.page.get_by_label("Tick chat").uncheck()
    visitor.press("Change the ticked…")
    fill(visitor, {"desiredState": "disabled"})
    visitor.press("Preview")
    visitor.press("Change 1 model")
    expect(visitor.page.locator("#list .badge")).to_have_text(["Enabled", "Disabled"])


def test_a_secret_keeps_its_lines_and_never_comes_back(fresh, visit):
    visitor, value = visit(fresh).sign_in(), "first-7Hq2\nsecond"
    visitor.open("/console/new/secrets")
    for id, outcome in ("Not An Id", "Paste it again"), ("pem", "is done"):
        visitor.page.get_by_label("Value").fill(value)
        visitor.page.get_by_label("Id", exact=True).fill(id)
        visitor.page.keyboard.press("Enter")
        visitor.sees(outcome)
        assert "7Hq2" not in visitor.page.content()
    same = "{kind: Secret, id: pem, valueFrom: {env: VALUE}}"
    assert fresh.run("apply", "-f", "-", stdin=same, VALUE=value).endswith("unchanged")


def test_a_schedule_made_in_the_console_outlasts_the_session(fresh, api, visit):
    visitor = visit(fresh).sign_in()
    visitor.open("/console/new/schedules?id=night")
    unfold(visitor, "Action")
    action = {
        "action.method": "PATCH",
        "action.path": "/tiers/gold",
        "action.body": '{"displayName": "Night"}',
    }
    fill(visitor, {"cron": "* * * * * *"} | action)
    visitor.press("Create")
    visitor.sees("service:admin")
    for token in api("tokens")["items"]:
        if token["parent"]:
            api(f"tokens/{token['id']}:revoke", "POST")
    api("tiers/gold", "PATCH", displayName="Day")

    def has_run_again():
        assert api("tiers/gold")["displayName"] == "Night"

    eventually(has_run_again)
    assert api("schedules/night")["enabled"]


def test_the_tree_shows_what_is_owned_and_a_form_transfers_it(fresh, api, visit):
    add_key(api, "inner", modelIds=["spare"], parent="models/spare")
    visitor = visit(fresh).sign_in()
    visitor.open("/console/providers/echo")
    branch = visitor.page.locator(".owned > li > ul > li", has_text="models/spare")
    expect(branch.locator("li")).to_contain_text("keys/inner")
    branch.get_by_role("link", name="models/spare").click()

    visitor.page.get_by_role("link", name="Transfer").click()
    fill(visitor, {"parent": "keys/inner", "ttlSeconds": "7200"})
    visitor.press("Transfer")
    visitor.sees("models/spare -> keys/inner -> models/spare")
    fill(visitor, {"parent": "tiers/gold"})
    visitor.press("Transfer")
    expect(visitor.page.locator(".owned")).to_contain_text("tiers/gold")
    assert "deleteAt" in api("models/spare")

    add_key(api, "outer", modelIds=["spare"])
    api("models/spare:transfer", "POST", parent="tiers/gold", ttlSeconds=1)

    def only_the_used_one_is_left():
        nodes = api("models/spare/tree")["nodes"]
        assert [node["phase"] for node in nodes] == ["delete_failed"]

    eventually(only_the_used_one_is_left)
    visitor.open("/console/tiers/gold")
    expect(visitor.page.locator(".owned").get_by_role("link", name="keys/outer")).to_be_visible()
    visitor.check("detail-tree")
