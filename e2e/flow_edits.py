"""Copies of flows for a test to run, and flows put together from the stock nodes of an installed lfx."""

import copy
import json
from pathlib import Path
from typing import Any


def templates(flow: Any) -> list[tuple[str, Any]]:
    nodes = [node["data"] for node in flow["data"]["nodes"] if node["type"] != "noteNode"]
    return [(node["type"], node["node"]["template"]) for node in nodes]


def without_urls(path: Path) -> Any:
    """The validator refuses a stored loopback URL, so a stand-in's address must come from the model."""
    flow = json.loads(path.read_text())
    for _, template in templates(flow):
        if "urls" in template:
            template["urls"]["value"] = []
    return flow


def for_lfx(flow: Any, files: list[Path]) -> Any:
    """lfx has no default model, and takes files from the flow."""
    flow = copy.deepcopy(flow)
    for component, template in templates(flow):
        if "model" in template:
            template["model"]["value"] = [{"name": "chat", "provider": "OpenAI"}]
        if files and (field := {"File": "path", "ChatInput": "files"}.get(component)):
            template[field]["file_path"] = [str(file) for file in files]
    return flow


class Builder:
    def __init__(self, lfx: Path) -> None:
        [index] = lfx.glob("lib/*/site-packages/lfx/_assets/component_index.json")
        groups = json.loads(index.read_text())["entries"]
        self.stock = {name: node for _, group in groups for name, node in group.items()}
        self.nodes: dict[str, Any] = {}
        self.edges: list[Any] = []

    def node(self, component: str, **values: Any) -> str:
        id, node = f"{component}-{len(self.nodes)}", copy.deepcopy(self.stock[component])
        for name, value in values.items():
            node["template"][name]["value"] = value
        self.nodes[id] = {
            "id": id,
            "type": "genericNode",
            "data": {"id": id, "type": component, "node": node},
        }
        return id

    def edge(self, source: str, output: str, target: str, field: str) -> None:
        start, end = self.nodes[source]["data"], self.nodes[target]["data"]["node"]["template"][field]
        [types] = [it["types"] for it in start["node"]["outputs"] if it["name"] == output]
        handles = {
            "sourceHandle": {"id": source, "name": output, "dataType": start["type"], "output_types": types},
            "targetHandle": {
                "id": target,
                "fieldName": field,
                "inputTypes": end["input_types"],
                "type": end["type"],
            },
        }
        self.edges.append({"source": source, "target": target, "data": handles})

    def answering(self, source: str, output: str) -> Any:
        self.edge(source, output, self.node("ChatOutput"), "input_value")
        return {"data": {"nodes": list(self.nodes.values()), "edges": self.edges}}
