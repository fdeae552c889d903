"""The operator, installed by its chart, and the Platforms that it runs."""

import contextlib
import json
import secrets
import subprocess
import tempfile
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import backing
from kube import Kubernetes, run
from services import ENVIRONMENT, PULT, ROOT, eventually

API_VERSION = "pult.dev/v1alpha1"
VOLUMES = 9
# The API server stores these in other words, which must not look like drift.
SMALL = {"resources": {"requests": {"cpu": "0.02", "memory": "32Mi"}}}
# Every process waits for the database, so it must get its turn on a busy node.
DATABASE = {"resources": {"requests": {"cpu": "0.2", "memory": "64Mi"}}}


def postgres_image(kubernetes: Kubernetes) -> str:
    """What the operator needs of the public image: a shell, and PostgreSQL's programs on the PATH."""
    home = backing.programs().parent
    files = {f"/bin/{name}": f"/bin/{name}" for name in ("sh", "rm", "mv", "chmod", "sync")}
    files |= {f"{home}/bin/{name}": f"/usr/local/bin/{name}" for name in ("initdb", "pg_ctl", "pg_isready")}
    # This build looks for the rest where it was installed.
    shared = "*.bki", "*.sql", "*.sample", "*.txt", "extension", "timezonesets", "tsearch_data", "zoneinfo"
    for pattern in "lib/plpgsql.so", "lib/dict_snowball.so", *(f"share/{name}" for name in shared):
        files |= {str(file): str(file) for file in home.glob(pattern)}
    sample = home / "share/postgresql.conf.sample"
    with tempfile.NamedTemporaryFile("w") as settings:
        # A debug build on a busy node hashes a password more slowly than it waits for a connection.
        print(sample.read_text(), "scram_iterations = 16", sep="\n", file=settings, flush=True)
        Path(settings.name).chmod(0o644)
        files[settings.name] = files.pop(str(sample))
        options = tuple(word for source, target in files.items() for word in ("--add", f"{source}:{target}"))
        return kubernetes.image("postgres", home / "bin/postgres", options=options)


def secret(name: str, namespace: str, data: dict[str, str]) -> dict[str, Any]:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


def start_postgres(kubernetes: Kubernetes, namespace: str, name: str) -> str:
    """A PostgreSQL that the operator knows nothing of, and its URL. It goes with the namespace."""
    script = (
        "initdb --username pult --auth trust --encoding UTF8 --locale C --no-sync"
        " && echo 'host all all all trust' >>$PGDATA/pg_hba.conf"
        " && exec postgres -h '*' -k /tmp -c max_connections=300"
    )
    container = {
        "name": "postgres",
        "image": postgres_image(kubernetes),
        "command": ["/bin/sh", "-c", script],
        "env": [{"name": "PGDATA", "value": "/tmp/data"}],
        # A readiness probe would go on starting a process every time.
        "startupProbe": {
            "exec": {"command": ["pg_isready", "-h", "127.0.0.1"]},
            "periodSeconds": 2,
            "timeoutSeconds": 5,
            "failureThreshold": 60,
        },
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    user = {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}}
    pod = {"containers": [container | DATABASE], "securityContext": user, "terminationGracePeriodSeconds": 1}
    service = {"selector": {"app": name}, "ports": [{"port": 5432}]}
    head = {"apiVersion": "v1", "metadata": {"name": name, "namespace": namespace, "labels": {"app": name}}}
    eventually(lambda: kubernetes.get("serviceaccount", "default", "-n", namespace))
    kubernetes.apply(head | {"kind": "Pod", "spec": pod}, head | {"kind": "Service", "spec": service})
    kubernetes.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "-n", namespace, "--timeout=120s")
    return f"postgres://pult@{name}.{namespace}.svc/postgres"


@dataclass
class Operator:
    """It runs in the namespace that it watches. A storage class of the same name has volumes."""

    kubernetes: Kubernetes
    namespace: str

    def kubectl(self, *args: Any, **options: Any) -> str:
        return self.kubernetes.kubectl("-n", self.namespace, *args, **options)

    def get(self, *args: str) -> Any:
        return self.kubernetes.get("-n", self.namespace, *args)

    def create(self, kind: str, name: str, spec: dict[str, Any], status: int = 0) -> str:
        metadata = {"name": name, "namespace": self.namespace}
        resource = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
        return self.kubernetes.apply(resource, status=status)

    def wait(self, kind: str, name: str, seconds: int = 180) -> None:
        try:
            self.kubectl("wait", "--for=condition=Ready", f"{kind}.pult.dev/{name}", f"--timeout={seconds}s")
        except AssertionError:
            log = self.kubectl("logs", "deployment/pult-operator", "--tail=20")
            raise AssertionError(f"{kind} {name}:\n{self.kubectl('get', 'pult,pods')}\n{log}") from None

    def expect(self, kind: str, name: str, reason: str, words: str = "") -> None:
        """Wait until the condition Ready says this of the present spec."""

        def says_so() -> None:
            resource = self.get(f"{kind}.pult.dev", name)
            assert resource["status"]["observedGeneration"] == resource["metadata"]["generation"]
            ready = next(it for it in resource["status"]["conditions"] if it["type"] == "Ready")
            assert ready["reason"] == reason and words in ready["message"], ready

        eventually(says_so, seconds=120)

    def platform(self, name: str, **spec: Any) -> "Platform":
        """Create one of the topology growth, without waiting for it."""
        volume = {"storageClassName": self.namespace, "size": "1024Mi"}
        stores = {
            "blobs": volume,
            "postgres": {"volume": volume} | DATABASE,
            "valkey": {"volume": volume} | SMALL,
        }
        parts = {"api": SMALL, "gateway": SMALL, "registry": SMALL}
        # A dozen debug builds may share two cores.
        times = {"env": [{"name": "PULT_VERIFICATION_TIMEOUT", "value": "60s"}]}
        self.create("Platform", name, stores | parts | times | spec)
        return Platform(self.kubernetes, self.namespace, name)


@dataclass
class Platform(Operator):
    name: str

    @property
    def token(self) -> str:
        return b64decode(self.get("secret", f"{self.name}-admin")["data"]["token"]).decode()

    def url(self, part: str) -> str:
        return f"http://{self.name}-{part}.{self.namespace}.svc:7400"

    def pods(self, component: str) -> list[Any]:
        """Those that are not ending."""
        selector = f"pult.dev/instance={self.name},app.kubernetes.io/component={component}"
        return [
            it
            for it in self.get("pods", "-l", selector)["items"]
            if "deletionTimestamp" not in it["metadata"]
        ]

    def change(self, status: int = 0, **spec: Any) -> str:
        patch = json.dumps({"spec": spec})
        return self.kubectl("patch", "platform", self.name, "--type=merge", "-p", patch, status=status)

    def pult(self, *args: Any, **options: Any) -> str:
        """The command line, as the admin."""
        access = {"PULT_URL": self.url("api"), "PULT_TOKEN": self.token, "PULT_INSECURE": "true"}
        return run(*self.kubernetes.on_node(PULT, *args), env=ENVIRONMENT | access, **options)

    def request(self, part: str, method: str, path: str, bearer: str, body: Any = None) -> tuple[int, str]:
        headers = [f"Authorization: Bearer {bearer}", f"Idempotency-Key: {secrets.token_hex(16)}"]
        command = ["curl", "-sS", "-m", "60", "-X", method, "-w", "\n%{http_code}", self.url(part) + path]
        if body is not None:
            headers.append("Content-Type: application/json")
            command += ["--data-binary", json.dumps(body)]
        answer = run(*self.kubernetes.on_node(*command, "-H", "@-"), stdin="\n".join(headers))
        text, _, status = answer.rpartition("\n")
        return int(status), text

    def api(self, method: str, path: str, body: Any = None) -> Any:
        """A call as the admin to a path such as /tiers. None for a 404."""
        status, text = self.request("api", method, f"/control-plane/api/v1{path}", self.token, body)
        assert status < 300 or status == 404, text
        return None if status == 404 else json.loads(text)

    def run_a_job_through(self, mesh_address: str, folder: Path) -> None:
        """On a real node, which knows no other way to the control plane."""
        variables = ENVIRONMENT | {"PULT_TOKEN": self.pult("machine", "add", "outside")}
        command = self.kubernetes.on_node(
            PULT, "node", "--mesh-peer", mesh_address, "--data", folder / "node"
        )
        with subprocess.Popen(command, env=variables) as node:
            try:
                job = ["--machine", "outside", "--", "sh", "-c", "echo marco $PULT_MACHINE"]
                assert "marco outside" in self.pult("job", "run", *job)
            finally:
                node.terminate()
        self.pult("delete", "machine", "outside")


def volume(name: str, storage_class: str, folder: Path) -> dict[str, Any]:
    folder.mkdir()
    # The kubelet gives a hostPath to no group.
    folder.chmod(0o777)
    spec = {
        "storageClassName": storage_class,
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(folder)},
    }
    metadata = {"name": name, "labels": {"class": storage_class}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}


@contextlib.contextmanager
def installed(kubernetes: Kubernetes, folder: Path) -> Iterator[Operator]:
    repository, tag = kubernetes.pult_image().split(":")
    images = {
        "postgresImage": postgres_image(kubernetes),
        "valkeyImage": kubernetes.image("valkey", backing.programs() / "valkey-server"),
    }
    chart = ROOT / "deploy/chart"
    with kubernetes.namespace("operator") as namespace, contextlib.ExitStack() as undo:
        operator = Operator(kubernetes, namespace)
        kubernetes.apply(*(volume(f"{namespace}-{n}", namespace, folder / str(n)) for n in range(VOLUMES)))
        undo.callback(kubernetes.kubectl, "delete", "pv", "-l", f"class={namespace}", "--wait=false")
        values = {
            "image": {"repository": repository, "tag": tag},
            "operator": images | {"watchNamespaces": [namespace], "resync": "2s"},
        }
        # Helm leaves the definitions of an earlier run as they are.
        kubernetes.kubectl("apply", "--server-side", "--force-conflicts", "-f", chart / "crds")
        undo.callback(kubernetes.helm, "uninstall", "pult", "-n", namespace, "--ignore-not-found")
        install = ["install", "pult", chart, "-n", namespace, "--skip-crds", "--wait", "--timeout=120s"]
        kubernetes.helm(*install, "-f", "-", stdin=json.dumps(values))
        # Their finalizers need the operator.
        undo.callback(operator.kubectl, "delete", "pult", "--all", "--timeout=120s")
        yield operator


@contextlib.contextmanager
def s3_on_node(kubernetes: Kubernetes, folder: Path, bucket: str) -> Iterator[dict[str, str]]:
    """SeaweedFS with one bucket, where pods reach it. Gives their AWS_ variables."""
    address = kubernetes.get("nodes")["items"][0]["status"]["addresses"][0]["address"]
    service = backing.Service("s3", folder)
    command = [backing.SCRIPT, "s3", str(service.port), folder / "s3", f"-s3.ip.bind={address}"]
    url = f"http://{address}:{service.port}"
    sign = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{backing.S3_KEY_ID}:{backing.S3_SECRET}"]
    make = [
        "curl",
        "-sSf",
        *sign,
        "-H",
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        "-X",
        "PUT",
        f"{url}/{bucket}",
    ]
    with (folder / "s3.log").open("wb") as log:
        process = subprocess.Popen(kubernetes.on_node(*command), stdout=log, stderr=log)
    try:
        eventually(lambda: run(*kubernetes.on_node(*make)), seconds=120)
        yield service.s3_variables() | {"AWS_ENDPOINT_URL": url}
    finally:
        process.terminate()
        process.wait(60)
