"""The official A2A client, on both versions of the protocol, with a model that can be held mid-answer."""

import asyncio
import contextlib
import functools
import json
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientConfig, create_client
from a2a.compat.v0_3.types import AgentCard as LegacyCard
from a2a.helpers import get_artifact_text, new_data_part, new_raw_part, new_text_message, new_url_part
from a2a.types import TaskState
from a2a.utils import errors

import stand_in
from services import PULT, ROOT, Server, eventually, free_port, running, serving

PLATFORM = """
- {{kind: Tier, id: standard, requestsPerMinute: 60000, tokensPerMinute: 20000000}}
- {{kind: Tier, id: tight, requestsPerMinute: 1, tokensPerMinute: 200000}}
- {{kind: Provider, id: echo, adapter: openai, endpoint: "{url}/v1"}}
- {{kind: Model, id: chat, gatewayName: chat, providerId: echo, upstreamModel: echo}}
- {{kind: AgentPublicationPolicy, desiredState: enabled, tierId: standard, modelIds: [chat]}}
"""
START = "re: "
# The model says START, and the rest of its answer only while this is set.
MODEL_GOES_ON = threading.Event()


class EchoModel(stand_in.Handler):
    def do_POST(self) -> None:
        request = json.loads(self.body())
        text, streams = request["messages"][-1]["content"], request.get("stream")
        text = text if isinstance(text, str) else json.dumps(text)
        self.send_response(400 if text == "refuse this" else 200)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            if streams:
                self.say("data: %s\n\n", delta={"role": "assistant", "content": START})
            MODEL_GOES_ON.wait(60)
            if streams:
                self.say("data: %s\n\ndata: [DONE]\n\n", delta={"content": text}, finish_reason="stop")
            else:
                self.say("%s", message={"role": "assistant", "content": START + text}, finish_reason="stop")

    def say(self, frame: str, **choice: Any) -> None:
        self.wfile.write((frame % json.dumps({"choices": [{"index": 0} | choice]})).encode())


def publish(server: Server, agent: str, version: str, *options: str) -> None:
    flow = json.loads((ROOT / "examples/flows/assistant.json").read_text())
    [model] = [node for node in flow["data"]["nodes"] if node["id"] == "model"]
    model["data"]["node"]["template"]["stream"] = {"value": True}
    path = server.data.parent / "flow.json"
    path.write_text(json.dumps(flow))
    server.run("agent", "publish", path, "--id", agent, "--version", version, *options)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with stand_in.listening(EchoModel) as model, serving(tmp_path_factory.mktemp("a2a")) as server:
        server.run("apply", "-f", "-", stdin=PLATFORM.format(url=model.url))
        publish(server, "echo", "1.0.0")
        yield server


@pytest.fixture(scope="module", params=["embedded", "apart"])
def registry(request, server, tmp_path_factory):
    if request.param == "embedded":
        yield server.url
        return
    folder, address = tmp_path_factory.mktemp("registry"), f"127.0.0.1:{free_port()}"
    command = [PULT, "registry", "--control-plane", server.url, "--data", folder, "--listen", address]
    token = server.run("token", "create", "--role", "replica")
    with running(command, folder, lambda: httpx.get(f"http://{address}/readyz"), PULT_TOKEN=token):
        yield f"http://{address}"


@pytest.fixture(autouse=True)
def model_goes_on():
    MODEL_GOES_ON.set()
    yield
    MODEL_GOES_ON.set()


@dataclass
class Caller:
    url: str
    key: Any
    version: str

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key['oneTimeSecret']}"}

    @contextlib.asynccontextmanager
    async def client(self, **options: bool) -> AsyncIterator[Client]:
        async def check_method(request: httpx.Request) -> None:
            if request.method == "POST":
                assert ("/" in json.loads(request.content)["method"]) == (self.version == "0.3")

        hooks = {"request": [check_method]}
        async with httpx.AsyncClient(headers=self.headers, timeout=60, event_hooks=hooks) as http:
            card = await A2ACardResolver(http, self.url).get_agent_card()
            [other] = [it for it in card.supported_interfaces if it.protocol_version != self.version]
            card.supported_interfaces.remove(other)
            yield await create_client(card, ClientConfig(httpx_client=http, **options))

    async def send(self, request: types.SendMessageRequest, polling: bool = False) -> types.Task:
        async with self.client(streaming=False, polling=polling) as client:
            [answer] = [it async for it in client.send_message(request)]
            return answer.task


def new_caller(server: Server, registry: str, version: str, agent: str = "echo", **tier: str) -> Caller:
    key = server.create_key("--agent", agent, **tier)
    return Caller(f"{registry}/agent-registry/agents/{agent}", key, version)


@pytest.fixture(params=["1.0", "0.3"])
def caller(request, server, registry):
    return new_caller(server, registry, request.param)


def synchronous(test: Callable[..., Any]) -> Callable[..., None]:
    return functools.wraps(test)(lambda **fixtures: asyncio.run(asyncio.wait_for(test(**fixtures), 90)))


def message(text: str, *parts: types.Part, context: str | None = None) -> types.SendMessageRequest:
    said = new_text_message(text, context_id=context, role=types.Role.ROLE_USER)
    said.parts.extend(parts)
    return types.SendMessageRequest(message=said)


async def rest_of(stream: AsyncIterator[types.StreamResponse]) -> tuple[str, int]:
    """The text that is still to come, with that of a first event, and the last state."""
    *events, end = [it async for it in stream]
    artifacts = [a for it in events for a in [*it.task.artifacts, it.artifact_update.artifact]]
    return "".join(map(get_artifact_text, artifacts)), end.status_update.status.state


def workloads(server: Server, agent: str) -> Iterator[int]:
    for pid in server.children():
        with contextlib.suppress(OSError, ValueError):
            folder = Path(Path(f"/proc/{pid}/cmdline").read_text().split("\0")[-2:][0])
            if json.loads((folder / "spec.json").read_text())["agentId"] == agent:
                yield pid


def test_one_card_serves_both_versions_under_the_registrys_address(server, registry):
    caller = new_caller(server, registry, "0.3")
    card = httpx.get(f"{caller.url}/.well-known/agent-card.json", headers=caller.headers).json()
    legacy = LegacyCard.model_validate(card)
    assert legacy.capabilities.streaming and legacy.security_schemes["bearer"].root.scheme == "Bearer"
    assert [legacy.url, *(it["url"] for it in card["supportedInterfaces"])] == [caller.url] * 3


@synchronous
async def test_send_and_get(caller):
    task = await caller.send(message("hello", new_data_part({"to": "you"}), context="talk"))
    assert (task.status.state, task.context_id) == (TaskState.TASK_STATE_COMPLETED, "talk")
    assert [get_artifact_text(it) for it in task.artifacts] == ['re: hello\n{"to":"you"}']
    assert task.history[0].parts[0].text == "hello"
    async with caller.client() as client:
        assert await client.get_task(types.GetTaskRequest(id=task.id)) == task
        assert not (await client.get_task(types.GetTaskRequest(id=task.id, history_length=0))).history
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=task.id))


@synchronous
async def test_inline_files_reach_the_model_and_urls_do_not(caller):
    image, notes = new_raw_part(b"\x89PNG\r\n", "image/png"), new_raw_part(b"milk", "text/plain", "list.txt")
    task = await caller.send(message("see", image, notes))
    echo = get_artifact_text(task.artifacts[0])
    assert "data:image/png;base64,iVBORw0K" in echo and "list.txt" in echo and "milk" in echo
    assert (task.history[0].parts[2].filename, task.history[0].parts[2].raw) == ("list.txt", b"")
    for part in new_url_part("http://127.0.0.1:1/a.png"), new_raw_part(b"%PDF-", "application/pdf"):
        with pytest.raises(errors.ContentTypeNotSupportedError):
            await caller.send(message("see", part))


@synchronous
async def test_pieces_arrive_before_the_model_ends_and_a_subscriber_catches_up(caller):
    MODEL_GOES_ON.clear()
    async with caller.client() as client:
        stream = client.send_message(message("slowly"))
        task = (await anext(stream)).task
        assert task.status.state == TaskState.TASK_STATE_WORKING
        assert get_artifact_text((await anext(stream)).artifact_update.artifact) == START
        late = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
        assert get_artifact_text((await anext(late)).task.artifacts[0]) == START
        MODEL_GOES_ON.set()
        assert await rest_of(stream) == await rest_of(late) == ("slowly", TaskState.TASK_STATE_COMPLETED)


@synchronous
async def test_only_its_caller_sees_or_cancels_a_task(server, registry, caller):
    MODEL_GOES_ON.clear()
    id = (await caller.send(message("never mind"), polling=True)).id
    async with new_caller(server, registry, caller.version).client() as other:
        for attempt in [
            other.get_task(types.GetTaskRequest(id=id)),
            other.cancel_task(types.CancelTaskRequest(id=id)),
            anext(other.subscribe(types.SubscribeToTaskRequest(id=id))),
        ]:
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
    async with caller.client() as client:
        stream = client.subscribe(types.SubscribeToTaskRequest(id=id))
        await anext(stream)
        cancelled = await client.cancel_task(types.CancelTaskRequest(id=id))
        assert cancelled.status.state == (await rest_of(stream))[1] == TaskState.TASK_STATE_CANCELED


@synchronous
async def test_a_list_pages_through_the_callers_own_tasks(server, registry):
    caller = new_caller(server, registry, "1.0")
    await new_caller(server, registry, "1.0").send(message("theirs", context="a"))
    ids = [(await caller.send(message("mine", context=context))).id for context in "abaa"]
    async with caller.client() as client:
        request = types.ListTasksRequest(context_id="a", page_size=2)
        first = await client.list_tasks(request)
        request.page_token = first.next_page_token
        second = await client.list_tasks(request)
    assert [it.id for it in [*first.tasks, *second.tasks]] == [ids[3], ids[2], ids[0]]
    assert (first.total_size, second.next_page_token) == (3, "")


@synchronous
async def test_a_revoked_key_is_told_why_its_stream_ends(server, caller):
    MODEL_GOES_ON.clear()
    async with caller.client() as client:
        stream = client.send_message(message("until revoked"))
        await anext(stream)
        server.run("key", "revoke", caller.key["id"])
        with pytest.raises(errors.InternalError, match="no longer valid"):
            await rest_of(stream)


@synchronous
async def test_calls_count_against_the_tier_and_failed_tasks_are_errors(server, registry):
    caller, tight = new_caller(server, registry, "1.0"), new_caller(server, registry, "0.3", tier="tight")
    await caller.send(message("a private text"))
    assert (await caller.send(message("refuse this"))).status.state == TaskState.TASK_STATE_FAILED
    async with caller.client() as client:
        assert (await rest_of(client.send_message(message("refuse this"))))[1] == TaskState.TASK_STATE_FAILED
    await tight.send(message("once"))
    with pytest.raises(errors.A2AError, match="429"):
        await tight.send(message("twice"))

    def is_counted():
        items = server.json("usage", "--by", "key,agent")["items"]
        mine = [(it["agent"], it["requests"], it["errors"]) for it in items if it["key"] == caller.key["id"]]
        assert mine == [("echo", 3, 2)]

    eventually(is_counted)
    assert server.run("agent", "call", "echo", "by hand") == "re: by hand"
    log = server.run("agent", "logs", "echo")
    assert "state=completed" in log and "state=failed" in log and "private" not in log


@synchronous
async def test_tasks_outlast_an_upgrade_and_a_crash(server):
    publish(server, "lasting", "1.0.0")
    caller = new_caller(server, server.url, "1.0", "lasting")
    MODEL_GOES_ON.clear()
    kept, dropped = [await caller.send(message(text), polling=True) for text in ("kept", "dropped")]
    publish(server, "lasting", "2.0.0", "--no-wait")

    def serves(version):
        card = httpx.get(f"{caller.url}/.well-known/agent-card.json", headers=caller.headers).json()
        assert card["version"] == version

    eventually(lambda: serves("2.0.0"))
    async with caller.client() as client:
        cancelled = await client.cancel_task(types.CancelTaskRequest(id=dropped.id))
        assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
        stream = client.subscribe(types.SubscribeToTaskRequest(id=kept.id))
        await anext(stream)
        MODEL_GOES_ON.set()
        assert (await rest_of(stream))[1] == TaskState.TASK_STATE_COMPLETED

        def has_drained():
            assert len(list(workloads(server, "lasting"))) == 1

        eventually(has_drained)
        MODEL_GOES_ON.clear()
        lost = await caller.send(message("lost"), polling=True)
        [killed] = workloads(server, "lasting")
        os.kill(killed, signal.SIGKILL)

        def is_back():
            assert list(workloads(server, "lasting")) not in ([], [killed])
            assert httpx.post(caller.url, json={}, headers=caller.headers).status_code == 200

        eventually(is_back)
        tasks = (await client.list_tasks(types.ListTasksRequest(include_artifacts=True))).tasks
    assert [(it.id, it.status.state) for it in tasks] == [
        (lost.id, TaskState.TASK_STATE_FAILED),
        (kept.id, TaskState.TASK_STATE_COMPLETED),
        (dropped.id, TaskState.TASK_STATE_CANCELED),
    ]
    assert get_artifact_text(tasks[1].artifacts[0]) == "re: kept"
