"""The chart's mode `server.enabled`, on a real cluster. test_operator.py installs its operator."""

import base64
import json
import secrets
import subprocess
import sys
from dataclasses import dataclass, field

import pytest

import platforms
from services import FLOWS, ROOT, eventually, run_pult

CHART = ROOT / "deploy/chart"
PARTS = ["api", "worker", "gateway", "registry"]
SET_UP = """
- {kind: Tier, id: t, requestsPerMinute: 100000, tokensPerMinute: 100000000}
- {kind: Provider, id: p, adapter: echo}
- {kind: Model, id: m, gatewayName: m, providerId: p}
- {kind: AgentPublicationPolicy, desiredState: enabled, tierId: t, modelIds: [m]}
- {kind: Namespace, id: metrics}
"""
CHAT = {"model": "m", "messages": [{"role": "user", "content": "marco polo"}]}
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "marco polo"}]}


@dataclass
class Release(platforms.Platform):
    """Its Services and labels are those of a Platform."""

    agents: str = ""
    key: dict = field(default_factory=dict)

    @property
    def token(self):
        return base64.b64decode(self.get("secret", "given")["data"]["admin-token"]).decode()

    def upgrade(self, values, *options, status=0):
        command = ["upgrade", self.name, CHART, "-n", self.namespace, "--reuse-values", "--skip-crds"]
        waiting = ["--wait", "--timeout=180s", "-f", "-"]
        return self.kubernetes.helm(*command, *waiting, *options, stdin=json.dumps(values), status=status)

    def pod_ids(self):
        return {pod["metadata"]["uid"] for part in PARTS for pod in self.pods(part)}

    def create_key(self, *grants):
        owner = ["--owner", "service:e2e", "--tier", "t", "--model", "m"]
        return json.loads(self.pult("key", "create", "e2e", *owner, *grants, "-o", "json"))

    def chat(self, key):
        return self.request("gateway", "POST", "/v1/chat/completions", key["oneTimeSecret"], CHAT)[0]


@pytest.fixture(scope="module")
def release(kubernetes):
    repository, tag = kubernetes.pult_image().split(":")
    with kubernetes.namespace("chart") as namespace, kubernetes.namespace("chart-agents") as agents:
        given = {
            "database-url": platforms.start_postgres(kubernetes, namespace, "database"),
            "master-key": base64.b64encode(secrets.token_bytes(32)).decode(),
            "admin-token": f"cpt_{secrets.token_hex(32)}",
            "replica-token": f"cpt_{secrets.token_hex(32)}",
        }
        kubernetes.apply(platforms.secret("given", namespace, given))
        server = {
            "enabled": True,
            "secretName": "given",
            "instance": "ai",
            "agents": {"namespace": agents},
            # Debug builds on a busy machine are slow to confirm.
            "controlPlane": {"env": [{"name": "PULT_VERIFICATION_TIMEOUT", "value": "30s"}]},
            "shutdown": {"delaySeconds": 4},
            "migration": platforms.SMALL,
            "mesh": {"enabled": True, "type": "ClusterIP"},
        }
        values = {
            "image": {"repository": repository, "tag": tag},
            "operator": {"enabled": False},
            "server": server | {part: {"replicas": 1} | platforms.SMALL for part in PARTS},
        }
        release = Release(kubernetes, namespace, "ai", agents)
        try:
            release.upgrade(values, "--install")
            release.pult("apply", "-f", "-", stdin=SET_UP)
            flow = FLOWS / "basic-prompting.json"
            release.pult("agent", "publish", flow, "--id", "basic", "--version", "1.0.0")
            release.key = release.create_key("--agent", "basic")
            yield release
            assert not any(
                value in kubernetes.helm("get", "all", "ai", "-n", namespace) for value in given.values()
            )
        finally:
            print(release.kubectl("get", "pods"))
            print(release.kubectl("logs", "-l", "pult.dev/instance=ai", "--prefix", "--ignore-errors"))
            kubernetes.helm("uninstall", "ai", "-n", namespace, "--ignore-not-found")


def render(kubernetes, values, *options, status=0):
    command = ["template", "ai", CHART, "-n", "ai", "-f", "-", *options]
    return kubernetes.helm(*command, stdin=json.dumps(values), status=status)


def objects_of(kubernetes, text):
    """It asks the API server nothing, so the kinds need not exist."""
    output = kubernetes.kubectl("label", "--local", "-f", "-", "-o", "jsonpath={@}\n", "read=yes", stdin=text)
    return [json.loads(line) for line in output.splitlines()]


SERVER = {"enabled": True, "secretName": "given", "agents": {"namespace": "default"}}
MESH = {"enabled": True, "sourceRanges": ["192.0.2.0/24"], "nodePort": 32199, "annotations": {"a": "b"}}


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"server": SERVER | {"secretName": ""}}, "server.secretName must name a Secret"),
        ({"server": SERVER | {"gateway": {"replicsa": 3}}}, "replicsa"),
        ({"server": SERVER | {"ingress": {"enabled": True}}}, "server.ingress.host is required"),
        ({"server": SERVER | {"mesh": MESH | {"type": "NodePort"}}}, "server.mesh.sourceRanges is only for"),
        ({"server": SERVER, "serviceMonitor": {"enabled": True}}, "serviceMonitor.tokenSecretName"),
        ({"roleAggregateLabels": {"example.com/a": True}}, "roleAggregateLabels"),
        ({"services": {"namespaces": ["a"]}}, "gives rights to nobody"),
        ({"server": SERVER | {"agents": {"namespace": "ai"}}}, "could run a pod as the operator"),
        ({"operator": {"enabled": False}}, "nothing to install"),
        ({"image": {"repository": "localhost:5000/pult:1"}}, "image/repository"),
    ],
)
def test_wrong_values_are_refused_by_name(kubernetes, values, words):
    assert words in render(kubernetes, values, status=1)


def test_the_chart_has_the_version_of_the_binary(kubernetes, tmp_path):
    version = run_pult("--version", folder=tmp_path).stdout.split()[1]
    assert f"appVersion: {version}\n" in kubernetes.helm("show", "chart", CHART) + "\n"
    kubernetes.helm("lint", "--strict", CHART)


def test_the_api_server_admits_every_option_under_the_restricted_standard(kubernetes):
    ingress = {"enabled": True, "host": "ai.example.com", "className": "any", "tlsSecretName": "tls"}
    own = {
        "replicas": None,
        "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
        "env": [{"name": "PULT_LOG_LEVEL", "value": "debug"}],
        "nodeSelector": {"a": "b"},
        "tolerations": [{"operator": "Exists"}],
        "podLabels": {"a": "b"},
        "podAnnotations": {"a": "b"},
        "imageTag": "older",
    }
    server = SERVER | {
        "ingress": ingress,
        "mesh": MESH,
        "gateway": own,
        "blobs": "s3://a",
        "backupTo": "s3://b",
        "valkey": {"secretName": "valkey"},
        "volumes": [{"name": "ca", "configMap": {"name": "ca"}}],
        "volumeMounts": [{"name": "ca", "mountPath": "/etc/ca"}],
        "controlPlane": {"envFrom": [{"secretRef": {"name": "s3"}}], "serviceAccountAnnotations": {"a": "b"}},
    }
    with kubernetes.namespace("chart-options") as namespace:
        kubernetes.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
        values = {
            "server": server,
            "imagePullSecrets": [{"name": "a"}, {"name": "b"}],
            "services": {"namespaces": ["default"]},
            "roleAggregateLabels": {"example.com/a": "true"},
        }
        text = render(kubernetes, values, "-n", namespace)
        strictly = ["--server-side", "--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        kubernetes.kubectl("apply", *strictly, "-f", "-", stdin=text)

    objects = {(it["kind"], it["metadata"]["name"]): it for it in objects_of(kubernetes, text)}
    assert {name for kind, name in objects if kind == "PodDisruptionBudget"} == {f"ai-{it}" for it in PARTS}
    paths = objects["Ingress", "ai-server"]["spec"]["rules"][0]["http"]["paths"]
    routes = {it["path"]: it["backend"]["service"]["name"] for it in paths}
    assert routes == {"/": "ai-api", "/v1": "ai-gateway", "/agent-registry": "ai-registry"}
    gateway = objects["Deployment", "ai-gateway"]["spec"]
    [container] = gateway["template"]["spec"]["containers"]
    variables = {it["name"]: it.get("value") for it in container["env"]}
    assert "replicas" not in gateway and container["image"] == "pult:older"
    assert (variables["PULT_LOG_LEVEL"], variables["PULT_PUBLIC_URL"]) == ("debug", "https://ai.example.com")


def test_the_main_job_runs_with_the_agent_in_its_own_namespace(release):
    assert "marco polo" in release.pult("agent", "call", "basic", "marco polo")
    [agent] = release.kubernetes.get("pods", "-n", release.agents)["items"]
    assert agent["metadata"]["labels"]["app.kubernetes.io/component"] == "agent"

    key = release.create_key()
    assert release.chat(key) == 200
    release.pult("key", "revoke", key["id"])
    assert release.chat(key) == 401


def test_a_node_runs_a_job_through_the_mesh_service(release, tmp_path):
    release.run_a_job_through(f"ai-mesh.{release.namespace}.svc", tmp_path)


def test_each_part_has_only_the_rights_that_it_needs(release):
    def may(verb, resource, namespace):
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {
                "user": f"system:serviceaccount:{release.namespace}:ai-server",
                "resourceAttributes": {"verb": verb, "resource": resource, "namespace": namespace},
            },
        }
        answer = release.kubectl("create", "-o", "json", "-f", "-", stdin=json.dumps(review))
        return json.loads(answer)["status"]["allowed"]

    assert may("patch", "secrets", release.agents) and may("get", "pods", release.namespace)
    assert not may("get", "secrets", release.namespace) and not may("delete", "pods", release.namespace)
    assert not may("create", "pods", release.agents) and not may("list", "namespaces", "")
    for part in "gateway", "registry":
        [pod] = release.pods(part)
        assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["data", "tmp"]


def test_the_service_monitor_reaches_the_metrics_of_every_part(release):
    values = {"server": SERVER, "serviceMonitor": {"enabled": True, "tokenSecretName": "scraper"}}
    text = render(release.kubernetes, values, "--show-only", "templates/service-monitor.yaml")
    monitor = next(it for it in objects_of(release.kubernetes, text) if it["metadata"]["name"] == "ai-server")
    selector, [endpoint] = monitor["spec"]["selector"], monitor["spec"]["endpoints"]
    terms = [f"{name}={value}" for name, value in selector["matchLabels"].items()]
    terms += [f"{it['key']} in ({','.join(it['values'])})" for it in selector["matchExpressions"]]
    services = release.get("services", "-l", ",".join(terms))["items"]
    assert {it["metadata"]["name"] for it in services} == {f"ai-{part}" for part in PARTS}
    assert all(it["spec"]["ports"][0]["name"] == endpoint["port"] for it in services)

    token = release.pult("token", "create", "--role", "admin", "--namespace", "metrics")
    for part in PARTS:
        status, metrics = release.request(part, "GET", endpoint["path"], token)
        assert status == 200 and "pult_replica_snapshot_sequence" in metrics
        assert release.request(part, "GET", endpoint["path"], "none")[0] == 401


def test_a_failed_migration_replaces_no_pod(release):
    before = release.pod_ids()
    empty = f"postgres://pult@database.{release.namespace}.svc/template1"
    release.kubernetes.apply(platforms.secret("wrong", release.namespace, {"database-url": empty}))
    values = {
        "log": {"level": "warn"},
        "server": {"migration": {"databaseSecretName": "wrong", "backoffLimit": 0}},
    }
    assert "pre-upgrade" in release.upgrade(values, status=1)
    assert "is empty" in release.kubectl("logs", "job/ai-migration")
    assert release.pod_ids() == before and release.chat(release.key) == 200


def test_an_upgrade_under_load_drops_no_request(release):
    call = {"bearer": release.key["oneTimeSecret"], "expect": "marco"}
    model = call | {"url": f"{release.url('gateway')}/v1/chat/completions"}
    send = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": MESSAGE}}
    agent = {
        "url": f"{release.url('registry')}/agent-registry/agents/basic",
        "headers": {"A2A-Version": "1.0"},
    }
    api = {"url": f"{release.url('api')}/control-plane/api/v1/tiers", "bearer": release.token}
    calls = {
        "chat": model | {"body": CHAT},
        "stream": model | {"body": CHAT | {"stream": True}, "expect": "[DONE]"},
        "agent": call | agent | {"body": send, "expect": "TASK_STATE_COMPLETED"},
        "api": api | {"expect": "requestsPerMinute"},
    }
    before = release.pod_ids()

    def are_gone():
        assert not before & {pod["metadata"]["uid"] for pod in release.get("pods")["items"]}

    command = release.kubernetes.on_node(sys.executable, ROOT / "e2e/steady_load.py")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:
        print(json.dumps(calls), file=load.stdin, flush=True)
        assert load.stdout.readline() == "started\n"
        release.upgrade({"log": {"format": "text"}, "server": {"migration": {"databaseSecretName": ""}}})
        eventually(are_gone, seconds=90)
        outcomes = json.loads(load.communicate(timeout=60)[0])
    print("under load:", outcomes)
    assert all(list(counts) == ["ok"] and counts["ok"] > 20 for counts in outcomes.values()), outcomes

    # The old replicas have left, so a withdrawal waits for none of them.
    release.pult("key", "revoke", release.create_key()["id"])
