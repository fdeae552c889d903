"""examples/evaluation, with a real node, llama.cpp and model."""

import contextlib
import json
import os
import queue
import re
import shutil
import signal
import subprocess
from pathlib import Path

import httpx
import pytest

from ambush import ambush
from pipelines import BINARIES, admin, node, start_run
from services import ENVIRONMENT, PULT, ROOT, Server, eventually, free_port, type_in_shell

EXAMPLE = ROOT / "examples/evaluation"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
MODEL = Path(os.environ.get("TEST_MODEL_DIR") or CACHE / "pult/test-model")
CONNECT, INPLACE, MANAGED = re.findall(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)
# It notes each start, with the secret that it was given.
PROGRAM = """#!/bin/sh
echo "$1 $$ $LLAMA_API_KEY" >> '{starts}'
exec '{model}/llama.cpp/bin/llama-server' "$@"
"""


class Lab:
    """A server that can be killed, and a copy of the example for this machine."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.server = Server(f"http://127.0.0.1:{free_port()}", folder / "data", 0)
        self.start_server()
        self.api = httpx.Client(
            base_url=f"{self.server.url}/control-plane/api/v1",
            headers={"authorization": f"Bearer {admin(self.server)['PULT_TOKEN']}"},
            timeout=30,
        )
        path = f"{folder / 'bin'}:{os.environ['PATH']}"
        self.variables = ENVIRONMENT | admin(self.server) | {"PATH": path}
        (folder / "bin").mkdir()
        (folder / "bin/pult").symlink_to(PULT)
        shutil.copy(BINARIES / "evaluation", folder / "bin")
        shutil.copy(EXAMPLE / "pipeline.yaml", folder)
        program = folder / "bin/llama-server"
        program.write_text(PROGRAM.format(starts=folder / "starts", model=MODEL))
        program.chmod(0o755)
        self.input = json.loads((EXAMPLE / "input.json").read_text())
        self.input |= {"address": "127.0.0.1", "port": self.port}
        self.input["llama"] |= {"program": str(program), "weights": str(MODEL / "smol.gguf")}
        self.input["llama"]["options"] += ["--offline", "--threads", "1"]
        (folder / "input.json").write_text(json.dumps(self.input))

    def start_server(self):
        command = [
            PULT,
            "serve",
            "--data",
            self.server.data,
            "--listen",
            self.server.url.removeprefix("http://"),
        ]
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(command, env=ENVIRONMENT, stdout=log, stderr=log)

        def is_ready():
            assert self.process.poll() is None and httpx.get(f"{self.server.url}/readyz").is_success

        eventually(is_ready, seconds=60)

    def crash_server(self):
        kill(self.process)
        self.start_server()

    def lead(self, run, url=None):
        command = [self.folder / "bin/evaluation", "--run", run, "--take-over", "--input", "@input.json"]
        variables = self.variables | {"PULT_URL": url or self.server.url}
        with (self.folder / "leader.log").open("ab") as log:
            return subprocess.Popen(command, cwd=self.folder, env=variables, stdout=log, stderr=log)

    def type(self, commands, status=0):
        return type_in_shell(commands, self.folder, self.variables, status)

    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def steps(self, run):
        return {step["key"]: step for step in self.get(f"/runs/{run}/steps?limit=1000")["items"]}

    def starts(self):
        """Each is the program's first argument, its process id, and any secret."""
        file = self.folder / "starts"
        return [line.split() for line in file.read_text().splitlines()] if file.exists() else []

    def made_by(self, run):
        """Asks every collection, so it also finds what has slipped out of the run's tree."""
        kinds = [kind["collection"] for kind in self.get("/kinds")["items"] if not kind.get("singleton")]
        found = [(kind, item) for kind in kinds for item in self.get(f"/{kind}?limit=1000")["items"]]
        return {
            f"{kind}/{item['id']}": item["parent"]
            for kind, item in found
            if item["labels"].get("pult.dev/run") == run
            or item["id"].startswith((f"{run}-", "evaluation-on-"))
        }

    def model_servers(self):
        def is_alive(process):
            with contextlib.suppress(OSError):
                return str(self.port).encode() in Path(f"/proc/{process}/cmdline").read_bytes().split(b"\0")

        return [int(start[1]) for start in self.starts() if is_alive(start[1])]


def kill(process):
    process.kill()
    process.wait()


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    try:
        with lab.api, node(lab.server, "gpu-1", lab.type(CONNECT).splitlines()[-1]):
            yield lab
    finally:
        lab.process.terminate()
        lab.process.wait(60)
        for process in lab.model_servers():
            os.kill(process, signal.SIGKILL)


def test_the_readme_runs_it_in_place_and_managed(lab):
    printed = lab.type(INPLACE)
    assert '"report":"evaluation-report@1"' in printed
    # Once in the plan, and once in the graph.
    assert len(re.findall(r"●.* case-japan ", printed)) == 2, printed
    report = json.loads((lab.folder / "report.json").read_text())
    assert (report["passed"], report["server"][:7]) == (2, "version")
    assert "Paris" in report["cases"][0]["answer"]
    planned = json.loads(lab.type("pult pipeline plan bin/evaluation --input @input.json -o json"))
    assert {step["key"].replace("<machines>", "gpu-1") for step in planned["steps"]} == set(
        lab.steps("first")
    )
    assert "case-france@gpu-1 | passed" in lab.type("pult run logs first")

    assert "evaluation-report@2" in lab.type(MANAGED)
    for run in "first", "second":
        assert lab.made_by(run) == {f"artifacts/{run}-report": "stands/evaluation"}
    assert lab.model_servers() == []

    lab.input["llama"]["weights"] = "/no/such.gguf"
    (lab.folder / "input.json").write_text("\ufeff" + json.dumps(lab.input, indent=1).replace("\n", "\r\n"))
    refusal = lab.type("pult run start evaluation --id third --input @input.json", status=1)
    assert "third failed" in refusal and "cannot read /no/such.gguf" in refusal
    assert lab.steps("third")["inspect"]["machines"][0]["attempts"] == 1


@pytest.mark.parametrize("kills_leader", [True, False], ids=["with_the_leader", "under_the_leader"])
def test_the_server_is_killed_at_every_step(lab, kills_leader):
    cases = {f"case-{case['name']}" for case in lab.input["cases"]}

    def has_arrived():
        if moment == "finishing":
            assert lab.get("/runs/killed")["state"]["status"] != "running"
        else:
            assert key in lab.steps("killed")

    def next_stop():
        with contextlib.suppress(queue.Empty):
            return proxy.stops.get(timeout=90)
        pytest.fail((lab.folder / "leader.log").read_text()[-3000:])

    def has_less():
        assert len(lab.get("/runs/killed/tree")["nodes"]) < owned

    with ambush(lab.server.url) as proxy:
        moment, stops, leader = None, [], lab.lead("killed", proxy.url)
        try:
            while moment != "finishing":
                moment, key = next_stop()
                eventually(has_arrived)
                stops.append((moment, key))
                if kills_leader:
                    kill(leader)
                with proxy.server_is_up:
                    lab.crash_server()
                if {("sent", case) for case in cases} <= set(stops):
                    proxy.gateway_is_open.set()
                if not kills_leader:
                    proxy.let_go()
                elif moment != "finishing":
                    leader = lab.lead("killed", proxy.url)

            # The cleanup needs no leader.
            while (owned := len(lab.get("/runs/killed/tree")["nodes"])) > 1:
                eventually(has_less, seconds=60)
                lab.crash_server()
            assert kills_leader or leader.wait(60) == 0
        finally:
            kill(leader)
    assert json.loads(lab.type("pult run wait killed"))["passed"] == 2
    assert lab.get("/runs/killed")["state"]["leaders"] == (len(stops) if kills_leader else 1)

    steps = lab.steps("killed")
    assert (
        {key for moment, key in stops if moment == "sent"} == set(steps) > cases | {"key", "report:transfer"}
    )
    assert {step["status"] for step in steps.values()} == {"succeeded"}
    assert [start[0] for start in lab.starts()] == ["--version", "--model"]
    assert proxy.questions == {case["question"]: 1 for case in lab.input["cases"]}

    assert lab.made_by("killed") == {"artifacts/killed-report": "stands/evaluation"}
    assert "Tokyo" in lab.type("pult artifact pull evaluation-report -")
    assert lab.model_servers() == []
    (key,) = proxy.keys
    assert (
        httpx.get(f"{lab.server.url}/v1/models", headers={"authorization": f"Bearer {key}"}).status_code
        == 401
    )

    said = json.dumps(steps) + lab.type("pult run logs killed; pult audit -o json")
    files = [*lab.folder.glob("*.log"), *lab.server.data.glob("pult.db*"), *(lab.folder / "node").rglob("*")]
    for secret in key, lab.starts()[1][2]:
        assert secret not in said
        assert [file for file in files if file.is_file() and secret.encode() in file.read_bytes()] == []


def test_a_run_whose_leader_never_returns_leaves_nothing(lab):
    start_run(lab.server, id="left", pipelineId="evaluation", input=lab.input, leaderTimeoutSeconds=10)

    def is_asking():
        assert proxy.keys

    with ambush(lab.server.url, stops=False) as proxy:
        leader = lab.lead("left", proxy.url)
        try:
            eventually(is_asking, seconds=90)
        finally:
            kill(leader)
        assert len(lab.model_servers()) == 1 and "keys/left-key" in lab.made_by("left")
        assert "left was abandoned" in lab.type("pult run wait left", status=1)
    assert lab.made_by("left") == {} and lab.model_servers() == []
    assert lab.steps("left")["case-france"]["status"] == "cancelled"


def test_a_run_passes_over_a_machine_that_is_taken(lab):
    lab.server.run("apply", "-f", "-", stdin="{kind: Secret, id: evaluation-on-gpu-1, value: of-another-run}")
    assert "no machine is free" in lab.type("evaluation --run none --input @input.json", status=1)
    with node(lab.server, "gpu-2", lab.server.run("machine", "add", "gpu-2", "-l", "pool=evaluation")):
        lab.input["cases"][0]["expect"] = "Lyon"
        (lab.folder / "input.json").write_text(json.dumps(lab.input))
        assert "only 1 of 2 cases passed" in lab.type("evaluation --run next --input @input.json", status=1)
    assert json.loads(lab.type("pult artifact pull evaluation-report -"))["machine"] == "gpu-2"
    assert set(lab.made_by("next")) == {"artifacts/next-report", "secrets/evaluation-on-gpu-1"}
