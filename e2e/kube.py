"""A real Kubernetes cluster with running pods, by tools/test-cluster."""

import contextlib
import json
import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from services import ENVIRONMENT, PULT, ROOT

SCRIPT = ROOT / "tools/test-cluster"
USER = "65532:65532"


def run(*command: Any, stdin: str | None = None, status: int = 0, env: dict[str, str] | None = None) -> str:
    """Its output, or its errors if it is expected to fail."""
    done = subprocess.run(
        command, input=stdin, env=env, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return (done.stderr if status else done.stdout).strip()


@dataclass
class Kubernetes:
    kubeconfig: str
    programs: Path
    images: dict[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, str]:
        """For a pult that runs outside the cluster and manages it."""
        return {"PULT_KUBECONFIG": self.kubeconfig, "PATH": f"{self.programs}:{os.environ['PATH']}"}

    def tool(self, name: str, *args: Any, **options: Any) -> str:
        return run(self.programs / name, *args, env=ENVIRONMENT | {"KUBECONFIG": self.kubeconfig}, **options)

    def kubectl(self, *args: Any, **options: Any) -> str:
        return self.tool("kubectl", *args, **options)

    def helm(self, *args: Any, **options: Any) -> str:
        return self.tool("helm", *args, **options)

    def get(self, *args: str) -> Any:
        return json.loads(self.kubectl("get", "-o", "json", *args))

    def apply(self, *objects: dict[str, Any], status: int = 0) -> str:
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "-f", "-", stdin=document, status=status)

    def on_node(self, *command: Any) -> list[Any]:
        """The command, run where pods, Services and their names can be reached."""
        return [SCRIPT, "exec", *command]

    def image(self, name: str, program: Any, *args: str, options: tuple[str, ...] = ()) -> str:
        """Build an image around a local program and load it, once. Its tag is new in each run."""
        if name not in self.images:
            tag = f"localhost/{name}:{secrets.token_hex(4)}"
            with tempfile.TemporaryDirectory() as folder:
                run(SCRIPT, "image", *options, tag, f"{folder}/image.tar", program, *args)
                run(SCRIPT, "load-image", f"{folder}/image.tar")
            self.images[name] = tag
        return self.images[name]

    def pult_image(self, name: str = "pult") -> str:
        """As the Dockerfile lays it out: pult and helm, no shell, and not root."""
        helm = (self.programs / "helm").resolve()
        return self.image(name, PULT, options=("--user", USER, "--add", f"{helm}:/usr/local/bin/helm"))

    @contextlib.contextmanager
    def namespace(self, prefix: str) -> Iterator[str]:
        """A new namespace that enforces the restricted pod security standard."""
        name = f"{prefix}-{secrets.token_hex(3)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        try:
            yield name
        finally:
            self.kubectl("delete", "namespace", name, "--wait=false")


@contextlib.contextmanager
def started() -> Iterator[Kubernetes]:
    run(SCRIPT, "install")
    try:
        exports = run(SCRIPT, "up")
        kubeconfig, path = run("bash", "-c", f'{exports}; echo "$KUBECONFIG"; echo "$PATH"').splitlines()
        yield Kubernetes(kubeconfig, Path(path.split(":")[0]))
    finally:
        if not os.environ.get("E2E_KEEP_CLUSTER"):
            run(SCRIPT, "down")
