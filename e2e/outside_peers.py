"""Run by lfx's Python: `mcp PORT json|sse` serves with the official MCP package, and `lfx` is the oracle.

The oracle reads the stand-ins' addresses and some tool calls as JSON. It writes what lfx's own
components declare to a model, and what they answer.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any


def serve_mcp(port: str, answers: str) -> None:
    import signal

    from mcp.server.fastmcp import Context, FastMCP
    from pydantic import Field

    server = FastMCP("sums", host="127.0.0.2", port=int(port), json_response=answers == "json")

    @server.tool()
    def add(a: int, b: int = 2) -> int:
        """Add numbers."""
        return a + b

    @server.tool()
    def greet(first_name: str = Field(description="Who"), tags: list[str] | None = None) -> list[str]:
        return [f"Hello, {first_name}", *(tags or [])]

    @server.tool()
    def whoami(context: Context) -> str:
        """Repeat the credential."""
        return context.request_context.request.headers["authorization"]

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    server.run("streamable-http")


async def ask_lfx(order: dict[str, Any]) -> dict[str, Any]:
    import requests
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from lfx.base.mcp.util import MCPStreamableHttpClient, update_tools
    from lfx.components.data_source.api_request import APIRequestComponent
    from lfx.components.data_source.url import URLComponent
    from lfx.components.data_source.web_search import WebSearchComponent

    # lfx has no setting for its search engines' origin.
    get = requests.get
    requests.get = lambda url, **options: get(f"{order['site']}/{url.split('/', 3)[3]}", **options)

    tools, metadata = [], {}
    for component in URLComponent, WebSearchComponent, APIRequestComponent:
        [tool] = await component().to_toolkit()
        tools.append(tool)
        described = {"name": tool.name, "description": tool.description, "args": tool.args}
        metadata[component.name] = [described | {"tags": tool.tags}]
    client = MCPStreamableHttpClient()
    tools += (await update_tools("sums", {"url": order["mcp"]}, mcp_streamable_http_client=client))[1]

    results = []
    for name, arguments in order["calls"]:
        [tool] = [tool for tool in tools if tool.name == name]
        message = await tool.ainvoke({"type": "tool_call", "id": "1", "name": name, "args": arguments})
        results.append(message.content)
    return {"metadata": metadata, "tools": list(map(convert_to_openai_tool, tools)), "results": results}


async def oracle(order: str) -> None:
    Path("answer.json").write_text(json.dumps(await ask_lfx(json.loads(order))))
    # lfx's MCP sessions keep the loop from closing.
    os._exit(0)


if sys.argv[1] == "mcp":
    serve_mcp(*sys.argv[2:])
else:
    asyncio.run(oracle(sys.stdin.read()))
