"""Both official clients, plain and streamed, to the real model behind both adapters."""

import anthropic
import openai
import pytest

from callers import CALLERS, OpenAICaller


@pytest.fixture
def key(server):
    return server.create_key("--model", "chat", "--model", "messages")


@pytest.mark.parametrize("streams", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("model", ["team/chat", "team/messages"])
@pytest.mark.parametrize("sdk", CALLERS)
def test_an_answer_a_tool_call_and_its_result(server, upstream, key, sdk, model, streams):
    caller = CALLERS[sdk](server.url, key["oneTimeSecret"], model, streams)
    answer = caller.say("What is the capital of France?")
    assert (answer.model, answer.text, answer.finish) == (model, "The capital of France is Paris.", "stop")

    caller.history.clear()
    asked = caller.say("Weather in Paris?", tools="required")
    (call,) = asked.calls
    assert (call.name, call.input, asked.finish) == ("weather", {"city": "Paris"}, "tool_calls")

    result = "It is foggy in Paris."
    caller.add_results({call.id: result})
    told = caller.send(tools=None, max_tokens=1)
    assert told.finish == "length"

    # The model is too small to make use of the result, but it must have read the same prompt as without pult.
    function = {"name": "weather", "arguments": '{"city": "Paris"}'}
    direct = OpenAICaller(upstream.url, upstream.key, "smol", streams=False)
    direct.history = [
        {"role": "user", "content": "Weather in Paris?"},
        {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]},
    ]
    direct.add_results({"a": result})
    assert told.tokens[0] == direct.send(tools=None, max_tokens=1).tokens[0]
    server.expect_usage(key, [answer.tokens, asked.tokens, told.tokens])


def test_responses_plain_and_streamed(server, key):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=key["oneTimeSecret"], max_retries=0)
    request = {"model": "team/chat", "input": "What is the capital of France?", "max_output_tokens": 16}
    events = list(client.responses.create(stream=True, **request))
    assert "Paris" in "".join(it.delta for it in events if it.type == "response.output_text.delta")
    assert events[-1].type == "response.completed"
    tokens = []
    for response in events[-1].response, client.responses.create(**request):
        assert "Paris" in response.output_text and response.model == "team/chat"
        usage = response.usage
        tokens.append((usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens))
    server.expect_usage(key, tokens)


def test_count_tokens_is_the_models_own(server, upstream, key):
    messages = [{"role": "user", "content": "How many tokens is this?"}]
    ours = anthropic.Anthropic(base_url=server.url, api_key=key["oneTimeSecret"])
    theirs = anthropic.Anthropic(base_url=upstream.url, api_key=upstream.key)
    count = theirs.messages.count_tokens(model="smol", messages=messages).input_tokens
    assert ours.messages.count_tokens(model="team/messages", messages=messages).input_tokens == count > 0


def test_the_anthropic_client_lists_models_and_understands_refusals(server, key):
    client = anthropic.Anthropic(base_url=server.url, api_key=key["oneTimeSecret"], max_retries=0)
    assert sorted((it.id, it.type) for it in client.models.list()) == [
        ("team/chat", "model"),
        ("team/messages", "model"),
    ]

    def refusal(kind, model, text="Hi"):
        with pytest.raises(kind) as caught:
            client.messages.create(model=model, max_tokens=1, messages=[{"role": "user", "content": text}])
        assert caught.value.body["type"] == "error" and caught.value.request_id
        return caught.value.body["error"]

    assert refusal(anthropic.NotFoundError, "keyless")["type"] == "not_found_error"
    for model in "team/chat", "team/messages":
        assert "context" in refusal(anthropic.BadRequestError, model, "word " * 5000)["message"]
    server.run("key", "revoke", key["id"])
    assert refusal(anthropic.AuthenticationError, "team/chat")["type"] == "authentication_error"


@pytest.mark.parametrize(("provider", "model"), [("llama", "chat"), ("llama-messages", "messages")])
def test_a_provider_lists_its_models(server, provider, model):
    offered = server.json("provider", "models", provider)
    assert [(it["id"], it["modelIds"]) for it in offered] == [("smol", [model])]
