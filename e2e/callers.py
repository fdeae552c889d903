"""One conversation through either official client, so that a test can be written once for both."""

import json
from dataclasses import dataclass, field
from typing import Any

import anthropic
import openai

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@dataclass
class Call:
    id: str
    name: str
    input: Any


@dataclass
class Answer:
    model: str
    text: str
    calls: list[Call]
    # In the words of the chat protocol.
    finish: str
    # All input, the cached part of it, and output.
    tokens: tuple[int, int, int]


@dataclass
class Caller:
    """It sends the SDK's own objects back as history, as programs do."""

    url: str
    secret: str
    model: str
    streams: bool
    # Has the SDK check every answer and event against its types.
    strict: bool = False
    system: str | None = None
    history: list[Any] = field(default_factory=list)

    def options(self) -> dict[str, Any]:
        return {"api_key": self.secret, "max_retries": 0, "_strict_response_validation": self.strict}

    def say(self, text: str, tools: str | None = None, max_tokens: int = 48) -> Answer:
        """With `tools` as "auto", "required" or "none", the model is offered the weather tool."""
        self.history.append({"role": "user", "content": text})
        return self.send(tools, max_tokens)

    def send(self, tools: str | None, max_tokens: int = 48) -> Answer:
        raise NotImplementedError


class OpenAICaller(Caller):
    def add_results(self, results: dict[str, str]) -> None:
        self.history += [{"role": "tool", "tool_call_id": id, "content": it} for id, it in results.items()]

    def send(self, tools: str | None, max_tokens: int = 48) -> Answer:
        system = [{"role": "system", "content": self.system}] if self.system else []
        request = {"model": self.model, "messages": system + self.history, "max_tokens": max_tokens}
        if tools:
            tool = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}
            request |= {"tools": [tool], "tool_choice": tools}
        with openai.OpenAI(base_url=f"{self.url}/v1", **self.options()) as client:
            if self.streams:
                with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as it:
                    answer = it.until_done().current_completion_snapshot
            else:
                answer = client.chat.completions.create(**request)
        (choice,), usage = answer.choices, answer.usage
        self.history.append(choice.message)
        calls = [
            Call(call.id, call.function.name, json.loads(call.function.arguments))
            for call in choice.message.tool_calls or []
        ]
        assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
        tokens = usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens
        return Answer(answer.model, choice.message.content or "", calls, choice.finish_reason, tokens)


class AnthropicCaller(Caller):
    def add_results(self, results: dict[str, str]) -> None:
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": it} for id, it in results.items()]
        self.history.append({"role": "user", "content": blocks})

    def send(self, tools: str | None, max_tokens: int = 48) -> Answer:
        request = {"model": self.model, "messages": self.history, "max_tokens": max_tokens}
        if self.system:
            request["system"] = [
                {"type": "text", "text": self.system, "cache_control": {"type": "ephemeral"}}
            ]
        if tools:
            choice = {"type": "any" if tools == "required" else tools}
            request |= {"tools": [{"name": "weather", "input_schema": SCHEMA}], "tool_choice": choice}
        with anthropic.Anthropic(base_url=self.url, **self.options()) as client:
            if self.streams:
                with client.messages.stream(**request) as stream:
                    answer = stream.get_final_message()
            else:
                answer = client.messages.create(**request)
        self.history.append({"role": "assistant", "content": answer.content})
        text = "".join(block.text for block in answer.content if block.type == "text")
        calls = [Call(it.id, it.name, it.input) for it in answer.content if it.type == "tool_use"]
        finish = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}[answer.stop_reason]
        usage, cached = answer.usage, answer.usage.cache_read_input_tokens or 0
        inputs = usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0)
        return Answer(answer.model, text, calls, finish, (inputs, cached, usage.output_tokens))


CALLERS = {"openai": OpenAICaller, "anthropic": AnthropicCaller}
