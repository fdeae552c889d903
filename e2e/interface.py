"""The API and the command line, without their prose, in a form that can be compared and read in a diff.

A schema is a JSON Schema in which `is` holds the type or `#Reference`, and stands alone if that is all.
`fields` are an object's properties, with a `?` after the optional ones.
"""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

import breaks
from services import ROOT, run_pult, serving

Json = Any

BASELINES = ROOT / "e2e/released"
PROSE = {"description", "title", "examples", "deprecated", "contentMediaType", "$schema", "$comment"}
# A flag that this many commands have is written once.
SHARED_FROM = 5


def schema(full: Json) -> Json:
    if isinstance(full, bool):
        return full
    short: dict[str, Json] = {}
    for keyword, value in sorted(full.items()):
        match keyword:
            case "$ref":
                short["is"] = "#" + value.rpartition("/")[2]
            case "type":
                short.setdefault("is", value if isinstance(value, str) else "|".join(value))
            case "const":
                short["enum"] = [value]
            case "properties" | "required":
                required = full.get("required", [])
                known = dict.fromkeys(required, True) | full.get("properties", {})
                short["fields"] = {
                    marked(name, name in required): schema(known[name]) for name in sorted(known)
                }
            case "items" | "additionalProperties":
                short[keyword] = schema(value)
            case "anyOf" | "oneOf" | "allOf":
                short[keyword] = [schema(part) for part in value]
            case _ if keyword not in PROSE:
                short[keyword] = value
    return short.get("is", "any") if short.keys() <= {"is"} else short


def marked(name: str, is_required: bool) -> str:
    return name if is_required else f"{name}?"


def route(operation: Json, security: Json) -> Json:
    takes = {marked("token", bool(operation.get("security", security))): "string"}
    for it in operation.get("parameters", []):
        takes[marked(f"{it['in']} {it['name']}", it["required"])] = schema(it["schema"])
    body = operation.get("requestBody", {})
    for media_type, content in body.get("content", {}).items():
        takes[marked(media_type, body.get("required", False))] = schema(content["schema"])
    answers = operation["responses"].items()
    gives = {
        f"{status} {type}?": schema(it["schema"])
        for status, answer in answers
        for type, it in answer["content"].items()
    }
    return {"takes": takes, "gives": gives}


def of_api(document: Json) -> Json:
    return {
        "root": document["servers"][0]["url"],
        "routes": {
            f"{method.upper()} {path}": route(operation, document["security"])
            for path, item in sorted(document["paths"].items())
            for method, operation in item.items()
        },
        "schemas": {name: schema(it) for name, it in sorted(document["components"]["schemas"].items())},
    }


def arguments(command: Json) -> Iterator[tuple[str, Json]]:
    """By each spelling. Only the first has the variable, as only that one is a name in `pult.toml`."""
    for it in command["args"]:
        facts = {
            name: it[name]
            for name in ("required", "takesValue", "multiple", "possibleValues", "default")
            if it[name]
        }
        spellings = [f"--{name}" for name in filter(None, [it["long"], *it["aliases"]])]
        spellings += [f"-{it['short']}"] if it["short"] else []
        first, *others = spellings or [f"argument {it['index']}"]
        yield first, facts | ({"env": it["env"]} if it["env"] else {})
        yield from ((spelling, facts) for spelling in others)


def commands(command: Json, before: str = "") -> Iterator[tuple[str, Json]]:
    """Hidden ones are for pult's own use."""
    for name in [] if command["hidden"] else [command["name"], *command["aliases"]]:
        yield before + name, dict(sorted(arguments(command)))
        for inner in command["commands"]:
            yield from commands(inner, f"{before}{name} ")


def of_cli(description: Json) -> Json:
    found = dict(sorted(commands(description)))
    counts = Counter((name, json.dumps(facts)) for its in found.values() for name, facts in its.items())
    shared = {
        name: json.loads(facts) for (name, facts), count in counts.most_common()[::-1] if count >= SHARED_FROM
    }
    for command, its in found.items():
        common = [name for name, facts in its.items() if shared.get(name) == facts]
        found[command] = {"shared": common} | {name: its[name] for name in its if name not in common}
    return {"shared": dict(sorted(shared.items())), "commands": found}


def current() -> dict[str, Json]:
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as server:
        document = httpx.get(f"{server.url}/control-plane/api/v1/openapi.json").json()
        description = json.loads(run_pult("describe", "cli", folder=Path(folder)).stdout)
    return {"api": of_api(document), "cli": of_cli(description)}


def broken(now: dict[str, Json], baselines: Path = BASELINES) -> list[str]:
    api, cli = (json.loads((baselines / f"{name}.json").read_text()) for name in ("api", "cli"))
    return breaks.in_api(api, now["api"]) + breaks.in_cli(cli, now["cli"])


def renew(now: dict[str, Json], baselines: Path = BASELINES) -> list[str]:
    """Writes nothing, and returns the breaks, if there are any."""
    if any(baselines.glob("*.json")) and (found := broken(now, baselines)):
        return found
    for name, interface in now.items():
        (baselines / f"{name}.json").write_text(as_text(interface) + "\n")
    return []


def as_text(value: Json, path: tuple[str, ...] = ()) -> str:
    """A line for each route, each argument and each field of a named schema."""
    is_spread = (
        isinstance(value, dict)
        and value
        and (
            len(path) < 2
            or (len(path) == 2 and (path[0] == "commands" or (path[0] == "schemas" and "fields" in value)))
            or (len(path) == 3 and (path[0], path[2]) == ("schemas", "fields"))
        )
    )
    if not is_spread:
        return json.dumps(value, separators=(",", ":"))
    indent = " " * len(path)
    lines = (f"{indent} {json.dumps(name)}: {as_text(it, (*path, name))}" for name, it in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
