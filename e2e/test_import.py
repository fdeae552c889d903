"""Real users' LiteLLM configs. Their addresses are never called: a plan is rolled back."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from services import PULT, serving

SAMPLES = Path(os.environ["E2E_SAMPLES"])
LANTA = {"VLLM_MODEL_ID": "openai/qwen", "VLLM_BASE_URL": "http://127.0.0.1:9/v1"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("import")) as server:
        yield server.data


def pult(*args, stdin=None, **variables):
    command = [PULT, *args]
    done = subprocess.run(command, input=stdin, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("name", "variables", "models", "listed"),
    [
        ("agx-ai", {}, 0, "its credential litellm-claude is in LiteLLM's database"),
        ("dreamserver-hybrid", {}, 5, "the master key will not work"),
        ("lanta", {}, 0, "the variable VLLM_MODEL_ID is not set"),
        ("lanta", LANTA, 1, "models in LiteLLM's database are not read"),
        ("maistro", {}, 12, "* is a wildcard"),
    ],
)
def test_a_dry_run_gives_documents_that_the_server_accepts(data, name, variables, models, listed):
    dry_run = ["import", "litellm", SAMPLES / f"litellm/{name}.yaml", "--dry-run"]
    run = pult(*dry_run, **variables)
    documents = json.loads(pult(*dry_run, "-o", "json", **variables).stdout)
    assert listed in run.stderr
    assert sum(document["kind"] == "Model" for document in documents) == models
    if documents:
        plan = pult("diff", "-f", "-", "--data", data, stdin=run.stdout)
        assert f"{len(documents)} to create" in plan.stderr
