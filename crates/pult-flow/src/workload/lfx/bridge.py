"""Runs one flow on lfx, for the workload at the other end of standard input and output.

Each line is a JSON object. The first one in is the setup, and the first one out is {"ready": true} or
{"error"}. Then {"id", "text", "session"} is answered with {"id", "answers"} or {"id", "error"}, in any
order, unless {"id", "cancel": true} comes first. {"ping": true} is answered with {}. The process ends
with its input.
"""

import asyncio
import copy
import ctypes
import json
import os
import re
import resource
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import history
from knowledge import serve_knowledge

Json = dict[str, Any]

# They could name another provider, or pin a conversation that all callers would share.
MODEL_FIELDS = "api_key", "api_base", "model_name", "provider", "model_kwargs"
SESSION_FIELDS = "session_id", "context_id"
# The components that answer, each with its output.
ANSWERING = {"ChatOutput": "message", "TextOutput": "text"}
REMEMBERING = {"Agent", "Memory"}
# As JSON, with room to spare in the longest line that the workload reads.
MAX_ANSWER_BYTES = 8 << 20
MAX_REASON_CHARS = 100_000
MAX_MEMORY_BYTES = 4 << 30
PR_SET_PDEATHSIG = 1


def fill_in(field: Json, secrets: dict[str, str]) -> None:
    """Leaves no variable for lfx to look up, which it would do in the environment."""
    if field.get("load_from_db"):
        field.update(load_from_db=False, value=secrets.get(str(field.get("value")), ""))
    columns = field.get("table_schema")
    for column in columns if isinstance(columns, list) else []:
        if column.pop("load_from_db", False):
            for row in field.get("value") or []:
                if (name := str(row.get(column["name"]))) in secrets:
                    row[column["name"]] = secrets[name]


def rewrite_node(node: Json, setup: Json) -> None:
    body = node["data"]["node"]
    node["data"]["id"] = node["id"]
    # The validator looks into no group, and a frozen node would give one caller another's result.
    body.pop("flow", None)
    body["frozen"] = False
    fields = {name: field for name, field in body["template"].items() if isinstance(field, dict)}
    secrets = setup["variables"].get(node["id"], {})
    for name, field in fields.items():
        fill_in(field, secrets.get(name, {}))
        if name in SESSION_FIELDS:
            field["value"] = ""
    # lfx takes more than `true` for on: "yes", or no value and a default.
    if "save_to_file" in fields:
        fields["save_to_file"].update(type="bool", value=False)
        fields["save_to_file"].pop("default", None)
    if model := setup["models"].get(node["id"]):
        for name in fields.keys() & MODEL_FIELDS:
            fields[name]["value"] = {} if name == "model_kwargs" else ""
        if "model" in fields:
            fields["model"]["value"] = [{"name": model, "provider": "OpenAI", "metadata": {}}]


def rewrite(setup: Json) -> Json:
    """The graph as the validator saw it, with its secrets filled in and its models at the gateway."""
    graph = json.loads(Path(setup["flow"]).read_bytes())["data"]
    nodes = [node for node in graph["nodes"] if node.get("type") != "noteNode"]
    for node in nodes:
        rewrite_node(node, setup)
    for edge in graph["edges"]:
        edge.update(source=edge["data"]["sourceHandle"]["id"], target=edge["data"]["targetHandle"]["id"])
    return {"nodes": nodes, "edges": graph["edges"]}


def check_methods(vertex: Any) -> None:
    """lfx calls whichever method of the component the flow names for an output."""
    body = vertex.data["node"]
    stock = {"to_toolkit", *(output.method for output in type(vertex.custom_component).outputs)}
    # Some outputs exist only in one mode. The validator has seen that the code is stock.
    stock.update(re.findall(r'\bmethod="(\w+)"', body["template"]["code"]["value"]))
    if any(output.get("method") not in stock for output in body.get("outputs", [])):
        raise ValueError(f"node {vertex.id} has an output that the stock component lacks; add the node anew")


def reason(error: BaseException) -> str:
    return str(error).partition("Captured stderr:")[0].strip()[:MAX_REASON_CHARS] or type(error).__name__


class Runner:
    def __init__(self, setup: Json) -> None:
        self.setup, self.payload = setup, rewrite(setup)
        components = {node["id"]: node["data"]["type"] for node in self.payload["nodes"]}
        self.outputs = {id: ANSWERING[it] for id, it in components.items() if it in ANSWERING}
        remembers = not REMEMBERING.isdisjoint(components.values())
        self.history = history.History(Path(setup["data"], "lfx-history.db")) if remembers else None

    async def load(self) -> None:
        from langchain_openai import OpenAIEmbeddings
        from lfx.load import aload_flow_from_json

        # Otherwise it downloads OpenAI's tokenizer, and sends tokens that other models do not know.
        OpenAIEmbeddings.model_fields["check_embedding_ctx_length"].default = False
        OpenAIEmbeddings.model_rebuild(force=True)
        await aload_flow_from_json({"data": copy.deepcopy(self.payload)})
        for vertex in self.graph("").vertices:
            check_methods(vertex)

    def graph(self, text: str) -> Any:
        """A graph holds the state of one run."""
        from lfx.graph import Graph

        graph = Graph.from_payload(copy.deepcopy(self.payload))
        for vertex in graph.vertices:
            if vertex.data["type"] == "ChatInput":
                vertex.update_raw_params({"input_value": text}, overwrite=True)
            elif vertex.data["type"] in ("Knowledge", "KnowledgeBase"):
                model = self.setup["models"][vertex.id]
                serve_knowledge(type(vertex.custom_component), Path(self.setup["data"], "knowledge"), model)
        graph.prepare()
        return graph

    async def run(self, text: str, session: str) -> list[str]:
        from lfx.cli.common import execute_graph_with_capture

        history.session.set(session)
        results, _ = await execute_graph_with_capture(self.graph(text), None, session_id=session)
        # An output on a branch that was not taken has no result.
        built = {it.vertex.id: it.result_dict.results for it in results if hasattr(it, "vertex")}
        answers = [str(built[id][name].text) for id, name in self.outputs.items() if built.get(id)]
        if len(json.dumps(answers)) > MAX_ANSWER_BYTES:
            raise ValueError(f"its answers are over the limit of {MAX_ANSWER_BYTES >> 20} MiB")
        if self.history:
            self.history.add(text, answers)
        return answers


class Pipes:
    def __init__(self) -> None:
        # What a library prints must not pass for an answer.
        self.output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self.loop = asyncio.get_running_loop()
        self.lines: asyncio.Queue[bytes] = asyncio.Queue()
        threading.Thread(target=self.read, daemon=True).start()

    def read(self) -> None:
        """On a thread of its own, so that the end is noticed also while lfx loads or computes."""
        for line in sys.stdin.buffer:
            self.loop.call_soon_threadsafe(self.lines.put_nowait, line)
        os._exit(0)

    async def receive(self) -> Json:
        message: Json = json.loads(await self.lines.get())
        return message

    def send(self, message: Json) -> None:
        self.output.write(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")
        self.output.flush()


async def serve() -> None:
    pipes = Pipes()
    try:
        runner = Runner(await pipes.receive())
        await runner.load()
    except Exception as error:  # noqa: BLE001
        return pipes.send({"error": reason(error)})
    pipes.send({"ready": True})
    calls: dict[int, asyncio.Task[None]] = {}

    async def answer(call: Json) -> None:
        try:
            pipes.send({"id": call["id"], "answers": await runner.run(call["text"], call["session"])})
        except Exception as error:  # noqa: BLE001
            pipes.send({"id": call["id"], "error": reason(error)})

    while True:
        call = await pipes.receive()
        if call.get("ping"):
            pipes.send({})
        elif not call.get("cancel"):
            calls[call["id"]] = task = asyncio.create_task(answer(call))
            task.add_done_callback(lambda _, id=call["id"]: calls.pop(id))  # type: ignore[misc]
        elif call["id"] in calls:
            calls[call["id"]].cancel()


if __name__ == "__main__":
    # Native code that holds the interpreter's lock would keep the reading thread from ending the process.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        inherited, _ = resource.getrlimit(resource.RLIMIT_DATA)
        if not 0 <= inherited <= MAX_MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        asyncio.new_event_loop().run_until_complete(serve())
    except Exception as error:  # noqa: BLE001
        print(reason(error), file=sys.stderr, flush=True)
    os._exit(1)
