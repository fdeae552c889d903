"""Langflow's own starter flows, published unchanged and called with the official A2A client."""

import asyncio

import httpx
import pytest
from a2a.client import A2AClientError, ClientConfig, create_client
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest

from services import FLOWS, eventually

QUESTION = "What is the capital of France?"


def ask(url, secret):
    async def call():
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {secret}"}, timeout=300) as http:
            client = await create_client(url, ClientConfig(httpx_client=http))
            request = SendMessageRequest(message=new_text_message(QUESTION, role=Role.ROLE_USER))
            return "".join([get_stream_response_text(event) async for event in client.send_message(request)])

    return asyncio.run(call())


def test_a_starter_flow_from_publish_to_unpublish(server):
    url, others = f"{server.url}/agent-registry/agents/basic", server.children()

    status = server.json(
        "agent", "publish", FLOWS / "basic-prompting.json", "--id", "basic", "--version", "1.0.0"
    )
    assert status["publicationState"] == "active"
    assert [gate["status"] for gate in status["gates"]] == ["passed"] * 15
    assert len(server.children() - others) == 1
    [own_key] = [
        key for key in server.json("get", "keys") if key["owner"] == {"type": "agent", "id": "basic"}
    ]
    assert (own_key["verifiedState"], own_key["modelIds"]) == ("enabled", ["chat"])

    secret = server.create_key("--agent", "basic")["oneTimeSecret"]
    assert "Paris" in ask(url, secret)
    assert "Paris" in server.run("agent", "call", "basic", QUESTION)
    with pytest.raises(A2AClientError, match="404"):
        ask(url, server.create_key("--model", "chat")["oneTimeSecret"])

    def went_through_the_gateway():
        items = server.json("get", "usage", "--by", "key,model")["items"]
        assert [(it["model"], it["requests"]) for it in items if it["key"] == own_key["id"]] == [("chat", 2)]

    eventually(went_through_the_gateway)

    assert server.json("agent", "unpublish", "basic")["publicationState"] == "unpublished"
    with pytest.raises(A2AClientError, match="404"):
        ask(url, secret)
    assert httpx.post(url, json={}, headers={"Authorization": f"Bearer {secret}"}).status_code == 404
    assert server.json("get", "keys", own_key["id"])["verifiedState"] == "disabled"
    assert server.children() == others
