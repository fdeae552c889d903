"""The overview, usage, activity and the audit log, on real traffic."""

import csv
import json
import re

import httpx
import pytest
from playwright.sync_api import expect

import stand_in
from browser import MARKUP
from services import eventually, serving

PLATFORM = """
- {kind: Tier, id: standard, requestsPerMinute: 600, tokensPerMinute: 200000}
- {kind: Provider, id: echo, adapter: echo}
- {kind: Model, id: large, gatewayName: large, providerId: echo, price: {input: 2000, output: 10000}}
- {kind: Model, id: small, gatewayName: small, providerId: echo}
"""


def apply(server, *documents):
    server.run("apply", "-f", "-", stdin=json.dumps(documents))


def create_key(server, name, owner, model):
    grants = "--tier", "standard", "--model", model
    return server.run("key", "create", name, "--owner", owner, "--label", f"team={name}", *grants)


def chat(server, secret, model):
    body = {"model": model, "messages": [{"role": "user", "content": "Hello there"}]}
    headers = {"authorization": f"Bearer {secret}"}
    return httpx.post(f"{server.url}/v1/chat/completions", json=body, headers=headers, timeout=60)


def rows(visitor):
    return visitor.page.locator("main tbody tr")


def column(visitor, place):
    return rows(visitor).locator(f"td:nth-child({place})")


def exported(visitor):
    with visitor.page.expect_download() as download:
        visitor.press("Export CSV")
    return list(csv.DictReader(download.value.path().read_text().splitlines()))


def takes_markup_as_text(visitor, *labels):
    fields = [visitor.page.get_by_label(label, exact=True) for label in labels]
    for field in fields:
        field.fill(MARKUP)
    with visitor.page.expect_navigation():
        visitor.press("Apply")
    for field in fields:
        expect(field).to_have_value(MARKUP)
    assert visitor.page.locator("#injected").count() == 0


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """Ada has called `large` 3 times and was refused once. Another has called `small` 55 times."""
    with serving(tmp_path_factory.mktemp("used")) as server:
        server.run("apply", "-f", "-", stdin=PLATFORM)
        ada = create_key(server, "ada", "human:ada", "large")
        batch = create_key(server, "batch", f"service:{MARKUP}", "small")
        calls = [(batch, "small")] * 55 + [(ada, "large")] * 3 + [(ada, "small")]
        assert [chat(server, *call).is_success for call in calls] == [True] * 58 + [False]

        def is_recorded():
            assert len(server.run("activity", "-o", "csv").splitlines()) == 1 + len(calls)

        eventually(is_recorded)
        yield server


@pytest.fixture
def broken_provider():
    class Broken(stand_in.Handler):
        def do_POST(self):
            self.body()
            self.send_error(503)

    with stand_in.listening(Broken) as provider:
        yield f"{provider.url}/v1"


def test_the_overview_invites_and_then_shows_a_failing_provider_first(fresh, visit, broken_provider):
    visitor = visit(fresh).sign_in()
    visitor.sees("All is well.")
    expect(visitor.page.get_by_role("link", name="Get started")).to_have_attribute("href", "/console/start")
    visitor.check("overview-new")

    fresh.run("apply", "-f", "-", stdin=PLATFORM)
    apply(
        fresh,
        {"kind": "Provider", "id": "flaky", "adapter": "openai", "endpoint": broken_provider},
        {"kind": "Model", "id": "far", "gatewayName": "far", "providerId": "flaky", "upstreamModel": "x"},
    )
    secret = create_key(fresh, "app", "service:app", "far")

    def is_degraded():
        assert chat(fresh, secret, "far").is_server_error
        assert fresh.json("get", "model", "far")["verifiedState"] == "degraded"

    eventually(is_degraded)
    # Without a reload.
    first = visitor.page.locator("#overview > :first-child")
    expect(first).to_contain_text(re.compile(r"Needs attention.*Degraded.*Model far The provider .*503"))
    expect(visitor.page.get_by_role("link", name="Get started")).to_have_count(0)
    assert broken_provider not in visitor.page.content()
    visitor.check("overview-degraded")
    expect(first.get_by_role("link", name="Model far")).to_have_attribute("href", "/console/models/far")


def test_the_overview_sums_traffic_and_its_charts_are_read_by_pointer_and_keys(used, visit):
    visitor = visit(used).sign_in()
    page = visitor.page
    visitor.press("30 days")
    expect(page).to_have_url(f"{used.url}/?range=30d")
    expect(page.locator(".total strong").first).to_have_text("58")
    expect(page.get_by_role("region", name="Top models").get_by_role("link")).to_have_text(["small", "large"])
    expect(page.get_by_role("region", name="Replicas").locator(".badge")).to_have_text(["Current"] * 2)
    visitor.check("overview")

    chart, card = page.get_by_role("group", name="Requests by day"), page.locator(".chart-card")
    read = []
    chart.focus()
    for key in "End", "ArrowLeft", "Home":
        page.keyboard.press(key)
        read.append(int(card.locator("strong").inner_text()))
    # Midnight may have fallen among the calls.
    assert (read[0] + read[1], read[2]) == (58, 0)
    page.get_by_role("group", name="Tokens by day").hover()
    expect(card.locator("p")).to_have_text(["Input 0", "Output 0"])


def test_usage_is_grouped_sorted_exported_and_leads_to_single_requests(used, visit):
    visitor = visit(used).sign_in()
    page = visitor.page
    visitor.open("/console/usage")
    page.get_by_label("Group by", exact=True).select_option("owner")
    visitor.press("Apply")
    expect(column(visitor, 1)).to_have_text([f"service:{MARKUP}", "human:ada"])
    expect(page.locator(".legend li")).to_have_text([f"service:{MARKUP}", "human:ada"])
    expect(page.locator("tfoot td").first).to_have_text("58")
    page.locator(".plot").focus()
    expect(page.locator(".chart-card")).to_contain_text(MARKUP)
    visitor.check("usage")
    page.locator("thead").get_by_role("link", name="Cost").click()
    expect(column(visitor, 2)).to_have_text(["3", "55"])
    assert {row["owner"]: row["requests"] for row in exported(visitor)} == {
        "human:ada": "3",
        f"service:{MARKUP}": "55",
    }

    visitor.press("human:ada")
    expect(page.get_by_role("heading", level=1)).to_have_text("Activity")
    expect(rows(visitor).locator(".badge")).to_have_text(["Refused"] + ["Served"] * 3)

    expect(column(visitor, 3)).to_have_text(["ada"] * 4)
    visitor.open("/console/usage?groupBy=key")
    expect(column(visitor, 1)).to_have_text(["batch", "ada"])

    visitor.open("/console/usage?groupBy=label")
    visitor.sees("Name the label to group by")
    page.get_by_label("Label to group by").fill("team")
    page.keyboard.press("Enter")
    expect(page.locator(".legend li")).to_have_text(["batch", "ada"])
    takes_markup_as_text(visitor, "Label to group by", "Key id", "Owner", "Model", "Agent", "Labels")
    expect(page.get_by_role("alert")).to_contain_text("Group by: expected")
    visitor.check("usage-refused")
    visitor.open("/console/usage")
    page.get_by_label("Until (UTC)").fill("2020-01-31T09:00")
    visitor.press("Apply")
    visitor.sees("No usage")


def test_activity_is_paged_filtered_and_exported(used, visit):
    visitor = visit(used).sign_in()
    page = visitor.page
    visitor.open("/console/activity")
    expect(rows(visitor)).to_have_count(50)
    visitor.press("Next page")
    expect(rows(visitor)).to_have_count(9)
    visitor.check("activity")
    assert len(exported(visitor)) == 59

    page.get_by_label("Outcome").select_option(label="Refused or failed")
    visitor.press("Apply")
    expect(rows(visitor)).to_have_count(1)
    [refused] = exported(visitor)
    rows(visitor).get_by_role("link").click()
    expect(page).to_have_url(f"{used.url}/console/activity/{refused['requestId']}")
    visitor.sees(refused["errorCode"])
    visitor.check("activity-request")

    visitor.open("/console/activity")
    takes_markup_as_text(visitor, "Key id", "Owner", "Model or route", "Agent")
    visitor.sees("No requests")
    takes_markup_as_text(visitor, "Request id", "HTTP status")
    expect(page.get_by_label("Request id")).to_have_attribute("aria-invalid", "true")


def test_the_audit_log_shows_changes_and_refusals_and_verifies(used, visit):
    apply(used, {"kind": "Tier", "id": "standard", "requestsPerMinute": 900, "tokensPerMinute": 200000})
    token = used.run("token", "create", "--role", "user", "--subject", f"human:{MARKUP}")
    assert used.attempt("get", "providers", PULT_TOKEN=token, PULT_URL=used.url).returncode != 0
    visitor = visit(used).sign_in()
    page = visitor.page
    visitor.open("/console/audit")
    change = rows(visitor).filter(has=page.locator("del"))
    expect(change.locator("del, ins")).to_have_text(["600", "900"])
    expect(change.get_by_role("link", name="tiers/standard")).to_have_attribute(
        "href", "/console/tiers/standard"
    )
    change.locator("summary").click()
    expect(change.get_by_role("link", name="See the operation")).to_be_visible()
    visitor.check("audit")

    page.get_by_label("Outcome").select_option("refused")
    visitor.press("Apply")
    expect(column(visitor, 2)).to_have_text([f"human:{MARKUP}"])
    assert [row["route"] for row in exported(visitor)] == ["GET /providers"]
    takes_markup_as_text(visitor, "Actor", "Action", "Resource")
    visitor.sees("No entries")

    visitor.press("Verify the chain")
    visitor.sees("The log is intact.")
    visitor.check("audit-verify")
    head = page.get_by_role("group", name="Head").inner_text()
    for anchor, verdict in (
        (head, "It holds the earlier head."),
        (f"1:{'0' * 64}", "The log does not verify."),
    ):
        page.get_by_label("Earlier head").fill(anchor)
        visitor.press("Apply")
        visitor.sees(verdict)
    takes_markup_as_text(visitor, "Earlier head")


def test_people_see_only_what_is_theirs_and_are_never_refused(used, visit):
    def refusals():
        return used.run("audit", "--outcome", "refused", "-o", "csv")

    before = refusals()
    visitor = visit(used).sign_in(used.run("token", "create", "--role", "user", "--subject", "human:ada"))
    visitor.sees("Your own usage")
    visitor.sees("You have one working key.")
    expect(visitor.page.locator(".total strong").first).to_have_text("3")
    expect(visitor.page.get_by_role("main")).not_to_contain_text(re.compile("Replicas|small"))
    visitor.check("overview-member")
    visitor.press("large")
    expect(column(visitor, 2)).to_have_text(["3"])
    expect(rows(visitor).get_by_role("link")).to_have_count(0)
    assert [row["requests"] for row in exported(visitor)] == ["3"]

    apply(used, {"kind": "Namespace", "id": "team"})
    lead = visit(used).sign_in(used.run("token", "create", "--role", "admin", "--namespace", "team"))
    for text in "Traffic in the namespace team", "All is well.", "No requests in this range":
        lead.sees(text)
    for path, text in ("usage", "No usage"), ("activity", "No requests"), ("audit", "in the namespace team"):
        lead.open(f"/console/{path}")
        lead.sees(text)
    expect(lead.page.get_by_role("link", name="Verify the chain")).to_have_count(0)
    assert refusals() == before
