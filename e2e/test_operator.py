"""The operator on a real cluster: a Platform from its first start to its deletion."""

import contextlib
import json
import re
import subprocess
import sys
from dataclasses import dataclass

import httpx
import pytest

import platforms
from kube import run
from platforms import SMALL
from services import FLOWS, PULT, ROOT, eventually, run_pult, serving

SET_UP = """
- {kind: Tier, id: main-job, requestsPerMinute: 100000, tokensPerMinute: 100000000}
- {kind: Provider, id: main-job, adapter: echo}
- {kind: Model, id: main-job, gatewayName: main-job, providerId: main-job, upstreamModel: echo}
- {kind: AgentPublicationPolicy, desiredState: enabled, tierId: main-job, modelIds: [main-job]}
"""
CHAT = {"model": "main-job", "messages": [{"role": "user", "content": "marco polo"}]}
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "marco polo"}]}
BLOB = {"kept": "through every move"}
PARTS = ["worker", "api", "gateway", "registry"]


@dataclass
class Work:
    """What the main job leaves behind."""

    key: str
    revoked: str
    blob: str


def create_key(platform, *grants):
    owner = ["--owner", "service:e2e", "--tier", "main-job", "--model", "main-job"]
    return json.loads(platform.pult("key", "create", "e2e", *owner, *grants, "-o", "json"))


def chat(platform, secret):
    return platform.request("gateway", "POST", "/v1/chat/completions", secret, CHAT)[0]


def expect_revocation(platform):
    key = create_key(platform)
    assert chat(platform, key["oneTimeSecret"]) == 200
    platform.pult("key", "revoke", key["id"])
    assert chat(platform, key["oneTimeSecret"]) == 401
    return key["oneTimeSecret"]


def expect_work(platform, work):
    assert (chat(platform, work.key), chat(platform, work.revoked)) == (200, 401)
    assert platform.api("GET", f"/blobs/{work.blob}") == BLOB

    def agent_answers():
        assert "marco polo" in platform.pult("agent", "call", "basic", "marco polo")

    eventually(agent_answers, seconds=90)


@pytest.fixture(scope="module")
def work(platform):
    platform.pult("apply", "-f", "-", stdin=SET_UP)
    revoked = expect_revocation(platform)
    platform.pult("agent", "publish", FLOWS / "basic-prompting.json", "--id", "basic", "--version", "1.0.0")
    key = create_key(platform, "--agent", "basic")["oneTimeSecret"]
    return Work(key, revoked, platform.api("POST", "/blobs", BLOB)["digest"])


@contextlib.contextmanager
def under_load(platform, work, *names):
    """No request may fail while the block runs."""
    call = {"bearer": work.key, "expect": "marco"}
    model = call | {"url": f"{platform.url('gateway')}/v1/chat/completions"}
    calls = {
        "chat": model | {"body": CHAT},
        "stream": model | {"body": CHAT | {"stream": True}, "expect": "[DONE]"},
        "agent": call
        | {
            "url": f"{platform.url('registry')}/agent-registry/agents/basic",
            "headers": {"A2A-Version": "1.0"},
            "body": {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": MESSAGE}},
            "expect": "TASK_STATE_COMPLETED",
        },
        "api": {
            "url": f"{platform.url('api')}/control-plane/api/v1/tiers",
            "bearer": platform.token,
            "expect": "main-job",
        },
    }
    command = platform.kubernetes.on_node(sys.executable, ROOT / "e2e/steady_load.py")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:
        print(json.dumps({name: calls[name] for name in names}), file=load.stdin, flush=True)
        assert load.stdout.readline() == "started\n"
        yield
        outcomes = json.loads(load.communicate(timeout=60)[0])
    print("under load:", outcomes)
    assert {name: list(counts) for name, counts in outcomes.items()} == {name: ["ok"] for name in names}, (
        outcomes
    )
    assert all(counts["ok"] > 20 for counts in outcomes.values()), outcomes


def test_the_charts_definitions_are_those_of_the_binary():
    assert (ROOT / "deploy/chart/crds/pult.yaml").read_text().strip() == run(PULT, "operator", "crds")


def test_a_token_from_a_file_is_made_once(tmp_path):
    file, first, second = tmp_path / "token", "cpt_" + "a" * 40, "cpt_" + "b" * 40
    flags = ["--admin-token-file", str(file)]

    def works(server, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(f"{server.url}/control-plane/api/v1/tiers", headers=headers).status_code == 200

    file.write_text("short")
    assert "holds no token" in run_pult("serve", "--data", "data", *flags, folder=tmp_path).stderr
    file.write_text(first + "\n")
    with serving(tmp_path, *flags) as server:
        assert works(server, first) and not (server.data / "admin.token").exists()
    file.write_text(second)
    with serving(tmp_path, *flags) as server:
        server.run("delete", "token", "admin", PULT_TOKEN=second)
    file.write_text(first)
    with serving(tmp_path, *flags) as server:
        assert (works(server, first), works(server, second)) == (False, True)


def test_a_move_can_be_repeated_and_given_up(postgres, tmp_path):
    old, new, other = (postgres.new_database() for _ in range(3))
    places = {"PULT_DATABASE": old, "PULT_BLOBS": str(tmp_path / "data/blobs")}
    with serving(tmp_path, "--database", old) as server:
        server.run("apply", "-f", "-", stdin=SET_UP)

    def error_of(*args, **variables):
        done = run_pult(*args, folder=tmp_path, **places | variables)
        return done.stderr if done.returncode else None

    def holders():
        return [url for url in (old, new, other) if not error_of("migrate", "--existing", PULT_DATABASE=url)]

    assert not error_of("operator", "move", "--check", PULT_MOVE_DATABASE_TO=new)
    assert holders() == [old]
    for _ in range(2):
        assert not error_of("operator", "move", PULT_MOVE_DATABASE_TO=new)
        assert holders() == [new]
    # To the next run, a crash between the two commits looks like this.
    assert not error_of("operator", "move", PULT_MOVE_DATABASE_TO=other)
    assert not error_of("operator", "move")
    assert holders() == [old, new, other]
    assert "new database cannot be used" in error_of("operator", "move", "--check", PULT_MOVE_DATABASE_TO=new)

    serve = ["serve", "--data", "fresh", "--listen", "127.0.0.1:0", "--require-installation"]
    assert "should hold an installation" in error_of(*serve, PULT_DATABASE=postgres.new_database())


@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        ("Platform", {"topology": "enterprise"}, "enterprise needs database and s3"),
        ("Platform", {"topology": "huge"}, '"growth", "enterprise"'),
        ("Platform", {"restoreFrom": "r"}, "no backup holds the master key"),
        ("Platform", {"s3": {"url": "/tmp"}}, "spec.s3.url"),
        ("PlatformRestore", {"platform": "p"}, "either backup or location"),
        (
            "PlatformRestore",
            {"platform": "p", "location": {"claimName": "c", "file": "../x"}},
            "location.file",
        ),
    ],
)
def test_the_api_server_refuses_a_bad_resource(operator, kind, spec, words):
    assert words in operator.create(kind, "bad", spec, status=1)


def test_a_platform_takes_nothing_over(operator):
    operator.kubectl("create", "service", "clusterip", "other-api", "--tcp=80")
    before = operator.get("service", "other-api")
    operator.platform("other", env=[{"name": "PULT_DATABASE", "value": "x"}])
    operator.expect("platform", "other", "InvalidSpec", "spec.env sets PULT_DATABASE")
    operator.kubectl("wait", "--for=condition=Stalled", "platform/other")
    operator.platform("other")
    operator.expect("platform", "other", "NameTaken", "the Service other-api exists")
    operator.kubectl("delete", "platform", "other")
    assert operator.get("service", "other-api") == before


def test_the_main_job_runs_on_a_platform_whose_rights_end_at_its_namespace(platform, work):
    for component in "api", "gateway", "registry", "postgres", "valkey", "agent":
        assert [pod["status"]["phase"] for pod in platform.pods(component)] == ["Running"], component
    expect_work(platform, work)
    assert platform.get("platform", "main")["status"]["apiUrl"] == platform.url("api")
    assert "valkey" in platform.kubectl("exec", "deployment/main-api", "--", "pult", "doctor").lower()

    for account in "main-server", "pult-operator":
        ask = [
            "auth",
            "can-i",
            "get",
            "secrets",
            f"--as=system:serviceaccount:{platform.namespace}:{account}",
        ]
        assert platform.kubectl(*ask) == "yes"
        platform.kubernetes.kubectl(*ask, "-n", "default", status=1)


def test_an_idle_operator_makes_no_writes_and_still_heals(platform, work):
    kubernetes, name = platform.kubernetes, platform.namespace
    [pod] = platform.get("pods", "-l", "app.kubernetes.io/component=operator")["items"]
    anything = {"apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    rule = {
        "subjects": [
            {"kind": "ServiceAccount", "serviceAccount": {"name": "pult-operator", "namespace": name}}
        ],
        "resourceRules": [anything | {"verbs": ["create", "update", "patch", "delete", "deletecollection"]}],
    }
    spec = {
        "priorityLevelConfiguration": {"name": "workload-low"},
        "matchingPrecedence": 500,
        "rules": [rule],
    }
    # The API server counts the requests of each FlowSchema, also those that change nothing.
    head = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema"}
    kubernetes.apply(head | {"metadata": {"name": name}, "spec": spec})

    def count(metrics, start):
        return sum(int(line.split()[-1]) for line in metrics.splitlines() if line.startswith(start))

    def writes():
        metrics = kubernetes.kubectl("get", "--raw", "/metrics")
        return count(metrics, f'apiserver_flowcontrol_dispatched_requests_total{{flow_schema="{name}"')

    def passes():
        metrics = run(*kubernetes.on_node("curl", "-sSf", f"http://{pod['status']['podIP']}:7400/metrics"))
        return count(metrics, 'pult_operator_passes_total{kind="Platform",outcome="ready"}')

    def wait_for_passes(more):
        goal = passes() + more

        def are_done():
            assert passes() >= goal

        eventually(are_done, seconds=90)

    try:
        kubernetes.kubectl("wait", "--for=condition=Dangling=False", f"flowschema/{name}")
        platform.kubectl(
            "patch", "service", "main-gateway", "-p", '{"spec": {"selector": {"pult.dev/instance": "x"}}}'
        )
        wait_for_passes(2)
        assert platform.get("service", "main-gateway")["spec"]["selector"]["pult.dev/instance"] == "main"
        before = writes()
        assert before > 0
        wait_for_passes(4)
        assert writes() == before
    finally:
        kubernetes.kubectl("delete", "flowschema", name)
    container = pod["status"]["containerStatuses"][0]["containerID"].split("//")[1]
    script = 'cat "$(dirname "$(grep -ls "$0" /proc/[0-9]*/cgroup)")/status"'
    found = run(*kubernetes.on_node("sh", "-c", script, container))
    print("the idle operator:", *re.findall(r"(?:VmRSS|RssAnon):.*", found))


def test_an_upgrade_goes_in_order_and_drops_no_request(platform, work):
    image = platform.kubernetes.pult_image("pult-next")
    before = {part: platform.pods(part)[0]["metadata"]["uid"] for part in PARTS[1:]}

    def old_pods():
        return {pod["metadata"]["uid"] for pod in platform.get("pods")["items"]} & set(before.values())

    def old_pods_are_gone():
        assert old_pods() == set()

    with under_load(platform, work, "chat", "stream", "agent", "api"):
        platform.change(image="localhost/missing:1", imagePullPolicy="Never")
        platform.expect("platform", "main", "Migrating", "localhost/missing:1 cannot be pulled")
        assert before == {part: pod["metadata"]["uid"] for part in before for pod in platform.pods(part)}
        platform.change(image=image, imagePullPolicy=None)
        platform.wait("platform", "main")
        eventually(old_pods_are_gone, seconds=90)

    assert platform.get("platform", "main")["status"]["image"] == image
    [api], [gateway], [registry] = (platform.pods(part) for part in PARTS[1:])
    assert {pod["spec"]["containers"][0]["image"] for pod in (api, gateway, registry)} == {image}
    events = platform.get("events", "--field-selector", "involvedObject.name=main-migrate,reason=Completed")
    migrations = sorted(event["lastTimestamp"] for event in events["items"])
    api_ready = next(it for it in api["status"]["conditions"] if it["type"] == "Ready")["lastTransitionTime"]
    assert len(migrations) == 2 and migrations[1] <= api["metadata"]["creationTimestamp"]
    assert api_ready <= min(pod["metadata"]["creationTimestamp"] for pod in (gateway, registry))
    expect_revocation(platform)


@pytest.fixture(scope="module")
def copy(platform, work):
    """Restored from a backup of the first. All is applied at once, as Flux or Argo CD would."""
    platform.create("PlatformRestore", "drill", {"platform": "copy", "backup": "nightly"})
    copy = platform.platform("copy", restoreFrom="drill", masterKeySecret="main-master-key")
    platform.create("PlatformBackup", "nightly", {"platform": "main", "volume": volume_of(platform)})
    platform.wait("platformbackup", "nightly")
    platform.wait("platform", "copy")
    platform.expect("platformrestore", "drill", "AwaitingConfirmation")
    platform.create(
        "PlatformRestore", "drill", {"platform": "copy", "backup": "nightly", "confirmReplicas": True}
    )
    platform.wait("platformrestore", "drill")
    yield copy
    platform.kubectl("delete", "platform", "copy", "--ignore-not-found")


def volume_of(platform):
    return {"storageClassName": platform.namespace, "size": "1Gi"}


def test_a_backup_restores_into_a_new_platform(platform, copy, work):
    backup = platform.get("platformbackup", "nightly")["status"]
    assert backup["size"] > 0 and (backup["lostBlobs"], backup["masterKeySecret"]) == (0, "main-master-key")
    expect_work(copy, work)
    assert len(copy.pods("agent")) == 1
    expect_revocation(copy)

    platform.create("PlatformRestore", "over", {"platform": "main", "backup": "nightly"})
    platform.expect("platformrestore", "over", "PlatformNotNew")
    assert "cannot be changed" in platform.create("PlatformBackup", "nightly", {"platform": "copy"}, status=1)
    expect_work(platform, work)


def test_deleting_a_platform_keeps_its_data(copy, work):
    def kept():
        items = copy.get("pvc,secrets", "-l", "app.kubernetes.io/part-of=copy")["items"]
        return {(it["kind"], it["metadata"]["name"], it["metadata"].get("deletionTimestamp")) for it in items}

    def no_pod_is_left():
        assert copy.get("pods", "-l", "pult.dev/instance=copy")["items"] == []

    before, later_key = kept(), create_key(copy)["oneTimeSecret"]
    copy.kubectl("delete", "platform", "copy", "--timeout=120s")
    eventually(no_pod_is_left, seconds=90)
    assert kept() == before and ("PersistentVolumeClaim", "copy-postgres", None) in before

    copy.platform("copy")
    copy.expect("platform", "copy", "SecretLost", "copy-master-key")
    copy.change(masterKeySecret="main-master-key")
    copy.wait("platform", "copy")
    assert chat(copy, later_key) == 200
    expect_work(copy, work)
    expect_revocation(copy)


def test_a_restore_in_place_keeps_the_revocations_that_gateways_know(copy, work):
    key = create_key(copy)
    copy.create("PlatformBackup", "last", {"platform": "copy", "claimName": "main-backups"})
    copy.wait("platformbackup", "last")
    copy.pult("key", "revoke", key["id"])

    with under_load(copy, work, "chat", "agent"):
        copy.kubectl("delete", "pvc/copy-postgres", "pod/copy-postgres-0", "--wait=false")
        copy.expect("platform", "copy", "VolumeLost", "copy-postgres")
        copy.change(restoreFrom="rescue")
        copy.create(
            "PlatformRestore", "rescue", {"platform": "copy", "backup": "last", "confirmReplicas": True}
        )
        copy.kubectl("delete", "configmap", "copy-data")
        copy.wait("platformrestore", "rescue")

    assert copy.api("GET", f"/keys/{key['id']}")["state"]["ended"] == "revoked"
    assert chat(copy, key["oneTimeSecret"]) == 401
    expect_revocation(copy)


@pytest.mark.alone
def test_growth_becomes_enterprise_with_its_data(copy, work, tmp_path):
    kubernetes, namespace = copy.kubernetes, copy.namespace
    url = platforms.start_postgres(kubernetes, namespace, "external")
    with platforms.s3_on_node(kubernetes, tmp_path, "pult") as variables:
        kubernetes.apply(
            platforms.secret("aws", namespace, variables),
            platforms.secret("database", namespace, {"url": url + "-typo"}),
        )
        enterprise = {
            "topology": "enterprise",
            "database": {"urlFrom": {"name": "database", "key": "url"}},
            "s3": {"url": "s3://pult/blobs", "secretName": "aws"},
            "worker": SMALL,
            "ingress": {"host": "pult.example.com", "className": "nginx", "tlsSecretName": "tls"},
            "loadBalancer": {"parts": ["gateway"], "sourceRanges": ["192.0.2.0/24"]},
        }
        assert "3 or more replicas" in copy.change(**enterprise, gateway={"replicas": 2}, status=1)
        with under_load(copy, work, "chat", "agent"):
            copy.change(**enterprise)
            copy.expect("platform", "copy", "Checking", '"postgres-typo" does not exist')
            later_key = create_key(copy)["oneTimeSecret"]
            kubernetes.apply(platforms.secret("database", namespace, {"url": url}))
            copy.wait("platform", "copy", seconds=300)

        status = copy.get("platform", "copy")["status"]
        assert (status["database"], status["blobs"]) == ("external", "s3://pult/blobs")
        assert chat(copy, later_key) == 200
        expect_work(copy, work)
        expect_revocation(copy)
        copy.pult("audit", "verify")
        assert copy.pods("postgres") == [] and copy.get("pvc", "copy-postgres")["status"]["phase"] == "Bound"

        for part in PARTS:
            pods = copy.pods(part)
            spread = [it["topologyKey"] for it in pods[0]["spec"]["topologySpreadConstraints"]]
            assert len(pods) == 3 and "topology.kubernetes.io/zone" in spread
            copy.kubectl("wait", "--for=jsonpath={.status.disruptionsAllowed}=1", f"pdb/copy-{part}")
        paths = copy.get("ingress", "copy-ingress")["spec"]["rules"][0]["http"]["paths"]
        routes = {it["path"]: it["backend"]["service"]["name"] for it in paths}
        assert routes == {"/v1": "copy-gateway", "/agent-registry": "copy-registry", "/": "copy-api"}
        assert copy.get("service", "copy-gateway-lb")["spec"]["type"] == "LoadBalancer"
        assert copy.request("gateway-lb", "GET", "/v1/models", work.key)[0] == 200

        copy.create("PlatformBackup", "to-s3", {"platform": "copy", "s3": {"url": "s3://pult/backups"}})
        copy.wait("platformbackup", "to-s3")
        assert copy.get("platformbackup", "to-s3")["status"]["lostBlobs"] == 0

        copy.change(topology="growth", worker=None, database=None)
        copy.expect("platform", "copy", "WouldLoseData", "put spec.database back")
        kubernetes.apply(
            platforms.secret("empty", namespace, {"url": url.removesuffix("postgres") + "template1"})
        )
        copy.change(database={"urlFrom": {"name": "empty", "key": "url"}})
        copy.expect("platform", "copy", "Migrating", "is empty, and should hold an installation")
        assert len(copy.pods("api")) == 3 and copy.api("GET", f"/blobs/{work.blob}") == BLOB
