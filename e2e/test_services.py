"""Services, with the real helm on the real cluster."""

import base64
import contextlib
import json
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

import charts
from kube import Kubernetes
from services import ENVIRONMENT, PULT, Server, eventually, free_port, serving

PASSWORD = "correct-Horse-battery-9"
SETTINGS = {"PULT_KUBE_INSTANCE": "services-e2e", "PULT_SERVICE_INTERVAL": "1s"}


@dataclass
class Site:
    server: Server
    kubernetes: Kubernetes
    namespace: str
    chart: Path

    def config(self, id, values=None, **fields):
        place = {"chart": str(self.chart), "targetNamespace": self.namespace, "timeoutSeconds": 90}
        return {"kind": "ServiceConfig", "id": id, "customvalues": values or {}} | place | fields

    def bare(self, id, values=None, **fields):
        """One without pods."""
        return self.config(id, {"pods": False} | (values or {}), **fields)

    def apply(self, *documents, flags=()):
        return self.server.run("apply", "-f", "-", *flags, stdin=json.dumps(documents))

    def refusal(self, *documents):
        done = self.server.attempt("apply", "-f", "-", stdin=json.dumps(documents))
        assert done.returncode == 1, done.stdout
        return done.stderr

    def preview(self, what, id, *documents):
        return self.server.run("service", what, id, "-f", "-", stdin=json.dumps(documents))

    def read(self, path):
        token = (self.server.data / "admin.token").read_text().strip()
        headers = {"authorization": f"Bearer {token}"}
        return httpx.get(f"{self.server.url}/control-plane/api/v1/{path}", headers=headers, timeout=60).json()

    def state(self, id):
        return self.read(f"service-configs/{id}")["state"]

    def expect(self, id, **wanted):
        def holds():
            state = self.state(id)
            assert {name: state[name] for name in wanted} == wanted, state

        eventually(holds, seconds=90)

    def kubectl(self, *args, **options):
        return self.kubernetes.kubectl("-n", self.namespace, *args, **options)

    def get(self, *args):
        return self.kubernetes.get("-n", self.namespace, *args)

    def greeting(self, id):
        return self.get("configmap", id)["data"]["greeting"]

    def revisions(self, id):
        labels = [
            it["metadata"]["labels"] for it in self.get("secrets", "-l", f"owner=helm,name={id}")["items"]
        ]
        return [it["status"] for it in sorted(labels, key=lambda it: int(it["version"]))]

    def pods(self, id):
        return [pod["metadata"]["name"] for pod in self.get("pods", "-l", f"app={id}")["items"]]

    def open_gate(self, id):
        eventually(lambda: self.kubectl("exec", f"deployment/{id}", "--", "touch", "/www/up"), seconds=90)

    def log(self):
        return (self.server.data.parent / "output.log").read_text()


def patch(id, service, values=None, **fields):
    return {
        "kind": "ServicePatch",
        "id": id,
        "serviceConfigId": service,
        "customvalues": values or {},
    } | fields


def secret(id, value):
    return {"kind": "Secret", "id": id, "value": value}


@pytest.fixture(scope="module")
def namespace(kubernetes):
    with kubernetes.namespace("services") as name:
        yield name


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    return charts.app(tmp_path_factory.mktemp("chart"))


@pytest.fixture
def line(kubernetes, tmp_path):
    with charts.line_to(kubernetes, tmp_path) as line:
        yield line


@pytest.fixture
def site(kubernetes, namespace, chart, line, tmp_path):
    # If helm inherited these, it would fail.
    traps = {"HELM_DRIVER": "none", "HELM_KUBECONTEXT": "none", "KUBECONFIG": str(tmp_path / "none")}
    variables = kubernetes.variables | SETTINGS | traps | {"PULT_KUBECONFIG": str(line.kubeconfig)}
    with serving(tmp_path, **variables) as server:
        site = Site(server, kubernetes, namespace, chart)
        yield site
        told = site.log() + json.dumps([site.read(it) for it in ("service-configs", "operations", "audit")])
    site.kubectl("delete", "deployments", "--all", "--wait=false")
    for private in PASSWORD, charts.LOGIN.partition(":")[2], line.host:
        assert private not in told


def test_dependent_charts_install_in_order_take_a_patch_roll_back_and_heal(site, line):
    db = site.config("db")
    api = site.config("api", {"after": "db"}, dependencies=["db"])
    web = site.config("web", {"after": "api"}, dependencies=["api"])
    site.apply(web, api, db, patch("tone", "web", {"greeting": "hi"}))
    for id in "db", "api", "web":
        assert site.revisions(id) == ["deployed"]
        assert site.get("deployment", id)["status"]["availableReplicas"] == 1
        assert site.state(id)["status"] == "ready"
    assert site.greeting("web") == "hi"

    loud = patch("loud", "web", {"greeting": "HI"}, priority=1)
    assert ["greeting", "loud", '"HI"'] in [
        row.split() for row in site.preview("values", "web", loud).splitlines()
    ]
    assert (
        site.preview("diff", "web", loud)
        == f'~ ConfigMap {site.namespace}/web\n    - data.greeting: "hi"\n    + data.greeting: "HI"'
    )
    assert site.greeting("web") == "hi"
    site.apply(loud)
    assert site.greeting("web") == "HI"
    assert site.server.run("service", "diff", "web", "--exit-code") == ""

    pods = site.pods("api")
    refusal = site.refusal(
        api | {"timeoutSeconds": 8},
        patch("broken", "api", {"image": "localhost/missing:1"}),
        patch("loud", "web", {"greeting": "held"}, priority=1),
        patch("other", "db", {"greeting": "free"}),
    )
    assert "rolled back to revision 1: Deployment" in refusal
    assert site.revisions("api") == ["superseded", "failed", "deployed"]
    site.expect("api", status="failed", reason="upgrade_failed", ready=True)
    site.expect("web", status="blocked", message="its dependency api is not ready: failed", ready=True)
    assert (site.greeting("db"), site.greeting("web")) == ("free", "HI")
    assert pods[0] in site.pods("api")
    assert "rolled back to revision 1" in site.refusal(api | {"timeoutSeconds": 8})
    assert any(
        it["state"] == "failed" and "rolled back" in it["reason"] for it in site.read("health")["concerns"]
    )

    # Idle, with a failed service too: nothing is written, here or there, in many looks.
    def versions():
        objects = site.get("deployments,configmaps,secrets")["items"]
        return [it["metadata"]["resourceVersion"] for it in objects], site.read("service-configs")

    def has_one_pod():
        assert site.pods("api") == pods

    def has_looked():
        assert line.requests > seen + 40

    eventually(has_one_pod)
    before, seen = versions(), line.requests
    eventually(has_looked)
    assert versions() == before

    site.kubectl("patch", "configmap", "api", "-p", '{"data": {"greeting": "changed"}}')
    site.kubectl("delete", "deployment", "db")

    def is_healed():
        assert site.greeting("api") == "hello"
        assert site.get("deployment", "db")["status"].get("availableReplicas") == 1

    eventually(is_healed, seconds=60)
    assert "put back data.greeting of ConfigMap" in site.state("api")["lastRepair"]["detail"]
    assert len(site.revisions("api")) == 3

    site.server.run("delete", "service-patches", "broken")
    site.expect("web", status="ready")
    assert (site.greeting("web"), len(site.revisions("api"))) == ("held", 3)

    off = {"mode": "absent"}
    assert "its dependent api is still installed" in site.refusal(db | off)
    assert site.pods("db")
    site.apply(api | off, web | off)
    site.expect("db", status="absent", release=None)
    assert not site.revisions("db") and not site.get("deployments")["items"]
    gone = [row for row in site.log().splitlines() if "uninstalled" in row]
    assert [id for row in gone for id in ("db", "api", "web") if f'"{id}"' in row] == ["web", "api", "db"]


def test_independent_services_install_side_by_side_and_a_critical_one_is_repaired(site):
    closed = {"isReadyAtOnce": False}
    site.apply(site.config("left", closed), site.config("right", closed), flags=["--no-wait"])
    later = site.config("left", closed, timeoutSeconds=91)
    site.open_gate("right")
    site.expect("right", status="ready")
    assert site.state("left")["status"] == "installing"
    assert {it["state"] for it in site.read("operations")["items"] if it["resourceId"] == "left"} == {
        "running"
    }
    site.apply(later, flags=["--no-wait"])
    site.open_gate("left")
    site.expect("left", status="ready")
    (overtaken,) = [it for it in site.read("operations")["items"] if it["state"] == "failed"]
    assert (overtaken["type"], overtaken["error"]["code"]) == ("service.create", "superseded")

    quick = {"values": closed, "timeoutSeconds": 3}
    site.apply(site.config("left", **quick), site.config("right", critical=True, **quick))
    pods = {id: site.pods(id) for id in ("left", "right")}
    for id in pods:
        site.kubectl("exec", f"deployment/{id}", "--", "rm", "/www/up")

    def is_restarted():
        assert pods["right"][0] not in site.pods("right")

    eventually(is_restarted)
    site.expect("left", status="degraded", reason="pods_not_ready", ready=False)
    assert site.pods("left") == pods["left"]

    assert "is critical" in site.refusal(patch("off", "right", mode="absent"))
    site.apply(patch("off", "right", mode="absent", force=True))
    assert not site.revisions("right")


def test_a_manual_service_only_reports_until_it_is_synced(site):
    site.apply(site.bare("manual", mode="manual"))
    assert (site.state("manual")["status"], site.revisions("manual")) == ("out_of_sync", [])
    assert f"+ ConfigMap {site.namespace}/manual" in site.server.run("service", "diff", "manual")
    site.server.run("service", "sync", "manual")

    site.kubectl("patch", "configmap", "manual", "-p", '{"data": {"extra": "changed"}}')
    drift = [{"object": f"ConfigMap {site.namespace}/manual", "missing": False, "paths": ["data.extra"]}]
    site.expect("manual", status="out_of_sync", drift=drift)
    site.apply(patch("later", "manual", {"greeting": "later"}))
    diff = site.server.attempt("service", "diff", "manual", "--exit-code")
    assert diff.returncode == 1 and '+ data.greeting: "later"' in diff.stdout and "has drifted" in diff.stdout
    assert site.greeting("manual") == "hello"

    site.server.run("service", "sync", "manual")
    assert (site.greeting("manual"), site.state("manual")["drift"]) == ("later", [])
    site.server.run("delete", "service-patches", "later")
    site.server.run("delete", "service-configs", "manual")
    assert site.revisions("manual") == ["superseded", "deployed"]


def test_auto_undoes_an_upgrade_by_hand_and_leaves_ignored_fields(site):
    odd = {"$(x)": "a\u2028b --set", "big": 12345678}
    site.apply(site.bare("own", {"extra": odd}, ignoreDrift=["/data/derived"]))
    assert json.loads(site.get("configmap", "own")["data"]["extra"]) == odd
    site.kubernetes.helm(
        "-n", site.namespace, "upgrade", "own", site.chart, "--set", "pods=false,greeting=hand"
    )

    def is_back(*_):
        assert site.greeting("own") == "hello" and site.state("own")["status"] == "ready"

    eventually(is_back)
    site.kubectl("patch", "configmap", "own", "-p", '{"data": {"derived": "mine", "greeting": "mine"}}')
    eventually(is_back)
    assert site.get("configmap", "own")["data"]["derived"] == "mine"
    site.kubectl("patch", "configmap", "own", "-p", '{"metadata": {"finalizers": ["example.com/hold"]}}')
    site.refusal(site.bare("own", mode="absent", timeoutSeconds=1))
    site.expect("own", status="failed", message=f"ConfigMap {site.namespace}/own is still terminating")
    site.kubectl("patch", "configmap", "own", "-p", '{"metadata": {"finalizers": null}}')
    site.server.run("delete", "service-configs", "own")
    assert not site.revisions("own")


def test_charts_come_from_a_private_repository_and_registry(site, tmp_path):
    with charts.shelf(site.kubernetes, tmp_path / "shelf") as shelf:
        shelf.publish("1.0.0")
        source = {"chart": "app", "repositorySecretId": "login"}
        http = site.bare("http", repository=f"http://{shelf.host}/charts", **source)
        oci = site.bare(
            "oci", repository=f"oci://{shelf.host}/charts", version="1.0.0", plainHttp=True, **source
        )
        refusal = site.refusal(secret("login", "ada:wrong"), http, oci)
        assert (
            refusal.count("401 Unauthorized") + refusal.count("401: Unauthorized") == 2
            and shelf.host not in refusal
        )
        site.apply(secret("login", charts.LOGIN))
        assert site.revisions("http") == site.revisions("oci") == ["deployed"]

        shelf.publish("2.0.0")
        site.apply(patch("tone", "http", {"greeting": "hi", "extra": {"any": 1}}))
        assert site.state("http")["release"]["version"] == "1.0.0"
        stale, newer = [{"patchId": "tone", "path": "greeting"}], http | {"version": "^2"}
        diff = site.server.attempt("service", "diff", "http", "-f", "-", stdin=json.dumps(newer))
        assert "chart: 1.0.0 -> 2.0.0" in diff.stdout and "tone sets greeting" in diff.stderr
        site.apply(newer)
        assert site.state("http")["staleKeys"] == stale
        assert site.read("service-patches/tone")["state"]["staleKeys"] == ["greeting"]
        site.apply(patch("tone", "http", {"salute": "hi"}))
        assert site.state("http")["staleKeys"] == []

        before = site.revisions("http"), site.revisions("oci")
        refusal = site.refusal(http | {"chart": "missing"}, oci | {"version": "9.0.0"})
        assert refusal.count("not found") == 2 and shelf.host not in refusal
        for id in "http", "oci":
            site.expect(id, status="failed", reason="chart_unavailable", ready=True)
        assert (site.revisions("http"), site.revisions("oci")) == before


def test_a_hidden_chart_of_crds_goes_first_and_last(site, tmp_path):
    def write(name, **files):
        group = f"{name.removesuffix('-crds')}.{site.namespace}.example.com"
        files = {f"{folder}/it.yaml": text.replace("GROUP", group) for folder, text in files.items()}
        return site.config(name, chart=str(charts.write(tmp_path / name, "1.0.0", files)))

    widget, crds = write("widget", templates=charts.WIDGET), write("widget-crds", templates=charts.CRD)
    bundled = write("bundled", templates=charts.WIDGET, crds=charts.CRD)
    try:
        site.apply(widget, crds | {"hidden": True}, bundled)
        for name in "widget", "bundled":
            assert site.get(f"widgets.{name}.{site.namespace}.example.com", "one")
        site.apply(crds | {"hidden": True, "mode": "absent"}, widget | {"mode": "absent"})
        assert f"widget.{site.namespace}" not in site.kubectl("get", "crds")
    finally:
        names = [f"widgets.{name}.{site.namespace}.example.com" for name in ("widget", "bundled")]
        site.kubectl("delete", "crd", *names, "--ignore-not-found", "--wait=false")


def test_secrets_reach_the_release_and_no_answer(site):
    def stored():
        return base64.b64decode(site.get("secret", "vault")["data"]["password"]).decode()

    reference = {"password": {"$secret": "password"}}
    site.apply(secret("password", "the-first-one"), site.bare("vault", reference))
    assert stored() == "the-first-one"
    shown = site.preview("diff", "vault", secret("password", PASSWORD))
    site.apply(secret("password", PASSWORD))
    assert stored() == PASSWORD
    assert site.read("service-configs/vault/values")["values"]["password"] == reference["password"]

    # Even where the proposal has no secret, the release's old fields stay hidden.
    shown += "\n" + site.preview("diff", "vault", site.bare("vault"))
    values = [row.partition(": ")[2] for row in shown.splitlines() if row.startswith("    ")]
    assert values == ['"(hidden)"'] * 8, shown

    refusal = site.refusal(secret("password", f"{PASSWORD}!"))
    assert "(hidden)" in refusal and "/password" in refusal and PASSWORD not in refusal
    assert "the value is stored, but vault" in refusal and stored() == PASSWORD


def test_bad_input_is_a_state_with_its_cause_and_leaves_releases_alone(site, line):
    good = site.bare("good")
    site.apply(good, site.bare("off", mode="absent"))
    for change, status, reason, cause in [
        ({"customvalues": {"greeting": 1}}, "failed", "values_refused", "/greeting"),
        ({"chart": "/no/such/chart"}, "failed", "chart_unavailable", "/no/such/chart"),
        ({"version": "3.0.0"}, "failed", "chart_unavailable", "has version 1.0.0, not 3.0.0"),
        ({"customvalues": {"after": "nothing"}}, "failed", "render_failed", "installed too early"),
        (
            {"dependencies": ["off"], "customvalues": {}},
            "blocked",
            "dependency_not_ready",
            "off is not ready",
        ),
    ]:
        assert cause in site.refusal(good | change)
        state = site.state("good")
        assert (state["status"], state["reason"], state["ready"]) == (status, reason, True)
    assert "service-configs/nothing does not exist" in site.refusal(good | {"dependencies": ["nothing"]})
    assert "off -> good -> off" in site.refusal(site.bare("off", mode="absent", dependencies=["good"]))

    moving = patch("move", "good", {"place": "elsewhere"})
    assert "would move ConfigMap" in site.refusal(good, moving)
    assert "`pult service sync good` tries again now" in site.refusal(good, moving)
    site.server.run("delete", "service-patches", "move")

    line.is_cut = True
    assert "the cluster cannot be reached" in site.refusal(site.bare("good", {"greeting": "late"}))
    assert (site.state("good")["status"], site.revisions("good")) == ("unreachable", ["deployed"])
    line.is_cut = False
    site.expect("good", status="ready")
    assert site.greeting("good") == "late"


def test_a_release_of_someone_else_is_neither_adopted_nor_uninstalled(site):
    site.kubernetes.helm("-n", site.namespace, "install", "theirs", site.chart, "--set", "pods=false")
    assert "is not pult's" in site.refusal(site.bare("theirs", {"greeting": "ours"}))
    site.apply(site.bare("theirs", mode="absent"))
    site.server.run("delete", "service-configs", "theirs")
    assert (site.revisions("theirs"), site.greeting("theirs")) == (["deployed"], "hello")

    # Nor is one of an installation with the same instance name, until it is handed over.
    label = "label", "secrets", "-l", "owner=helm,name=theirs"
    site.kubectl(*label, f"pult.dev/instance={SETTINGS['PULT_KUBE_INSTANCE']}", "pult.dev/installation=other")
    site.refusal(site.bare("theirs", {"greeting": "ours"}))
    site.kubernetes.kubectl(*site.state("theirs")["message"].partition("kubectl ")[2].split())
    site.expect("theirs", status="ready")
    assert site.greeting("theirs") == "ours"


def test_a_failed_rollback_is_tried_again_and_a_held_sync_goes_on(site, line):
    site.apply(site.bare("frozen", ignoreDrift=["/data/greeting"]))
    # Now neither the new greeting nor the old can be written.
    site.kubectl("patch", "configmap", "frozen", "-p", '{"immutable": true, "data": {"greeting": "stuck"}}')
    assert "so did the rollback" in site.refusal(site.bare("frozen", {"greeting": "new"}))
    site.kubectl("delete", "configmap", "frozen")
    site.expect("frozen", status="failed", reason="upgrade_failed", ready=True)
    assert site.greeting("frozen") == "hello"
    site.kubernetes.helm("-n", site.namespace, "uninstall", "frozen")
    site.expect("frozen", status="ready")
    assert site.greeting("frozen") == "new"

    site.apply(site.bare("frozen", {"greeting": "synced"}, mode="manual"))
    line.is_cut = True
    assert "cannot be reached" in site.server.attempt("service", "sync", "frozen").stderr
    line.is_cut = False
    site.expect("frozen", status="ready")
    assert site.greeting("frozen") == "synced"


def test_a_release_goes_on_after_pult_and_its_helm_were_killed(kubernetes, namespace, chart, tmp_path):
    variables, address = kubernetes.variables | SETTINGS, f"127.0.0.1:{free_port()}"
    command = [PULT, "serve", "--data", tmp_path / "data", "--listen", address]
    first = subprocess.Popen(command, env=ENVIRONMENT | variables, stderr=subprocess.DEVNULL)
    site = Site(Server(f"http://{address}", tmp_path / "data", first.pid), kubernetes, namespace, chart)

    def is_pending():
        assert site.revisions("killed") == ["pending-install"] and site.pods("killed")

    try:
        eventually(lambda: httpx.get(f"http://{address}/readyz"))
        config = site.config("killed", {"isReadyAtOnce": False, "password": {"$secret": "password"}})
        site.apply(secret("password", PASSWORD), config, flags=["--no-wait"])
        eventually(is_pending)
        (helm,) = site.server.children()
    finally:
        first.kill()
        first.wait()
    try:
        seen = Path(f"/proc/{helm}/cmdline").read_text() + Path(f"/proc/{helm}/environ").read_text()
        assert "--values=-" in seen and PASSWORD not in seen and "PULT_" not in seen
        with serving(tmp_path, **variables) as site.server:
            site.expect("killed", status="waiting", reason="release_busy")
            os.kill(helm, signal.SIGKILL)
            helm = None
            site.open_gate("killed")
            site.expect("killed", status="ready")
            assert site.revisions("killed") == ["superseded", "deployed"]
            site.server.run("delete", "service-configs", "killed")
    finally:
        with contextlib.suppress(ProcessLookupError):
            if helm:
                os.kill(helm, signal.SIGKILL)


def test_the_console_shows_and_edits_a_service(site, visit):
    site.apply(site.bare("shown"), patch("tone", "shown", {"greeting": "hi"}))
    visitor = visit(site.server).sign_in()
    visitor.open("/console/service-configs/shown")
    visitor.sees("deployed")
    visitor.check()
    visitor.open("/console/edit/service-patches/tone")
    visitor.page.get_by_label("Customvalues").fill('{"greeting": "edited"}')
    visitor.press("Save")

    def is_applied():
        assert site.greeting("shown") == "edited"

    eventually(is_applied)


def test_a_chart_comes_from_the_hub(site, tmp_path):
    for version in "1.0.0", "1.1.0":
        site.kubernetes.helm("package", charts.app(tmp_path, version), "--destination", tmp_path)
        assert site.server.json("artifact", "push", tmp_path / f"app-{version}.tgz")["type"] == "chart"
        site.apply(site.bare("from-hub", {"greeting": version}, chart=f"hub://app@{version}"))
        assert (site.state("from-hub")["release"]["version"], site.greeting("from-hub")) == (version, version)
    site.server.run("delete", "artifacts", "app-1.0.0")
    assert "service-configs/from-hub" in site.server.attempt("delete", "artifacts", "app-1.1.0").stderr
