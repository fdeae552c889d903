"""A run's page in the console, and the same run in the CLI. The test leads it, by the SDK's protocol."""

import json
import subprocess

import httpx
from playwright.sync_api import expect

from browser import MARKUP
from pipelines import BINARIES, admin, node, start_run
from services import ENVIRONMENT

HTTP = httpx.Client(timeout=30)


class Leader:
    def __init__(self, server, run):
        self.url, self.batches = f"{server.url}/control-plane/api/v1/runs/{run}", 0
        self.token = admin(server)["PULT_TOKEN"]
        self.token = self.post(":lead", {"leader": "test", "takeOver": True})["token"]

    def post(self, path, body):
        answer = HTTP.post(self.url + path, json=body, headers={"authorization": f"Bearer {self.token}"})
        assert answer.is_success, answer.text
        return answer.json()

    def step(self, key, after, work=None):
        work = work or {"note": {"value": 1}}
        self.post("/steps", {"key": key, "name": "a step", "fingerprint": "f", "after": after, "work": work})

    def log(self, line):
        self.batches += 1
        self.post("/logs", {"number": self.batches, "lines": [line]})


def test_steps_and_lines_show_as_they_come_and_a_cancel_deletes_what_the_run_owns(fresh, visit):
    fresh.run("apply", "-f", "-", stdin="{kind: Pipeline, id: p}")
    start_run(fresh, id="watched", pipelineId="p")
    visitor = visit(fresh).sign_in()
    visitor.open("/console/runs/watched")
    visitor.sees("It waits for a leader")

    leader = Leader(fresh, "watched")
    leader.step(
        "start", [], {"create": {"collection": "secrets", "body": {"id": "owned", "value": "a-value"}}}
    )
    leader.step(MARKUP, ["start"])
    leader.step("right", ["start"])
    leader.step("join", [MARKUP, "right"])
    leader.log(f"{MARKUP} \x1b[2J")
    graph = visitor.page.get_by_role("region", name="The graph of the steps")
    expect(graph.get_by_role("img", name="4 nodes and 4 edges")).to_be_visible()
    log = visitor.page.get_by_role("list", name="Log")
    expect(log).to_contain_text(MARKUP)
    leader.log("second")
    expect(log).to_contain_text("leader | second")
    visitor.sees("secrets/owned")
    visitor.check("run")

    rows = fresh.run("run", "graph", "watched").splitlines()[1:]
    assert [row[:3] for row in rows] == ["●  ", "├─●", "● │", "●─╯"]
    assert fresh.run("run", "graph", "watched", "--dot").count(" -> ") == 4
    assert f"leader | {MARKUP} \\u{{1b}}[2J" in fresh.run("run", "logs", "watched")

    visitor.press("Cancel the run")
    expect(visitor.page.locator("#status")).to_have_text("Cancelled")
    assert fresh.json("get", "secrets") == []
    ended = fresh.attempt("run", "wait", "watched")
    assert ended.returncode == 1 and "watched was cancelled" in ended.stderr


def test_a_long_run_is_paged_and_the_cli_cancels_it(fresh, visit):
    pipeline = {"kind": "Pipeline", "id": "chain", "grants": {"machineIds": ["m1"]}}
    fresh.run("apply", "-f", "-", stdin=json.dumps([{"kind": "Machine", "id": "m1"}, pipeline]))
    command = [BINARIES / "chain", "--run", "long", "--input", json.dumps({"machine": "m1", "activities": 2})]
    with node(fresh, "m1", fresh.run("machine", "token", "m1")):
        variables = ENVIRONMENT | admin(fresh) | {"CHAIN_LEAVE": "1"}
        subprocess.run(command, env=variables, check=True, timeout=120)
    leader = Leader(fresh, "long")
    for number in range(99):
        leader.step(f"note-{number}", [])
    visitor = visit(fresh).sign_in()
    visitor.open("/console/runs/long")
    visitor.sees("add_one on m1")
    visitor.sees("This is a part of its steps")
    visitor.press("Next page")
    expect(visitor.page.get_by_role("region", name="Steps", exact=True).get_by_role("row")).to_have_count(3)
    assert fresh.json("run", "cancel", "long")["state"]["status"] == "cancelled"
    expect(visitor.page.locator("#status")).to_have_text("Cancelled")
    assert fresh.run("run", "show", "long").count("succeeded") == 102
