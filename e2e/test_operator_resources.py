"""Tiers, providers, models, routes, services and mesh ingresses as custom resources of a running Platform."""

import contextlib
import json
import subprocess
import sys

import pytest

import platforms
from kube import run
from services import eventually, free_port

OWNER = "operator.pult.dev/owner"
LIMITS = {"requestsPerMinute": 600, "tokensPerMinute": 200000}
KINDS = "routes,models,providers,tiers,servicepatches,serviceconfigs,meshingresses"


@pytest.fixture
def create(platform):
    def create(kind, name, status=0, **spec):
        return platform.create(kind, name, {"platform": platform.name} | spec, status=status)

    yield create
    kinds = ",".join(f"{kind}.pult.dev" for kind in KINDS.split(","))
    platform.kubectl("delete", kinds, "--all", "--timeout=90s")


def delete(platform, kind, name, *options):
    platform.kubectl("delete", f"{kind}.pult.dev", name, "--timeout=60s", *options)


def patch(platform, kind, name, /, status=0, **spec):
    change = ["--type=merge", "-p", json.dumps({"spec": spec})]
    return platform.kubectl("patch", f"{kind}.pult.dev", name, *change, status=status)


def create_key(platform, tier, model):
    return platform.api(
        "POST",
        "/keys",
        {"name": "cr", "owner": {"type": "service", "id": "cr"}, "tierId": tier, "modelIds": [model]},
    )


def chat(platform, key, model):
    body = {"model": model, "messages": [{"role": "user", "content": "marco"}]}
    return platform.request("gateway", "POST", "/v1/chat/completions", key["oneTimeSecret"], body)[0]


def test_resources_come_in_any_order_and_go_in_any_order(platform, create):
    create("Route", "cr-any", gatewayName="cr/any", targets=[{"modelId": "cr_chat"}])
    create(
        "Model",
        "cr-chat",
        id="cr_chat",
        gatewayName="cr/chat",
        providerId="cr-echo",
        price={"input": 0.15, "output": 2},
    )
    platform.expect(
        "model", "cr-chat", "ReferenceMissing", "spec.providerId: providers/cr-echo does not exist"
    )
    create("Provider", "cr-echo", adapter="echo")
    create("Tier", "cr-tier", labels={"team": "search"}, budget={"amount": 10, "period": "month"}, **LIMITS)
    platform.wait("route", "cr-any")
    platform.wait("tier", "cr-tier")
    events = platform.get(
        "events", "--field-selector", "involvedObject.kind=Model,involvedObject.name=cr-chat"
    )
    assert "ReferenceMissing" in [event["reason"] for event in events["items"]]
    assert platform.api("GET", "/tiers/cr-tier")["labels"] == {"team": "search", OWNER: "cr-tier"}
    key = create_key(platform, "cr-tier", "cr-any")
    assert chat(platform, key, "cr/any") == 200

    patch(platform, "route", "cr-any", desiredState="disabled")
    platform.expect("route", "cr-any", "Disabled")
    assert chat(platform, key, "cr/any") == 404

    delete(platform, "provider", "cr-echo", "--wait=false")
    platform.expect("provider", "cr-echo", "InUse", "models/cr_chat")
    platform.pult("key", "revoke", key["id"])
    delete(platform, "model", "cr-chat", "--wait=false")
    delete(platform, "route", "cr-any")
    platform.kubectl("wait", "--for=delete", "provider.pult.dev/cr-echo", "--timeout=60s")
    assert platform.api("GET", "/providers/cr-echo") is None


def test_mistakes_are_refused_by_the_api_server_or_named_in_the_status(platform, create):
    assert "tokensPerMinute" in create("Tier", "cr-bad", status=1, requestsPerMinute=1)
    assert "spec.adapter: Unsupported value" in create("Provider", "cr-bad", status=1, adapter="other")
    assert "needs a spec.id" in create("Tier", "x" * 64, status=1, **LIMITS)
    create("Model", "cr-bad", gatewayName="cr/bad", providerId="cr-bad")
    for change in {"gatewayName": "other"}, {"platform": "other"}, {"id": "other"}:
        assert "cannot be changed" in patch(platform, "model", "cr-bad", status=1, **change)

    create("ServiceConfig", "cr-egg", chart="c", dependencies=["cr-hen"])
    create("ServiceConfig", "cr-hen", chart="c", dependencies=["cr-egg"])
    platform.expect("serviceconfig", "cr-egg", "InvalidSpec", "cycle: cr-egg -> cr-hen -> cr-egg")

    create("Provider", "cr-bad", adapter="openai", endpoint="ftp://secret-host")
    platform.expect("provider", "cr-bad", "InvalidSpec", "spec.endpoint: must be a URL")
    platform.kubectl("wait", "--for=condition=Stalled", "provider.pult.dev/cr-bad")
    assert "secret-host" not in json.dumps(platform.get("provider.pult.dev", "cr-bad")["status"])


def test_edits_are_corrected_and_an_idle_resource_costs_no_write(platform, create):
    create("Tier", "cr-kept", **LIMITS)
    create(
        "Provider",
        "cr-idle",
        adapter="echo",
        credentialFrom={"secretKeyRef": {"name": "cr-idle", "key": "k"}},
    )
    platform.kubernetes.apply(platforms.secret("cr-idle", platform.namespace, {"k": "unused"}))
    platform.wait("tier", "cr-kept")
    platform.wait("provider", "cr-idle")

    def is_as_declared():
        tier = platform.api("GET", "/tiers/cr-kept")
        assert tier and (tier["requestsPerMinute"], tier["maxConcurrentRequests"]) == (600, None)
        assert tier["labels"] == {OWNER: "cr-kept"}
        status = platform.get("tier.pult.dev", "cr-kept")["status"]
        assert (status["revision"], status["createdAt"]) == (tier["revision"], tier["createdAt"])

    edit = {"kind": "Tier", "id": "cr-kept", "labels": {}, "maxConcurrentRequests": 1} | LIMITS
    platform.pult("apply", "-f", "-", stdin=json.dumps(edit | {"requestsPerMinute": 1}))
    eventually(is_as_declared)
    platform.pult("delete", "tiers", "cr-kept")
    eventually(is_as_declared)
    platform.wait("tier", "cr-kept")

    [operator] = platform.get("pods", "-l", "app.kubernetes.io/component=operator")["items"]

    def count(text, *words):
        return sum(int(line.split()[-1]) for line in text.splitlines() if all(it in line for it in words))

    def passes():
        url = f"http://{operator['status']['podIP']}:7400/metrics"
        metrics = run(*platform.kubernetes.on_node("curl", "-sSf", url))
        return min(count(metrics, "passes_total{", f'kind="{it}"', '"ready"') for it in ("Tier", "Provider"))

    def writes():
        metrics = platform.kubectl("get", "--raw", "/metrics")
        calls = [
            count(
                metrics,
                "apiserver_request_total{",
                'group="pult.dev"',
                f'resource="{kind}"',
                f'verb="{verb}"',
            )
            for kind in ("tiers", "providers")
            for verb in ("APPLY", "PATCH")
        ]
        addresses = "tiers/cr-kept", "providers/cr-idle"
        return calls, [platform.api("GET", f"/operations?resource={it}")["items"] for it in addresses]

    before, goal = writes(), passes() + 3

    def has_looked_again():
        assert passes() >= goal

    eventually(has_looked_again)
    assert writes() == before and all(before[0]) and all(before[1])


def test_nothing_is_adopted_or_deleted_without_being_told(platform, create):
    platform.pult("apply", "-f", "-", stdin=json.dumps({"kind": "Tier", "id": "cr-theirs"} | LIMITS))
    ours = LIMITS | {"requestsPerMinute": 7}
    create("Tier", "cr-theirs", **ours)
    platform.expect("tier", "cr-theirs", "AlreadyExists", "spec.adopt")
    delete(platform, "tier", "cr-theirs")
    assert platform.api("GET", "/tiers/cr-theirs")["revision"] == 1

    create("Tier", "cr-theirs", adopt=True, deletionPolicy="Keep", **ours)
    platform.wait("tier", "cr-theirs")
    create("Tier", "cr-rival", id="cr-theirs", adopt=True, **LIMITS)
    platform.expect("tier", "cr-rival", "Conflict", "belongs to the Tier cr-theirs")
    delete(platform, "tier", "cr-rival")
    delete(platform, "tier", "cr-theirs")
    assert platform.api("GET", "/tiers/cr-theirs")["requestsPerMinute"] == 7
    platform.pult("delete", "tiers", "cr-theirs")


def test_a_providers_credential_follows_its_secret(platform, create):
    """The provider is the Platform's own gateway, which takes only a key that works."""
    create("Tier", "cr-keys", **LIMITS)
    create("Provider", "cr-inner", adapter="echo")
    create("Model", "cr-inner", gatewayName="cr/inner", providerId="cr-inner")
    source = {"secretKeyRef": {"name": "cr-credential", "key": "key"}}
    create(
        "Provider",
        "cr-outer",
        adapter="openai",
        endpoint=f"{platform.url('gateway')}/v1",
        credentialFrom=source,
    )
    create("Model", "cr-outer", gatewayName="cr/outer", providerId="cr-outer", upstreamModel="cr/inner")
    platform.expect("provider", "cr-outer", "SecretMissing", "cr-credential")
    assert platform.api("GET", "/providers/cr-outer") is None
    platform.wait("model", "cr-inner")
    platform.wait("tier", "cr-keys")
    first, second = (create_key(platform, "cr-keys", "cr-inner") for _ in range(2))

    def offer(key):
        before = platform.get("provider.pult.dev", "cr-outer")["status"].get("digest")
        data = {"key": key["oneTimeSecret"] + "\n"}
        platform.kubernetes.apply(platforms.secret("cr-credential", platform.namespace, data))

        def is_taken():
            assert platform.get("provider.pult.dev", "cr-outer")["status"].get("digest") != before

        eventually(is_taken)

    offer(first)
    platform.wait("model", "cr-outer")
    caller = create_key(platform, "cr-keys", "cr-outer")
    assert chat(platform, caller, "cr/outer") == 200
    offer(second)
    platform.pult("key", "revoke", first["id"])
    assert chat(platform, caller, "cr/outer") == 200

    # The old key must not go to the new endpoint, and the new one's Secret is late.
    moved = f"{platform.url('api')}/v1"
    late = {"secretKeyRef": {"name": "cr-late", "key": "key"}}
    patch(platform, "provider", "cr-outer", endpoint=moved, credentialFrom=late)
    platform.expect("provider", "cr-outer", "SecretMissing", "cr-late")
    assert platform.api("GET", "/providers/cr-outer")["endpoint"] != moved
    third = create_key(platform, "cr-keys", "cr-inner")
    platform.kubernetes.apply(
        platforms.secret("cr-late", platform.namespace, {"key": third["oneTimeSecret"]})
    )
    platform.expect("provider", "cr-outer", "Enabled")
    operations = platform.api("GET", "/operations?resource=providers/cr-outer&limit=4")["items"]
    assert [it["type"] for it in operations] == ["provider.set_credential", "provider.update"] * 2
    platform.pult("key", "revoke", second["id"])
    assert chat(platform, caller, "cr/outer") == 200

    platform.kubectl("delete", "secret", "cr-credential", "cr-late")
    patch(platform, "provider", "cr-outer", desiredState="disabled")

    def is_disabled():
        assert platform.api("GET", "/providers/cr-outer")["verifiedState"] == "disabled"

    eventually(is_disabled)
    assert "cpk_" not in platform.kubectl("logs", "deployment/pult-operator")
    for key in third, caller:
        platform.pult("key", "revoke", key["id"])


def test_a_resource_goes_at_once_when_its_platform_is_gone(platform, create):
    create("Tier", "cr-orphan", platform="gone", **LIMITS)
    platform.expect("tier", "cr-orphan", "PlatformMissing", "no Platform gone")
    # As if it had been made there before the Platform went.
    patch = '{"status": {"id": "cr-orphan"}}'
    platform.kubectl(
        "patch", "tier.pult.dev", "cr-orphan", "--subresource=status", "--type=merge", "-p", patch
    )
    assert platform.get("tier.pult.dev", "cr-orphan")["metadata"]["finalizers"]
    delete(platform, "tier", "cr-orphan")


@contextlib.contextmanager
def chart_repository(kubernetes, folder):
    """On the node, where pods reach it. Its chart `note` puts its values in a ConfigMap."""
    (folder / "note/templates").mkdir(parents=True)
    (folder / "note/Chart.yaml").write_text("{apiVersion: v2, name: note, version: 1.0.0}")
    (folder / "note/values.yaml").write_text("{text: default, extra: default}")
    (folder / "note/values.schema.json").write_text('{"properties": {"text": {"type": "string"}}}')
    template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note}\ndata: {{ toJson .Values }}\n"
    (folder / "note/templates/note.yaml").write_text(template)
    kubernetes.helm("package", folder / "note", "--destination", folder)
    kubernetes.helm("repo", "index", folder)
    address, port = kubernetes.get("nodes")["items"][0]["status"]["addresses"][0]["address"], free_port()
    command = [sys.executable, "-m", "http.server", "--bind", address, "--directory", folder, str(port)]
    with subprocess.Popen(kubernetes.on_node(*command), stderr=subprocess.DEVNULL) as server:
        try:
            url = f"http://{address}:{port}"
            eventually(lambda: run(*kubernetes.on_node("curl", "-sSf", f"{url}/index.yaml")))
            yield url
        finally:
            server.terminate()


def test_a_service_and_its_patch_are_ready_when_the_release_is(platform, create, tmp_path):
    kubernetes = platform.kubernetes
    with kubernetes.namespace("cr-service") as target, chart_repository(kubernetes, tmp_path) as url:
        account = f"--serviceaccount={platform.namespace}:{platform.name}-server"
        kubernetes.kubectl("create", "rolebinding", "pult", "-n", target, "--clusterrole=admin", account)

        def note():
            return kubernetes.get("configmap", "note", "-n", target)["data"]

        create("ServicePatch", "cr-patch", serviceConfigId="cr-note", customvalues={"text": "patched"})
        create(
            "ServiceConfig", "cr-note", chart="note", repository=url, targetNamespace=target, critical=True
        )
        platform.wait("servicepatch", "cr-patch")
        assert note() == {"text": "patched", "extra": "default"}
        assert len(json.loads(kubernetes.helm("history", "cr-note", "-n", target, "-o", "json"))) == 1

        patch(platform, "servicepatch", "cr-patch", customvalues={"text": 5})
        platform.expect("servicepatch", "cr-patch", "ServiceFailed", "text")
        platform.expect("serviceconfig", "cr-note", "ServiceFailed")
        assert note()["text"] == "patched"

        delete(platform, "servicepatch", "cr-patch")
        assert note()["text"] == "default"
        delete(platform, "serviceconfig", "cr-note", "--wait=false")
        platform.expect("serviceconfig", "cr-note", "PlatformRefused", "critical")
        patch(platform, "serviceconfig", "cr-note", mode="absent", force=True)
        platform.kubectl("wait", "--for=delete", "serviceconfig/cr-note", "--timeout=90s")
        assert kubernetes.helm("list", "-n", target, "--short") == ""


def test_a_mesh_ingress_exposes_the_port_through_which_a_node_runs_a_job(platform, create, tmp_path):
    def status():
        return platform.get("meshingress", "edge")["status"]

    assert "needs a host" in create("MeshIngress", "edge", status=1, type="Ingress")
    create("MeshIngress", "edge", sourceRanges=["192.0.2.0/24"])
    platform.expect("meshingress", "edge", "NoAddress", "Service edge-mesh")
    spec = platform.get("service", "edge-mesh")["spec"]
    assert (spec["type"], spec["loadBalancerSourceRanges"]) == ("LoadBalancer", ["192.0.2.0/24"])
    assert [(it["protocol"], it["port"]) for it in spec["ports"]] == [("TCP", 27199)]
    # This cluster has no load balancer to do it.
    allotted = '{"status": {"loadBalancer": {"ingress": [{"hostname": "balancer.invalid"}]}}}'
    platform.kubectl("patch", "service", "edge-mesh", "--subresource=status", "--type=merge", "-p", allotted)
    platform.expect("meshingress", "edge", "Exposed", "balancer.invalid:27199")
    assert (status()["address"], status()["listeners"]) == (
        "balancer.invalid:27199",
        len(platform.pods("api")),
    )

    create(
        "MeshIngress",
        "edge",
        type="Ingress",
        host="mesh.example.com",
        annotations={"example.com/pass": "true"},
    )
    platform.expect("meshingress", "edge", "NoAddress", "Ingress edge-mesh")
    ingress = platform.get("ingress", "edge-mesh")
    assert ingress["spec"]["rules"][0]["host"] == "mesh.example.com" and "address" not in status()
    assert ingress["metadata"]["annotations"]["example.com/pass"] == "true"

    create("MeshIngress", "edge", type="ClusterIP")
    platform.expect("meshingress", "edge", "Exposed")
    assert platform.kubectl("get", "ingress", "edge-mesh", "--ignore-not-found") == ""
    platform.run_a_job_through(status()["address"], tmp_path)

    delete(platform, "meshingress", "edge")
    platform.kubectl("wait", "--for=delete", "service/edge-mesh", "--timeout=60s")
