"""Blobs, backups and the move from SQLite, on real S3 and PostgreSQL."""

import contextlib
import hashlib
import json
import random
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
import trustme

import backing
from services import PULT, ROOT, eventually, free_port, run_pult, running, serving

MIB = 1 << 20


class Admin:
    def __init__(self, server, token=None):
        self.url = f"{server.url}/control-plane/api/v1"
        self.token = token or (server.data / "admin.token").read_text().strip()

    def send(self, method, path, content=None):
        headers = {"authorization": f"Bearer {self.token}", "idempotency-key": secrets.token_hex(16)}
        return httpx.request(method, f"{self.url}/{path}", headers=headers, content=content, timeout=120)

    def upload(self, content):
        answer = self.send("POST", "blobs", content)
        assert answer.status_code == 201, answer.text
        return answer.json()["digest"]


def chat(url, secret):
    body = {"model": "chat", "messages": [{"role": "user", "content": "hello"}]}
    headers = {"authorization": f"Bearer {secret}"}
    return httpx.post(f"{url}/v1/chat/completions", json=body, headers=headers).status_code


def new_key(server):
    server.run("apply", "-f", ROOT / "examples/platform.yaml")
    return server.create_key("--model", "chat")


def folder_in(parent, name):
    (parent / name).mkdir()
    return parent / name


@dataclass
class Place:
    """A folder or a prefix in S3, which the tests also reach behind pult's back."""

    location: str
    s3: backing.Service

    def curl(self, path, *options, stdin=None):
        sign = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{backing.S3_KEY_ID}:{backing.S3_SECRET}"]
        command = ["curl", "-sSf", "--noproxy", "*", *sign, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        url = f"{self.s3.url}/{path}"
        return subprocess.check_output([*command, *options, url], input=stdin, timeout=60).decode()

    def put(self, name, content):
        if self.location.startswith("s3://"):
            upload = ["-X", "PUT", "-H", "content-type: application/octet-stream", "--data-binary", "@-"]
            self.curl(f"{self.location[5:]}/{name}", *upload, stdin=content)
        else:
            Path(self.location, name).write_bytes(content)

    def remove(self, name):
        if self.location.startswith("s3://"):
            self.curl(f"{self.location[5:]}/{name}", "-X", "DELETE")
        else:
            Path(self.location, name).unlink()

    def names(self):
        if not self.location.startswith("s3://"):
            return sorted(file.name for file in Path(self.location).iterdir())
        bucket, _, prefix = self.location[5:].partition("/")
        keys = [part.partition("<")[0] for part in self.curl(bucket).split("<Key>")[1:]]
        return sorted(key.removeprefix(f"{prefix}/") for key in keys if key.startswith(f"{prefix}/"))


@pytest.fixture(scope="module")
def bucket(s3):
    return s3.new_bucket()


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path, s3, bucket):
    in_s3 = f"{bucket}/pult/{secrets.token_hex(4)}"
    return Place(in_s3 if request.param == "s3" else str(folder_in(tmp_path, "place")), s3)


def test_the_blob_store_gives_back_the_same_bytes_or_says_that_it_cannot(place, s3, tmp_path):
    with serving(tmp_path, "--blobs", place.location, **s3.s3_variables()) as server:
        admin = Admin(server)
        # The largest goes to S3 in parts.
        contents = [b"", b"abc", random.Random(1).randbytes(17 * MIB)]
        for content in contents:
            digest = admin.upload(iter([content]))
            assert digest == f"sha256:{hashlib.sha256(content).hexdigest()}"
            assert admin.send("GET", f"blobs/{digest}").content == content
        assert place.names() == sorted(f"sha256-{hashlib.sha256(it).hexdigest()}" for it in contents)

        digest = admin.upload(b"abc")
        place.put(digest.replace(":", "-"), b"abd")
        with pytest.raises(httpx.TransportError):
            admin.send("GET", f"blobs/{digest}")
        place.remove(digest.replace(":", "-"))
        assert admin.send("GET", f"blobs/{digest}").json()["code"] == "blob_missing"
        doctor = server.attempt("doctor", "--blobs", place.location, **s3.s3_variables())
        assert doctor.returncode == 1 and digest in doctor.stdout
        admin.upload(b"abc")
        assert admin.send("GET", f"blobs/{digest}").content == b"abc"


def test_a_blob_that_nothing_holds_leaves_the_blob_store(place, s3, tmp_path):
    def holds_only(*names):
        assert place.names() == sorted(names)

    place.put("notes", b"mine")
    with serving(tmp_path, "--blobs", place.location, "--blob-grace", "2s", **s3.s3_variables()) as server:
        kept = json.loads(server.run("artifact", "push", "-", "kept", "-o", "json", stdin="kept"))
        Admin(server).upload(b"unnamed")
        eventually(lambda: holds_only("notes", kept["digest"].replace(":", "-")))
        assert server.run("artifact", "pull", "kept", "-") == "kept"


def test_the_destination_keeps_the_latest_backups_and_whatever_else_it_holds(place, s3, tmp_path):
    place.put("notes", b"mine")
    flags = "--backup-to", place.location, "--backup-keep", "2", "--backup-schedule", "off"
    with serving(tmp_path, *flags, **s3.s3_variables()) as server:
        files = [server.json("backup")["state"]["file"] for _ in range(3)]
        assert place.names() == [*files[1:], "notes"]
        assert "the newest backup" in server.run("doctor", *flags, **s3.s3_variables())
        verify = "restore", f"{place.location}/{files[2]}", "--verify-only"
        server.run(*verify, "--master-key", server.data / "master.key", **s3.s3_variables())


def test_a_backup_goes_from_sqlite_to_postgres_and_back_through_s3(postgres, s3, bucket, tmp_path):
    aws, token = s3.s3_variables(), None
    on_postgres = "--database", postgres.new_database(), "--blobs", f"{bucket}/restored-blobs"
    for number, flags in enumerate([(), on_postgres, ()]):
        folder = folder_in(tmp_path, str(number))
        if number:
            restore = "restore", f"{bucket}/{number - 1}", "--master-key", tmp_path / "0/data/master.key"
            done = run_pult(*restore, "--data", folder / "data", *flags, folder=folder, **aws)
            assert done.returncode == 0, done.stderr
        with serving(folder, *flags, **aws) as server:
            admin = Admin(server, token)
            if not number:
                key, digest, token = new_key(server), admin.upload(b"abc"), admin.token
            assert chat(server.url, key["oneTimeSecret"]) == 200
            assert admin.send("GET", f"blobs/{digest}").content == b"abc"
            server.run("audit", "verify", PULT_TOKEN=token)
            server.run("backup", f"{bucket}/{number}", PULT_TOKEN=token, **aws)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("bucket", "NoSuchBucket"), ("secret", "403 SignatureDoesNotMatch"), ("port", "cannot connect")],
)
def test_a_fault_of_s3_is_named_without_its_address(fault, cause, s3, bucket, tmp_path):
    aws = (
        s3.s3_variables()
        | {
            "bucket": {},
            "secret": {"AWS_SECRET_ACCESS_KEY": "mistaken-secret"},
            "port": {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"},
        }[fault]
    )
    destination = "s3://no-such-bucket" if fault == "bucket" else f"{bucket}/faulty"
    flags = "--backup-to", destination, "--backup-schedule", "off"
    with serving(tmp_path, *flags, **aws) as server:
        backup, doctor = server.attempt("backup"), server.attempt("doctor", *flags, **aws)
        health = json.dumps(Admin(server).send("GET", "health").json()["concerns"])
    assert (backup.returncode, doctor.returncode) == (1, 1)
    for told in backup.stderr, doctor.stdout, health, (tmp_path / "output.log").read_text():
        assert cause in told
        assert aws["AWS_ENDPOINT_URL"].removeprefix("http://") not in told
        assert aws["AWS_SECRET_ACCESS_KEY"] not in told


def test_s3_over_tls_must_prove_its_name(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "s3.pem")
    options = f"-s3.port.https={port}", *(f"-s3.{it}.file={tmp_path / 's3.pem'}" for it in ("cert", "key"))
    with backing.started("s3", tmp_path, *options) as s3, serving(tmp_path) as server:
        file = f"{s3.new_bucket()}/backup"
        aws = s3.s3_variables() | {"AWS_ENDPOINT_URL": f"https://127.0.0.1:{port}", "AWS_CA_BUNDLE": ""}
        assert "certificate of S3 is not trusted" in server.attempt("backup", file, **aws).stderr
        server.run("backup", file, **aws | {"AWS_CA_BUNDLE": str(tmp_path / "ca.pem")})


def test_an_installation_moves_to_postgres_under_a_running_gateway(postgres, tmp_path):
    port, address, database = free_port(), f"127.0.0.1:{free_port()}", postgres.new_database()
    folder, gateway = folder_in(tmp_path, "server"), f"http://{address}"

    def attempt(*args):
        return run_pult(*args, "--data", folder / "data", folder=folder)

    def epochs(server):
        return {replica["appliedSnapshot"]["epoch"] for replica in server.json("get", "replicas")}

    with contextlib.ExitStack() as first_server:
        server = first_server.enter_context(serving(folder, port=port))
        key, digest = new_key(server), Admin(server).upload(b"abc")
        token = server.run("token", "create", "--role", "replica")
        command = [PULT, "gateway", "--control-plane", server.url, "--data", "gateway", "--listen", address]
        with running(command, tmp_path, lambda: httpx.get(f"{gateway}/readyz"), PULT_TOKEN=token):
            assert chat(gateway, key["oneTimeSecret"]) == 200
            before = epochs(server)
            assert "a server is using" in attempt("migrate", "--to", database).stderr
            first_server.close()

            moved = attempt("migrate", "--to", database)
            assert moved.returncode == 0, moved.stderr
            assert "moved to PostgreSQL" in attempt("serve", "--listen", "127.0.0.1:0").stderr
            with serving(folder, "--database", database, port=port) as server:
                assert Admin(server).send("GET", f"blobs/{digest}").content == b"abc"
                server.run("key", "revoke", key["id"])
                assert chat(gateway, key["oneTimeSecret"]) == 401
                assert epochs(server) == before
                server.run("audit", "verify")

    assert attempt("migrate", "--undo-move").returncode == 0
    assert "holds an installation" in attempt("migrate", "--to", database).stderr
    with serving(folder) as server:
        assert [it["id"] for it in server.json("get", "keys")] == [key["id"]]
