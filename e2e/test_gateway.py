"""The official openai client, through a pult key, to a real model."""

import openai
import pytest

from services import eventually

MODEL = "team/chat"
QUESTION = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
    "max_tokens": 16,
}


@pytest.fixture
def key(server):
    return server.create_key("--model", "chat")


@pytest.fixture
def client(gateway, key):
    with gateway.client(key["oneTimeSecret"]) as client:
        yield client


@pytest.fixture
def direct(upstream):
    with openai.OpenAI(base_url=f"{upstream.url}/v1", api_key=upstream.key) as client:
        yield client


def test_a_plain_answer(client):
    response = client.chat.completions.with_raw_response.create(model=MODEL, **QUESTION)
    answer = response.parse()
    assert "Paris" in answer.choices[0].message.content
    assert answer.model == MODEL
    assert response.headers["x-ratelimit-limit-requests"] == "600"
    assert response.headers["x-request-id"]


def test_a_streamed_answer(client):
    chunks = list(client.chat.completions.create(model=MODEL, stream=True, **QUESTION))
    # Nobody asked for usage, so every chunk has the choice that such a client indexes.
    pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert "Paris" in "".join(pieces)
    assert len([piece for piece in pieces if piece]) > 3
    assert {chunk.model for chunk in chunks} == {MODEL}
    assert chunks[-1].choices[0].finish_reason in ("stop", "length")


def test_a_completion_plain_and_streamed(client):
    request = {"model": MODEL, "prompt": "one, two, three, four,", "temperature": 0, "max_tokens": 4}
    assert "five" in client.completions.create(**request).choices[0].text
    assert "five" in "".join(it.choices[0].text for it in client.completions.create(stream=True, **request))


def test_embeddings_are_the_models_own(client, direct):
    texts = ["a cat", "пульт"]
    ours = client.embeddings.create(model=MODEL, input=texts)
    theirs = direct.embeddings.create(model="smol", input=texts)
    assert ours.model == MODEL
    assert [len(item.embedding) for item in ours.data] == [576, 576]
    for mine, other in zip(ours.data, theirs.data, strict=True):
        assert mine.embedding == pytest.approx(other.embedding, abs=1e-3)


def test_a_key_sees_and_reaches_only_its_models(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    for name in "keyless", "smol":
        with pytest.raises(openai.NotFoundError) as refusal:
            client.chat.completions.create(model=name, **QUESTION)
        assert refusal.value.code == "model_not_found"


def test_a_revoked_key_is_refused_at_once(server, key, client):
    client.models.list()
    server.run("key", "revoke", key["id"])
    with pytest.raises(openai.AuthenticationError):
        client.chat.completions.create(model=MODEL, **QUESTION)


def test_a_limit_is_a_rate_limit_error(server, gateway):
    client = gateway.client(server.create_key("--model", "chat", tier="tight")["oneTimeSecret"])
    client.embeddings.create(model=MODEL, input="first")
    with pytest.raises(openai.RateLimitError) as refusal:
        client.embeddings.create(model=MODEL, input="second")
    assert 0 < int(refusal.value.response.headers["retry-after"]) <= 60


def test_the_models_own_refusal_reaches_the_caller(client):
    with pytest.raises(openai.BadRequestError, match="context"):
        client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": "word " * 5000}])


def test_a_refused_provider_credential_is_not_the_callers_fault(server, gateway, upstream):
    client = gateway.client(server.create_key("--model", "keyless")["oneTimeSecret"])
    with pytest.raises(openai.InternalServerError) as refusal:
        client.chat.completions.create(model="keyless", **QUESTION)
    assert refusal.value.status_code == 502
    assert upstream.url.removeprefix("http://") not in refusal.value.response.text


def test_usage_adds_up_to_what_the_client_saw(server, key, client):
    chat = client.chat.completions.create
    seen = [
        chat(model=MODEL, **QUESTION).usage,
        list(chat(model=MODEL, stream=True, stream_options={"include_usage": True}, **QUESTION))[-1].usage,
        client.completions.create(model=MODEL, prompt="one, two,", max_tokens=3).usage,
        client.embeddings.create(model=MODEL, input="a cat").usage,
    ]
    # This one is counted too, though the client is told nothing. At temperature 0 it repeats the last.
    list(chat(model=MODEL, stream=True, **QUESTION))
    seen.append(seen[1])
    inputs = sum(usage.prompt_tokens for usage in seen)
    outputs = sum(usage.total_tokens for usage in seen) - inputs
    assert inputs > 0 and outputs > 0

    def is_counted():
        items = [it for it in server.json("get", "usage", "--by", "key")["items"] if it["key"] == key["id"]]
        counts = [
            (it["requests"], it["estimatedRequests"], it["inputTokens"], it["outputTokens"]) for it in items
        ]
        assert counts == [(5, 0, inputs, outputs)]
        assert items[0]["cost"] == pytest.approx((2 * inputs + 10 * outputs) / 1e6)

    eventually(is_counted)
