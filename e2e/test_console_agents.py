"""Publishing agents in the console, and the operations that it starts."""

import json
import re
import signal
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from browser import MARKUP, Visitor
from services import ENVIRONMENT, FLOWS, PULT, ROOT, eventually, free_port, running

ASSISTANT = ROOT / "examples/flows/assistant.json"
SECRET = "sk-4fJ9qLm2Xw8Zr1Tb7Yc3Vd6N"


@pytest.fixture
def platform(fresh):
    fresh.run("apply", "-f", ROOT / "examples/platform.yaml")
    return fresh


def assistant():
    """The example flow, and its nodes by id."""
    flow = json.loads(ASSISTANT.read_text())
    return flow, {node["id"]: node["data"]["node"] for node in flow["data"]["nodes"]}


def edge(source, output, target, field):
    ends = {
        "sourceHandle": {"id": source, "name": output},
        "targetHandle": {"id": target, "fieldName": field},
    }
    return {"data": ends}


def choose(visitor, flow):
    content = flow if isinstance(flow, bytes) else json.dumps(flow).encode()
    file = {"name": "flow.json", "mimeType": "application/json", "buffer": content}
    visitor.page.get_by_label("Drop a flow file").set_input_files(file)


def has_version(server, agent, version):
    assert server.json("agent", "status", agent)["activeVersion"] == version


def is_active(visitor, version):
    visitor.sees("is done, and confirmed")
    expect(visitor.page.locator("#agent .title")).to_contain_text(f"Active{version}")
    expect(visitor.page.locator("#gates").get_by_role("img", name="Passed")).to_have_count(15)


def test_a_check_marks_its_findings_on_the_graph_and_stores_nothing(fresh, visit):
    visitor = visit(fresh).sign_in()
    page = visitor.page
    visitor.open("/console/publish")
    visitor.sees("The publication policy is disabled.")
    visitor.check("publish-empty")

    flow, nodes = assistant()
    nodes["instructions"]["template"]["length"]["value"] = SECRET
    nodes["instructions"]["display_name"] = MARKUP
    nodes["question"]["display_name"] = SECRET
    flow["data"]["edges"].append(edge("answer", "message", "model", "input_value"))
    flow["data"]["nodes"].append({"id": "note", "type": "noteNode", "data": {}})
    choose(visitor, flow)
    visitor.sees("The flow is refused")
    expect(page.locator(".graph .node")).to_have_count(4)
    page.get_by_role("list", name="Findings").get_by_role("link", name=MARKUP).click()
    expect(page.locator(".node.bad:target")).to_contain_text("(instructions)")
    visitor.sees("Depends on its own output")
    assert SECRET not in page.content()
    visitor.check("publish-refused")

    page.get_by_label("Id").fill("leaky")
    with page.expect_response("**/console/publish"):
        visitor.press("Publish")
    for content, verdict in [
        (b'{"data":\n nothing}', "The file is not JSON: expected ident at line 2"),
        (b" " * (16 << 20) + b"{}", "The file is larger than 16 MiB"),
        (b" " * (3 << 20) + ASSISTANT.read_bytes(), "cannot be published yet"),
    ]:
        choose(visitor, content)
        expect(page.locator("#report")).to_contain_text(verdict)
    for name in "document-qa", "vector-store-rag":
        sample = json.loads((FLOWS / f"{name}.json").read_text())["data"]
        choose(visitor, {"data": sample})
        expect(page.locator(".graph .edge")).to_have_count(len(sample["edges"]))
        expect(page.locator(".graph .node")).to_have_count(
            sum(it["type"] != "noteNode" for it in sample["nodes"])
        )
    visitor.check("publish-sample")

    flow, _ = assistant()
    flow["data"]["nodes"] = [flow["data"]["nodes"][1] | {"id": f"n{index}"} for index in range(256)]
    pairs = [(index % 256, (index * 37 + index // 256 + 1) % 256) for index in range(1024)]
    flow["data"]["edges"] = [edge(f"n{source}", "prompt", f"n{target}", "length") for source, target in pairs]
    choose(visitor, flow)
    expect(page.locator(".graph .edge")).to_have_count(1024)
    assert fresh.json("get", "sources") == fresh.json("get", "agents") == []

    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    with httpx.Client(base_url=fresh.url, cookies=cookies) as client:
        assert client.post("/console/publish", files={"flow": b" " * (17 << 20)}).status_code == 413
        assert client.post("/console/publish", files={"flow": ASSISTANT.read_bytes()}).status_code == 403


def test_a_publish_a_second_version_their_difference_and_a_rollback(platform, visit):
    visitor = visit(platform).sign_in()
    page = visitor.page
    visitor.open("/console/publish")
    choose(visitor, b"\xef\xbb\xbf" + ASSISTANT.read_bytes().replace(b"\n", b"\r\n"))
    visitor.sees("The flow is valid.")
    expect(page.get_by_label("Id")).to_have_value("assistant")
    for label in "Description", "Version":
        page.get_by_label(label).fill(MARKUP)
    page.get_by_label("Owner").fill(f"human:{MARKUP}")
    visitor.press("Publish")
    visitor.sees("Must be a semantic version")
    expect(page.get_by_label("Version")).to_be_focused()
    assert platform.json("get", "agents") == []
    visitor.check("publish-valid")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("1.0.0\n")
    is_active(visitor, "1.0.0")
    visitor.sees(MARKUP)
    visitor.check("agent")

    flow, nodes = assistant()
    nodes["model"]["template"]["temperature"]["value"] = 0.7
    nodes["instructions"]["template"]["template"]["value"] = (
        f"You are a terse assistant. Answer in {{length}}.\n{MARKUP}"
    )
    tier = {"kind": "Tier", "id": "small", "requestsPerMinute": 60, "tokensPerMinute": 9999}
    policy = {"kind": "AgentPublicationPolicy", "tierId": "small", "modelIds": ["chat"]}
    platform.run("apply", "-f", "-", stdin=json.dumps([tier, policy]))
    flow = json.loads(json.dumps(flow).replace('"answer"', '"reply"'))
    visitor.press("Publish a version")
    expect(page.get_by_label("Version")).to_have_value("1.0.1")
    choose(visitor, flow)
    visitor.sees("The flow is valid.")
    page.get_by_label("Version").fill("1.0.0")
    visitor.press("Publish")
    visitor.sees("Holds another flow")
    page.get_by_label("Version").fill("1.1.0")
    visitor.press("Publish")
    is_active(visitor, "1.1.0")

    visitor.press("Versions")
    visitor.check("agent-versions")
    visitor.press("Compare with 1.0.0")
    expect(page.locator(".lines del mark")).to_have_text("helpful")
    expect(page.locator(".lines ins")).to_contain_text(["terse", MARKUP])
    visitor.sees("standard → small")
    visitor.sees("0.1 → 0.7")
    for mark, count in (
        (".node.warn", 2),
        (".node.good", 1),
        (".node.bad", 1),
        (".edge.good", 1),
        (".edge.bad", 1),
    ):
        expect(page.locator(mark)).to_have_count(count)
    visitor.check("agent-compare")

    visitor.press("Versions")
    visitor.press("1.0.0")
    with page.expect_download() as download:
        visitor.press("Download the flow")
    assert json.loads(download.value.path().read_text()) == assistant()[0]
    visitor.check("agent-version")
    visitor.press("Roll back to 1.0.0")
    visitor.sees("0.7 → 0.1")
    visitor.press("Roll back")
    is_active(visitor, "1.0.0")
    has_version(platform, "assistant", "1.0.0")
    key = platform.create_key("--agent", "assistant")["oneTimeSecret"]
    curl = page.get_by_role("group", name="A call with curl").inner_text()
    reply = subprocess.check_output(["sh", "-c", curl], env=ENVIRONMENT | {"PULT_KEY": key})
    assert json.loads(reply)["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
    visitor.press("Logs")
    expect(page.get_by_role("list", name="Log")).to_contain_text("task ended")
    visitor.check("agent-logs")
    visitor.press("Details")
    visitor.sees("agent.rollback")
    visitor.check("agent-details")


def test_a_publisher_manages_their_agent_and_an_invoker_only_calls_it(platform, visit):
    platform.run("auth", "grant", "human:ada", "publisher")
    ada, guest = (
        visit(platform).sign_in(
            platform.run("token", "create", "--role", "user", "--subject", f"human:{name}")
        )
        for name in ("ada", MARKUP)
    )
    ada.open("/console/publish")
    ada.page.get_by_label("Display name").fill(MARKUP)
    drop = """text => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], "flow.json"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    ada.page.evaluate(drop, ASSISTANT.read_text())
    ada.sees("The flow is valid.")
    ada.press("Publish")
    is_active(ada, "1.0.0")
    ada.press("Revalidate")
    expect(ada.page.get_by_role("heading", name="Revalidate assistant?")).to_be_visible()
    ada.press("Revalidate")
    is_active(ada, "1.0.0")

    ada.press("Access")
    ada.page.get_by_label("New invoker").fill(MARKUP)
    ada.press("Add")
    expect(ada.page.get_by_label("New invoker")).to_have_attribute("aria-invalid", "true")
    ada.page.get_by_label("New invoker").fill(f"human:{MARKUP}")
    ada.press("Add")
    ada.sees("is done, and confirmed")
    ada.check("agent-access")
    guest.open("/console/agents/assistant")
    expect(guest.page.get_by_role("heading", name=MARKUP)).to_be_visible()
    expect(guest.page.get_by_role("main").get_by_role("link")).to_have_text(["Agents", "Try it"])
    guest.check("agent-invoker")
    guest.expected_statuses.add(404)
    ada.press(f"Remove human:{MARKUP}")
    ada.sees("Nobody is an invoker yet.")
    guest.sees("Nothing is here")

    ada.open("/console/agents/assistant")
    ada.press("Unpublish")
    ada.page.get_by_label("Reason").select_option("source_retired")
    ada.check("agent-unpublish")
    ada.press("Unpublish")
    ada.sees("No version is published")
    ada.press("Access")
    ada.page.get_by_label("New owner").fill("human:bob")
    ada.press("Transfer")
    ada.sees("is done, and confirmed")
    assert platform.json("get", "agents", "assistant")["owner"] == {"type": "human", "id": "bob"}


def test_publishing_needs_no_script_and_replaces_no_agent_by_accident(platform, chromium):
    with chromium.new_context(java_script_enabled=False) as context:
        visitor = Visitor(context.new_page(), platform).sign_in()
        for version, outcome in (
            ("1.0.0", "See its steps"),
            ("2.0.0", "is that of an agent that has been published"),
        ):
            visitor.open("/console/publish")
            choose(visitor, assistant()[0])
            visitor.page.get_by_label("Id").fill("a")
            visitor.page.get_by_label("Version").fill(version)
            visitor.press("Publish")
            visitor.sees(outcome)
            eventually(lambda: has_version(platform, "a", "1.0.0"))
    assert [it["version"] for it in platform.json("get", "agent-versions")] == ["1.0.0"]


def test_a_publish_that_lacks_a_right_to_a_secret_goes_on_once_it_is_granted(platform, visit):
    platform.run("apply", "-f", "-", stdin=json.dumps({"kind": "Secret", "id": "crm_token", "value": "v"}))
    flow, nodes = assistant()
    nodes["instructions"]["template"]["length"] = {"value": "CRM_TOKEN", "load_from_db": True}
    visitor = visit(platform).sign_in()
    visitor.open("/console/publish")
    choose(visitor, flow)
    visitor.sees("crm_token")
    for owner, refusal in [
        ("", "Is required, since an agent gets its secrets"),
        ("human:ada", "human:ada may not use secrets/crm_token"),
        ("human:bob", "an agent with another owner"),
    ]:
        visitor.page.get_by_label("Owner").fill(owner)
        visitor.press("Publish")
        visitor.sees(refusal)
    platform.run("auth", "grant", "human:ada", "user", "secret:crm_token")
    visitor.page.get_by_label("Owner").fill("human:ada")
    visitor.press("Publish")
    is_active(visitor, "1.0.0")


def test_a_failed_publish_shows_its_attempts_and_its_undo(platform, visit):
    platform.run("agent", "publish", ASSISTANT, "--id", "a", "--version", "1.0.0")
    platform.run("agent", "unpublish", "a")
    model = {
        "kind": "Model",
        "id": "chat",
        "gatewayName": "chat",
        "providerId": "local",
        "desiredState": "disabled",
    }
    platform.run("apply", "-f", "-", stdin=json.dumps(model))
    visitor = visit(platform).sign_in()
    visitor.open("/console/agents/a/versions")
    visitor.press("Publish 1.0.0")
    visitor.press("Publish")
    visitor.press("See its steps")
    visitor.sees("Its steps have been undone.")
    expect(visitor.page.locator("[data-state=failed]")).to_contain_text(
        re.compile("7 attempts.*models_available")
    )
    expect(visitor.page.locator("[data-state=undone]")).to_have_count(4)
    expect(visitor.page.locator("[data-state=not_reached]")).to_have_count(6)
    visitor.check("operation")
    visitor.press("Same resource")
    expect(visitor.page.locator("tbody tr td:first-child")).to_have_text(
        ["agent.publish", "agent.unpublish", "agent.publish", "agent.create"]
    )
    visitor.check("operations")
    visitor.page.get_by_label("Resource").fill(MARKUP)
    visitor.press("Filter")
    visitor.sees("Must be <collection>/<id>.")
    expect(visitor.page.get_by_label("Resource")).to_have_value(MARKUP)


def test_an_operation_says_what_it_waits_for_and_one_behind_it_is_cancelled(
    platform, visit, tmp_path_factory
):
    platform.run("agent", "publish", ASSISTANT, "--id", "a", "--version", "1.0.0")
    visitor, address = visit(platform).sign_in(), f"127.0.0.1:{free_port()}"
    command = [PULT, "registry", "--control-plane", platform.url, "--data", "data", "--listen", address]
    token = platform.run("token", "create", "--role", "replica")
    folder = tmp_path_factory.mktemp("registry")
    with running(
        command, folder, lambda: httpx.get(f"http://{address}/readyz"), PULT_TOKEN=token
    ) as registry:
        registry.send_signal(signal.SIGSTOP)
        try:
            platform.run("agent", "unpublish", "a", "--no-wait")
            visitor.open("/console/agents/a")
            visitor.sees("Waiting for")
            expect(visitor.page.get_by_role("button", name="Cancel and undo")).to_have_count(0)
            platform.run("agent", "rollback", "a", "--version", "1.0.0", "--no-wait")
            expect(visitor.page.locator("#job h2")).to_have_text("Rollback")
            visitor.press("Cancel and undo")
        finally:
            registry.send_signal(signal.SIGCONT)
        expect(visitor.page.locator(".page-header")).to_contain_text("agent.rollbackCancelled")
        visitor.sees("Cancelled by")
