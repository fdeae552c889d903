"""The main job on PostgreSQL, Temporal, Valkey and S3 together, and after the loss of the database."""

import json
import signal

import httpx
import openai
import pytest

import backing
from cluster import PLATFORM, QUESTION, cluster_on
from services import FLOWS, eventually, run_pult

FEW = "- {kind: Tier, id: few, requestsPerMinute: 2, tokensPerMinute: 200000}\n"


def chat(gateway, key):
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key["oneTimeSecret"], max_retries=0)
    answer = client.chat.completions.create(model="chat", messages=[{"role": "user", "content": QUESTION}])
    return answer.choices[0].message.content


def status(gateway, key):
    headers = {"Authorization": f"Bearer {key['oneTimeSecret']}"}
    return httpx.get(f"{gateway.url}/v1/models", headers=headers).status_code


def test_the_main_job_and_a_restore(postgres, temporal, valkey, s3, upstream, tmp_path):
    bucket = s3.new_bucket()
    settings = s3.s3_variables() | {
        "PULT_TEMPORAL": temporal.url,
        "PULT_VALKEY": valkey.url,
        "PULT_BLOBS": f"{bucket}/blobs",
        "PULT_BACKUP_TO": f"{bucket}/backups",
        "PULT_VERIFICATION_TIMEOUT": "30s",
    }
    with cluster_on(postgres.new_database(), tmp_path, **settings) as cluster:
        apis = [cluster.serve(f"api-{number}", "--role", "api") for number in range(2)]
        workers = [cluster.serve(f"worker-{number}", "--role", "worker") for number in range(2)]
        gateways = [cluster.replica("gateway", f"edge-{number}", *apis) for number in range(3)]
        admin = cluster.admin()
        admin.run("apply", "-f", "-", stdin=PLATFORM.format(url=upstream.url) + FEW, LLAMA_KEY=upstream.key)

        kept, leaked = (admin.create_key("--model", "chat") for _ in range(2))
        assert all("Paris" in chat(gateway, kept) for gateway in gateways)
        limited = admin.create_key("--model", "chat", tier="few")
        chat(gateways[0], limited), chat(gateways[1], limited)
        with pytest.raises(openai.RateLimitError):
            chat(gateways[2], limited)

        admin.run("agent", "publish", FLOWS / "basic-prompting.json", "--id", "basic", "--version", "1.0.0")
        assert "Paris" in admin.run("agent", "call", "basic", QUESTION)
        [publish] = [it for it in admin.json("get", "operations") if it["type"] == "agent.publish"]
        show = "workflow", "show", "--detailed", "-w", publish["id"], "-n", "control-plane"
        assert "verifying_route" in backing.tool("temporal", *show, "--address", temporal.url)

        def is_counted():
            items = admin.json("usage", "--by", "key")["items"]
            assert [it["requests"] for it in items if it["key"] == kept["id"]] == [3]

        eventually(is_counted)
        admin.run("backup")
        doctor = run_pult(
            "doctor", "--data", "data", "-o", "json", folder=apis[0].folder, **cluster.variables
        )
        findings = json.loads(doctor.stdout)["items"]
        assert [it for it in findings if it["verdict"] != "ok"] == []
        assert {"database", "temporal", "valkey"} <= {it["part"] for it in findings}

        admin.run("backup", f"{bucket}/by-hand", **s3.s3_variables())
        admin.run("key", "revoke", leaked["id"])
        assert [status(gateway, leaked) for gateway in gateways] == [401] * 3

        # The database is lost, and so are the folders of all servers but one.
        for server in apis + workers:
            server.end(signal.SIGTERM)
        assert "Paris" in chat(gateways[0], kept)
        cluster.variables["PULT_DATABASE"] = apis[0].variables["PULT_DATABASE"] = postgres.new_database()
        restore = "restore", f"{bucket}/by-hand", "--data", "restored", "--master-key", "master.key"
        done = run_pult(*restore, folder=tmp_path, **cluster.variables)
        assert done.returncode == 0, done.stderr
        apis[0].start()
        cluster.serve("worker-2", "--role", "worker")

        def has_been_reported():
            assert admin.json("get", "keys", leaked["id"])["state"]["ended"] == "revoked"
            assert [status(gateway, leaked) for gateway in gateways] == [401] * 3

        eventually(has_been_reported)

        def all_have_called():
            absent = [
                it["name"] for it in admin.json("replica", "status")["replicas"] if it["report"] == "absent"
            ]
            assert not any(name.startswith("edge") for name in absent)
            admin.run("replica", "confirm", "--delete-absent")

        eventually(all_have_called)
        eventually(lambda: admin.run("agent", "call", "basic", QUESTION))
        assert "Paris" in chat(gateways[2], kept)
        admin.run("key", "revoke", kept["id"])
        assert [status(gateway, kept) for gateway in gateways] == [401] * 3
        admin.run("audit", "verify")

    logs = "".join(member.log() for member in cluster.members)
    addresses = [f":{service.port}" for service in (postgres, temporal, valkey, s3)]
    assert [
        it for it in [upstream.key, upstream.url, backing.S3_SECRET, "cpk_", *addresses] if it in logs
    ] == []
