"""Stand-ins for the providers that a test cannot reach, all on one loopback port.

They answer only their exact paths, demand their own credential and no other, and check each chat body
against the official SDK's request types. Offered tools, they call `weather` for two cities; sent the
results, they repeat each beside the city whose call it names.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from typing import Any

import anthropic.types.message_create_params as messages_params
import openai.types.chat.completion_create_params as chat_params
from pydantic import TypeAdapter

import stand_in

KEY = "mock-provider-key-0123456789"
MODEL = "theirs"
API_VERSION = "2024-10-21"
SYSTEM = "Be brief."
GREETING = "Looking… 날씨 ☔"
CITIES = ["Paris", "서울"]
# All input, the cached part of it, and output.
TOKENS = 130, 100, 5

MESSAGES_REQUEST: TypeAdapter[Any] = TypeAdapter(messages_params.MessageCreateParams)
CHAT_REQUEST: TypeAdapter[Any] = TypeAdapter(chat_params.CompletionCreateParams)


@dataclass
class Request:
    path: str
    headers: Message
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Reply:
    body: bytes
    content_type: str = "application/json"
    status: int = 200


def plain(body: Any, status: int = 200) -> Reply:
    return Reply(json.dumps(body, ensure_ascii=False).encode(), status=status)


def events(items: list[Any], end: str = "") -> Reply:
    lines = [
        (f"event: {it['type']}\n" if "type" in it else "") + f"data: {json.dumps(it, ensure_ascii=False)}\n\n"
        for it in items
    ]
    return Reply("".join([*lines, end]).encode(), "text/event-stream")


def check(shape: TypeAdapter[Any], body: Any) -> None:
    def visit(value: Any) -> None:
        # pydantic checks an Iterable only as it is read.
        if isinstance(value, dict | list | Iterator):
            for item in value.values() if isinstance(value, dict) else value:
                visit(item)

    visit(shape.validate_python(body, extra="forbid"))


def text_of(content: Any) -> str:
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def report(cities: dict[str, str], results: dict[str, str]) -> str:
    assert cities.keys() == results.keys(), "each call needs its result"
    return "; ".join(f"{city}: {results[id]}" for id, city in cities.items())


def messages(request: Request) -> Reply:
    body = request.json()
    check(MESSAGES_REQUEST, body)
    assert len(request.headers.get_all("anthropic-version", [])) == 1
    assert body["model"] == MODEL and text_of(body.get("system", SYSTEM)) == SYSTEM
    turns = body["messages"]
    assert [turn["role"] for turn in turns] in (["user"], ["user", "assistant", "user"])
    blocks: list[Any] = [{"type": "text", "text": GREETING}]
    if len(turns) > 1:
        said, *calls = turns[1]["content"]
        assert said["text"] == GREETING and all(re.fullmatch(r"[\w-]+", it["id"], re.ASCII) for it in calls)
        results = {it["tool_use_id"]: text_of(it["content"]) for it in turns[2]["content"]}
        blocks[0]["text"] = report({it["id"]: it["input"]["city"] for it in calls}, results)
    elif "tools" in body:
        call = {"type": "tool_use", "name": body["tools"][0]["name"]}
        blocks += [call | {"id": f"toolu_{n}", "input": {"city": city}} for n, city in enumerate(CITIES)]

    usage = {"input_tokens": 10, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL}
    stop = {"stop_reason": "tool_use" if len(blocks) > 1 else "end_turn", "stop_sequence": None}
    if not body.get("stream"):
        return plain(message | stop | {"content": blocks, "usage": usage | {"output_tokens": 5}})
    message |= {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    items: list[Any] = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": it} for it in block["text"]]
        else:
            pieces = ["", *json.dumps(block["input"])]
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": it} for it in pieces]
        items.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        items += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        items.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}
    return events([*items, end, {"type": "message_stop"}])


def chat(request: Request) -> Reply:
    body = request.json()
    # The SDK's own messages, sent back as history, hold members that its request types lack.
    for message in body["messages"]:
        for name in [name for name, value in message.items() if value is None and name != "content"]:
            del message[name]
        for call in message.get("tool_calls", []):
            call.pop("index", None)
            call["function"].pop("parsed_arguments", None)
    check(CHAT_REQUEST, body)
    assert body["model"] == MODEL and ("stream_options" not in body or body["stream"])
    turns = [it for it in body["messages"] if it != {"role": "system", "content": SYSTEM}]
    assert [turn["role"] for turn in turns] in (["user"], ["user", "assistant", "tool", "tool"])
    text, calls = GREETING, []
    # Ids such as these are Kimi's, and Anthropic's pattern refuses them.
    ids = [f"functions.weather:{n}" for n in range(len(CITIES))]
    if len(turns) > 1:
        cities = {it["id"]: json.loads(it["function"]["arguments"])["city"] for it in turns[1]["tool_calls"]}
        assert turns[1]["content"] == GREETING and list(cities) == ids
        text = report(cities, {it["tool_call_id"]: it["content"] for it in turns[2:]})
    elif "tools" in body:
        name = body["tools"][0]["function"]["name"]
        for id, city in zip(ids, CITIES, strict=True):
            function = {"name": name, "arguments": json.dumps({"city": city})}
            calls.append({"id": id, "type": "function", "function": function})

    usage = {"prompt_tokens": 130, "completion_tokens": 5, "total_tokens": 135}
    usage |= {"prompt_tokens_details": {"cached_tokens": 100}}
    head = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
    finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not body.get("stream"):
        message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
        choices = [finish | {"message": message}]
        return plain(head | {"object": "chat.completion", "choices": choices, "usage": usage})
    head["object"] = "chat.completion.chunk"
    deltas: list[Any] = [{"role": "assistant"}, *({"content": it} for it in text)]
    # The calls' fragments are interleaved.
    for first, piece in (True, slice(0, 4)), (False, slice(4, None)):
        for index, call in enumerate(calls):
            function = (call["function"] if first else {}) | {
                "arguments": call["function"]["arguments"][piece]
            }
            deltas.append({"tool_calls": [(call if first else {}) | {"index": index, "function": function}]})
    items = [{"id": "", "object": "", "created": 0, "model": "", "choices": [], "prompt_filter_results": []}]
    items += [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    items.append(head | {"choices": [finish | {"delta": {}}]})
    if body.get("stream_options", {}).get("include_usage"):
        items.append(head | {"choices": [], "usage": usage})
    return events(items, "data: [DONE]\n\n")


ROUTES = {
    "/anthropic/v1/messages": messages,
    "/azure/openai/v1/chat/completions": chat,
    f"/azure/openai/deployments/{MODEL}/chat/completions?api-version={API_VERSION}": chat,
}
CREDENTIALS = {
    "anthropic": {"x-api-key": KEY},
    "azure": {"api-key": KEY},
    "openai": {"authorization": f"Bearer {KEY}"},
}


@dataclass
class Mock:
    url: str = ""
    # Fixed replies by path, which come before ROUTES.
    replies: dict[str, Reply] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list)
    # What the provider would have refused. The gateway may hide it from the caller, so it is kept here.
    faults: list[str] = field(default_factory=list)

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        try:
            names = {name for headers in CREDENTIALS.values() for name in headers}
            sent = {name.lower(): it for name, it in request.headers.items() if name.lower() in names}
            assert sent == CREDENTIALS[request.path.split("/")[1]], f"wrong credentials: {sent}"
            assert "cpk_" not in str(request.headers), "the caller's key was passed on"
            return self.replies.get(request.path) or ROUTES[request.path](request)
        except (AssertionError, LookupError, TypeError, ValueError) as fault:
            self.faults.append(f"{request.path}: {fault!r} in {request.body!r}")
            return plain({"error": {"message": "the mock refuses this"}}, 400)


@contextlib.contextmanager
def serving() -> Iterator[Mock]:
    mock = Mock()

    class Handler(stand_in.Handler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            reply = mock.answer(Request(self.path, self.headers, self.body()))
            self.reply(reply.body, reply.content_type, reply.status)

        do_GET = do_POST

    with stand_in.listening(Handler) as server:
        mock.url = server.url
        yield mock
