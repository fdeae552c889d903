"""A `pult serve` on the node's network that runs its agents as pods, with no more rights than it needs."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kube import Kubernetes
from services import ENVIRONMENT, PULT, ROOT, eventually, free_port

ASSISTANT = ROOT / "examples/flows/assistant.json"
KINDS = "deployments,replicasets,pods,services,secrets,networkpolicies"
WRITE = ["get", "list", "create", "patch", "delete"]
RIGHTS = [
    ("apps", ["deployments"], WRITE),
    ("", ["services", "secrets"], WRITE),
    ("networking.k8s.io", ["networkpolicies"], WRITE),
    ("", ["pods"], ["get", "list", "watch", "delete"]),
    ("", ["pods/log"], ["get"]),
    ("apps", ["replicasets"], ["list"]),
    ("", ["events"], ["list"]),
]


def manifest(api_version: str, kind: str, name: str, namespace: str | None, **fields: Any) -> dict[str, Any]:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata} | fields


def role(account: str, namespace: str, rights: list[Any]) -> list[dict[str, Any]]:
    """For the account `pult` of the namespace `account`."""
    group = "rbac.authorization.k8s.io"
    rules = [{"apiGroups": [api], "resources": resources, "verbs": verbs} for api, resources, verbs in rights]
    binding = {
        "roleRef": {"apiGroup": group, "kind": "Role", "name": account},
        "subjects": [{"kind": "ServiceAccount", "name": "pult", "namespace": account}],
    }
    return [
        manifest(f"{group}/v1", "Role", account, namespace, rules=rules),
        manifest(f"{group}/v1", "RoleBinding", account, namespace, **binding),
    ]


@dataclass
class Installation:
    kubernetes: Kubernetes
    namespace: str
    folder: Path
    node_ip: str
    port: int = field(default_factory=free_port)
    server: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"http://{self.node_ip}:{self.port}"

    @property
    def settings(self) -> dict[str, str]:
        return {
            "PULT_DATA": str(self.folder / "data"),
            "PULT_KUBECONFIG": str(self.folder / "kubeconfig"),
            "PULT_KUBE_INSTANCE": self.namespace,
            "PULT_AGENT_RUNTIME": "kubernetes",
            "PULT_AGENT_IMAGE": self.kubernetes.pult_image(),
            "PULT_AGENT_GATEWAY": self.url,
            "PULT_AGENT_PEERS": f"{self.node_ip}/32",
            # The API server stores these in another form, which must not pass for drift.
            "PULT_AGENT_LIMITS": "cpu=1.0,memory=0.5Gi",
            "PULT_AGENT_PULL_SECRETS": "registry",
            "PULT_AGENT_START_TIMEOUT": "90s",
        }

    @property
    def environment(self) -> dict[str, str]:
        return ENVIRONMENT | self.settings

    def command(self, *args: Any) -> list[Any]:
        return self.kubernetes.on_node(PULT, *args)

    def spawn(self, *args: Any, **variables: str) -> subprocess.Popen[bytes]:
        with (self.folder / f"{args[0]}.log").open("ab") as log:
            command, env = self.command(*args), ENVIRONMENT | variables
            return subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)

    def start(self, **changes: str) -> None:
        self.server = self.spawn("serve", "--listen", f"0.0.0.0:{self.port}", **self.settings | changes)
        eventually(lambda: self.succeeds("get", "tiers"))

    def stop(self) -> None:
        if server := self.server:
            self.server = None
            assert end(server, signal.SIGTERM) == 0, (self.folder / "serve.log").read_text()

    @contextlib.contextmanager
    def restarted(self, **changes: str) -> Iterator[None]:
        self.stop()
        try:
            self.start(**changes)
            yield
        finally:
            self.stop()
            self.start()

    def attempt(self, *args: Any, stdin: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
        command, env = self.command(*args), self.environment | variables
        return subprocess.run(
            command,
            cwd=self.folder,
            env=env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )

    def succeeds(self, *args: Any) -> None:
        self.run(*args)

    def run(self, *args: Any, stdin: str = "") -> str:
        done = self.attempt(*args, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def refusal(self, *args: Any) -> str:
        done = self.attempt(*args)
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stderr

    def json(self, *args: Any) -> Any:
        return json.loads(self.run(*args, "-o", "json"))

    def kubectl(self, *args: Any) -> str:
        return self.kubernetes.kubectl("--namespace", self.namespace, *args)

    def objects(self, agent: str, kinds: str = KINDS) -> list[Any]:
        return list(
            self.kubernetes.get(kinds, "-n", self.namespace, "-l", f"pult.dev/agent={agent}")["items"]
        )

    def name(self, agent: str, kind: str) -> str:
        [found] = self.objects(agent, kind)
        return str(found["metadata"]["name"])

    def expect(self, agent: str, state: str, **failed: str) -> None:
        """Wait until the agent is in that state, and those gates have failed with those words."""

        def is_so() -> None:
            status = self.json("agent", "status", agent)
            details = {it["name"]: it["detail"] for it in status["gates"] if it["status"] == "failed"}
            assert status["publicationState"] == state, details
            assert all(words in details.get(gate, "") for gate, words in failed.items()), details

        eventually(is_so, seconds=90)

    def faults(self) -> tuple[str, dict[str, Any]]:
        """A new recovery preview's id, and its items that need a repair, by their classification."""
        preview = json.loads(self.attempt("recover", "-o", "json").stdout)
        items = [item for item in preview["items"] if item["classification"] != "consistent"]
        assert len({item["classification"] for item in items}) == len(items), items
        return preview["id"], {item["classification"]: item for item in items}


def end(process: subprocess.Popen[bytes], how: signal.Signals) -> int:
    """`test-cluster exec` passes no signal on, so it goes to its child."""
    if process.poll() is None:
        os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), how)
    return process.wait(60)


@contextlib.contextmanager
def installation(kubernetes: Kubernetes, folder: Path) -> Iterator[Installation]:
    [node] = kubernetes.get("nodes")["items"]
    [node_ip] = [it["address"] for it in node["status"]["addresses"] if it["type"] == "InternalIP"]
    with kubernetes.namespace("agents") as namespace, contextlib.ExitStack() as stack:
        kubernetes.apply(
            manifest("v1", "ServiceAccount", "pult", namespace),
            *role(namespace, namespace, RIGHTS),
            *role(namespace, "kube-node-lease", [("coordination.k8s.io", ["leases"], ["get"])]),
        )
        stack.callback(kubernetes.kubectl, "delete", "-n", "kube-node-lease", "role,rolebinding", namespace)
        config = json.loads(kubernetes.kubectl("config", "view", "--flatten", "--minify", "-o", "json"))
        config["users"][0]["user"] = {"token": kubernetes.kubectl("create", "token", "-n", namespace, "pult")}
        config["contexts"][0]["context"]["namespace"] = namespace
        (folder / "kubeconfig").write_text(json.dumps(config))

        made = Installation(kubernetes, namespace, folder, node_ip)
        stack.callback(made.stop)
        made.start()
        made.run("apply", "-f", ROOT / "examples/platform.yaml")
        yield made
