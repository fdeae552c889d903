"""Published agents that reach the outside, which is a few stand-ins on loopback."""

import contextlib
import json
import secrets
import subprocess
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

import httpx
import pytest

import mocks
import stand_in
from services import ROOT, Server, free_port, installed, running, serving

# In a container, lfx takes 127.0.0.1 for the container's host.
HOST = "127.0.0.2"
PEERS = ROOT / "e2e/outside_peers.py"
OWNER = "human:ada"
TOKEN = secrets.token_hex(12)

PAGE = """<!DOCTYPE html>
<html lang="en">
  <head>
    <title>Tides &amp; moons</title>
    <meta name="description" content="Why the sea rises"><style>p { margin: 0 }</style>
    <script>let tag = "<p>";</script>
  </head>
  <body>


    <h1>Tides</h1>  <p>The moon <b>pulls</b>\tthe sea&nbsp;— twice a day.<br>Café 潮
    </p><!-- unseen --><pre>  high\n\n\n  low</pre><noscript><p>No script</p></noscript>
    <ul>
      <li><a href="/long">More</a></li>
    </ul>
  </body>
</html>
"""
ITEM = """<item><title>Tide {0} &amp; more</title><link>https://news.example/{0}</link>
<pubDate>Mon, 05 Jan 2026</pubDate><description>&lt;a&gt;High&lt;/a&gt; water {0}</description></item>"""


class Handler(stand_in.Handler):
    """A site, both search engines, and a model that makes the tool calls which the user lists."""

    def do_GET(self) -> None:
        site, path = self.server.url, urlsplit(self.path).path
        self.server.requests.append(self.path)
        if path == "/away":
            return self.reply(b"", status=302, Location=self.path.partition("?")[2])
        hits = [
            f'<div class="result"><h2><a class="result__a" href="//search.example/l/?uddg={link}">About '
            f'<b>tides</b></a></h2><a class="result__snippet">They rise</a></div>'
            for link in (quote(site + page, safe="") for page in ("/page", "/long"))
        ]
        kind, text = {
            "/page": ("text/html; charset=utf-8", PAGE),
            "/long": ("text/html", "<p>" + "wave " * 600),
            "/short": ("text/plain", "ok"),
            "/plain": ("text/plain", "  it's é\n"),
            "/json": ("application/json", '{"level": 1.5, "name": "é", "rising": [true, null]}'),
            "/echo": ("application/json", json.dumps({"key": self.headers["X-Key"]})),
            "/html/": ("text/html", "" if "nothing" in self.path else "".join(hits)),
            "/rss/search": ("text/xml", f"<rss>{''.join(map(ITEM.format, range(7)))}</rss>"),
            "/feed": ("text/xml", "<rss><item><title>T</title><link>l</link></item></rss>"),
            "/no-items": ("text/xml", "<rss/>"),
            "/v1/models": ("application/json", '{"data": [{"id": "theirs"}]}'),
        }[path]
        self.reply(text, kind)

    def do_POST(self) -> None:
        body = json.loads(self.body())
        self.server.chats.append(body)
        last = body["messages"][-1]
        delta, reason = {"content": "done"}, "stop"
        if last["role"] == "user":
            calls = [{"name": name, "arguments": json.dumps(it)} for name, it in json.loads(last["content"])]
            calls = [
                {"index": n, "id": f"c{n}", "type": "function", "function": it} for n, it in enumerate(calls)
            ]
            delta, reason = {"tool_calls": calls}, "tool_calls"
        choice = {"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": reason}
        answer = mocks.events([{"id": "1", "model": "theirs", "choices": [choice]}], "data: [DONE]\n\n")
        self.reply(answer.body, answer.content_type)


@contextlib.contextmanager
def hosting() -> Iterator[Any]:
    with stand_in.listening(Handler, HOST) as site:
        site.requests, site.chats = [], []
        yield site


@pytest.fixture(scope="module")
def site():
    with hosting() as site:
        yield site


@pytest.fixture(scope="module")
def model():
    with hosting() as model:
        yield model


@pytest.fixture(scope="module")
def python():
    return installed("lfx-env") / "bin/python"


@pytest.fixture(scope="module")
def mcp(python, tmp_path_factory):
    """The URL of an official server for each way of answering."""
    urls = {}
    with contextlib.ExitStack() as stack:
        for answers in "sse", "json":
            port = free_port()
            urls[answers] = url = f"http://{HOST}:{port}/mcp"

            def ready(url=url):
                return httpx.Response(200 if httpx.options(url).status_code < 500 else 503)

            command = [python, PEERS, "mcp", str(port), answers]
            stack.enter_context(running(command, tmp_path_factory.mktemp("mcp"), ready))
        yield urls


@pytest.fixture(scope="module")
def server(model, mcp, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with serving(folder) as server:
        documents = [
            {"kind": "Tier", "id": "standard", "requestsPerMinute": 600, "tokensPerMinute": 2000000},
            {"kind": "Provider", "id": "mock", "adapter": "openai", "endpoint": f"{model.url}/v1"},
            {
                "kind": "Model",
                "id": "chat",
                "gatewayName": "chat",
                "providerId": "mock",
                "upstreamModel": "theirs",
            },
        ]
        for id, value in {"site_token": TOKEN, "mcp_sse": mcp["sse"], "mcp_json": mcp["json"]}.items():
            grant = {"resource": f"secret:{id}", "relation": "user", "subject": OWNER}
            documents += [
                {"kind": "Secret", "id": id, "value": value},
                {"kind": "Relationship", "id": id} | grant,
            ]
        server.run("apply", "-f", "-", stdin=json.dumps(documents))
        yield server
    assert all(TOKEN not in log.read_text() for log in folder.rglob("*.log"))
    assert TOKEN not in json.dumps(model.chats)


def flow(nodes: dict[str, dict[str, Any]], edges: list[str]) -> dict[str, Any]:
    """A node's id is its component, and an edge is `source.output target.field`."""

    def node(id: str, fields: dict[str, Any]) -> dict[str, Any]:
        template = {name: {"value": value} for name, value in fields.items()}
        return {"id": id, "data": {"type": id, "node": {"template": template}}}

    def edge(source: str, output: str, target: str, field: str) -> dict[str, Any]:
        ends = {
            "sourceHandle": {"id": source, "name": output},
            "targetHandle": {"id": target, "fieldName": field},
        }
        return {"data": ends}

    nodes = {"ChatInput": {}, "ChatOutput": {}} | nodes
    data = {
        "nodes": [node(*it) for it in nodes.items()],
        "edges": [edge(*it.replace(".", " ").split()) for it in edges],
    }
    return {"name": "Outside", "description": "Looks things up.", "data": data}


def agent_with(**tools: dict[str, Any]) -> dict[str, Any]:
    edges = ["ChatInput.message Agent.input_value", "Agent.response ChatOutput.input_value"]
    agent = {"add_current_date_tool": False, "add_calculator_tool": False, "n_messages": 0}
    return flow({"Agent": agent} | tools, edges + [f"{id}.component_as_tool Agent.tools" for id in tools])


def mcp_node(variable: str) -> dict[str, Any]:
    config = {"url": variable, "headers": {"Authorization": "Bearer {{SITE_TOKEN}}"}}
    return {"mcp_server": {"name": "sums", "config": config}}


def publish(server: Server, id: str, flow: dict[str, Any], allowed: list[str], search_url: str) -> None:
    policy = {"kind": "AgentPublicationPolicy", "desiredState": "enabled", "tierId": "standard"}
    policy |= {"modelIds": ["chat"], "allowedHosts": allowed, "searchUrl": search_url}
    server.run("apply", "-f", "-", stdin=json.dumps(policy))
    path = server.data.parent / f"{id}.json"
    path.write_text(json.dumps(flow))
    server.run("agent", "publish", path, "--id", id, "--version", "1.0.0", "--owner", OWNER)


def use_tools(server: Server, model: Any, id: str, calls: list[Any]) -> list[str]:
    """What the model reads as the results of these calls."""
    assert server.run("agent", "call", id, json.dumps(calls)) == "done"
    return [message["content"] for message in model.chats[-1]["messages"] if message["role"] == "tool"]


def test_a_model_sees_the_same_tools_and_results_as_under_lfx(server, site, model, mcp, python, tmp_path):
    calls = [
        *(("fetch_content", {"urls": [site.url + path]}) for path in ("/page", "/short", "/plain")),
        ("fetch_content", {"urls": [f"{site.url}/page", f"{site.url}/long", f"{site.url}/page"]}),
        ("fetch_content", {"urls": []}),
        ("perform_search", {"query": "high tides"}),
        ("perform_search", {"query": "nothing"}),
        ("perform_search", {"query": " "}),
        ("perform_search", {"search_mode": "News", "query": "high tides"}),
        *(
            ("perform_search", {"search_mode": "RSS", "query": site.url + it})
            for it in ("/feed", "/no-items")
        ),
        *(("make_api_request", {"url_input": site.url + path}) for path in ("/json", "/plain")),
        ("add", {"a": 40}),
        ("greet", {"first_name": "Ada", "tags": ["x", "y"]}),
    ]
    order = json.dumps({"site": site.url, "mcp": mcp["sse"], "calls": calls})
    variables = {"DO_NOT_TRACK": "true", "LANGFLOW_SSRF_ALLOWED_HOSTS": HOST, "HOME": str(tmp_path)}
    site.requests.clear()
    subprocess.run(
        [python, PEERS, "lfx"], input=order, text=True, cwd=tmp_path, env=variables, check=True, timeout=150
    )
    lfx, lfx_requests = json.loads((tmp_path / "answer.json").read_text()), sorted(site.requests)

    tools = {id: {"tools_metadata": metadata} for id, metadata in lfx["metadata"].items()}
    publish(server, "all", agent_with(**tools, MCPTools=mcp_node("MCP_SSE")), [HOST], site.url)
    site.requests.clear()
    results = use_tools(server, model, "all", calls)
    assert model.chats[-1]["tools"] == lfx["tools"]
    for call, ours, theirs in zip(calls, results, lfx["results"], strict=True):
        # pult marks a failure as one, and lfx does not.
        assert ours.removeprefix("Error: ") == theirs, call
    assert sorted(site.requests) == lfx_requests


def test_a_secret_reaches_the_server_and_not_the_model(server, site, model):
    headers = [{"key": "X-Key", "value": "{{SITE_TOKEN}}"}]
    tools = agent_with(
        APIRequest={"headers": headers, "url_input": "SITE_URL"}, MCPTools=mcp_node("MCP_JSON")
    )
    [request] = [node["data"] for node in tools["data"]["nodes"] if node["id"] == "APIRequest"]
    request["node"]["template"]["url_input"]["load_from_db"] = True
    grant = {"resource": "secret:site_url", "relation": "user", "subject": OWNER}
    documents = [
        {"kind": "Secret", "id": "site_url", "value": f"{site.url}/home"},
        {"kind": "Relationship", "id": "site_url"} | grant,
    ]
    server.run("apply", "-f", "-", stdin=json.dumps(documents))
    publish(server, "keyed", tools, [HOST], site.url)
    calls = [("make_api_request", {"url_input": f"{site.url}/echo"}), ("whoami", {}), ("add", {"a": "x"})]
    echo, whoami, invalid = use_tools(server, model, "keyed", calls)
    assert json.loads(echo)["result"] == {"key": "[secret]"}
    assert whoami == "Bearer [secret]"
    assert "MCP tool 'add' failed" in invalid


def test_a_model_cannot_take_a_secret_away_from_the_nodes_own_url(server, site, model):
    headers = [{"key": "X-Key", "value": "{{SITE_TOKEN}}"}]
    tools = agent_with(
        APIRequest={"headers": headers, "url_input": "https://api.example"},
        URLComponent={"headers": headers, "urls": ["https://api.example"]},
    )
    publish(server, "homely", tools, [site.host], site.url)
    site.requests.clear()
    echo = f"{site.url}/echo"
    calls = [("make_api_request", {"url_input": echo}), ("fetch_content", {"urls": [echo]})]
    assert ["carries a secret" in it for it in use_tools(server, model, "homely", calls)] == [True, True]
    assert site.requests == []


@pytest.mark.parametrize(
    ("component", "field", "output", "settings", "text", "expected"),
    [
        ("URLComponent", "urls", "raw_results", {"max_depth": 2}, "{site}/page", "wave wave"),
        ("UnifiedWebSearch", "query", "results", {"search_mode": "News"}, "tides", "https://news.example/4"),
        ("APIRequest", "url_input", "data", {}, "{site}/json", '"level": 1.5'),
        ("MCPTools", "a", "response", mcp_node("MCP_SSE") | {"tool": "add", "a": "", "b": 2}, "40", "42"),
    ],
)
def test_each_runs_as_a_node(server, site, component, field, output, settings, text, expected):
    edges = [f"ChatInput.message {component}.{field}", f"{component}.{output} ChatOutput.input_value"]
    publish(server, component.lower(), flow({component: settings}, edges), [HOST], site.url)
    assert expected in server.run("agent", "call", component.lower(), text.format(site=site.url))


def test_the_policy_refuses_what_it_does_not_list(server, site, model):
    with hosting() as other:
        tools = agent_with(URLComponent={}, UnifiedWebSearch={}, APIRequest={"follow_redirects": True})
        publish(server, "fenced", tools, [site.host], other.url)
        calls = [("perform_search", {"query": "tides"})]
        for url in f"{other.url}/page", f"{site.url}/away?{other.url}/page":
            calls += [("fetch_content", {"urls": [url]}), ("make_api_request", {"url_input": url})]
        assert ["allowedHosts" in it for it in use_tools(server, model, "fenced", calls)] == [True] * 5
        assert other.requests == []

    publish(server, "closed", agent_with(MCPTools=mcp_node("MCP_SSE")), [], site.url)
    refusal = server.attempt("agent", "call", "closed", "[]")
    assert refusal.returncode == 1 and "allowedHosts" in refusal.stderr and HOST not in refusal.stderr
