"""examples/inference, by the commands of its README, with the real llama.cpp and model."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import openai
import pytest

from services import ENVIRONMENT, PULT, ROOT, free_port, type_in_shell

EXAMPLE = ROOT / "examples/inference"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
MODEL = Path(os.environ.get("TEST_MODEL_DIR") or CACHE / "pult/test-model")
CONNECT, *SET_UP = re.findall(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


class Reader:
    """Someone who follows the README, in a copy of the example."""

    def __init__(self, server, folder):
        self.server, self.port = server, free_port()
        self.example, self.files = folder / "example", folder / "root/opt/inference"
        shutil.copytree(EXAMPLE, self.example)
        (folder / "bin").mkdir()
        (folder / "bin/pult").symlink_to(PULT)
        self.variables = ENVIRONMENT | {
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
            "PULT_URL": server.url,
            "PULT_TOKEN": (server.data / "admin.token").read_text().strip(),
        }
        self.edit("provider.yaml", "192.0.2.10:8080", f"127.0.0.1:{self.port}")
        for old, new in {
            "192.0.2.10": "127.0.0.1",
            "8080": self.port,
            "/usr/local/bin/llama-server": MODEL / "llama.cpp/bin/llama-server",
            "/var/lib/models/chat.gguf": MODEL / "smol.gguf",
            # Greedy sampling gives the same answer each time.
            "all]": 'all, --offline, --top-k, "1", --threads, "1"]',
        }.items():
            self.edit("machine.yaml", old, new)

    def edit(self, name, old, new):
        text = (self.example / name).read_text()
        assert text.count(str(old)) == 1, f"{name} must hold {old} once"
        (self.example / name).write_text(text.replace(str(old), str(new)))

    def type(self, commands, status=0):
        return type_in_shell(commands, self.example, self.variables, status)

    def change_machine(self, old, new, status=0):
        self.edit("machine.yaml", old, new)
        return self.type("pult apply -f machine.yaml; pult configure -l serves=chat", status)

    def process_id(self):
        return int((self.files / "server.pid").read_text())

    def ask_directly(self, key):
        url, headers = f"http://127.0.0.1:{self.port}/v1/chat/completions", {"authorization": f"Bearer {key}"}
        return httpx.post(url, json={"messages": QUESTION, "max_tokens": 1}, headers=headers, timeout=60)


@pytest.fixture
def reader(fresh, tmp_path):
    reader = Reader(fresh, tmp_path)
    token = reader.type(CONNECT).splitlines()[-1]
    root = tmp_path / "root"
    root.mkdir()
    command = [PULT, "node", "--control-plane", fresh.url, "--data", tmp_path / "node", "--root", root]
    with subprocess.Popen(command, env=ENVIRONMENT | {"PULT_TOKEN": token}) as node:
        try:
            yield reader
        finally:
            node.terminate()
            if (reader.files / "server").exists():
                subprocess.run([reader.files / "server", "stop"], check=True)


def test_the_example_serves_the_real_model_behind_a_key(fresh, reader):
    *_, answer, key = reader.type("\n".join([*SET_UP, 'echo; echo "$KEY"'])).splitlines()
    assert "Paris" in json.loads(answer)["choices"][0]["message"]["content"]
    client = openai.OpenAI(base_url=f"{fresh.url}/v1", api_key=key, max_retries=0)

    def ask():
        return client.chat.completions.create(model="private/chat", messages=QUESTION, max_tokens=16)

    assert reader.ask_directly(key).status_code == 401
    assert (reader.files / "api-key").stat().st_mode & 0o777 == 0o600

    first, start = reader.process_id(), SET_UP[1]
    reader.type(start)
    reader.type("pult configure -l serves=chat")
    assert reader.process_id() == first

    reader.change_machine("--offline", '--offline, --seed, "7"')
    second = reader.process_id()
    assert second != first and b"--seed\x007" in Path(f"/proc/{second}/cmdline").read_bytes()

    script = (reader.files / "server").read_text()
    assert "gone.gguf cannot be read" in reader.change_machine("smol.gguf", "gone.gguf", status=1)
    assert reader.process_id() == second
    reader.edit("machine.yaml", "gone.gguf", "smol.gguf")
    refusal = reader.change_machine("--seed", "--no-such-option", status=1)
    assert "--no-such-option" in refusal and "restored" in refusal
    assert (reader.files / "server").read_text() == script
    assert "Paris" in ask().choices[0].message.content

    fresh.run("key", "revoke", "demo")
    with pytest.raises(openai.AuthenticationError):
        ask()
    reader.type(start.replace('" start', '" stop'))
    with pytest.raises(httpx.ConnectError):
        reader.ask_directly(key)
