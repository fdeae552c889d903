"""Cluster profiles on a real cluster, under an account that has only the chart's aggregated role."""

import contextlib
import json
import secrets
import subprocess
from dataclasses import dataclass

import httpx
import pytest

import outside_crate
from kube import Kubernetes
from services import ROOT, Server, eventually, serving

LABEL = "rbac.pult.dev/aggregate-to-services"
VERBS = ["get", "create", "patch", "delete"]
RBAC = "rbac.authorization.k8s.io"
PASSWORD = "first-value-0123456789"


@dataclass
class Stage:
    kubernetes: Kubernetes
    server: Server
    # It has the role `admin` here. The name also marks all that the tests make outside it.
    home: str

    def apply(self, id, *manifests, services=(), status=0):
        profile = {"kind": "ClusterProfile", "id": id, "serviceConfigIds": services, "manifests": manifests}
        done = self.server.attempt("apply", "-f", "-", stdin=json.dumps(profile))
        assert done.returncode == status, done.stderr
        return " ".join(done.stderr.split())

    def state(self, id):
        return self.server.json("get", "cluster-profiles", id)["state"]

    def expect(self, id, status):
        def has_it():
            assert (state := self.state(id))["status"] == status, state

        eventually(has_it)

    def object(self, kind, name, version="v1", annotations=None, **fields):
        metadata = {"name": name, "namespace": self.home} | (
            {"annotations": annotations} if annotations else {}
        )
        return {"apiVersion": version, "kind": kind, "metadata": metadata} | fields

    def kubectl(self, *args):
        return self.kubernetes.kubectl("-n", self.home, *args)

    def live(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "-o", "json", "--ignore-not-found") or "null")

    def grant(self, group, resource, label=None, verbs=VERBS):
        labels = {label or f"example.com/{self.home}": "true", "test": self.home}
        metadata = {"name": f"{self.home}-{secrets.token_hex(3)}", "labels": labels}
        rule = {"apiGroups": [group], "resources": [resource], "verbs": verbs}
        self.kubernetes.apply(
            {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": metadata, "rules": [rule]}
        )

        def is_aggregated():
            rules = self.kubernetes.get("clusterrole", f"pult:{self.home}:ai-services").get("rules") or []
            assert rule in rules

        eventually(is_aggregated)

    def definition(self, kind):
        group, plural = f"{self.home}.example.com", f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        metadata = {"name": f"{plural}.{group}", "labels": {"test": self.home}}
        head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        return head | {"metadata": metadata, "spec": spec}


@pytest.fixture(scope="module")
def stage(kubernetes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiles")
    with kubernetes.namespace("profiles") as home, contextlib.ExitStack() as undo:
        values = {
            "roleAggregateLabels": {f"example.com/{home}": "true", "example.com/another": "true"},
            "services": {"namespaces": [home], "serviceAccounts": [{"namespace": home, "name": "pult"}]},
        }
        template = ["template", "ai", ROOT / "deploy/chart", "-n", home, "-s", "templates/services-rbac.yaml"]
        roles = kubernetes.helm(*template, "-f", "-", stdin=json.dumps(values))
        kubernetes.kubectl("apply", "-f", "-", stdin=roles)
        undo.callback(kubernetes.kubectl, "delete", "-f", "-", stdin=roles)
        made = "clusterroles,crds,namespaces,priorityclasses"
        undo.callback(kubernetes.kubectl, "delete", made, "-l", f"test={home}", "--wait=false")

        kubernetes.kubectl("create", "serviceaccount", "pult", "-n", home)
        config = json.loads(kubernetes.kubectl("config", "view", "--flatten", "--minify", "-o", "json"))
        config["users"][0]["user"] = {"token": kubernetes.kubectl("create", "token", "pult", "-n", home)}
        (folder / "kubeconfig").write_text(json.dumps(config))
        variables = kubernetes.variables | {"PULT_KUBECONFIG": str(folder / "kubeconfig")}
        with serving(folder, "--kube-instance", home, "--service-interval", "1s", **variables) as server:
            yield Stage(kubernetes, server, home)
        assert PASSWORD not in (folder / "output.log").read_text()


def test_missing_rights_are_named_before_anything_is_applied(stage):
    other = f"{stage.home}-other"
    marks = {"labels": {"test": stage.home}}
    manifests = [
        stage.object("ConfigMap", "allowed"),
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "limits", "namespace": other}},
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other} | marks},
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": other} | marks},
    ]
    error = stage.apply("rights", *manifests, status=1)
    assert f'create, delete, get, patch limitranges (API group "") in the namespace {other}' in error
    assert f'{LABEL}: "true"' in error
    profile = stage.server.json("get", "cluster-profiles", "rights")
    assert profile["phase"] != "ready" and profile["state"]["reason"] == "missing_rights"
    missing = {
        (it["group"], it["resource"], it["namespace"], it["verb"]) for it in profile["state"]["missingRights"]
    }
    assert missing == {
        *(("", "limitranges", other, verb) for verb in VERBS),
        *(("", "namespaces", None, verb) for verb in VERBS if verb != "delete"),
        *(("scheduling.k8s.io", "priorityclasses", None, verb) for verb in VERBS),
    }
    assert stage.live("configmap", "allowed") is None
    token = (stage.server.data / "admin.token").read_text().strip()
    health = httpx.get(
        f"{stage.server.url}/control-plane/api/v1/health", headers={"Authorization": f"Bearer {token}"}
    )
    assert ("rights", "blocked") in [(it["name"], it["state"]) for it in health.json()["concerns"]]

    stage.grant("", "limitranges", label=LABEL)
    stage.grant("", "namespaces")

    def lacks_one_resource():
        assert {it["resource"] for it in stage.state("rights")["missingRights"]} == {"priorityclasses"}

    eventually(lacks_one_resource)
    assert stage.live("configmap", "allowed") is None
    stage.grant("scheduling.k8s.io", "priorityclasses")
    stage.expect("rights", "ready")
    assert stage.server.json("get", "cluster-profiles", "rights")["phase"] == "ready"
    assert stage.kubernetes.get("limitrange", "limits", "-n", other)

    stage.server.run("delete", "cluster-profiles", "rights")
    assert stage.kubernetes.get("limitranges", "-n", other)["items"] == []
    assert stage.live("priorityclass", other) is None
    assert stage.live("namespace", other)["status"]["phase"] == "Active"


def test_what_is_taken_out_is_pruned_and_what_is_refused_changes_nothing(stage):
    first = stage.object("ConfigMap", "first", data={"a": "1", "b": "2"})
    kept = stage.object("ConfigMap", "kept", annotations={"pult.dev/prune": "false"})
    stage.apply("pruning", first, kept, stage.object("ConfigMap", "second"))

    changed = first | {"data": {"a": "3"}}
    wrong = stage.object("Service", "wrong", spec={"ports": [{"port": 99999}]})
    assert f"Service {stage.home}/wrong" in stage.apply("pruning", changed, wrong, status=1)
    assert "no kind Unheard" in stage.apply("pruning", changed, stage.object("Unheard", "x"), status=1)
    homeless = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}}
    assert "needs a metadata.namespace" in stage.apply("pruning", changed, homeless, status=1)
    assert stage.live("configmap", "first")["data"] == first["data"] and stage.live("configmap", "second")

    stage.apply("pruning", changed)
    assert stage.live("configmap", "first")["data"] == {"a": "3"}
    assert stage.live("configmap", "second") is None and stage.live("configmap", "kept")
    assert stage.state("pruning")["lastCorrection"] is None

    assert "taken by cluster-profiles/pruning" in stage.apply("rival", changed, status=1)
    stage.kubectl("patch", "configmap", "first", "-p", '{"metadata": {"finalizers": ["example.com/hold"]}}')
    stage.server.run("delete", "cluster-profiles", "pruning", "--no-wait")

    def waits_for_the_object():
        assert stage.state("pruning")["reason"] == "terminating"

    eventually(waits_for_the_object)
    stage.kubectl("patch", "configmap", "first", "--type=merge", "-p", '{"metadata": {"finalizers": null}}')

    def is_gone():
        assert "there is no" in stage.server.attempt("get", "cluster-profiles", "pruning").stderr

    eventually(is_gone)


def test_an_object_of_somebody_else_is_taken_only_when_told(stage):
    stage.kubectl("create", "configmap", "theirs", "--from-literal", "a=theirs")
    ours = stage.object("ConfigMap", "theirs", data={"a": "ours"})
    assert "pult.dev/adopt" in stage.apply("adopting", ours, status=1)
    stage.server.run("delete", "cluster-profiles", "adopting")
    assert stage.live("configmap", "theirs")["data"] == {"a": "theirs"}

    ours["metadata"]["annotations"] = {"pult.dev/adopt": "true"}
    stage.apply("adopting", ours)
    assert stage.live("configmap", "theirs")["data"] == {"a": "ours"}


def test_drift_is_healed_and_an_idle_profile_writes_nothing(stage):
    group = f"{stage.home}.example.com"
    stage.grant("apiextensions.k8s.io", "customresourcedefinitions")
    gadget = stage.object("Gadget", "one", f"{group}/v1", spec={"size": 1})
    # The API server stores 0.5 as 500m.
    template = {
        "spec": {"containers": [{"name": "c", "image": "none", "resources": {"limits": {"cpu": "0.5"}}}]}
    }
    manifests = [
        gadget,
        stage.definition("Gadget"),
        stage.object("PodTemplate", "rewritten", template=template),
    ]
    assert f'gadgets (API group "{group}")' in stage.apply("drift", *manifests, status=1)
    stage.grant(group, "gadgets")
    stage.grant("", "podtemplates")
    stage.apply("drift", *manifests)

    versions = manifests[1]["spec"]["versions"]
    versions[0]["schema"]["openAPIV3Schema"]["properties"] = {"colour": {"type": "integer"}}
    stage.apply("drift", *manifests)
    # The object is valid only under the definition that comes with it.
    versions[0]["schema"]["openAPIV3Schema"]["properties"] = {"colour": {"type": "string"}}
    gadget["colour"] = "red"
    stage.apply("drift", *manifests)

    def is_corrected(**expected):
        assert (stage.state("drift")["lastCorrection"] or {}).items() >= expected.items()
        assert stage.live(f"gadgets.{group}", "one")["spec"]["size"] == 1

    stage.kubectl("patch", f"gadgets.{group}", "one", "--type=merge", "-p", '{"spec": {"size": 2, "own": 1}}')
    eventually(lambda: is_corrected(fields=["spec.size"], deleted=False))
    assert stage.live(f"gadgets.{group}", "one")["spec"]["own"] == 1
    stage.kubectl("delete", f"gadgets.{group}", "one", "--wait=false")
    eventually(lambda: is_corrected(object=f"Gadget {stage.home}/one", deleted=True))

    def requests():
        """Reads and other calls for one object, as the API server counts them."""
        counts = {True: 0, False: 0}
        for line in stage.kubectl("get", "--raw", "/metrics").splitlines():
            is_ours = f'group="{group}"' in line or 'resource="podtemplates"' in line
            if line.startswith("apiserver_request_total{") and is_ours and 'scope="resource"' in line:
                counts['verb="GET"' in line] += int(line.split()[-1])
        return counts[True], counts[False]

    (reads, writes), profile = requests(), stage.server.json("get", "cluster-profiles", "drift")

    def has_looked_three_times():
        assert requests()[0] >= reads + 6

    eventually(has_looked_three_times)
    assert requests()[1] == writes > 0
    assert stage.server.json("get", "cluster-profiles", "drift") == profile


def test_a_secret_is_a_reference_and_its_change_reaches_the_cluster(stage):
    def set_secret(value):
        stage.server.run(
            "apply", "-f", "-", stdin=json.dumps({"kind": "Secret", "id": "login", "value": value})
        )

    def held():
        return stage.kubectl("get", "secret", "login", "-o", "go-template={{.data.password | base64decode}}")

    error = stage.apply(
        "secrets", stage.object("Secret", "login", stringData={"password": PASSWORD}), status=1
    )
    assert "manifests[0].stringData" in error and PASSWORD not in error
    secret = stage.object("Secret", "login", stringData={"password": {"$secret": "login"}})
    assert "secrets/login does not exist" in stage.apply("secrets", secret, status=1)
    set_secret(PASSWORD)
    stage.apply("secrets", secret)
    assert held() == PASSWORD and PASSWORD not in json.dumps(stage.server.json("get", "cluster-profiles"))
    set_secret("second")
    assert held() == "second"
    bound = stage.server.run("token", "create", "--role", "admin", "--namespace", "default")
    document = json.dumps({"kind": "Secret", "id": "login", "value": "third"})
    assert (
        "bound to no namespace"
        in stage.server.attempt("apply", "-f", "-", stdin=document, PULT_TOKEN=bound).stderr
    )
    assert "cluster-profiles/secrets" in stage.server.attempt("delete", "secrets", "login").stderr


def test_it_is_ready_when_its_services_and_objects_are(stage, tmp_path):
    group = f"{stage.home}.example.com"
    stage.grant("apiextensions.k8s.io", "customresourcedefinitions", verbs=[*VERBS, "list", "watch"])
    stage.grant(group, "widgets")
    stage.grant("", "namespaces")
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: widgets, version: 1.0.0}")
    (tmp_path / "templates/crd.yaml").write_text(json.dumps(stage.definition("Widget"), indent=1))
    service = {
        "kind": "ServiceConfig",
        "id": "widgets",
        "chart": str(tmp_path),
        "targetNamespace": stage.home,
    }
    widget = stage.object("Widget", "one", f"{group}/v1")
    profile = {"kind": "ClusterProfile", "id": "set", "serviceConfigIds": ["widgets"], "manifests": [widget]}
    stage.server.run("apply", "-f", "-", stdin=json.dumps([profile, service]))
    assert stage.state("set")["ready"] and stage.live(f"widgets.{group}", "one")
    assert "cluster-profiles/set" in stage.server.attempt("delete", "service-configs", "widgets").stderr

    def report(status):
        patch = json.dumps({"status": {"conditions": [{"type": "Ready", "status": status}]}})
        stage.kubectl("patch", f"widgets.{group}", "one", "--type=merge", "-p", patch)

    report("False")
    stage.expect("set", "waiting")
    assert stage.state("set")["message"] == f"Widget {stage.home}/one is not ready"
    report("True")
    stage.expect("set", "ready")
    assert stage.server.json("get", "cluster-profiles", "set")["verifiedState"] == "enabled"

    stage.server.run("apply", "-f", "-", stdin=json.dumps(service | {"mode": "absent"}))
    stage.expect("set", "failed")
    assert stage.server.json("get", "cluster-profiles", "set")["verifiedState"] == "degraded"
    assert "the service widgets is absent" in stage.state("set")["message"]


def test_a_pipeline_owns_objects_until_its_run_ends(stage, tmp_path):
    binary = outside_crate.built("settings", tmp_path).binary
    stage.server.run("apply", "-f", "-", stdin="{kind: Pipeline, id: settings, grants: {kubernetes: true}}")
    command = [binary, "--data", stage.server.data, "--run", "trial", "--input", json.dumps(stage.home)]
    with subprocess.Popen(command, env={}, stderr=subprocess.PIPE, text=True) as leader:
        try:
            assert "done settings:ready\n" in leader.stderr
            assert stage.live("configmap", "trial")["data"] == {"mode": "test"}
        finally:
            leader.kill()
    stage.server.run("run", "cancel", "trial")
    assert stage.live("configmap", "trial") is None
    assert stage.server.json("get", "run", "trial")["state"]["status"] == "cancelled"


def test_without_a_cluster_a_profile_is_only_stored(fresh):
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}}
    fresh.run(
        "apply", "-f", "-", stdin=json.dumps({"kind": "ClusterProfile", "id": "p", "manifests": [manifest]})
    )
    state = fresh.json("get", "cluster-profiles", "p")["state"]
    assert (state["ready"], state["status"]) == (False, "no_cluster")
    fresh.run("delete", "cluster-profiles", "p")
