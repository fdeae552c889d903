"""Both official clients, to mocks of the providers that cannot be reached from a test."""

import csv
import email
import json

import anthropic
import httpx
import openai
import pytest

import mocks
from callers import CALLERS
from services import eventually

HELLO = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
sdks = pytest.mark.parametrize("sdk", CALLERS)
modes = pytest.mark.parametrize("streams", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def key(server, mock):
    return server.create_key(*(f"--model={id}" for id in ["anthropic", "azure", "azure-dated", "openai"]))


@pytest.fixture
def client(server, key):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key["oneTimeSecret"], max_retries=0)


@pytest.fixture
def claude(server, key):
    return anthropic.Anthropic(base_url=server.url, api_key=key["oneTimeSecret"], max_retries=0)


@modes
@pytest.mark.parametrize("model", ["anthropic", "azure", "azure-dated"])
@sdks
def test_parallel_tool_calls_and_their_results(server, mock, key, sdk, model, streams):
    # Azure's first chunk does not fit the openai client's types, and is passed on as it is.
    strict = sdk == "anthropic" or model == "anthropic" or not streams
    caller = CALLERS[sdk](server.url, key["oneTimeSecret"], model, streams, strict, mocks.SYSTEM)
    asked = caller.say("Weather?", tools="auto")
    assert (asked.model, asked.text, asked.finish) == (model, mocks.GREETING, "tool_calls")
    assert [(it.name, it.input) for it in asked.calls] == [("weather", {"city": it}) for it in mocks.CITIES]

    caller.add_results({asked.calls[1].id: "맑음", asked.calls[0].id: "fog"})
    told = caller.send(tools="auto")
    assert (told.text, told.finish) == ("Paris: fog; 서울: 맑음", "stop")
    assert [mocks.SYSTEM.encode() in it.body for it in mock.requests] == [True, True]
    if model == "anthropic":
        own = anthropic.Anthropic(api_key="unused").default_headers["anthropic-version"]
        assert mock.requests[0].headers["anthropic-version"] == (own if sdk == "anthropic" else "2023-06-01")
    assert asked.tokens == told.tokens == mocks.TOKENS
    server.expect_usage(key, [mocks.TOKENS] * 2)


def test_a_stream_is_counted_though_the_caller_is_not_told(server, key, client):
    chunks = list(client.chat.completions.create(model="anthropic", stream=True, **HELLO))
    assert "".join(it.choices[0].delta.content or "" for it in chunks) == mocks.GREETING
    server.expect_usage(key, [mocks.TOKENS])


def test_what_cannot_be_translated_is_refused_by_name(mock, client, claude):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model="anthropic", seed=7, **HELLO)
    assert refusal.value.param == "seed"
    search = {"type": "web_search_20250305", "name": "web_search"}
    with pytest.raises(anthropic.BadRequestError, match=r"tools\[0\]\.type"):
        claude.messages.create(model="azure", tools=[search], **HELLO)
    assert mock.requests == []


@pytest.mark.parametrize("model", ["anthropic", "openai"])
@sdks
def test_a_stream_that_fails_halfway_raises(server, mock, key, sdk, model):
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": mocks.MODEL}
    chunk["choices"] = [{"index": 0, "delta": {"role": "assistant", "content": "Half"}}]
    start = {"id": "m", "role": "assistant", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}
    error = {"error": {"type": "overloaded_error", "message": "Overloaded"}}
    mock.replies["/openai/v1/chat/completions"] = mocks.events([chunk, error])
    mock.replies["/anthropic/v1/messages"] = mocks.events(
        [{"type": "message_start", "message": start}, {"type": "error"} | error]
    )
    with pytest.raises((openai.APIError, anthropic.APIStatusError), match="Overloaded"):
        CALLERS[sdk](server.url, key["oneTimeSecret"], model, streams=True).say("Hi")
    assert len(mock.requests) == 1


def test_anthropics_betas_and_count_tokens_pass(mock, claude):
    mock.replies["/anthropic/v1/messages/count_tokens?beta=true"] = mocks.plain({"input_tokens": 12})
    # Older clients add the query by themselves.
    beta = {"betas": ["new-1"], "extra_query": {"beta": "true"}}
    count = claude.beta.messages.count_tokens(model="anthropic", messages=HELLO["messages"], **beta)
    (request,) = mock.requests
    assert count.input_tokens == 12 and "new-1" in request.headers["anthropic-beta"]
    assert request.json() == {"model": mocks.MODEL, "messages": HELLO["messages"]}


def paths(route, by_deployment=True):
    deployment = f"deployments/{mocks.MODEL}/" if by_deployment else ""
    return pytest.mark.parametrize(
        ("model", "path"),
        [
            pytest.param("openai", f"/openai/v1/{route}", id="openai"),
            pytest.param("azure", f"/azure/openai/v1/{route}", id="azure"),
            pytest.param(
                "azure-dated",
                f"/azure/openai/{deployment}{route}?api-version={mocks.API_VERSION}",
                id="dated",
            ),
        ],
    )


@paths("responses", by_deployment=False)
def test_responses(mock, client, model, path):
    mock.replies[path] = mocks.plain({"id": "resp_1", "model": mocks.MODEL, "output": []})
    response = client.responses.create(model=model, input="Hi", store=False)
    assert (response.id, response.model) == ("resp_1", model)
    assert mock.requests[0].json() == {"model": mocks.MODEL, "input": "Hi", "store": False}


@paths("audio/speech")
def test_speech(mock, client, model, path):
    mock.replies[path] = mocks.Reply(bytes(range(256)) * 400, "audio/mpeg")
    sound = client.audio.speech.create(model=model, voice="alloy", input="Hi")
    assert (sound.content, sound.response.headers["content-type"]) == (mock.replies[path].body, "audio/mpeg")
    assert mock.requests[0].json() == {"model": mocks.MODEL, "voice": "alloy", "input": "Hi"}


@paths("audio/transcriptions")
def test_a_transcription(mock, client, model, path):
    mock.replies[path], sound = mocks.plain({"text": "Hi"}), bytes(range(256)) * 400
    assert client.audio.transcriptions.create(model=model, file=("a.wav", sound), language="ko").text == "Hi"
    (request,) = mock.requests
    head = f"content-type: {request.headers['content-type']}\r\n\r\n".encode()
    form = {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
        for part in email.message_from_bytes(head + request.body).get_payload()
    }
    assert form == {"model": mocks.MODEL.encode(), "language": b"ko", "file": sound}


@paths("images/generations")
def test_an_image(mock, client, model, path):
    mock.replies[path] = mocks.plain({"created": 1, "data": [{"b64_json": "AAAA"}]})
    assert client.images.generate(model=model, prompt="a cat").data[0].b64_json == "AAAA"
    assert mock.requests[0].json() == {"model": mocks.MODEL, "prompt": "a cat"}


def test_rerank_passes_only_with_a_key(server, mock, key):
    results, query = [{"index": 1, "relevance_score": 0.9}], {"query": "cat", "documents": ["dog", "cat"]}
    mock.replies["/openai/v1/rerank"] = mocks.plain({"results": results})
    url, body = f"{server.url}/v1/rerank", query | {"model": "openai"}
    assert httpx.post(url, json=body).status_code == 401
    assert (
        httpx.post(url, json=body, headers={"x-api-key": key["oneTimeSecret"]}).json()["results"] == results
    )
    assert [it.json() for it in mock.requests] == [query | {"model": mocks.MODEL}]


def test_a_route_fails_over_to_the_other_protocol_and_the_model_shows_it(server, mock):
    mock.replies["/openai/v1/chat/completions"] = mocks.plain({"error": {"message": "down"}}, 503)
    access = {"endpoint": f"{mock.url}/openai/v1", "credentialFrom": {"env": "MOCK_KEY"}}
    targets = [{"modelId": "down"}, {"modelId": "anthropic", "priority": 1}]
    documents = [
        {"kind": "Provider", "id": "down", "adapter": "openai", "timeouts": {"firstByteSeconds": 20}}
        | access,
        {"kind": "Model", "id": "down", "gatewayName": "down", "providerId": "down", "upstreamModel": "x"},
        {"kind": "Route", "id": "best", "gatewayName": "team/best", "targets": targets},
    ]
    server.run("apply", "-f", "-", stdin=json.dumps(documents), MOCK_KEY=mocks.KEY)
    # Two keys, because a failure that only one caller meets may be that caller's doing.
    for caller in CALLERS.values():
        key = server.create_key("--model", "best")
        for streams in False, True, False:
            answer = caller(server.url, key["oneTimeSecret"], "team/best", streams).say("Hi")
            assert (answer.model, answer.text) == ("team/best", mocks.GREETING)
        server.expect_usage(key, [mocks.TOKENS] * 3)
    tried = [it.path.split("/")[1] for it in mock.requests]
    assert tried[0] == "openai" and tried[-2:] == ["anthropic"] * 2, "the failing target must cool down"

    def is_degraded():
        model = server.json("get", "models", "down")
        assert model["verifiedState"] == "degraded" and "503" in model["state"]["reason"]

    direct = server.create_key("--model", "down")["oneTimeSecret"]
    for _ in range(3):
        with pytest.raises(openai.InternalServerError, match="503"):
            CALLERS["openai"](server.url, direct, "down", streams=False).say("Hi")
    eventually(is_degraded)
    assert server.json("get", "providers", "anthropic")["verifiedState"] == "enabled"


def test_usage_as_csv_has_the_exact_cost(server, key, client, claude):
    client.chat.completions.create(model="azure", **HELLO)
    claude.messages.create(model="azure", **HELLO)
    server.expect_usage(key, [mocks.TOKENS] * 2)
    rows = csv.DictReader(server.run("usage", "--by", "key,model", "-o", "csv").splitlines())
    (row,) = [row for row in rows if row["key"] == key["id"]]
    # Twice 30 tokens at 3, 100 at 0.3 and 5 at 15, a million.
    expected = {
        "model": "azure",
        "requests": "2",
        "inputTokens": "260",
        "outputTokens": "10",
        "cost": "0.00039",
    }
    assert {name: row[name] for name in expected} == expected
