"""The native runner: beside real lfx on Langflow's starter flows, and with its memory."""

import base64
import itertools
import json
import re
import subprocess
import uuid

import httpx
import pytest

import flow_model
from flow_edits import Builder, for_lfx, without_urls
from services import FLOWS, ROOT, installed, serving

QUESTION = "What is 6 times 7?"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
REPORT = {"report.txt": "Revenue: 5 €.\n\n\nCosts: {none}.\n".encode()}
# Each with the files that a call to it carries.
STARTERS = {
    "Basic Prompting": {},
    "Blog Writer": {},
    "Custom Component Generator": {},
    "Deep Research Agent": {},
    "Financial Report Parser": REPORT,
    "Image Sentiment Analysis": {"pixel.png": base64.b64decode(PIXEL)} | REPORT,
    "Instagram Copywriter": {},
    "Market Research": {},
    "Memory Chatbot": {},
    "Multi Agent Flow": {},
    "Portfolio Website Code Generator": REPORT,
    "Price Deal Finder": {},
    "SEO Keyword Generator": {},
    "Sequential Tasks Agents": {},
    "Simple Agent": {},
    "Social Media Agent": {},
    "Text Sentiment Analysis": REPORT,
    "Travel Planning Agents": {},
    "Twitter Thread Generator": {},
}
REFUSED_SAMPLES = {
    "document-qa": "lfx",
    "meeting-summary": "AssemblyAITranscriber",
    "vector-store-rag": "lfx",
}
PLATFORM = """
- {{kind: Tier, id: standard, requestsPerMinute: 6000, tokensPerMinute: 2000000}}
- {{kind: Provider, id: mock, adapter: openai, endpoint: "{url}/v1"}}
- {{kind: Model, id: chat, gatewayName: chat, providerId: mock, upstreamModel: chat}}
- {{kind: AgentPublicationPolicy, desiredState: enabled, tierId: standard, modelIds: [chat],
    allowedHosts: ["{host}"]}}
"""
AGENT_IDS = (f"flow-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def served_model():
    with flow_model.serving() as model:
        yield model


@pytest.fixture
def model(served_model):
    served_model.take()
    served_model.calls = dict(flow_model.CALLS)
    return served_model


@pytest.fixture(scope="module")
def server(served_model, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("flows")) as server:
        server.run("apply", "-f", "-", stdin=PLATFORM.format(url=served_model.url, host=flow_model.HOST))
        yield server


@pytest.fixture(scope="module")
def lfx_folder():
    return installed("lfx-env")


@pytest.fixture(scope="module")
def lfx(lfx_folder, served_model, tmp_path_factory):
    """Runs a flow on lfx, and gives its answer."""
    folder = tmp_path_factory.mktemp("lfx")
    environment = {
        "HOME": str(folder),
        "DO_NOT_TRACK": "true",
        "OPENAI_API_KEY": "unused",
        "OPENAI_BASE_URL": f"{served_model.url}/v1",
        "LANGFLOW_SSRF_ALLOWED_HOSTS": flow_model.HOST,
        # Without Langflow's server there are no uploads, so it reads the test's files by path.
        "LANGFLOW_RESTRICT_LOCAL_FILE_ACCESS": "false",
    }
    command, pipe = [lfx_folder / "bin/python", ROOT / "e2e/lfx_oracle.py"], subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, text=True) as oracle:

        def run(flow, files):
            for name, content in files.items():
                (folder / name).write_bytes(content)
            (folder / "flow.json").write_text(json.dumps(for_lfx(flow, [folder / name for name in files])))
            print(json.dumps({"flow": "flow.json", "text": QUESTION}), file=oracle.stdin, flush=True)
            result = json.loads(oracle.stdout.readline())
            assert result["success"], result
            return result["result"]

        yield run


class Agent:
    def __init__(self, server, flow):
        self.server, self.id = server, next(AGENT_IDS)
        self.publish(flow, "1.0.0")
        self.key = self.new_key()

    def publish(self, flow, version):
        self.server.run(
            "agent", "publish", "-", "--id", self.id, "--version", version, stdin=json.dumps(flow)
        )

    def new_key(self, owner="service:first"):
        grants = "--owner", owner, "--tier", "standard", "--agent", self.id
        return self.server.json("key", "create", "e2e", *grants)["oneTimeSecret"]

    def post(self, method, text=QUESTION, files=None, context=None, key=None):
        parts = [
            {"filename": name, "raw": base64.b64encode(it).decode()} for name, it in (files or {}).items()
        ]
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}, *parts]}
        message |= {"contextId": context} if context else {}
        return httpx.post(
            f"{self.server.url}/agent-registry/agents/{self.id}",
            json={"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}},
            headers={"Authorization": f"Bearer {key or self.key}", "A2A-Version": "1.0"},
            timeout=60,
        )

    def ask(self, *args, **options):
        reply = self.post("SendMessage", *args, **options).json()
        assert "result" in reply, reply
        task = reply["result"]["task"]
        assert task["status"]["state"] == "TASK_STATE_COMPLETED", task
        return ["".join(part["text"] for part in artifact["parts"]) for artifact in task["artifacts"]]


@pytest.fixture
def publish(server):
    agents = []
    yield lambda flow: agents.append(Agent(server, flow)) or agents[-1]
    for agent in agents:
        server.run("agent", "unpublish", agent.id)


def comparable(requests):
    """Masks the date and time. lfx holds edges in a set, so the order of its tools is chance."""
    masked = json.loads(re.sub(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?", "DATE", json.dumps(requests)))
    for request in masked:
        request.get("tools", []).sort(key=lambda tool: tool["function"]["name"])
    return masked


@pytest.fixture
def compare(publish, lfx, model):
    """Asserts that both engines ask the model the same and answer the same, and gives the requests."""

    def compare(flow, files=None):
        answer, theirs = lfx(flow, files or {}), comparable(model.take())
        answers, ours = publish(flow).ask(files=files), comparable(model.take())
        if len(answers) > 1:
            # lfx runs the branches to several outputs at once, so the replies' numbers are chance too.
            def unordered(requests):
                texts = [re.sub(r"Reply \d+", "Reply", json.dumps(it, sort_keys=True)) for it in requests]
                return sorted(texts)

            assert unordered(ours) == unordered(theirs)
        else:
            assert ours == theirs
            assert answers == [answer]
        return ours

    return compare


@pytest.mark.parametrize("name", STARTERS)
def test_a_starter_asks_the_model_what_lfx_asks(compare, lfx_folder, name):
    requests = compare(without_urls(lfx_folder / f"starters/{name}.json"), STARTERS[name])
    offered = {tool["function"]["name"] for request in requests for tool in request.get("tools", [])}
    roles = {request["messages"][-1]["role"] for request in requests}
    assert roles == ({"user", "tool"} if offered & flow_model.CALLS.keys() else {"user"})


def test_no_native_starter_is_missing_from_the_comparison(server, lfx_folder):
    def engine(path):
        return json.loads(server.attempt("agent", "check", path, "-o", "json").stdout).get("engine")

    starters = (lfx_folder / "starters").glob("*.json")
    assert {path.stem for path in starters if engine(path) == "native"} == STARTERS.keys()


@pytest.mark.parametrize(
    ("tool", "arguments", "result"),
    [
        ("get_current_date", lambda url: {"timezone": "Asia/Seoul"}, "DATE KST"),
        ("evaluate_expression", lambda url: {"expression": "2**0.5/(1-1)"}, "Division by zero"),
        ("fetch_content", lambda url: {"urls": [f"{url}/tides"]}, "High tide"),
    ],
)
def test_a_tool_tells_the_model_what_it_does_in_lfx(compare, model, tool, arguments, result):
    model.calls = {tool: arguments(model.url)}
    [_, second] = compare(without_urls(FLOWS / "simple-agent.json"))
    assert result in second["messages"][-1]["content"]


@pytest.mark.parametrize("component", ["Agent", "Agent with tools", "StructuredOutput"])
def test_a_schema_of_every_type_is_sent_and_read_as_in_lfx(compare, lfx_folder, component):
    schema = [
        {"name": f"{kind}_x2y{'s' * many}", "description": "é 😀" * many, "type": kind, "multiple": str(many)}
        for kind in ["str", "int", "float", "bool", "dict", "list"]
        for many in [False, True]
    ]
    flow, has_tools = Builder(lfx_folder), component.endswith("tools")
    if component == "StructuredOutput":
        node, output = flow.node(component, output_schema=schema, schema_name="Things"), "structured_output"
    else:
        tools = {"add_calculator_tool": has_tools, "add_current_date_tool": False}
        node, output = flow.node("Agent", output_schema=schema, **tools), "structured_response"
    flow.edge(flow.node("ChatInput"), "message", node, "input_value")
    assert len(compare(flow.answering(node, output))) == 1 + has_tools


def test_components_that_no_starter_uses_behave_as_in_lfx(compare, lfx_folder):
    flow = Builder(lfx_folder)
    route = flow.node("ConditionalRouter", operator="contains", match_text="TIMES", case_sensitive=False)
    flow.edge(flow.node("ChatInput"), "message", route, "input_text")
    calculator, parser = (
        flow.node("CalculatorComponent"),
        flow.node("ParserComponent", pattern="{result}{x}!"),
    )
    flow.edge(flow.node("TextInput", input_value="1/3"), "text", calculator, "expression")
    flow.edge(calculator, "result", parser, "input_data")
    flow.edge(parser, "parsed_text", route, "true_case_message")
    writer = flow.node("LanguageModelComponent", stream=True, max_tokens=50)
    flow.edge(route, "true_result", writer, "input_value")
    flow.edge(flow.node("CurrentDate"), "current_date", writer, "system_message")
    [request] = compare(flow.answering(writer, "text_output"))
    assert [it["content"] for it in request["messages"]] == [
        "Current date and time in UTC: DATE UTC",
        "0.333333!",
    ]


@pytest.mark.parametrize("name", ["agent-calculator", "basic-prompting"])
def test_the_recorded_requests_are_sent_again(publish, model, name):
    lines = (FLOWS / f"expected/{name}.requests.jsonl").read_text().splitlines()
    assert publish(without_urls(FLOWS / f"{name}.json")).ask() == [f"Reply {len(lines)}: 42"]
    assert comparable(model.take()) == comparable([json.loads(line) for line in lines])


@pytest.mark.parametrize("path", sorted(FLOWS.glob("*.json")), ids=lambda path: path.stem)
def test_a_sample_answers_or_is_refused_with_what_it_needs(server, publish, model, path):
    if need := REFUSED_SAMPLES.get(path.stem):
        refusal = server.attempt("agent", "publish", path, "--id", path.stem, "--version", "1.0.0")
        assert refusal.returncode == 1
        assert need in refusal.stderr
    else:
        files = REPORT if path.stem == "financial-report-parser" else {}
        [answer] = publish(without_urls(path)).ask(files=files)
        assert ("| Revenue | sömething |" if files else f"Reply {len(model.requests)}: 42") in answer


def test_an_agent_with_tools_streams_its_answer(publish, model, lfx_folder):
    flow = Builder(lfx_folder)
    agent = flow.node("Agent", add_calculator_tool=True, add_current_date_tool=True)
    stream = publish(flow.answering(agent, "response")).post("SendStreamingMessage")
    events = [json.loads(line[5:])["result"] for line in stream.text.splitlines() if line.startswith("data:")]
    updates = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    assert "".join(part["text"] for it in updates for part in it["artifact"]["parts"]) == "Reply 2: 42"
    assert not updates[0].get("lastChunk")


def test_a_pdf_fails_the_task_by_name(publish, model):
    agent = publish(without_urls(FLOWS / "financial-report-parser.json"))
    status = agent.post("SendMessage", files={"q3.pdf": b"%PDF-1.7"}).json()["result"]["task"]["status"]
    assert status["state"] == "TASK_STATE_FAILED"
    assert 'the file "q3.pdf" is a PDF' in status["message"]["parts"][0]["text"]
    assert model.requests == []


def test_memory_is_private_to_a_caller_and_outlasts_an_upgrade(publish, model):
    flow = without_urls(FLOWS / "memory-chatbot.json")
    agent, model.calls = publish(flow), {"retrieve_memory": {"search_query": "cat"}}

    def recalled(text, **options):
        """What the model is shown of earlier calls: in its history, and by Memory Base."""
        agent.ask(text, **options)
        [_, *history, _, _, found] = model.take()[-1]["messages"]
        return [it["content"] for it in history], [row["content"] for row in json.loads(found["content"])]

    assert recalled("My cat is Tom.", context="talk") == ([], [])
    assert recalled("Mine?", context="talk", key=agent.new_key("service:second")) == ([], [])
    assert recalled("Mine?", context="other") == ([], [])

    workloads = agent.server.children()
    agent.publish(flow | {"description": "The next version."}, "1.1.0")
    assert agent.server.children() - workloads
    first_turn = ["My cat is Tom.", "Reply 2: 42"]
    assert recalled("Mine?", context="talk") == (first_turn, first_turn)

    agent = publish(flow)
    assert recalled("Mine?", context="talk") == ([], [])
