"""Chats with the real model and with an agent, in a browser."""

import socket
import subprocess

import httpx
import pytest
from playwright.sync_api import Locator, expect

from browser import MARKUP, Visitor
from services import ROOT, eventually, serving

FLOW = ROOT / "examples/flows/assistant.json"
PLATFORM = """
- {{kind: Tier, id: standard, requestsPerMinute: 600, tokensPerMinute: 2000000}}
- {{kind: Provider, id: llama, adapter: openai, endpoint: "{url}/v1", credentialFrom: {{env: LLAMA_KEY}}}}
- {{kind: Provider, id: gone, adapter: openai, endpoint: "{url}/v1"}}
- {{kind: Provider, id: echo, adapter: echo}}
- {{kind: Model, id: smol, gatewayName: team/smol, providerId: llama, price: {{input: 1000000, output: 2000000}}}}
- {{kind: Model, id: broken, gatewayName: broken, providerId: gone}}
- {{kind: Model, id: chat, gatewayName: chat, providerId: echo, price: {{input: 1000000, output: 1000000}}}}
- {{kind: Route, id: any, gatewayName: any, targets: [{{modelId: chat}}]}}
- {{kind: AgentPublicationPolicy, desiredState: enabled, tierId: standard, modelIds: [chat, smol]}}
"""


@pytest.fixture(scope="module")
def platform(upstream, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("playground")) as server:
        server.run("apply", "-f", "-", stdin=PLATFORM.format(url=upstream.url), LLAMA_KEY=upstream.key)
        server.run("agent", "publish", FLOW, "--id", "assistant", "--version", "1.0.0")
        yield server


def say(visitor: Visitor, text: str) -> Locator:
    """Gives the answer's turn."""
    answers = visitor.page.locator(".answered")
    expect(visitor.page.get_by_role("button", name="Send")).to_be_visible()
    before = answers.count()
    visitor.page.get_by_label("Message").fill(text)
    visitor.page.keyboard.press("Enter")
    return answers.nth(before)


def test_a_chat_with_the_real_model_shows_what_pult_recorded(platform, visit):
    visitor = visit(platform).sign_in()
    page = visitor.page
    visitor.open("/console/playground?model=smol")
    say(visitor, "Hello")
    visitor.sees("A model needs a key")
    visitor.check("playground-empty")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Using the key")).to_be_visible()
    page.get_by_label("System prompt").fill("Be brief.")
    first = say(visitor, "What is the capital of France?")
    expect(first).to_contain_text("See the record")
    [record] = platform.json("activity", "--model", "smol")["items"]
    tokens_in, tokens_out = record["inputTokens"], record["outputTokens"]
    expect(first).to_contain_text(
        f"Tokens{tokens_in} in, {tokens_out} outCost{tokens_in + 2 * tokens_out}.00"
    )

    with page.expect_request("**/v1/chat/completions") as sent:
        second = say(visitor, "And of Italy?")
    said = [
        "Be brief.",
        "What is the capital of France?",
        first.locator(".said").text_content(),
        "And of Italy?",
    ]
    assert [message["content"] for message in sent.value.post_data_json["messages"]] == said
    expect(second).to_contain_text("See the record")
    visitor.check("playground")

    # The key outlasts a reload, and not the session.
    page.get_by_label("Model or agent").select_option("model:any")
    page.reload()
    answer = say(visitor, MARKUP)
    expect(answer.locator(".said")).to_have_text(MARKUP)
    expect(answer).to_contain_text("The route chose chat.")
    assert page.locator("#injected").count() == 0
    assert [key["name"] for key in platform.json("get", "keys")].count("Playground") == 1
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/sign-in")
    assert page.evaluate("sessionStorage.length") == 0


def test_a_pasted_key_errors_in_place_and_stopping(platform, visit):
    key = platform.create_key("--model", "broken", "--model", "smol")
    visitor = visit(platform).sign_in()
    page = visitor.page
    visitor.expected_statuses |= {401, 502}
    visitor.open("/console/playground?model=broken")
    page.get_by_label("Paste a key").fill(MARKUP)
    visitor.press("Use")
    expect(page.get_by_role("alert")).to_contain_text("key")
    page.get_by_label("Paste a key").fill(key["oneTimeSecret"])
    visitor.press("Use")
    expect(page.get_by_text("Using the key")).to_be_visible()
    expect(say(visitor, "Hello").get_by_role("alert")).to_contain_text("credential")
    expect(page.get_by_label("Message")).to_have_value("Hello")
    visitor.check("playground-error")

    # The click comes from within the page, so that a quick model cannot finish first.
    page.get_by_label("Model or agent").select_option("model:team/smol")
    page.evaluate("""new MutationObserver((_, observer) => {
        if (!document.querySelector('.answered .said')?.textContent) return;
        observer.disconnect();
        document.getElementById('stop').click();
    }).observe(document.getElementById('turns'), {childList: true, subtree: true})""")
    expect(say(visitor, "Tell me a long story.")).to_contain_text("You stopped it.")

    def is_cancelled():
        assert platform.json("activity", "--key", key["id"], "--outcome", "cancelled")["items"]

    eventually(is_cancelled)
    platform.run("key", "revoke", key["id"])
    say(visitor, "Go on.")
    visitor.sees("That key no longer works.")
    expect(page.get_by_label("Paste a key")).to_be_visible()


def test_an_admin_of_a_namespace_gets_a_key_for_the_chosen_model_alone(platform, visit):
    platform.run("apply", "-f", "-", stdin="{kind: Namespace, id: team, modelIds: [chat]}")
    visitor = visit(platform).sign_in(
        platform.run("token", "create", "--role", "admin", "--namespace", "team")
    )
    visitor.open("/console/playground?model=smol")
    visitor.press("Use a temporary key")
    expect(visitor.page.get_by_role("alert")).to_contain_text("namespace")
    visitor.page.get_by_label("Model or agent").select_option("model:chat")
    visitor.press("Use a temporary key")
    expect(visitor.page.get_by_text("Using the key")).to_be_visible()
    expect(say(visitor, "one two")).to_contain_text("Tokens2 in, 2 outCost4.00")


def test_the_snippet_of_a_key_for_an_agent_works(platform, visit):
    platform.run("agent", "publish", FLOW, "--id", "other", "--version", "1.0.0")
    visitor = visit(platform).sign_in()
    visitor.open(f"/console/keys/{platform.create_key('--agent', 'other')['id']}/rotate")
    visitor.press("Rotate the key")
    snippet = visitor.page.get_by_role("group", name="curl for the agent").inner_text()
    assert "TASK_STATE_COMPLETED" in subprocess.check_output(["sh", "-c", snippet], text=True, timeout=60)


def test_a_chat_with_an_agent_keeps_its_context_and_can_be_stopped(platform, visit):
    visitor = visit(platform).sign_in()
    visitor.open("/console/playground?agent=assistant")
    expect(visitor.page.get_by_label("Paste a key")).to_be_hidden()
    for text in MARKUP, "What did I say?":
        answer = say(visitor, text)
        expect(answer.locator(".said")).to_contain_text(text)
        expect(answer).to_contain_text("From the 1 model call")
    record = platform.json("activity", "--agent", "assistant", "--type", "llm")["items"][0]
    expect(answer).to_contain_text(
        f"{record['inputTokens']} in, {record['outputTokens']} outCost{record['cost']:.2f}"
    )
    visitor.check("playground-agent")

    # A provider that never answers keeps the task running until it is cancelled.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        platform.run(
            "apply", "-f", "-", stdin=f"{{kind: Provider, id: echo, adapter: openai, endpoint: '{address}'}}"
        )
        answer = say(visitor, "Are you there?")
        with silent.accept()[0]:
            platform.run("apply", "-f", "-", stdin="{kind: Provider, id: echo, adapter: echo}")
            with visitor.page.expect_response("**/playground/cancel"):
                visitor.press("Stop")
    expect(answer).to_contain_text("You stopped it.")

    [cookie] = visitor.page.context.cookies()
    call = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}
    headers = {"authorization": f"Bearer {cookie['value']}"}
    listed = httpx.post(f"{platform.url}/agent-registry/agents/assistant", json=call, headers=headers).json()
    tasks = listed["result"]["tasks"]
    states = [task["status"]["state"].removeprefix("TASK_STATE_") for task in tasks]
    assert states == ["CANCELED", "COMPLETED", "COMPLETED"]
    assert len({task["contextId"] for task in tasks}) == 1


def test_signing_out_in_another_tab_drops_the_key(platform, visit):
    visitor = visit(platform).sign_in()
    visitor.open("/console/playground?model=chat")
    visitor.press("Use a temporary key")
    visitor.sees("Using the key")
    other = visitor.page.context.new_page()
    other.goto(platform.url)
    other.get_by_role("button", name="Sign out").click()
    expect(visitor.page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert visitor.page.evaluate("sessionStorage.length") == 0
