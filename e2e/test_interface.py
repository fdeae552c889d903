"""A program that was written against the baselines keeps working."""

import copy

import pytest

import breaks
import interface


def test_the_api_and_the_command_line_keep_all_that_the_baselines_have():
    found = interface.broken(interface.current())
    assert not found, "\n".join(found)


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def as_json(schema):
    return {"content": {"application/json": {"schema": schema}}}


def variant(tag, **fields):
    return {"type": "object", "required": ["type"], "properties": {"type": {"const": tag}} | fields}


def argument(**facts):
    unset = dict.fromkeys(["long", "short", "env", "index", "default", "required", "multiple"])
    return unset | {"aliases": [], "takesValue": True, "possibleValues": []} | facts


def command(name, args=(), commands=(), hidden=False):
    return {"name": name, "aliases": [], "hidden": hidden, "args": list(args), "commands": list(commands)}


LIMIT = {"name": "limit", "in": "query", "required": False, "schema": {"type": "integer", "maximum": 100}}
ORDER = {
    "name": {"type": "string", "maxLength": 9},
    "note": {"type": ["string", "null"]},
    "size": {"type": "integer", "format": "uint32", "minimum": 0, "default": 1},
    "mode": ref("Mode"),
    "tags": {"type": "object", "additionalProperties": {"type": "string"}},
    "work": {"oneOf": [variant("run", line={"type": "string"}), variant("wait")]},
    "extra": True,
}
THING = {
    "id": {"type": "string", "description": "Its name."},
    "size": {"type": "integer", "format": "uint32"},
    "phase": {"type": "string", "enum": ["new", "ready"]},
    "parts": {"type": "array", "items": ref("Thing")},
    "link": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}
DOCUMENT = {
    "servers": [{"url": "/v1"}],
    "security": [{"token": []}],
    "paths": {
        "/things": {
            "get": {"parameters": [LIMIT], "security": [], "responses": {"200": as_json(ref("Thing"))}},
            "post": {"requestBody": as_json(ref("Order")), "responses": {"202": as_json(True)}},
        }
    },
    "components": {
        "schemas": {
            "Order": {"type": "object", "required": ["name"], "properties": ORDER},
            "Mode": {"oneOf": [{"type": "string", "const": "auto"}, {"type": "string", "const": "manual"}]},
            "Thing": {"allOf": [{"type": "object", "required": ["id"], "properties": THING}]},
        }
    },
}
FLAGS = [
    argument(long="listen", short="l", env="PULT_LISTEN", default="here"),
    argument(long="output", possibleValues=["json", "yaml"], multiple=True),
    argument(long="quiet", takesValue=False),
    argument(index=1),
]
DESCRIPTION = command("pult", commands=[command("serve", FLAGS), command("inner", hidden=True)])

GONE = object()
PLACES = {
    "get": "paths,/things,get",
    "post": "paths,/things,post",
    "Order": "components,schemas,Order",
    "order": "components,schemas,Order,properties",
    "Thing": "components,schemas,Thing,allOf,0",
    "thing": "components,schemas,Thing,allOf,0,properties",
    "serve": "commands,0",
    "flag": "commands,0,args",
}


def edited(original, path, value):
    first, *rest = path.split(",")
    *steps, last = (int(it) if len(it) == 1 else it for it in [*PLACES.get(first, first).split(","), *rest])
    place = result = copy.deepcopy(original)
    for step in steps:
        place = place[step]
    if value is GONE:
        del place[last]
    elif isinstance(place, list):
        place[last : last + 1] = [value]
    else:
        place[last] = value
    return result


API_CHANGES = [
    ("servers,0,url", "/v2", "the API moved from /v1 to /v2"),
    ("post", GONE, "POST /things is gone"),
    ("get,security", GONE, "GET /things: token is now required"),
    ("get,parameters", [], "GET /things: query limit is gone"),
    ("get,parameters,0,required", True, "GET /things: query limit is now required"),
    (
        "get,parameters,1",
        LIMIT | {"name": "page", "required": True},
        "GET /things: query page is now required",
    ),
    ("get,parameters,0,schema,maximum", 50, "GET /things: query limit: maximum was 100 and is 50"),
    ("post,requestBody,required", True, "POST /things: application/json is now required"),
    ("post,responses", {"201": as_json(True)}, "POST /things: 202 application/json is gone"),
    ("order,note", GONE, "Order.note is gone"),
    ("Order,required,1", "note", "Order.note is now required"),
    ("Order,required,1", "owner", "Order.owner is now required"),
    ("order,note,type", "string", "Order.note no longer takes every null"),
    ("order,note,enum", ["a", None], "Order.note no longer takes every string"),
    ("order,extra", {"type": "object"}, "Order.extra no longer takes every value"),
    ("order,name,maxLength", 8, "Order.name: maxLength was 9 and is 8"),
    ("order,name,minLength", 1, "Order.name: minLength was none and is 1"),
    ("order,name,pattern", "^a", 'Order.name: pattern was none and is "^a"'),
    ("order,size,format", "uint16", 'Order.size: format was "uint32" and is "uint16"'),
    ("order,size,default", 2, "Order.size: default was 1 and is 2"),
    ("order,size,multipleOf", 2, "Order.size: multipleOf was none and is 2"),
    ("order,tags,additionalProperties", False, "Order.tags.* no longer takes every string"),
    ("order,work,oneOf,0,properties,line", GONE, "Order.work.line is gone"),
    ("order,work,oneOf,1", GONE, 'Order.work.type: the value "wait" is gone'),
    ("components,schemas,Mode,oneOf,1", GONE, 'Mode: the value "manual" is gone'),
    ("thing,size", GONE, "Thing.size is gone"),
    ("Thing,required", [], "Thing.id is now optional in answers"),
    ("thing,id,type", ["string", "null"], "Thing.id was string in answers, and is string or null"),
    ("thing,id", True, "Thing.id was string in answers, and is anything"),
    ("thing,id,writeOnly", True, "Thing.id: writeOnly was none and is true"),
    ("thing,size,type", "number", "Thing.size was integer in answers, and is number"),
    ("thing,size,format", "uint64", 'Thing.size: format was "uint32" and is "uint64"'),
    ("thing,phase,enum", ["new"], 'Thing.phase: the value "ready" is gone'),
    ("thing,parts,items", {"type": "string"}, "Thing.parts[] was object in answers, and is string"),
    ("paths,/others", DOCUMENT["paths"]["/things"], None),
    ("post,security", [], None),
    ("get,parameters,1", LIMIT | {"name": "page"}, None),
    ("get,parameters,0,schema,maximum", GONE, None),
    ("get,responses,404", as_json(True), None),
    ("post,responses,202", as_json(ref("Thing")), None),
    ("Order,required", [], None),
    ("order,owner", {"type": "string"}, None),
    ("order,mode", {"type": "string"}, None),
    ("order,size", {"type": "number", "format": "double", "default": 1}, None),
    ("order,work,oneOf,2", variant("stop"), None),
    ("Thing,required,1", "size", None),
    ("thing,id,description", "Its id.", None),
    ("thing,link", {"type": "string"}, None),
    ("thing,phase,enum,2", "failed", None),
]
CLI_CHANGES = [
    ("serve,name", "run", "pult serve is gone"),
    ("flag,2", GONE, "pult serve: --quiet is gone"),
    ("flag,3", GONE, "pult serve: argument 1 is gone"),
    ("flag,0,short", None, "pult serve: -l is gone"),
    ("flag,3,required", True, "pult serve: argument 1 is now required"),
    ("flag,4", argument(long="name", required=True), "pult serve: --name is now required"),
    ("flag,0,env", "PULT_AT", 'pult serve: --listen: env was "PULT_LISTEN" and is "PULT_AT"'),
    (
        "flag,0",
        FLAGS[0] | {"long": "at", "aliases": ["listen"]},
        'pult serve: --listen: env was "PULT_LISTEN" and is none',
    ),
    ("flag,0,default", "there", 'pult serve: --listen: default was "here" and is "there"'),
    ("flag,2,takesValue", True, "pult serve: --quiet: takesValue was none and is true"),
    ("flag,1,multiple", False, "pult serve: --output: multiple was true and is none"),
    ("flag,1,possibleValues", ["json"], "pult serve: --output: the value yaml is gone"),
    ("flag,3,possibleValues", ["a"], "pult serve: argument 1 no longer takes every value"),
    ("commands,1", command("new", [argument(index=1, required=True)]), None),
    ("serve", command("run", FLAGS) | {"aliases": ["serve"]}, None),
    ("flag,4", argument(long="name"), None),
    ("flag,2", FLAGS[2] | {"long": "silent", "aliases": ["quiet"], "env": "PULT_SILENT"}, None),
    ("flag,1,possibleValues,2", "csv", None),
]


@pytest.mark.parametrize(("path", "value", "expected"), API_CHANGES)
def test_a_break_of_the_api_is_named_and_an_addition_passes(path, value, expected):
    old, new = (interface.of_api(it) for it in (DOCUMENT, edited(DOCUMENT, path, value)))
    assert breaks.in_api(old, new) == ([expected] if expected else [])


@pytest.mark.parametrize(("path", "value", "expected"), CLI_CHANGES)
@pytest.mark.parametrize("shared_from", [1, 5])
def test_a_break_of_the_command_line_is_named_and_an_addition_passes(
    path, value, expected, shared_from, monkeypatch
):
    monkeypatch.setattr(interface, "SHARED_FROM", shared_from)
    old, new = (interface.of_cli(it) for it in (DESCRIPTION, edited(DESCRIPTION, path, value)))
    assert breaks.in_cli(old, new)[:1] == ([expected] if expected else [])


def test_a_renewal_records_an_addition_and_refuses_a_break(tmp_path):
    first = {"api": interface.of_api(DOCUMENT), "cli": interface.of_cli(DESCRIPTION)}
    second = first | {"api": interface.of_api(edited(DOCUMENT, "order,owner", True))}
    assert [interface.renew(it, tmp_path) for it in (first, second, first)] == [
        [],
        [],
        ["Order.owner is gone"],
    ]
    assert interface.broken(first, tmp_path) == ["Order.owner is gone"]
