"""Flows on lfx, behind the same gates, key and route as native ones, and `pult agent check`."""

import codecs
import contextlib
import copy
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import types
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import pytest

import stand_in
from services import FLOWS, ROOT, Server, eventually, installed, run_pult, serving

RAG = FLOWS / "vector-store-rag.json"
BRIDGE = ROOT / "crates/pult-flow/src/workload/lfx"
SECRET = "answer in the manner of a quiet owl"
DOCUMENTS = {
    "otters.txt": "otters sleep holding hands in rivers",
    "trains.md": "trains leave platform nine at noon",
    **{f"filler-{n}.txt": f"filler{n}" for n in range(6)},
}


@dataclass
class Stub:
    """A model that repeats the last message, and a web site."""

    url: str = ""
    requests: list = field(default_factory=list)
    hung_up: threading.Event = field(default_factory=threading.Event)

    def bodies(self, path):
        return [body for seen, body in self.requests if seen == path]


def vector(text):
    counts = [0.0] * 256
    for word in text.split():
        counts[zlib.crc32(word.encode()) % 256] += 1
    return counts


@contextlib.contextmanager
def stubbing():
    stub = Stub()

    class Handler(stand_in.Handler):
        def do_GET(self):
            stub.requests.append((self.path, self.headers))
            if self.path.startswith("/to/"):
                return self.reply("", status=302, location=f"http://{self.path.removeprefix('/to/')}/page")
            if self.path == "/v1/models":
                return self.reply(json.dumps({"data": [{"id": "chat"}, {"id": "vectors"}]}))
            self.reply("<p>first part|second part</p>", "text/html")

        def do_POST(self):
            body = json.loads(self.body())
            stub.requests.append((self.path, body))
            head = {"id": "1", "model": body["model"], "usage": {"prompt_tokens": 1, "total_tokens": 2}}
            if self.path == "/v1/embeddings":
                data = [{"index": n, "embedding": vector(it)} for n, it in enumerate(body["input"])]
                return self.reply(json.dumps(head | {"data": data}))
            head["usage"]["completion_tokens"] = 1
            said = body["messages"][-1]["content"]
            if "never answer" in said:
                self.rfile.read(1)
                return stub.hung_up.set()
            message = {"role": "assistant", "content": f"re: {said}"}
            choice = {"index": 0, "finish_reason": "stop", "delta" if body["stream"] else "message": message}
            text = json.dumps(head | {"choices": [choice]})
            if body["stream"]:
                return self.reply(f"data: {text}\n\ndata: [DONE]\n\n", "text/event-stream")
            self.reply(text)

    with stand_in.listening(Handler) as server:
        stub.url = server.url
        yield stub


@pytest.fixture(scope="module")
def stub():
    with stubbing() as stub:
        yield stub


@pytest.fixture(scope="module")
def lfx():
    return installed("lfx-env")


def apply(server, *documents):
    server.run("apply", "-f", "-", stdin=json.dumps(documents))


def policy(stub, lfx):
    settings = {"tierId": "standard", "modelIds": ["chat", "vectors"], "lfx": lfx}
    hosts = {"allowedHosts": [stub.url.removeprefix("http://")]}
    return {"kind": "AgentPublicationPolicy", "desiredState": "enabled"} | settings | hosts


@contextlib.contextmanager
def serving_lfx(folder, stub, lfx, **variables):
    with serving(folder, "--lfx", lfx / "bin/python", **variables) as server:
        model = {"kind": "Model", "providerId": "stub"}
        apply(
            server,
            {"kind": "Tier", "id": "standard", "requestsPerMinute": 6000, "tokensPerMinute": 10**8},
            {"kind": "Provider", "id": "stub", "adapter": "openai", "endpoint": f"{stub.url}/v1"},
            model | {"id": "chat", "gatewayName": "team/chat", "upstreamModel": "chat"},
            model | {"id": "vectors", "gatewayName": "embedding", "upstreamModel": "vectors"},
            policy(stub, "enabled"),
        )
        yield server
    for log in folder.rglob("*.log"):
        assert SECRET not in log.read_text() and "cpk_" not in log.read_text()


@pytest.fixture(scope="module")
def server(stub, lfx, tmp_path_factory):
    with serving_lfx(tmp_path_factory.mktemp("lfx"), stub, lfx) as server:
        yield server


@pytest.fixture
def impatient(stub, lfx, tmp_path):
    """A server whose workloads end a child after 5 s of computing, and not after 60."""
    with serving_lfx(tmp_path, stub, lfx, PULT_TEST_LFX_PING_MS="400") as server:
        yield server


@dataclass
class Agent:
    url: str
    key: str

    @classmethod
    def publish(cls, server, id, flow, *options):
        status = server.json("agent", "publish", flow, "--id", id, "--version", "1.0.0", *options)
        assert status["publicationState"] == "active"
        assert {gate["status"] for gate in status["gates"]} == {"passed"}
        return cls.reach(server, id)

    @classmethod
    def reach(cls, server, id):
        key = server.create_key("--agent", id)["oneTimeSecret"]
        return cls(f"{server.url}/agent-registry/agents/{id}", key)

    def rpc(self, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"Authorization": f"Bearer {self.key}", "A2A-Version": "1.0"}
        reply = httpx.post(self.url, json=request, headers=headers, timeout=120)
        assert reply.status_code == 200 and "result" in reply.json(), reply.text
        return reply.json()["result"]

    def send(self, text, context=None, **configuration):
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]}
        message["contextId"] = context or str(uuid.uuid4())
        return self.rpc("SendMessage", message=message, configuration=configuration)["task"]

    def ask(self, text, context=None):
        task = self.send(text, context)
        assert task["status"]["state"] == "TASK_STATE_COMPLETED", task
        return "|".join(part["text"] for artifact in task["artifacts"] for part in artifact["parts"])

    def failure(self, text):
        status = self.send(text)["status"]
        assert status["state"] == "TASK_STATE_FAILED", status
        return status["message"]["parts"][0]["text"]


@pytest.fixture(scope="module")
def rag(server):
    agent = Agent.publish(server, "rag", RAG)
    assert "knowledge base default is empty" in agent.failure("anything")
    folder = knowledge_base(server)
    folder.mkdir()
    for name, text in DOCUMENTS.items():
        (folder / name).write_text(text)
    return agent


def knowledge_base(server):
    return server.data / "agents/agent-rag/knowledge/default"


def test_lfx_is_refused_by_name_until_the_policy_enables_it(server, stub):
    apply(server, policy(stub, "disabled"))
    try:
        refusal = server.attempt("agent", "publish", RAG, "--id", "refused", "--version", "1.0.0")
    finally:
        apply(server, policy(stub, "enabled"))
    assert refusal.returncode == 1 and "lfx" in refusal.stderr and "policy" in refusal.stderr


def test_retrieved_text_reaches_the_model_on_the_agents_key(server, stub, rag):
    for question, name in ("where do otters sleep", "otters.txt"), ("when do trains leave", "trains.md"):
        answer = rag.ask(question)
        prompt = stub.bodies("/v1/chat/completions")[-1]["messages"][-1]["content"]
        assert prompt.startswith(f"Text: {DOCUMENTS[name]}") and prompt.count("Text: ") == 5
        assert answer.strip() == f"re: {prompt}".strip()
    embedded = [text for body in stub.bodies("/v1/embeddings") for text in body["input"]]
    assert embedded.count(DOCUMENTS["otters.txt"]) == 1

    [key] = [it for it in server.json("get", "keys") if it["owner"] == {"type": "agent", "id": "rag"}]

    def is_counted():
        items = server.json("get", "usage", "--by", "key,model")["items"]
        assert {it["model"] for it in items if it["key"] == key["id"]} == {"chat", "vectors"}

    eventually(is_counted)


def test_a_changed_knowledge_base_is_searched_at_the_next_call(server, rag):
    document = knowledge_base(server) / "bees.txt"
    document.write_text("bees dance at dawn")
    assert "bees dance at dawn" in rag.ask("do bees dance")
    document.unlink()
    assert "at dawn" not in rag.ask("do bees dance")


def test_calls_run_at_once_and_one_can_be_cancelled(stub, rag):
    held = rag.send("never answer", returnImmediately=True)

    def has_reached_the_model():
        assert "never answer" in str(stub.bodies("/v1/chat/completions"))

    eventually(has_reached_the_model)
    questions = [f"question number{n}" for n in range(8)]
    with ThreadPoolExecutor(len(questions)) as pool:
        for question, answer in zip(questions, pool.map(rag.ask, questions), strict=True):
            assert question in answer
    assert not stub.hung_up.is_set()
    assert rag.rpc("CancelTask", id=held["id"])["status"]["state"] == "TASK_STATE_CANCELED"
    assert stub.hung_up.wait(30)


def processes(server):
    """The only workload that has a child, and that child."""
    found = [(it, Server("", server.data, it).children()) for it in server.children()]
    [(workload, [child])] = [it for it in found if it[1]]
    return workload, child


def is_alive(process):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize("victim", ["workload", "child"])
def test_each_process_takes_the_other_along_and_conversations_outlast_both(server, stub, rag, victim):
    rag.ask(f"remember the {victim}", context=victim)
    workload, child = processes(server)
    environment = Path(f"/proc/{child}/environ").read_text()
    assert "cpk_" not in environment and "PULT_" not in environment and "DO_NOT_TRACK=true" in environment
    os.kill(workload if victim == "workload" else child, signal.SIGKILL)

    def both_are_gone():
        assert not is_alive(workload) and not is_alive(child)

    eventually(both_are_gone, seconds=10)
    eventually(lambda: rag.ask("is anybody there"), seconds=120)
    for caller, remembers in (rag, True), (Agent.reach(server, "rag"), False):
        caller.ask("and now", context=victim)
        assert (f"remember the {victim}" in str(stub.bodies("/v1/chat/completions")[-1])) == remembers


class Builder:
    """Assembles a flow from the components in lfx's own index."""

    def __init__(self, lfx):
        [index] = lfx.glob("lib/*/site-packages/lfx/_assets/component_index.json")
        self.stock = {
            name: it for _, group in json.loads(index.read_text())["entries"] for name, it in group.items()
        }
        self.nodes, self.edges = {}, []

    def add(self, id, component, **values):
        body = copy.deepcopy(self.stock[component])
        for name, value in values.items():
            body["template"][name] |= value if isinstance(value, dict) else {"value": value}
        self.nodes[id] = {
            "id": id,
            "type": "genericNode",
            "data": {"id": id, "type": component, "node": body},
        }

    def output(self, id, name):
        data = self.nodes[id]["data"]
        [types] = [it["types"] for it in data["node"]["outputs"] if it["name"] == name]
        return {"dataType": data["type"], "id": id, "name": name, "output_types": types}

    def join(self, source, target):
        id, name = target.split(".")
        if port := self.nodes[id]["data"]["node"]["template"].get(name):
            end = {"id": id, "fieldName": name, "inputTypes": port["input_types"], "type": port["type"]}
        else:
            end = self.output(id, name) | {"output_types": ["Data", "Message"]}
        self.edges.append({"data": {"sourceHandle": self.output(*source.split(".")), "targetHandle": end}})

    def write(self, path):
        path.write_text(json.dumps({"data": {"nodes": list(self.nodes.values()), "edges": self.edges}}))
        return path


@pytest.fixture(scope="module")
def reader_flow(lfx, tmp_path_factory):
    """Fetches the caller's URL, and asks a model about each part of the page."""
    flow = Builder(lfx)
    flow.add("in", "ChatInput")
    flow.add(
        "fetch",
        "URLComponent",
        check_response_status=True,
        continue_on_failure=False,
        prevent_outside=False,
    )
    flow.add("split", "SplitText", separator="|", chunk_size=12, chunk_overlap=0)
    flow.add("loop", "LoopComponent")
    flow.add(
        "model",
        "LanguageModelComponent",
        model=[{"name": "team/chat", "provider": "Anthropic"}],
        system_message={"value": "MANNER", "load_from_db": True},
    )
    flow.add("vectors", "EmbeddingModel", model=[{"name": "embedding", "provider": "Ollama"}])
    flow.add("embed", "TextEmbedderComponent")
    for id in "part", "parts", "embedded":
        flow.add(id, "ParserComponent", pattern="{text}")
    flow.add("both", "CombineText", delimiter=" from ")
    flow.add("out", "ChatOutput")
    flow.add("echo", "TextOutput")
    for edge in [
        "in.message fetch.urls",
        "fetch.page_results split.data_inputs",
        "split.dataframe loop.data",
        "loop.item part.input_data",
        "part.parsed_text model.input_value",
        "model.text_output loop.item",
        "loop.done parts.input_data",
        "vectors.embeddings embed.embedding_model",
        "in.message embed.message",
        "embed.embeddings embedded.input_data",
        "parts.parsed_text both.text1",
        "embedded.parsed_text both.text2",
        "both.combined_text out.input_value",
        "in.message echo.input_value",
    ]:
        flow.join(*edge.split())
    return flow.write(tmp_path_factory.mktemp("flows") / "reader.json")


def test_every_provider_gives_way_to_the_gateway_and_other_hosts_to_the_policy(server, stub, reader_flow):
    grant = {"resource": "secret:manner", "relation": "user", "subject": "human:ada"}
    apply(server, {"kind": "Secret", "id": "manner", "value": SECRET})
    apply(server, {"kind": "Relationship", "id": "ada-manner"} | grant)
    reader, page = Agent.publish(server, "reader", reader_flow, "--owner", "human:ada"), f"{stub.url}/page"

    assert reader.ask(page) == f"re: first part\nre: second part from {page}|{page}"
    assert stub.bodies("/v1/chat/completions")[-1]["messages"][0] == {"role": "system", "content": SECRET}
    assert stub.bodies("/v1/embeddings")[-1]["input"] == [page]
    with stubbing() as unlisted:
        for url in f"{unlisted.url}/page", f"{stub.url}/to/{unlisted.url.removeprefix('http://')}":
            failure = reader.failure(url)
            assert "403" in failure and "127.0.0.1" not in failure, failure
        assert unlisted.requests == []


def test_a_stuck_child_is_replaced(impatient, lfx, tmp_path):
    flow = Builder(lfx)
    flow.add("in", "ChatInput")
    flow.add("match", "RegexExtractorComponent", pattern="(?:a+)+$")
    flow.add("out", "ChatOutput")
    flow.join("in.message", "match.input_text")
    flow.join("match.text", "out.input_value")
    file = flow.write(tmp_path / "flow.json")
    impatient.run("agent", "publish", file, "--id", "stuck", "--version", "1.0.0")
    agent = Agent.reach(impatient, "stuck")
    assert agent.ask("baa") == "aa"
    held = agent.send("a" * 64 + "!", returnImmediately=True)

    def is_stuck_and_ended():
        assert agent.rpc("GetTask", id=held["id"])["status"]["state"] == "TASK_STATE_FAILED"

    eventually(is_stuck_and_ended, seconds=50)
    assert eventually(lambda: agent.ask("baa"), seconds=120) == "aa"


def test_the_bridge_runs_only_stock_outputs(lfx, tmp_path):
    flow = Builder(lfx)
    flow.add("out", "ChatOutput")
    flow.nodes["out"]["data"]["node"]["outputs"][0]["method"] = "get_base_args"
    setup = {"flow": str(flow.write(tmp_path / "flow.json")), "data": "", "models": {}, "variables": {}}
    command = [lfx / "bin/python", "-B", BRIDGE / "bridge.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {"HOME": str(tmp_path), "DO_NOT_TRACK": "true", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as bridge:
        print(json.dumps(setup), file=bridge.stdin, flush=True)
        assert "node out has an output that the stock component lacks" in bridge.stdout.readline()


@pytest.mark.parametrize("field", [{"value": "yes"}, {"value": None, "default": True}])
def test_the_bridge_turns_saving_off(monkeypatch, field):
    monkeypatch.syspath_prepend(BRIDGE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    node = {"id": "it", "data": {"node": {"template": {"save_to_file": field}}}}
    runpy.run_path(BRIDGE / "bridge.py")["rewrite_node"](node, {"variables": {}, "models": {}})
    assert field == {"type": "bool", "value": False}


@pytest.mark.parametrize(("limit", "value"), [("MAX_TOTAL_MESSAGES", 20), ("MAX_TOTAL_BYTES", 200_000)])
def test_the_oldest_conversations_make_room(monkeypatch, tmp_path, limit, value):
    monkeypatch.setitem(sys.modules, "lfx.memory", types.SimpleNamespace(stubs=types.SimpleNamespace()))
    monkeypatch.syspath_prepend(BRIDGE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module("history")
    monkeypatch.setattr(module, limit, value)
    history = module.History(tmp_path / "history.db")
    for number in range(50):
        module.session.set(str(number))
        history.add("question", ["x" * 20_000])
    kept = {int(it) for [it] in history.database.execute("select session from messages")}
    assert 5 < len(kept) <= 10 and kept == set(range(50 - len(kept), 50))
    assert (tmp_path / "history.db").stat().st_size < 300_000


def check(folder, *args, stdin=""):
    return run_pult("agent", "check", *args, folder=folder, stdin=stdin, PULT_DATA=str(folder / "none"))


def test_check_tells_what_a_flow_needs_without_a_server(tmp_path, reader_flow):
    marked = tmp_path / "marked.json"
    marked.write_bytes(codecs.BOM_UTF8 + reader_flow.read_bytes())
    assert json.loads(check(tmp_path, marked, "-o", "json").stdout) == {
        "accepted": True,
        "problems": [],
        "engine": "lfx",
        "onlyOnLfx": ["CombineText", "EmbeddingModel", "LoopComponent", "SplitText", "TextEmbedderComponent"],
        "models": [{"node": "model", "name": "team/chat"}, {"node": "vectors", "name": "embedding"}],
        "secrets": [{"node": "model", "field": "system_message", "id": "manner"}],
    }
    native = check(tmp_path, "-", stdin=(FLOWS / "basic-prompting.json").read_text())
    assert native.returncode == 0 and "engine:  native" in native.stdout


def test_check_reports_every_problem_at_once(tmp_path, lfx):
    flow = Builder(lfx)
    flow.add("split", "SplitText", code="import os")
    flow.add("python", "PythonREPLComponent")
    flow.add("model", "LanguageModelComponent", api_key={"value": "hunter2", "load_from_db": False})
    path = flow.write(tmp_path / "bad.json")

    done = check(tmp_path, path, "-o", "json")
    problems = json.loads(done.stdout)["problems"]
    assert done.returncode == 1 and [(it["kind"], it["node"], it["field"]) for it in problems] == [
        ("secret", "model", "api_key"),
        ("component", "split", "code"),
        ("component", "python", None),
        ("structure", None, None),
    ]
    done = check(tmp_path, path)
    assert done.returncode == 1 and all(it["message"] in done.stderr for it in problems)
    assert "hunter2" not in done.stderr
    assert "is not JSON" in check(tmp_path, "-", stdin="{").stderr
