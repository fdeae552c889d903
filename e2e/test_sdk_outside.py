"""What a reader of docs/automation/sdk.md does, with nothing but that page."""

import os
import platform
import subprocess
from pathlib import Path

import outside_crate
from services import ENVIRONMENT, PULT, eventually


def test_the_first_pipeline_builds_and_runs_as_the_page_says(fresh, tmp_path):
    crate = outside_crate.built("survey", tmp_path)
    token = fresh.run("machine", "add", "lab-1", "-l", "pool=lab")
    command = [PULT, "node", "--control-plane", fresh.url, "--data", tmp_path / "node"]

    def is_connected():
        assert fresh.json("get", "machine", "lab-1")["state"]["connected"]

    with subprocess.Popen(command, env=ENVIRONMENT | {"PULT_TOKEN": token}) as node:
        try:
            eventually(is_connected)
            reader = {"PULT_DATA": str(fresh.data), "PATH": f"{Path(PULT).parent}:{os.environ['PATH']}"}
            said = subprocess.check_output(
                ["bash", "-euo", "pipefail", "-c", outside_crate.blocks("sh")[0]],
                cwd=crate.folder,
                env=ENVIRONMENT | crate.variables | reader,
                text=True,
                timeout=300,
            )
        finally:
            node.terminate()

    assert "kernels activity kernel on <pool>" in " ".join(said.split())
    assert (crate.folder / "kernels").read_text() == f"lab-1: {platform.release()}\n"
    state = fresh.json("get", "run", "first")["state"]
    assert (state["status"], state["output"]) == ("succeeded", 1)
    assert fresh.json("get", "artifact", "first-report")["parent"] == "stands/survey"
