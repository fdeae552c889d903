"""Several processes on a real PostgreSQL: starting, upgrading, failing over, and what goes wrong."""

import json
import os
import signal
import uuid

import httpx
import pytest
import trustme

import backing
from cluster import PLATFORM, QUESTION, cluster_on
from services import FLOWS, eventually, free_port, run_pult

TIER = "{kind: Tier, id: %s, requestsPerMinute: 600, tokensPerMinute: 200000}"


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@pytest.fixture
def cluster(database, tmp_path):
    with cluster_on(database, tmp_path) as cluster:
        yield cluster


def sql(database, statement):
    return backing.tool("psql", database, "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement)


def doctor(folder, *args, **variables):
    done = run_pult("doctor", "--data", folder / "data", "-o", "json", *args, folder=folder, **variables)
    return done.returncode, json.loads(done.stdout)["items"]


def api(cluster, member):
    token = (cluster.members[0].folder / "data/admin.token").read_text().strip()
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=f"{member.url}/control-plane/api/v1", headers=headers, timeout=30)


def add_tier(client, id):
    tier = {"id": id, "requestsPerMinute": 1, "tokensPerMinute": 1}
    return client.post("/tiers", json=tier, headers={"Idempotency-Key": str(uuid.uuid4())})


def test_servers_that_start_together_make_one_installation(cluster, database):
    members = [cluster.add(f"server-{number}", "serve") for number in range(3)]
    for member in members:
        member.spawn()
    for member in members:
        member.wait_until_ready()
    assert sql(database, "SELECT count(*) FROM control_plane.snapshot_head") == "1"
    assert sql(database, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == "0"
    assert sum("this worker leads" in member.log() for member in members) == 1
    late = cluster.serve("late", "--role", "api")
    assert not (late.folder / "data/admin.token").exists()

    keyless = run_pult(
        "serve", "--data", "other", "--listen", "127.0.0.1:0", "--database", database, folder=cluster.folder
    )
    assert keyless.returncode == 1 and "master.key is missing" in keyless.stderr


def test_a_server_does_not_start_afresh_on_a_lost_database(cluster, database):
    server = cluster.serve("server")
    server.end()
    sql(database, "DROP SCHEMA control_plane CASCADE")
    with pytest.raises(RuntimeError, match="run `pult restore`"):
        server.start()
    status, findings = doctor(server.folder, **cluster.variables)
    assert status == 1 and any("pult restore" in it.get("fix", "") for it in findings)


def test_a_release_runs_on_a_later_schema_unless_that_forbids_it(cluster, database):
    def migrate():
        return run_pult("migrate", "--database", database, folder=cluster.folder)

    assert "has gone from 0 to" in migrate().stderr
    assert "up to date" in migrate().stderr
    server = cluster.serve("server")
    sql(
        database,
        """SET search_path = control_plane; ALTER TABLE resources ADD COLUMN later TEXT NOT NULL DEFAULT '';
        INSERT INTO migrations SELECT max(number) + 1, max(number), 0 FROM migrations""",
    )
    cluster.admin().run("apply", "-f", "-", stdin=TIER % "during")
    server.end(signal.SIGTERM)
    server.start()
    cluster.admin().run("apply", "-f", "-", stdin=TIER % "after")
    assert "from a later version" in migrate().stderr

    sql(database, "UPDATE control_plane.migrations SET readable_from = number")
    server.end(signal.SIGTERM)
    with pytest.raises(RuntimeError, match="written by a newer pult"):
        server.start()


def test_a_server_needs_no_right_to_change_the_schema(database, tmp_path):
    user = f"runtime_{uuid.uuid4().hex}"
    sql(database, f"CREATE ROLE {user} LOGIN")
    limited = database.replace("pult@", f"{user}@")
    refused = run_pult("migrate", "--database", limited, folder=tmp_path)
    assert refused.returncode == 1 and "grant this user CREATE" in refused.stderr
    assert run_pult("migrate", "--database", database, folder=tmp_path).returncode == 0
    sql(
        database,
        f"""GRANT USAGE ON SCHEMA control_plane TO {user};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA control_plane TO {user}""",
    )
    with cluster_on(limited, tmp_path) as cluster:
        cluster.serve("server")
        cluster.admin().run("apply", "-f", "-", stdin=TIER % "standard")


def test_tls_is_verified_and_no_error_shows_the_url(tmp_path):
    authority, stranger = trustme.CA(), trustme.CA()
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    (tmp_path / "server.pem").chmod(0o600)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    stranger.cert_pem.write_to_path(tmp_path / "stranger.pem")
    files = [f"--ssl_{part}_file={tmp_path}/server.pem" for part in ("cert", "key")]
    with backing.started("postgres", tmp_path, "--ssl=on", *files) as postgres:

        def url(host="localhost", port=postgres.port, name="postgres", ca="ca"):
            return f"postgres://pult:hunter2@{host}:{port}/{name}?sslmode=verify-full&sslrootcert={tmp_path}/{ca}.pem"

        for mistaken, advice in [
            (url(ca="stranger"), "sslrootcert"),
            (url(host="127.0.0.1"), "sslrootcert"),
            (url(name="absent"), "createdb"),
            (url(port=free_port()), "see that PostgreSQL runs"),
        ]:
            status, findings = doctor(tmp_path, "--database", mistaken)
            [failure] = [it for it in findings if it["verdict"] == "failed"]
            assert status == 1 and advice in failure["fix"], failure
            said = run_pult(
                "serve", "--data", "data", "--listen", "127.0.0.1:0", "--database", mistaken, folder=tmp_path
            ).stderr
            assert advice in said
            assert not any(word in said + str(failure) for word in ("hunter2", "localhost", "127.0.0.1"))

        with cluster_on(url(), tmp_path) as cluster:
            server = cluster.serve("server")
            status, findings = doctor(server.folder, **cluster.variables)
            assert status == 0 and {it["verdict"] for it in findings} == {"ok"}, findings
            assert any("with TLS" in it["saw"] for it in findings)


def test_text_that_postgresql_cannot_hold_is_the_callers_mistake(cluster):
    client = api(cluster, cluster.serve("server"))
    for path in [
        "/tiers/a%00",
        "/operations/%00",
        "/tiers?labels=a=%00",
        "/audit?actor=%00",
        "/keys?q=%00",
        "/usage?key=%00",
    ]:
        assert client.get(path).status_code in (200, 400, 404), path


def test_commands_wait_for_a_worker_and_outlast_the_database(tmp_path):
    with backing.started("postgres", tmp_path) as postgres, cluster_on(postgres.url, tmp_path) as cluster:
        front = cluster.serve("api", "--role", "api")
        client = api(cluster, front)
        operation = add_tier(client, "early").json()["operationId"]
        _, findings = doctor(front.folder, **cluster.variables)
        assert any("no worker is alive" in it["saw"] for it in findings)

        postgres.stop()
        assert add_tier(client, "lost").json()["code"] == "store_unavailable"
        assert httpx.get(f"{front.url}/readyz").status_code == 503
        postgres.start()
        worker = cluster.serve("worker", "--role", "worker")
        assert "this is a worker" in httpx.get(f"{worker.url}/control-plane/api/v1/tiers").text

        def has_ended():
            assert client.get(f"/operations/{operation}").json().get("state") == "succeeded"

        eventually(has_ended)
        assert [tier["id"] for tier in client.get("/tiers").json()["items"]] == ["early"]


def test_agents_and_gateways_outlive_their_worker_and_their_api(cluster, upstream):
    apis = [cluster.serve(f"api-{number}", "--role", "api") for number in range(2)]
    workers = [cluster.serve(f"worker-{number}", "--role", "worker") for number in range(2)]
    gateway, admin = cluster.replica("gateway", "edge", *apis), cluster.admin()
    admin.run("apply", "-f", "-", stdin=PLATFORM.format(url=upstream.url), LLAMA_KEY=upstream.key)
    admin.run("agent", "publish", FLOWS / "basic-prompting.json", "--id", "basic", "--version", "1.0.0")

    def agent_answers():
        assert "Paris" in admin.run("agent", "call", "basic", QUESTION)
        assert len(cluster.workloads()) == 1

    agent_answers()
    assert api(cluster, apis[1]).get("/agents/basic/logs").json()["items"]
    key = admin.create_key("--model", "chat")

    def status():
        headers = {"Authorization": f"Bearer {key['oneTimeSecret']}"}
        return httpx.get(f"{gateway.url}/v1/models", headers=headers).status_code

    assert status() == 200
    workers[0].end()
    apis[1].send(signal.SIGSTOP)
    eventually(agent_answers)
    assert "this worker leads" in workers[1].log()
    eventually(lambda: admin.run("key", "revoke", key["id"]))
    assert status() == 401

    # The next leader is on another machine, as far as it can tell.
    [stray] = cluster.workloads()
    workers[1].end()
    (workers[0].folder / "data/workloads.mark").unlink()
    cluster.serve("worker-2", "--role", "worker")
    eventually(lambda: admin.run("agent", "call", "basic", QUESTION))
    os.kill(stray, signal.SIGKILL)
    admin.run("agent", "unpublish", "basic")
    assert cluster.workloads() == []
