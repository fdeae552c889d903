"""The data that each release wrote opens whole, and what it holds still works."""

import hashlib
import json
import re
import shutil
import signal

import pytest

import backing
import stored_sample
from services import PULT, eventually
from stored_data import GATEWAY, MODEL_API, OPENED_AT, STORED, installation, unpack
from stored_sample import QUEUED_CALLS, REPEATED, SECRET, read, requests_of, send_event, take_step

each_release = pytest.mark.parametrize("archive", sorted(STORED.glob("*.tar.xz")), ids=lambda it: it.name)

# Places whose values move whenever a server runs, or with its version.
MOVING = [
    r"^agents\S*\.(updatedAt|observedAt|gates\[workload_admitted\]\.detail)$",
    r"^replicas\S*\.(updatedAt|version|appliedSnapshot\.\w+|lastContactAt|leaseExpiresAt)$",
    r"^schedules\S*[\[/]pult\.\S*\.state\.",
    r"^(me/)?usage\S*\.(from|to)$",
    r"\[{open_operation}\]\.(updatedAt|steps\[\w+\]\.attempts)$",
]
# A restore also fails the open run, which takes its secret along, and it doubts the replicas.
RESTORED = [
    r"^(runs|secrets)\S*[\[/]open\b",
    r"^(namespaces/default|pipelines/eval)/dependents",
    r"^(replicas|restore|keys/\S+/confirmations)",
]


def facts(value, place):
    """Each value by its place. An item's place is its name if it has one, so that others can join its list."""
    if isinstance(value, dict):
        yield place, "an object"
        for name, inner in value.items():
            yield from facts(inner, f"{place}.{name}")
    elif isinstance(value, list):
        names = [
            it.get("id") or it.get("sequence") or it.get("name") if isinstance(it, dict) else None
            for it in value
        ]
        has_names = all(names) and len(set(names)) == len(names)
        yield place, "a list" if has_names and place.endswith(".items") else f"a list of {len(value)}"
        for name, inner in zip(names if has_names else range(len(value)), value, strict=True):
            yield from facts(inner, f"{place}[{name}]")
    else:
        yield place, json.dumps(value)


def losses(old, new, place="", but="^$"):
    now = dict(facts(new, place))
    changed = ((where, was) for where, was in facts(old, place) if now.get(where) != was)
    return [
        f"{where} was {was} and is {now.get(where, 'gone')}"
        for where, was in changed
        if not re.search(but, where)
    ]


def assert_same_answers(parts, notes, but):
    but = "|".join(but).format(open_operation=notes["openJob"]["operationId"])
    eventually(lambda: stored_sample.assert_agents_are_active(parts.client(notes["secrets"]["admin"])))
    found = []
    for who, answers in notes["answers"].items():
        api = parts.client(notes["secrets"][who])
        for path, answer in answers.items():
            found += [f"{who}: {loss}" for loss in losses(answer, read(api, path), path, but)]
    assert not found, "\n".join(found)


def assert_secrets_work(parts, notes):
    clients = {name: parts.client(secret) for name, secret in notes["secrets"].items()}
    admin, key = clients["admin"], clients["key"]
    expected = {"key": 200, "rotated": 200, "in grace": 200, "revoked": 401, "capped": 429, "team key": 404}
    assert {name: clients[name].chat("team/chat") for name in expected} == expected
    assert (clients["team key"].chat("echo"), read(clients["leaver"], "me")) == (200, 401)
    assert "ping again" in json.dumps(key.ask("assistant", "ping again")["artifacts"])
    assert SECRET in key.ask("teller", "now")["artifacts"][0]["parts"][0]["text"]
    repeat = admin.send("POST", "tiers", {"idempotency-key": "sent-before-the-upgrade"}, json=REPEATED)
    assert repeat.headers["idempotency-replayed"] == "true"
    assert [send_event(parts, id, id)["duplicate"] for id in ("first", "second")] == [True, False]
    parts.run(PULT, "audit", "verify", PULT_DATA="serve")


@each_release
def test_a_stored_installation_opens_whole_and_goes_on(archive, tmp_path):
    notes = unpack(archive, tmp_path)
    secrets, certificates = notes["secrets"], shutil.copytree(tmp_path / "serve/ssl", tmp_path / "client")
    with installation(tmp_path, OPENED_AT) as parts:
        admin, key = parts.client(secrets["admin"]), parts.client(secrets["key"])
        parts.start_server()
        assert_same_answers(parts, notes, but=MOVING)
        counted = requests_of(admin, "key")
        parts.stop("serve", signal.SIGTERM)

        # The gateway has only its own folder to go by.
        parts.start_gateway(secrets["replica"])
        assert [it.chat("team/chat", GATEWAY) for it in (key, parts.client(secrets["revoked"]))] == [200, 401]
        parts.start_server()
        parts.start_node(secrets["node"])

        def queue_is_delivered():
            assert [*requests_of(admin, "key")] == [count + QUEUED_CALLS + 1 for count in counted]

        eventually(queue_is_delivered)
        admin.finish(notes["openJob"])
        assert [item["line"] for item in admin.get("jobs/open/logs")["items"]] == ["started", "finished"]
        admin.do("PATCH", "processes/daemon", environment={"ROUND": "2"})
        assert f"2 {hashlib.sha256(SECRET.encode()).hexdigest()}" in str(admin.get("processes/daemon/logs"))
        (tmp_path / "machine/etc/note").write_text("edited")
        eventually(lambda: stored_sample.assert_agents_are_active(admin))
        assert_secrets_work(parts, notes)
        assert not losses(notes["task"], key.call_agent("teller", "GetTask", id=notes["task"]["id"]), "task")
        assert "remember this" in json.dumps(key.ask("teller", "and?")["artifacts"])
        admin.post("agents/assistant:rollback")
        assert admin.get("agents/assistant/status")["activeVersion"] == "1.0.0"
        leader = parts.client(admin.post("runs/open:lead", leader="second", takeOver=True)["token"])
        assert take_step(leader, "open", "dice", note={"value": 6}) == 4
        assert leader.start("POST", "runs/open:finish")["status"] == "succeeded"
        files = {"--cacert": "ca.cert", "--cert": "machine.cert", "--key": "machine.key"}
        options = [word for flag, name in files.items() for word in (flag, certificates / name)]
        assert "gpu-1" in parts.run(
            "curl", "-sSf", "--noproxy", "*", *options, f"https://{MODEL_API}/model/machine/"
        )

        def node_and_rule_have_acted():
            assert admin.get("machines/gpu-1")["state"]["config"]["status"] == "drifted"
            assert admin.get("tiers/once")["displayName"] == "second"

        eventually(node_and_rule_have_acted)
        assert admin.get("tiers/once")["updatedAt"].startswith(f"{OPENED_AT:%F}"), "it has the real clock"


@each_release
def test_a_stored_backup_restores_whole_on_postgres(archive, tmp_path):
    notes = unpack(archive, tmp_path)
    old = (tmp_path / "serve").rename(tmp_path / "old")
    backing.programs()
    with (
        installation(tmp_path, OPENED_AT) as parts,
        backing.started("postgres", tmp_path, "--fsync=off") as postgres,
    ):
        database = "--database", postgres.new_database()
        parts.run(
            PULT, "restore", "pult.backup", "--data", "serve", "--master-key", old / "master.key", *database
        )
        shutil.copy(old / "admin.token", tmp_path / "serve")
        parts.start_server(*database)
        assert_same_answers(parts, notes, but=MOVING + RESTORED)
        assert_secrets_work(parts, notes)


def test_what_this_version_writes_has_a_stored_folder(tmp_path_factory):
    today = stored_sample.write(tmp_path_factory.mktemp("today"))["formats"]
    stored = [
        unpack(archive, tmp_path_factory.mktemp("old"))["formats"] for archive in STORED.glob("*.tar.xz")
    ]
    assert today in stored, "the format has moved; run `cargo xtask record data` (docs/compatibility.md)"


def test_a_loss_is_named_and_an_addition_is_none():
    def after(*items):
        return losses({"items": [{"id": "a", "grants": [1]}]}, {"items": list(items)}, "keys")

    assert after({"id": "b"}, {"id": "a", "grants": [1], "more": 2}) == []
    assert after({"id": "a", "grants": [True]}) == ["keys.items[a].grants[0] was 1 and is true"]
    assert after({"id": "a", "grants": [1, 2]}) == ["keys.items[a].grants was a list of 1 and is a list of 2"]
    assert after()[0] == "keys.items[a] was an object and is gone"
