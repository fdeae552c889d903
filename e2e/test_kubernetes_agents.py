"""Agents in pods of their own, on a real cluster."""

import contextlib
import json
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from pod_agents import ASSISTANT, end, installation, manifest
from services import eventually, free_port


def publish(id, version, flow=ASSISTANT):
    return "agent", "publish", flow, "--id", id, "--version", version


@pytest.fixture(scope="module")
def installed(kubernetes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pod-agents")
    with installation(kubernetes, folder) as pult:
        policy = {"kind": "AgentPublicationPolicy", "desiredState": "enabled", "tierId": "standard"}
        policy |= {"modelIds": ["chat"], "allowedHosts": ["example.com:443", "10.7.0.0/16"]}
        pult.run("apply", "-f", "-", stdin=json.dumps(policy))
        pult.run(*publish("assistant", "1.0.0"))
        yield pult
    assert "cpk_" not in (folder / "serve.log").read_text()


@pytest.fixture
def pult(installed):
    """With the agent `assistant` active."""
    installed.expect("assistant", "active")
    return installed


def answers(pult, agent="assistant"):
    return "Are you there?" in pult.run("agent", "call", agent, "Are you there?")


def uids(pult):
    return {it["metadata"]["uid"] for it in pult.objects("assistant")}


@contextlib.contextmanager
def refusing(pult, resource, version):
    """A policy against the Deployments or the pods of one version."""
    name, group = f"{pult.namespace}-{resource}", "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}
    check = f"object.metadata.annotations['pult.dev/version'] != '{version}'"
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": check, "message": f"these {resource} have not been reviewed"}],
    }
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": pult.namespace}}}
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": here}
    [sample] = pult.objects("assistant", resource)
    sample["metadata"] = {"name": "sample", "annotations": {"pult.dev/version": version}}

    def is_refused(status):
        command = "create", "--dry-run=server", "-n", pult.namespace, "-f", "-"
        eventually(lambda: pult.kubernetes.kubectl(*command, stdin=json.dumps(sample), status=status))

    pult.kubernetes.apply(
        manifest(group, "ValidatingAdmissionPolicy", name, None, spec=policy),
        manifest(group, "ValidatingAdmissionPolicyBinding", name, None, spec=binding),
    )
    try:
        is_refused(1)
        yield
    finally:
        pult.kubernetes.kubectl("delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", name)
    is_refused(0)


def test_an_agent_answers_from_a_restricted_pod_of_its_own(pult):
    gates = {gate["name"]: gate for gate in pult.json("agent", "status", "assistant")["gates"]}
    assert [gate["status"] for gate in gates.values()] == ["passed"] * 15
    assert answers(pult)
    assert "starting revision" in pult.run("agent", "logs", "assistant")

    [pod] = pult.objects("assistant", "pods")
    assert pod["metadata"]["name"] in gates["workload_admitted"]["detail"]
    assert "serviceAccountToken" not in json.dumps(pod) and "cpk_" not in json.dumps(pod)
    assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "512Mi"
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    [policy] = pult.objects("assistant", "networkpolicies")
    rules = [(rule["to"][0], rule["ports"][0].get("port")) for rule in policy["spec"]["egress"][2:]]
    opened = {peer["ipBlock"]["cidr"]: port for peer, port in rules if ":" not in peer["ipBlock"]["cidr"]}
    assert opened == {f"{pult.node_ip}/32": pult.port, "0.0.0.0/0": 443, "10.7.0.0/16": None}

    def versions():
        owned = pult.objects("assistant", "services,secrets,networkpolicies")
        [deployment] = pult.objects("assistant", "deployments")
        return [it["metadata"]["resourceVersion"] for it in owned], deployment["metadata"]["generation"]

    before = versions()
    pult.run("agent", "revalidate", "assistant")
    assert versions() == before
    assert pult.faults()[1] == {}


def test_a_flow_larger_than_a_secret_replaces_a_version_and_an_unpublish_leaves_nothing(pult, tmp_path):
    large = tmp_path / "large.json"
    large.write_text(json.dumps(json.loads(ASSISTANT.read_text()) | {"notes": ["a note " * 100] * 3500}))
    pult.run(*publish("_odd.id", "1.0.0"))
    pult.run(*publish("_odd.id", "2.0.0+large", large))
    assert answers(pult, "_odd.id")
    objects = pult.objects("odd.id")
    assert {it["metadata"]["annotations"]["pult.dev/version"] for it in objects} == {"2.0.0+large"}
    assert [it["kind"] for it in objects].count("Secret") == 4

    assert pult.json("agent", "unpublish", "_odd.id")["publicationState"] == "unpublished"
    assert pult.objects("odd.id") == []


@pytest.mark.parametrize("resource", ["deployments", "pods"])
def test_a_policy_refuses_a_candidate_while_the_old_version_answers(pult, resource):
    before = uids(pult)
    with refusing(pult, resource, "2.0.0"):
        job = subprocess.Popen(
            pult.command(*publish("assistant", "2.0.0")),
            env=pult.environment,
            stderr=subprocess.PIPE,
            text=True,
        )
        while job.poll() is None:
            assert answers(pult)
        said = job.communicate()[1]
    assert job.returncode == 1
    assert "workload_admitted" in said and f"these {resource} have not been reviewed" in said
    status = pult.json("agent", "status", "assistant")
    assert (status["publicationState"], status["activeVersion"]) == ("active", "1.0.0")
    assert uids(pult) == before


def test_what_is_deleted_degrades_the_agent_and_comes_back(pult):
    pult.kubectl("create", "quota", "full", "--hard", "pods=0")
    try:
        pult.kubectl("wait", "quota/full", "--for=jsonpath={.status.hard.pods}=0")
        pult.kubectl("delete", "pods", "--wait=false", "-l", "pult.dev/agent=assistant")
        pult.expect("assistant", "degraded", workload_ready="exceeded quota")
        assert "exceeded quota" in pult.faults()[1]["missing"]["detail"]
    finally:
        pult.kubectl("delete", "quota", "full")
    pult.kubectl("delete", "deployments,secrets,networkpolicies", "-l", "pult.dev/agent=assistant")
    pult.expect("assistant", "active")
    assert answers(pult) and len(pult.objects("assistant", "deployments,secrets,networkpolicies")) == 4


def test_a_replacement_that_a_policy_refuses_suspends_the_agent(pult):
    with refusing(pult, "pods", "1.0.0"):
        pult.kubectl("delete", "pods", "--wait=false", "-l", "pult.dev/agent=assistant")
        pult.expect("assistant", "suspended", workload_admitted="these pods have not been reviewed")
    assert pult.json("agent", "revalidate", "assistant")["publicationState"] == "active"


def test_an_update_that_a_policy_refuses_leaves_the_old_pod_serving(pult):
    pod = pult.name("assistant", "pods")
    # The same gateway, spelt otherwise.
    with refusing(pult, "pods", "1.0.0"), pult.restarted(PULT_AGENT_GATEWAY=pult.url.replace("http", "HTTP")):
        pult.expect("assistant", "degraded", workload_ready="these pods have not been reviewed")
        assert answers(pult)
    pult.expect("assistant", "active")
    assert pult.name("assistant", "pods") == pod


def test_a_pod_that_stays_holds_up_its_job_and_no_revocation(pult):
    def are_keys(*states):
        keys = [it for it in pult.json("get", "keys") if it["owner"]["id"] == "stuck"]
        assert sorted(it["verifiedState"] for it in keys) == list(states)

    def set_finalizers(*names):
        pult.kubectl(
            "patch", "pod", pod, "--type=merge", "-p", json.dumps({"metadata": {"finalizers": names}})
        )

    pult.run(*publish("stuck", "1.0.0"))
    pod = pult.name("stuck", "pods")
    set_finalizers("example.com/held")
    try:
        pult.run(*publish("stuck", "2.0.0"), "--no-wait")
        pult.kubectl("wait", "pod", pod, "--for=jsonpath={.metadata.deletionTimestamp}", "--timeout=90s")
        are_keys("disabled", "enabled")
        pult.run("agent", "unpublish", "stuck", "--reason", "security_response", "--no-wait")
        eventually(lambda: are_keys("disabled", "disabled"), seconds=20)
        assert pult.json("agent", "status", "stuck")["publicationState"] != "unpublished"
    finally:
        set_finalizers()
    pult.expect("stuck", "unpublished")
    assert pult.objects("stuck") == []


def test_settings_that_would_abandon_running_pods_are_refused(pult):
    pult.stop()
    try:
        done = pult.attempt("serve", "--listen", "127.0.0.1:0", PULT_KUBE_INSTANCE="another")
    finally:
        pult.start()
    assert done.returncode == 1 and f"--kube-instance {pult.namespace}" in done.stderr


def test_edits_suspend_the_agent_until_they_are_repaired_and_an_orphan_goes_only_when_confirmed(pult):
    name = pult.name("assistant", "deployments")
    pult.kubectl("annotate", "deployment", name, "note=harmless")
    pult.kubectl("scale", "deployment", name, "--replicas=0")
    pult.kubectl("wait", "deployment", name, "--for=jsonpath={.spec.replicas}=1")
    pult.expect("assistant", "active")

    [service] = pult.objects("assistant", "services")
    orphan = manifest("v1", "Service", "orphan", pult.namespace, spec={"ports": [{"port": 80}]})
    orphan["metadata"]["labels"] = service["metadata"]["labels"] | {"pult.dev/workload": "lost-1"}
    foreign = manifest("v1", "Service", "foreign", pult.namespace, spec=orphan["spec"])
    foreign["metadata"]["labels"] = orphan["metadata"]["labels"] | {"pult.dev/instance": "another"}
    pult.kubernetes.apply(orphan, foreign)
    pult.kubectl("patch", "deployment", name, "-p", json.dumps({"spec": {"minReadySeconds": 9}}))
    pult.expect("assistant", "suspended", workload_matches_version="was changed at spec.minReadySeconds")
    pult.kubectl(
        "patch", "networkpolicy", name, "--type=json", "-p", '[{"op":"remove","path":"/spec/ingress"}]'
    )
    assert "was changed at spec.ingress" in pult.refusal("agent", "revalidate", "assistant")
    pult.refusal("agent", "call", "assistant", "Hello")
    pult.kubectl("set", "image", "pods", "-l", "pult.dev/agent=assistant", "agent=localhost/busybox:1")

    preview, faults = pult.faults()
    assert faults.keys() == {"drifted", "unknown_origin"}
    assert all(it in faults["drifted"]["detail"] for it in ["spec.minReadySeconds", "the image of the pod"])
    pult.run("recover", "--preview", preview, "--confirm", faults["drifted"]["id"])
    assert pult.json("agent", "revalidate", "assistant")["publicationState"] == "active"
    assert answers(pult) and pult.faults()[1].keys() == {"unknown_origin"}
    pult.run("recover", "--preview", preview, "--confirm", "workload:lost-1")
    left = pult.kubectl("delete", "services", "-l", "pult.dev/workload=lost-1", "-o", "name")
    assert left == "service/foreign"


def test_a_secret_changes_and_is_withdrawn_only_once_no_pod_has_it(pult, tmp_path):
    def node(id, kind, template):
        return {"id": id, "data": {"type": kind, "node": {"template": template}}}

    def set_secret(value):
        pult.run("apply", "-f", "-", stdin=json.dumps({"kind": "Secret", "id": "crm", "value": value}))

    prompt = {"template": {"value": "{token}"}, "token": {"value": "CRM", "load_from_db": True}}
    ends = {
        "sourceHandle": {"id": "p", "name": "prompt"},
        "targetHandle": {"id": "o", "fieldName": "input_value"},
    }
    graph = {"nodes": [node("p", "Prompt", prompt), node("o", "ChatOutput", {})], "edges": [{"data": ends}]}
    (tmp_path / "teller.json").write_text(json.dumps({"data": graph}))
    set_secret("first")
    right = {"kind": "Relationship", "id": "r", "resource": "secret:crm", "relation": "user"}
    pult.run("apply", "-f", "-", stdin=json.dumps(right | {"subject": "human:ada"}))
    pult.run(*publish("teller", "1.0.0", tmp_path / "teller.json"), "--owner", "human:ada")
    assert pult.run("agent", "call", "teller", "Tell") == "first"

    set_secret("second")
    assert len(pult.objects("teller", "pods")) == 1
    assert pult.run("agent", "call", "teller", "Tell") == "second"
    pult.run("delete", "relationships", "r")
    assert pult.objects("teller", "pods,secrets") == []
    pult.expect("teller", "suspended", workload_admitted="may not use")
    pult.run("agent", "unpublish", "teller", "--reason", "security_response")
    assert pult.objects("teller") == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"PULT_AGENT_IMAGE": "localhost/Capital:1"}, "InvalidImageName"),
        ({"PULT_AGENT_VOLUME_CLAIM": "none"}, 'persistentvolumeclaim "none" not found'),
    ],
)
def test_a_pod_that_cannot_start_is_told_in_its_own_words_and_running_ones_are_left(pult, settings, words):
    before = uids(pult)
    with pult.restarted(**settings, PULT_AGENT_START_TIMEOUT="5s"):
        assert words in pult.refusal(*publish("assistant", "2.0.0"))
        assert answers(pult)
    assert uids(pult) == before


def test_a_crash_is_told_in_the_containers_words(pult):
    with tempfile.TemporaryDirectory() as folder:
        # This `pult` knows none of its options.
        (Path(folder) / "pult").write_bytes(Path("/bin/ls").read_bytes())
        (Path(folder) / "pult").chmod(0o755)
        image = pult.kubernetes.image("not-pult", f"{folder}/pult", options=("--user", "65532"))
    with pult.restarted(PULT_AGENT_IMAGE=image, PULT_AGENT_START_TIMEOUT="10s"):
        said = pult.refusal(*publish("crashing", "1.0.0"))
    assert "ended with code 2" in said and "--help' for more information" in said
    assert pult.objects("crashing") == []


def test_tasks_outlast_their_pod_on_a_volume_claim(pult):
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder).chmod(0o777)
        volume = modes | {"capacity": size, "hostPath": {"path": folder}}
        claim = modes | {"resources": {"requests": size}, "volumeName": pult.namespace}
        pult.kubernetes.apply(
            manifest("v1", "PersistentVolume", pult.namespace, None, spec=volume),
            manifest("v1", "PersistentVolumeClaim", "memory", pult.namespace, spec=claim),
        )
        try:
            with pult.restarted(PULT_AGENT_VOLUME_CLAIM="memory"):
                pult.run(*publish("keeper", "1.0.0"))
                assert answers(pult, "keeper")
                pult.run("agent", "unpublish", "keeper")
        finally:
            pult.kubectl("delete", "--wait=false", "pvc/memory", f"pv/{pult.namespace}")
        kept = [it for it in Path(folder, pult.namespace, "agent-keeper").rglob("*") if it.is_file()]
        assert any("Are you there?" in it.read_text() for it in kept)


def test_without_its_cluster_an_agent_is_degraded_and_goes_on_answering(pult, tmp_path):
    config, port, before = json.loads((pult.folder / "kubeconfig").read_text()), free_port(), uids(pult)
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    with pult.restarted(PULT_KUBECONFIG=str(tmp_path / "kubeconfig")):
        pult.expect("assistant", "degraded", workload_ready="the cluster cannot be reached")
        assert answers(pult)
        said = pult.refusal("recover")
        assert "the cluster cannot be reached" in said and str(port) not in said
    pult.expect("assistant", "active")
    assert uids(pult) == before


def test_doctor_names_the_rights_that_are_missing(pult):
    def findings(**settings):
        items = json.loads(pult.attempt("doctor", "-o", "json", **settings).stdout)["items"]
        return [(it["verdict"], it["saw"]) for it in items if it["part"] == "cluster"]

    assert [verdict for verdict, _ in findings()] == ["ok"] * 3
    verdict, saw = findings(PULT_AGENT_NAMESPACE="default")[1]
    assert verdict == "failed" and "get/list/create/patch/delete secrets in default" in saw
    assert findings(PULT_AGENT_GATEWAY="http://127.0.0.1:7400") == [
        ("failed", "agents on Kubernetes need a gateway that pods can reach")
    ]


def test_a_withdrawal_stops_waiting_for_a_lost_pod_but_not_for_a_replica_that_names_none_that_ran(pult):
    token = pult.run("token", "create", "--role", "replica")
    key = pult.json("key", "create", "e2e", "--owner", "service:e2e", "--tier", "standard", "--model", "chat")
    variables = {"PULT_TOKEN": token, "PULT_INSECURE": "true", "PULT_CONTROL_PLANE": pult.url}
    [agent] = pult.objects("assistant", "pods")
    container = {
        "name": "gateway",
        "image": pult.kubernetes.pult_image(),
        "args": ["gateway", "--name", "in-pod", "--data", "/tmp/data", "--listen", "0.0.0.0:7400"],
        "env": [
            {"name": "UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
            {"name": "PULT_POD", "value": f"{pult.namespace}/gateway/$(UID)"},
            *({"name": name, "value": value} for name, value in variables.items()),
        ],
        "securityContext": agent["spec"]["containers"][0]["securityContext"],
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    spec = {"containers": [container], "volumes": [{"name": "tmp", "emptyDir": {}}]}
    spec["securityContext"] = agent["spec"]["securityContext"]
    pult.kubernetes.apply(manifest("v1", "Pod", "gateway", pult.namespace, spec=spec))
    options = "--name", "astray", "--data", "astray", "--listen", "127.0.0.1:0"
    astray = pult.spawn("gateway", *options, **variables, PULT_POD=f"{pult.namespace}/gateway/another-uid")

    def leased():
        replicas = pult.json("get", "replicas")
        return {it["name"]: it["id"] for it in replicas if it["leaseExpiresAt"] and "local" not in it["name"]}

    def are_leased(*names):
        assert leased().keys() == set(names)

    def is_seen():
        assert f"runs in the pod {pult.namespace}/gateway" in (pult.folder / "serve.log").read_text()

    try:
        eventually(lambda: are_leased("in-pod", "astray"), seconds=90)
        eventually(is_seen)
    finally:
        end(astray, signal.SIGKILL)
    # With the control plane away, the replica cannot say that it leaves.
    pult.stop()
    pult.kubectl("delete", "pod", "gateway")
    pult.start()
    assert "in-pod" in pult.refusal("key", "revoke", key["id"])

    eventually(lambda: are_leased("astray"), seconds=60)
    assert pult.json("get", "keys", key["id"])["verifiedState"] != "disabled"
    pult.run("delete", "replicas", leased()["astray"])

    def is_confirmed():
        assert pult.json("get", "keys", key["id"])["verifiedState"] == "disabled"

    eventually(is_confirmed)
