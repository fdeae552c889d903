"""A real Kubernetes cluster with running pods, by tools/test-cluster."""

import contextlib
import fcntl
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
# The same in every lane, and new in each run.
TAG = os.environ.get("PYTEST_XDIST_TESTRUNUID") or secrets.token_hex(4)


def run(*command: Any, stdin: str | None = None, status: int = 0, env: dict[str, str] = ENVIRONMENT) -> str:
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
        """Build an image around a local program and load it, once in a run."""
        if name not in self.images:
            tag = f"localhost/{name}:{TAG}"
            with _locked(SCRIPT, fcntl.LOCK_EX), tempfile.TemporaryDirectory() as folder:
                if tag not in run(SCRIPT, "list-images").split():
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
def _locked(path: Any, how: int) -> Iterator[None]:
    with open(path) as file:
        fcntl.flock(file, how)
        yield


@contextlib.contextmanager
def started() -> Iterator[Kubernetes]:
    """The lanes share one cluster. The first starts it, and the last ends it."""
    try:
        with _locked(__file__, fcntl.LOCK_SH):
            with _locked(SCRIPT, fcntl.LOCK_EX):
                run(SCRIPT, "install")
                exports = run(SCRIPT, "up")
            kubeconfig, path = run("bash", "-c", f'{exports}; echo "$KUBECONFIG"; echo "$PATH"').splitlines()
            yield Kubernetes(kubeconfig, Path(path.split(":")[0]))
    finally:
        if not os.environ.get("E2E_KEEP_CLUSTER"):
            with contextlib.suppress(BlockingIOError), _locked(__file__, fcntl.LOCK_EX | fcntl.LOCK_NB):
                run(SCRIPT, "down")
