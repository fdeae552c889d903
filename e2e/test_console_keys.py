"""The first run, a key's life, and self-service, in a browser."""

import functools
import json
import os
import signal
import subprocess
import sys
from http.server import SimpleHTTPRequestHandler

import httpx
import pytest
from playwright.sync_api import expect

import stand_in
from browser import MARKUP, Visitor
from identity import providing
from services import PULT, Server, free_port, running, serving

ECHO = """
- {kind: Tier, id: standard, requestsPerMinute: 600, tokensPerMinute: 200000}
- {kind: Provider, id: echo, adapter: echo}
- {kind: Model, id: chat, gatewayName: team/chat, providerId: echo, price: {input: 2000, output: 10000}}
- {kind: Model, id: other, gatewayName: other, providerId: echo}
"""
POLICY = """
{kind: KeyIssuancePolicy, desiredState: enabled, tierId: standard, modelIds: [chat, other],
  maxKeysPerOwner: 2, maxLifetimeSeconds: 2592000}
"""


def shown(visitor: Visitor, name: str) -> str:
    return visitor.page.get_by_role("group", name=name, exact=True).inner_text()


def status(url: str, secret: str, model: str = "team/chat") -> int:
    body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
    headers = {"authorization": f"Bearer {secret}"}
    return httpx.post(f"{url}/v1/chat/completions", headers=headers, json=body).status_code


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def inventory(server: Server) -> list[int]:
    return [len(server.json("get", kind)) for kind in ("providers", "models", "tiers", "keys")]


def test_the_first_run_ends_in_calls_that_work_and_can_be_repeated(fresh, upstream, visit):
    visitor = visit(fresh).sign_in()
    page = visitor.page

    def connect(name, address, secret):
        page.get_by_label("Name").fill(name)
        page.get_by_label("Address").fill(address)
        page.get_by_label("API key").fill(secret)
        visitor.press("Connect")

    visitor.open("/console/start")
    expect(page.get_by_label("Address")).to_have_value("https://api.openai.com/v1")
    visitor.check("start")
    page.get_by_role("link", name="Your own server").click()
    expect(page.get_by_label("Address")).to_have_value("")
    connect(MARKUP, MARKUP, MARKUP)
    expect(page.get_by_label("Name")).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("Address")).to_have_value(MARKUP)

    connect("local", f"{upstream.url}/nowhere", "wrong")
    visitor.sees("Cannot list the models of providers/local")
    visitor.check("start-failure")
    page.get_by_label("Address").fill(f"{upstream.url}/v1")
    page.get_by_label("API key").fill(upstream.key)
    visitor.press("Save and try again")
    expect(page.get_by_role("checkbox").first).to_be_checked()
    visitor.check("start-models")
    # The provider is off while it has the new address and the old credential.
    latest = fresh.json("audit", "--resource", "providers/local")[:3]
    assert [entry["after"]["desiredState"] for entry in latest] == ["enabled", "disabled", "disabled"]
    visitor.press("Add the models")
    visitor.sees("There is no tier yet")
    page.get_by_label("Name").fill(MARKUP)
    visitor.press("Make the key")
    assert '"completion_tokens"' in output_of("sh", "-c", shown(visitor, "curl"))
    assert output_of(sys.executable, "-c", shown(visitor, "Python")).strip()
    secret = shown(visitor, "Secret")
    visitor.check("start-done")
    assert inventory(fresh) == [1, 1, 1, 1]

    visitor.open("/console/start?preset=local")
    connect("local", f"{upstream.url}/elsewhere", "")
    visitor.sees("There is a provider local with other settings")
    connect("local", f"{upstream.url}/v1", "a slip")
    visitor.sees("keeps its stored API key")
    visitor.press("Add the models")
    visitor.check("start-key")
    visitor.press("Add the models to it")
    visitor.sees("cannot be shown again")
    assert '"completion_tokens"' in output_of("sh", "-c", shown(visitor, "curl").replace("YOUR_KEY", secret))
    assert inventory(fresh) == [1, 1, 1, 1]


def test_a_typed_name_stays_text_in_the_page_the_shell_and_python(fresh, visit):
    visitor = visit(fresh).sign_in()
    visitor.open("/console/start?preset=echo")
    visitor.press("Connect")
    visitor.sees("Choose models of echo")
    for box in visitor.page.get_by_role("checkbox").all():
        box.uncheck()
    visitor.press("Add the models")
    visitor.sees("Choose or type at least one model")
    name = MARKUP + "$(false)`false`\\!é"
    visitor.page.get_by_label("model name").fill(name)
    visitor.press("Add the models")
    visitor.press("Make the key")
    assert "Say hello in five words." in output_of("sh", "-c", shown(visitor, "curl"))
    assert output_of(sys.executable, "-c", shown(visitor, "Python")) == "Say hello in five words.\n"
    assert [model["gatewayName"] for model in fresh.json("get", "models")] == [name]
    assert visitor.page.locator("#injected").count() == 0

    visitor.page.reload()
    visitor.sees("cannot be shown again")
    assert "cpk_" not in visitor.page.content() and inventory(fresh) == [1, 1, 1, 1]


def test_a_long_list_is_searched_and_a_taken_name_gets_the_providers(fresh, visit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("provider")
    names = ["other", *(f"model-{number:03}" for number in range(300))]
    (folder / "v1").mkdir()
    (folder / "v1/models").write_text(json.dumps({"data": [{"id": name} for name in names]}))
    visitor = visit(fresh).sign_in()
    with stand_in.listening(functools.partial(SimpleHTTPRequestHandler, directory=folder)) as listing:
        provider = f"- {{kind: Provider, id: many, adapter: openai, endpoint: '{listing.url}'}}"
        fresh.run("apply", "-f", "-", stdin=ECHO + provider)
        visitor.open("/console/start?provider=many")
        visitor.sees("These are the first 200 of 301.")
        visitor.page.get_by_label("Search 301 models").fill("OTH")
        visitor.press("Search")
        expect(visitor.page.get_by_label("other", exact=True)).to_be_checked()
    visitor.press("Add the models")
    visitor.press("Make the key")
    assert '"model":"many/other"' in shown(visitor, "curl")


@pytest.fixture
def edge(fresh, tmp_path_factory):
    """A second gateway: its address and its process."""
    address, folder = f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("edge")
    command = [PULT, "gateway", "--control-plane", fresh.url, "--data", folder / "data", "--listen", address]
    token, url = fresh.run("token", "create", "--role", "replica"), f"http://{address}"
    command += ["--name", "edge"]
    with running(command, folder, lambda: httpx.get(f"{url}/readyz"), PULT_TOKEN=token) as process:
        yield url, process.pid
        os.kill(process.pid, signal.SIGCONT)


def test_a_revocation_shows_each_replica_and_is_done_only_after_the_last(fresh, edge, visit):
    url, pid = edge
    fresh.run("apply", "-f", "-", stdin=ECHO)
    key = fresh.json(
        "key", "create", MARKUP, "--owner", "service:e2e", "--tier", "standard", "--model", "chat"
    )
    visitor = visit(fresh).sign_in()
    page, secrets = visitor.page, [key["oneTimeSecret"]]
    visitor.open(f"/console/keys/{key['id']}")
    visitor.sees(key["hint"])
    visitor.check("key")
    for grace, expected in [("In an hour", [200, 200]), ("At once", [401, 401, 200])]:
        visitor.press("Rotate")
        page.get_by_label("The old secret stops working").select_option(label=grace)
        visitor.press("Rotate the key")
        secrets.append(shown(visitor, "Secret"))
        assert [status(url, secret) for secret in secrets] == expected
        visitor.press("Go to the key")

    visitor.press("Revoke")
    visitor.check("key-revoke")
    os.kill(pid, signal.SIGSTOP)
    visitor.press("Revoke the key")
    rows = page.get_by_role("region", name="Confirmations").locator("tbody tr")
    expect(rows).to_have_text(
        ["edgeGatewayWaiting", "local-gatewayGatewayConfirmed", "local-registryRegistryConfirmed"]
    )
    visitor.sees("2 of 3 replicas have confirmed.")
    visitor.sees("until the replica returns")
    visitor.check("key-revoking")
    assert "Revoked everywhere" not in page.content() and status(fresh.url, secrets[-1]) == 401

    page.evaluate("window.isSamePage = true")
    os.kill(pid, signal.SIGCONT)
    visitor.sees("Revoked everywhere.")
    assert status(url, secrets[-1]) == 401 and page.evaluate("window.isSamePage")
    expect(rows.first).to_have_text("edgeGatewayConfirmed")


def test_a_plain_user_signs_in_by_oidc_and_serves_themselves(tmp_path, visit):
    port = free_port()
    with (
        providing(redirect_uri=f"http://127.0.0.1:{port}/console/sign-in/callback") as provider,
        serving(tmp_path, *provider.settings(), port=port) as server,
    ):
        server.run("apply", "-f", "-", stdin=ECHO)
        visitor = visit(server)
        page = visitor.page
        visitor.hosts.append(provider.state.url)
        visitor.open("/console/my-keys")
        visitor.press("Continue with single sign-on")
        page.get_by_label("Name").fill("ada")
        page.get_by_role("button", name="Sign in").click()
        visitor.sees("Self-service is off")
        expect(page.locator(".who")).to_have_text("adaMember")
        visitor.check("my-keys-off")

        server.run("apply", "-f", "-", stdin=POLICY)
        visitor.sees("2 more, of 2")
        visitor.press("New key")
        page.get_by_label("Name").fill(MARKUP)
        for box in page.get_by_role("checkbox").all():
            box.uncheck()
        visitor.press("Make the key")
        visitor.sees("Choose at least one model")
        visitor.check("my-keys-new")
        page.get_by_label("team/chat").check()
        page.get_by_label("Expires").select_option(label="In a week")
        visitor.press("Make the key")
        first = shown(visitor, "Secret")
        assert "five words" in output_of("sh", "-c", shown(visitor, "curl"))
        assert status(server.url, first, "other") == 404
        visitor.check("key-secret")

        visitor.open("/console/playground?model=chat")
        visitor.press("Use a temporary key")
        expect(page.get_by_text("Using the key")).to_be_visible()
        page.get_by_label("Message").fill("one two three")
        visitor.press("Send")
        expect(page.locator(".answer-figures")).to_contain_text("Tokens3 in, 3 outCost0.036")

        visitor.open("/console/my-keys")
        visitor.sees("Revoke one to make another")
        visitor.check("my-keys")
        visitor.press(f"Rotate {MARKUP}")
        visitor.press("Rotate the key")
        second = shown(visitor, "Secret")
        assert [status(server.url, secret) for secret in (first, second)] == [401, 200]
        visitor.press("Go to the key")
        visitor.press("Revoke")
        visitor.press("Revoke the key")
        visitor.sees("Revoked everywhere.")
        assert status(server.url, second) == 401
        visitor.check("my-key-revoked")
        assert server.json("audit", "--outcome", "refused") == []
        page.close()
