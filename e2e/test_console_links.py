"""Every page that links lead to, for each kind of visitor."""

import contextlib
import gzip
import json
import re
import subprocess
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urldefrag, urljoin, urlsplit

import httpx
import pytest

from browser import MARKUP
from services import ENVIRONMENT, PULT, ROOT, eventually, serving

HEAVIEST = 200_000
ADA = {"type": "human", "id": "ada"}
OFFER = {"desiredState": "enabled", "tierId": "t", "modelIds": ["m"]}
PLATFORM = [
    {"kind": "Tier", "id": "t", "displayName": MARKUP, "requestsPerMinute": 600, "tokensPerMinute": 9999},
    {"kind": "Provider", "id": "p", "displayName": MARKUP, "adapter": "echo"},
    {"kind": "Model", "id": "m", "gatewayName": MARKUP, "providerId": "p", "price": {"input": 1}},
    {"kind": "Route", "id": "r", "gatewayName": f"r{MARKUP}", "targets": [{"modelId": "m"}]},
    {"kind": "Namespace", "id": "team"},
    {"kind": "AgentPublicationPolicy"} | OFFER,
    {"kind": "KeyIssuancePolicy"} | OFFER,
    {"kind": "Secret", "id": "s", "value": "v", "description": MARKUP},
    {"kind": "Agent", "id": "a", "displayName": MARKUP, "description": MARKUP, "owner": ADA},
    {"kind": "Offboarding", "id": "o", "subject": {"type": "human", "id": f"o{MARKUP}"}},
    {"kind": "Network", "id": "n", "name": MARKUP},
    {"kind": "Machine", "id": "g", "name": MARKUP, "role": MARKUP, "column": "c", "labels": {"site": "ams"}},
    {"kind": "Nic", "id": "g.eth0", "machineId": "g", "networkId": "n"},
    {"kind": "Disk", "id": "g.data", "machineId": "g", "mountpoint": f"/{MARKUP}"},
    {"kind": "Hop", "id": "g"},
    {"kind": "ConfigRule", "id": "c", "path": "/note", "template": MARKUP},
]
VISITORS = {
    "admin": ["--role", "admin"],
    "admin of a namespace": ["--role", "admin", "--namespace", "team"],
    "publisher": ["--role", "user", "--subject", "human:ada", "--group", "authors"],
    "invoker": ["--role", "user", "--subject", f"human:{MARKUP}"],
    "reader": ["--role", "user", "--subject", "human:eve", "--group", "readers"],
}


class Links(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.pages, self.assets = [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        assert "onerror" not in found and found.get("id") != "injected", self.get_starttag_text()
        if address := found.get("href") or found.get("src"):
            (self.pages if tag == "a" else self.assets).append(address)


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    with serving(folder) as server, contextlib.ExitStack() as nodes:
        server.run("apply", "-f", "-", stdin=json.dumps(PLATFORM))
        command = [PULT, "node", "--control-plane", server.url, "--data", folder / "node", "--root", folder]
        variables = ENVIRONMENT | {"PULT_TOKEN": server.run("machine", "token", "g")}
        nodes.callback(nodes.enter_context(subprocess.Popen(command, env=variables)).terminate)
        server.run("configure", "g")
        server.run("job", "run", "--machine", "g", "--", "echo", MARKUP)
        for version in "1.0.0", "1.1.0":
            server.run(
                "agent", "publish", ROOT / "examples/flows/assistant.json", "--id", "a", "--version", version
            )
        server.run("auth", "grant", "group:authors", "publisher")
        server.run("auth", "grant", f"human:{MARKUP}", "invoker", "agent:a")
        for relation in "usage_reader", "activity_reader", "auditor":
            server.run("auth", "grant", "group:readers", relation)
        for namespace in "default", "team":
            grants = "--owner", f"human:{MARKUP}", "--tier", "t", "--model", "m", "--label", "team=search"
            key = server.run("key", "create", MARKUP, *grants, "--namespace", namespace)
            chat = {"model": MARKUP, "messages": [{"role": "user", "content": "Hello"}]}
            headers = {"authorization": f"Bearer {key}"}
            httpx.post(f"{server.url}/v1/chat/completions", json=chat, headers=headers).raise_for_status()

        def is_counted():
            assert server.json("usage")["items"]

        eventually(is_counted)
        yield server


def shape(url):
    """Pages that differ only in a generated id, or in a parameter's value, are alike."""
    parts = urlsplit(url)
    return re.sub("[0-9a-f]{16,}", "", parts.path), *sorted(name for name, _ in parse_qsl(parts.query))[:3]


@pytest.mark.parametrize("role", VISITORS)
def test_each_link_leads_to_a_light_page_that_its_visitor_may_see(platform, role):
    token = platform.run("token", "create", *VISITORS[role])
    with httpx.Client(base_url=platform.url, follow_redirects=True) as visitor:
        visitor.post("/console/sign-in", data={"token": token}).raise_for_status()
        waiting, seen, faults, weights = [("/", "")], {shape("/")}, [], {}
        while waiting:
            address, source = waiting.pop()
            page = visitor.get(address)
            if page.status_code != 200:
                faults.append(f"{source} links to {address}, which is {page.status_code}")
            if not page.headers["content-type"].startswith("text/html"):
                continue
            links = Links(page.text)
            for asset in set(links.assets) - set(weights):
                weights[asset] = len(gzip.compress(visitor.get(asset).raise_for_status().content))
            # The console sends nothing compressed, so a page's own size counts in full.
            weight = len(page.content) + sum(weights[asset] for asset in set(links.assets))
            if weight > HEAVIEST:
                faults.append(f"{address} weighs {weight}")
            for link in (urldefrag(urljoin(address, link)).url for link in links.pages):
                assert link.startswith("/"), f"{address} links to {link}"
                if shape(link) not in seen and not link.startswith("/control-plane"):
                    seen.add(shape(link))
                    waiting.append((link, address))
    assert not faults, "\n".join(faults)
    assert len(seen) > 8
    refusals = platform.json("audit", "--outcome", "refused")
    assert refusals == [], "the console asked for what its visitor may not have"
