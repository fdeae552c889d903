"""What a program written against one interface would miss in another. `interface.py` gives both."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

Json = Any
Shape = dict[str, Any]

FLOORS = "minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"
CEILINGS = "maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"
# A keyword that is not here may mean anything, so any change to it is a break.
UNDERSTOOD = {
    "name",
    "type",
    "const",
    "fields",
    "items",
    "additionalProperties",
    "default",
    "format",
    "pattern",
}
UNDERSTOOD |= {"uniqueItems", "writeOnly", "readOnly", *FLOORS, *CEILINGS}
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
RANGES = {f"uint{bits}": (0, 2**bits) for bits in (8, 16, 32, 64)} | {"uint": (0, 2**64)}
RANGES |= {f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)}


def in_api(old: Json, new: Json) -> list[str]:
    found = [f"the API moved from {old['root']} to {new['root']}"] if old["root"] != new["root"] else []
    inputs, outputs = (Comparison(old["schemas"], new["schemas"], is_input) for is_input in (True, False))
    for route, before in old["routes"].items():
        if after := new["routes"].get(route):
            found += inputs.of_fields(f"{route}: ", before["takes"], after["takes"])
            found += outputs.of_fields(f"{route}: ", before["gives"], after["gives"])
        else:
            found.append(f"{route} is gone")
    return list(dict.fromkeys(found))


def in_cli(old: Json, new: Json) -> list[str]:
    def arguments(interface: Json, command: str) -> dict[str, Json]:
        own = dict(interface["commands"][command])
        return {name: interface["shared"][name] for name in own.pop("shared")} | own

    found = []
    for command in old["commands"]:
        if command not in new["commands"]:
            found.append(f"{command} is gone")
            continue
        before, after = arguments(old, command), arguments(new, command)
        found += [f"{command}: {name} is gone" for name in before if name not in after]
        for name, facts in after.items():
            found += [f"{command}: {name}{how}" for how in in_argument(before.get(name), facts)]
    return found


def in_argument(old: Json | None, new: Json) -> Iterator[str]:
    if new.get("required") and not (old or {}).get("required"):
        yield " is now required"
    if old is None:
        return
    for fact in "takesValue", "multiple", "env", "default":
        if old.get(fact) != new.get(fact) and (fact in old or fact == "takesValue"):
            yield f": {change(fact, old, new)}"
    if choices := new.get("possibleValues"):
        if "possibleValues" not in old:
            yield " no longer takes every value"
        yield from (f": the value {it} is gone" for it in old.get("possibleValues", []) if it not in choices)


def shapes(schema: Json, named: dict[str, Json]) -> list[Shape]:
    """A schema as its alternatives, each of one type, and of one value if it lists values."""
    if isinstance(schema, bool):
        return [{}] if schema else []
    if isinstance(schema, str):
        schema = {"is": schema}
    rest, factors = dict(schema), []
    if (word := rest.pop("is", "any")).startswith("#"):
        factors.append([shape | {"name": word[1:]} for shape in shapes(named[word[1:]], named)])
    elif word != "any":
        factors.append([{"type": name} for name in word.split("|")])
    if values := rest.pop("enum", None):
        factors.append(
            [{"type": "null"} if it is None else {"type": JSON_TYPES[type(it)], "const": it} for it in values]
        )
    factors += [shapes(part, named) for part in rest.pop("allOf", [])]
    for keyword in "anyOf", "oneOf":
        if choices := rest.pop(keyword, None):
            factors.append([shape for choice in choices for shape in shapes(choice, named)])
    found = []
    for parts in itertools.product(*factors, [rest]):
        if len({part["type"] for part in parts if "type" in part}) <= 1:
            fields = {name: field for part in parts for name, field in part.get("fields", {}).items()}
            found.append({key: value for part in parts for key, value in part.items()} | {"fields": fields})
    return found


def holds(wide: Shape, narrow: Shape) -> bool:
    """By type and value alone."""
    types = wide.get("type"), narrow.get("type")
    has_type = types[0] in (None, types[1]) or types == ("number", "integer")
    return has_type and ("const" not in wide or wide["const"] == narrow.get("const", ...))


def is_within(narrow: str | None, wide: str | None) -> bool:
    """Of two formats."""
    if narrow in RANGES and wide in RANGES:
        return RANGES[wide][0] <= RANGES[narrow][0] and RANGES[narrow][1] <= RANGES[wide][1]
    return wide in (None, narrow) or (wide == "double" and narrow in RANGES)


def words(alternatives: list[Shape]) -> str:
    return " or ".join(dict.fromkeys(shape.get("type", "anything") for shape in alternatives)) or "nothing"


def change(keyword: str, old: Shape, new: Shape) -> str:
    before, after = (json.dumps(shape[keyword]) if keyword in shape else "none" for shape in (old, new))
    return f"{keyword} was {before} and is {after}"


class Comparison:
    """An input must still take all that it took, and an output still have all that it had."""

    def __init__(self, old: dict[str, Json], new: dict[str, Json], is_input: bool) -> None:
        self.old, self.new, self.is_input = old, new, is_input
        self.known: dict[str, list[str]] = {}

    def of_fields(self, prefix: str, old: dict[str, Json], new: dict[str, Json]) -> Iterator[str]:
        before, after = ({name.removesuffix("?"): it for name, it in each.items()} for each in (old, new))
        for name, schema in before.items():
            if name in after:
                yield from self.of_schemas(prefix + name, schema, after[name])
            else:
                yield f"{prefix}{name} is gone"
        for name in after:
            if self.is_input and name in new and name not in old:
                yield f"{prefix}{name} is now required"
            if not self.is_input and name in old and name not in new:
                yield f"{prefix}{name} is now optional in answers"

    def of_schemas(self, place: str, old: Json, new: Json) -> Iterator[str]:
        before, after = shapes(old, self.old), shapes(new, self.new)
        if not self.is_input:
            types = [{"type": shape.get("type")} for shape in before]
            if not all(any(holds(known, shape) for known in types) for shape in after):
                yield f"{place} was {words(before)} in answers, and is {words(after)}"
                return
        for shape in before:
            where = shape.get("name", place)
            heirs = [it for it in after if holds(it, shape) or (not self.is_input and holds(shape, it))]
            if heirs:
                yield from min((self.of_shapes(where, shape, heir) for heir in heirs), key=len)
            elif "const" in shape:
                yield f"{where}: the value {json.dumps(shape['const'])} is gone"
            elif self.is_input:
                yield f"{place} no longer takes every {shape.get('type', 'value')}"
            elif shape.get("type") != "null":
                yield f"{place} was {words(before)} in answers, and is {words(after)}"

    def of_shapes(self, place: str, old: Shape, new: Shape) -> list[str]:
        key = json.dumps([place, old, new])
        if key not in self.known:
            # A schema may contain itself.
            self.known[key] = []
            self.known[key] = [*self.of_parts(place, old, new), *self.of_limits(place, old, new)]
        return self.known[key]

    def of_parts(self, place: str, old: Shape, new: Shape) -> Iterator[str]:
        if old.get("type") == "array":
            yield from self.of_schemas(f"{place}[]", old.get("items", True), new.get("items", True))
        if old.get("type") == "object" and "type" in new:
            yield from self.of_fields(f"{place}.", old["fields"], new["fields"])
            others = old.get("additionalProperties", not old["fields"])
            # Unknown fields beside known ones were never promised.
            if others is not False:
                yield from self.of_schemas(f"{place}.*", others, new.get("additionalProperties", True))

    def of_limits(self, place: str, old: Shape, new: Shape) -> Iterator[str]:
        changed = [it for it in sorted(old.keys() | new.keys()) if old.get(it) != new.get(it)]
        broken = [it for it in changed if it not in UNDERSTOOD]
        narrow, wide = (old, new) if self.is_input else (new, old)
        if "const" not in narrow and not is_within(narrow.get("format"), wide.get("format")):
            broken.append("format")
        if self.is_input:
            added = [it for it in changed if it in new]
            broken += [it for it in added if it in FLOORS and (it not in old or new[it] > old[it])]
            broken += [it for it in added if it in CEILINGS and (it not in old or new[it] < old[it])]
            broken += [it for it in added if it in ("pattern", "uniqueItems", "readOnly") and new[it]]
            broken += [it for it in changed if it == "default" and it in old]
        elif "writeOnly" in changed and new.get("writeOnly"):
            broken.append("writeOnly")
        return (f"{place}: {change(keyword, old, new)}" for keyword in broken)
