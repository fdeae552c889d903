"""A model for flows to call, which records each request and answers by fixed rules.

It calls the calculator, or else the clock, once if either is offered. It fills any schema that it is
given. Otherwise it answers `Reply N: 42` to the Nth request.
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import stand_in

# In a container, lfx rewrites 127.0.0.1 to the container's host.
HOST = "127.0.0.2"
USAGE = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
CALLS = {"evaluate_expression": {"expression": "6*7"}, "get_current_date": {"timezone": "Asia/Seoul"}}
PAGE = b"<html><head><title>Tides</title></head><body><p>High tide is at noon.</p></body></html>"


def example(schema: Any, root: Any) -> Any:
    if "$ref" in schema:
        return example(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if schema["type"] == "object":
        return {name: example(it, root) for name, it in schema.get("properties", {}).items()}
    if schema["type"] == "array":
        return [example(schema["items"] or {"type": "string"}, root)]
    return {"string": "sömething", "integer": 7, "number": 2, "boolean": True}[schema["type"]]


@dataclass
class Model:
    url: str = ""
    requests: list[Any] = field(default_factory=list)
    calls: dict[str, Any] = field(default_factory=lambda: dict(CALLS))

    def take(self) -> list[Any]:
        taken, self.requests = self.requests, []
        return taken

    def answer(self, request: Any) -> dict[str, Any]:
        self.requests.append(request)
        tools = {it["function"]["name"]: it["function"]["parameters"] for it in request.get("tools", [])}
        calls = self.calls
        if "tool_choice" in request:
            calls = {name: example(schema, schema) for name, schema in tools.items()}
        name = next((name for name in calls if name in tools), None)
        if name and request["messages"][-1]["role"] != "tool":
            function = {"name": name, "arguments": json.dumps(calls[name])}
            call = {"index": 0, "id": "call_1", "type": "function", "function": function}
            return {"role": "assistant", "content": None, "tool_calls": [call]}
        schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
        if "\nSchema:\n" in str(system := request["messages"][0]["content"]):
            schema = json.loads(system.rpartition("\nSchema:\n")[2])
        text = json.dumps(example(schema, schema)) if schema else f"Reply {len(self.requests)}: 42"
        return {"role": "assistant", "content": text}


def encode(message: dict[str, Any], stream: bool) -> tuple[str, str]:
    head = {"id": "chatcmpl-1", "created": 1, "model": "chat"}
    end = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    if not stream:
        whole = {"object": "chat.completion", "choices": [end | {"message": message}], "usage": USAGE}
        return "application/json", json.dumps(head | whole)
    text = message["content"]
    deltas = [message | {"content": text[:3]}, {"content": text[3:]}] if text else [message]
    chunks: list[Any] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [end | {"delta": {}}]}, {"choices": [], "usage": USAGE}]
    lines = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "text/event-stream", "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"])


@contextlib.contextmanager
def serving() -> Iterator[Model]:
    """Any GET is answered with one web page."""
    model = Model()

    class Handler(stand_in.Handler):
        def do_POST(self) -> None:
            request = json.loads(self.body())
            content_type, body = encode(model.answer(request), request.get("stream", False))
            self.reply(body, content_type)

        def do_GET(self) -> None:
            self.reply(PAGE, "text/html")

    with stand_in.listening(Handler, HOST) as server:
        model.url = server.url
        yield model
