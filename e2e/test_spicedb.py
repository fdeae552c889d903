"""SpiceDB as the authorizer. It is `fake_spicedb.py` throughout: no test here has seen a real server."""

import contextlib
import json
import os
import random
import signal
import threading
import uuid
from copy import deepcopy

import httpx
import pytest
import trustme

import fake_spicedb
from fake_spicedb import KEY, Code, Datastore, Refusal
from services import PULT, eventually, free_port, run_pult, running, serving
from zed import Schema

RIGHTS = "pult/control_plane", "pult/namespace", "pult/agent", "pult/secret"
DEFAULT = "pult/namespace:default#control_plane@pult/control_plane:main"
ADA_AUDITS = "pult/control_plane:main#auditor@pult/human:ada"


class Api:
    def __init__(self, client, token):
        self.client, self.token = client, token

    def send(self, method, path, /, body=None, **params):
        headers = {"Authorization": f"Bearer {self.token}", "Idempotency-Key": uuid.uuid4().hex}
        if method == "DELETE":
            headers["If-Match"] = self.get(path, **params).headers["etag"]
        url = path if path.startswith("/") else f"/control-plane/api/v1/{path}"
        return self.client.request(method, url, json=body, params=params or None, headers=headers)

    def get(self, path, /, **params):
        return self.send("GET", path, **params)

    def post(self, path, body=None, **params):
        return self.send("POST", path, body or {}, **params)

    def state(self, accepted, wait=0):
        assert accepted.status_code == 202, accepted.text
        answer = self.get(accepted.json()["operationLink"], wait=wait)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def done(self, accepted):
        assert self.state(accepted, wait=60)["state"] == "succeeded"
        return accepted.json()

    def offer(self, subject, relation, resource="control_plane:main", namespace="default"):
        body = {"resource": resource, "relation": relation, "subject": subject}
        return self.post("relationships", body, namespace=namespace)

    def grant(self, *relationship):
        return self.done(self.offer(*relationship))["resourceLink"]

    def user(self, name):
        answer = self.post("tokens", {"role": "user", "subject": {"type": "human", "id": name}})
        assert answer.status_code == 201, answer.text
        return Api(self.client, answer.json()["oneTimeSecret"])

    def audits(self):
        return self.get("audit").status_code


@contextlib.contextmanager
def administering(folder, *args, **variables):
    with (
        serving(folder, *args, **variables) as server,
        httpx.Client(base_url=server.url, timeout=90) as client,
    ):
        admin = Api(client, (server.data / "admin.token").read_text().strip())
        admin.server = server
        yield admin


@contextlib.contextmanager
def using(spicedb, folder, *args):
    folder.mkdir(exist_ok=True)
    with administering(folder, "--spicedb", spicedb.address, *args, PULT_SPICEDB_KEY=KEY) as admin:
        yield admin
    log = (folder / "output.log").read_text()
    assert KEY not in log and spicedb.address not in log


@pytest.fixture
def spicedb():
    with fake_spicedb.serving(free_port()) as fake:
        yield fake
    assert fake.invalid == []


@pytest.fixture
def admin(spicedb, tmp_path):
    with using(spicedb, tmp_path) as admin:
        yield admin


@pytest.fixture
def ada(admin):
    """She may read the audit log."""
    ada = admin.user("ada")
    ada.right = admin.grant("human:ada", "auditor")
    assert ada.audits() == 200
    return ada


def refuse_writes(method):
    if method == "WriteRelationships":
        raise Refusal(Code.UNAVAILABLE, "service read-only")


def recover(spicedb):
    spicedb.before = spicedb.after = lambda _: None


def unavailable(answer):
    assert (answer.status_code, answer.json().get("code")) == (503, "authorizer_unavailable"), answer.text
    return answer.json()["detail"]


def becomes(observe, expected):
    def check():
        assert observe() == expected

    eventually(check)


def doctor(folder, address, *args, key=KEY):
    flags = "--data", folder / "data", "--spicedb", address, *args
    done = run_pult("doctor", "-o", "json", *flags, folder=folder, PULT_SPICEDB_KEY=key)
    assert address not in done.stdout + done.stderr
    findings = [it for it in json.loads(done.stdout)["items"] if it["part"] == "spicedb"]
    assert findings
    return " ".join(f"{it['verdict']}: {it['saw']}" for it in findings if it["verdict"] != "ok")


def test_both_authorizers_and_the_schema_agree(spicedb, admin, tmp_path):
    chance = random.Random(7)
    # Each with its id in SpiceDB. Those that are too long for one differ only at their end.
    known = {
        "human:a.b@c": "human:a=2Eb=40c",
        "human:a=2Eb=40c": "human:a=3D2Eb=3D40c",
        "service:*": "service:=2A",
    }
    known |= {"human:Ю": "human:=D0=AE", "group:ops/eu": "group:ops/eu", "group:x y": "group:x=20y"}
    subjects = [*known, "human:" + "語" * 200 + "a", "human:" + "語" * 200 + "b"]
    homes = {"one": "red", "two": "blue"}
    readers = ["publisher", "usage_reader", "activity_reader", "auditor"]
    options = [(relation, "control_plane:main", "default") for relation in ["admin", *readers]]
    for agent, home in homes.items():
        options += [(it, f"namespace:{home}", home) for it in ["admin", "publisher", "member", *readers]]
        options += [(relation, f"agent:{agent}", home) for relation in ["owner", "invoker"] * 3]
    questions = [("POST /tiers", "default", "control_plane:main#administer")]
    for agent, home in homes.items():
        for route, permission in [
            ("POST /keys", f"namespace:{home}#administer"),
            ("POST /agents", f"namespace:{home}#publish"),
            ("GET /usage", f"namespace:{home}#read_usage"),
            ("GET /activity", f"namespace:{home}#read_activity"),
            ("GET /audit", f"namespace:{home}#read_audit"),
            ("POST /me/keys", f"namespace:{home}#issue_keys"),
            (f"CALL /agents/{agent}", f"agent:{agent}#call"),
            (f"POST /agents/{agent}:unpublish", f"agent:{agent}#manage"),
            (f"POST /agents/{agent}:publish", f"agent:{agent}#publish"),
        ]:
            questions.append((route, home, permission))

    def can(api, subject, route, namespace):
        kind, _, name = subject.partition(":")
        who = {"subject": "human:nobody", "groups": name} if kind == "group" else {"subject": subject}
        method, path = route.split()
        return api.get("auth/can", method=method, path=path, namespace=namespace, **who).json()["allowed"]

    (tmp_path / "built-in").mkdir()
    with administering(tmp_path / "built-in") as built_in:
        both, held, seen = (admin, built_in), [], set()
        for api in both:
            for agent, home in homes.items():
                api.done(api.post("namespaces", {"id": home}))
                api.done(api.post("agents", {"id": agent}, namespace=home))
        for _ in range(2):
            for links in [held.pop(chance.randrange(len(held))) for _ in range(len(held) * 2 // 3)]:
                for api, link in zip(both, links, strict=True):
                    api.done(api.send("DELETE", link))
            for _ in range(20):
                relationship = chance.choice(subjects), *chance.choice(options)
                answers = [api.offer(*relationship) for api in both]
                assert answers[0].status_code == answers[1].status_code
                if answers[0].is_success:
                    held.append([api.done(it)["resourceLink"] for api, it in zip(both, answers, strict=True)])
            assert len(spicedb.tuples(*RIGHTS)) == len(held) + 1 + 2 * len(homes)
            for subject in subjects:
                for route, home, permission in questions:
                    expected = can(built_in, subject, route, home)
                    assert can(admin, subject, route, home) == expected, (subject, route, home)
                    if subject in known:
                        question = f"pult/{permission}@pult/{known[subject]}"
                        assert spicedb.allows(question) == expected, question
                    seen.add((permission.partition("#")[2], expected))
        assert len(seen) == 2 * len({permission for permission, _ in seen}), "each was both given and refused"


def test_a_right_needs_spicedb_and_the_store(spicedb, admin, ada):
    bob = admin.user("bob")
    admin.grant("human:bob", "publisher")
    spicedb.change({ADA_AUDITS: False, ADA_AUDITS.replace("ada", "bob"): True})
    assert (ada.audits(), bob.audits(), ada.get("me").json()["relationships"]) == (403, 403, [])

    spicedb.change({ADA_AUDITS: True})
    assert ada.audits() == 200
    # A schema that others have changed is obeyed, until pult has put its own back.
    spicedb.before = lambda method: refuse_writes(method.replace("Schema", "Relationships"))
    with spicedb.lock:
        spicedb.data.write_schema(str(spicedb.data.schema).replace("= auditor + administer", "= administer"))
    assert ada.audits() == 403
    recover(spicedb)
    becomes(ada.audits, 200)


def test_a_watch_follows_what_spicedb_says(spicedb, admin):
    eve, right = admin.user("eve"), "pult/namespace:default#admin@pult/human:eve"
    headers, url = {"Authorization": f"Bearer {eve.token}"}, "/control-plane/api/v1/relationships?watch=true"
    admin.done(admin.post("secrets", {"id": "s", "value": "v"}))
    with eve.client.stream("GET", url, headers=headers) as watch:
        lines = watch.iter_lines()
        admin.grant("human:eve", "admin", "namespace:default")
        admin.grant("human:seen", "user", "secret:s")
        assert any("human:seen" in line for line in lines)
        spicedb.change({right: False})
        admin.grant("human:hidden", "user", "secret:s")
        admin.grant("human:eve", "user", "secret:s")
        shown = next(it for it in lines if "human:hidden" in it or "human:eve" in it and "secret:s" in it)
        assert "human:hidden" not in shown


def test_while_the_outbox_lags_nothing_is_given_and_a_removal_counts_at_once(spicedb, tmp_path):
    with using(spicedb, tmp_path, "--verification-timeout", "2s") as admin:
        ada, bob = admin.user("ada"), admin.user("bob")
        right = admin.grant("human:ada", "auditor")
        spicedb.before = refuse_writes

        removal, grant = admin.send("DELETE", right), admin.offer("human:bob", "auditor")
        tier = admin.post("tiers", {"id": "t", "requestsPerMinute": 1, "tokensPerMinute": 1})
        assert (ada.audits(), bob.audits(), spicedb.allows(ADA_AUDITS)) == (403, 403, True)
        token = admin.post("tokens", {"role": "admin"})
        assert token.status_code == 504 and "SpiceDB did not confirm its requester" in token.text
        assert "requester" in unavailable(admin.get(tier.json()["operationLink"]))
        assert ada.get(tier.json()["operationLink"]).status_code == 404
        assert admin.get("operations").json()["items"][0]["id"] == removal.json()["operationId"]
        assert admin.get("tiers/t").json()["phase"] == "creating"
        assert admin.state(removal)["steps"][0]["detail"] == "waiting for SpiceDB"
        becomes(lambda: "failed: 5 updates are in the outbox" in doctor(tmp_path, spicedb.address), True)

        recover(spicedb)
        for accepted in removal, grant, tier:
            admin.done(accepted)
        assert (ada.audits(), bob.audits(), spicedb.allows(ADA_AUDITS)) == (403, 200, False)
        requester = f"pult/operation:{tier.json()['operationId']}#requester"
        written = [it.relationship for write in spicedb.writes for it in write.updates]
        assert requester in {f"pult/operation:{it.resource.object_id}#{it.relation}" for it in written}


def test_an_outage_fails_closed_and_revocations_go_on(spicedb, admin, ada, tmp_path):
    admin.done(admin.post("tiers", {"id": "t", "requestsPerMinute": 99, "tokensPerMinute": 9999}))
    admin.done(admin.post("providers", {"id": "p", "adapter": "echo"}))
    admin.done(admin.post("models", {"id": "m", "gatewayName": "m", "providerId": "p"}))
    key = {"name": "k", "owner": {"type": "human", "id": "bob"}, "tierId": "t", "modelIds": ["m"]}
    keys = [Api(admin.client, admin.post("keys", key | {"id": id}).json()["oneTimeSecret"]) for id in "abc"]
    bob = admin.user("bob")

    spicedb.stop()
    assert unavailable(ada.get("audit")) == "SpiceDB cannot be reached"
    assert doctor(tmp_path, spicedb.address) == "failed: SpiceDB cannot be reached"
    assert admin.post("keys/a:revoke").status_code == 200
    assert bob.post("me/keys/b:revoke").status_code == 200, "he has no relationship to ask about"
    assert [key.get("/v1/models").status_code for key in keys] == [401, 401, 200]
    admin.done(admin.post("offboardings", {"subject": {"type": "human", "id": "bob"}}))
    assert keys[2].get("/v1/models").status_code == 401

    spicedb.start()
    becomes(ada.audits, 200)
    assert doctor(tmp_path, spicedb.address) == ""


def test_silence_and_errors_are_refusals_without_their_text(spicedb, tmp_path):
    def fail(_):
        raise Refusal(Code.INTERNAL, "dial tcp db.internal:5432")

    with using(spicedb, tmp_path, "--spicedb-timeout", "1s") as admin:
        ada, thawed = admin.user("ada"), threading.Event()
        admin.grant("human:ada", "auditor")
        spicedb.before = lambda _: thawed.wait(60)
        assert unavailable(ada.get("audit")) == "SpiceDB did not answer in time"
        thawed.set()
        spicedb.before = fail
        assert unavailable(ada.get("audit")) == "SpiceDB refused the request (Internal)"
        recover(spicedb)
        becomes(ada.audits, 200)
    assert "db.internal" not in (tmp_path / "output.log").read_text()


def test_writes_are_whole_repeatable_and_never_late(spicedb, admin, ada):
    def lose_answer(method):
        if method == "WriteRelationships":
            recover(spicedb)
            raise Refusal(Code.UNAVAILABLE, "the link broke")

    def owners(write):
        updates = [it for it in write.updates if it.relationship.relation == "owner"]
        return {it.relationship.subject.object.object_id: it.operation for it in updates}

    granting = next(it for it in spicedb.writes if "auditor" in str(it))
    spicedb.after = lose_answer
    admin.done(admin.send("DELETE", ada.right))
    with spicedb.lock, pytest.raises(Refusal, match="precondition"):
        spicedb.data.write(granting)

    admin.done(admin.post("agents", {"id": "a", "owner": {"type": "human", "id": "ada"}}))
    admin.done(admin.post("agents/a:transfer-owner", {"owner": {"type": "human", "id": "bob"}}))
    touch, delete = fake_spicedb.Update.OPERATION_TOUCH, fake_spicedb.Update.OPERATION_DELETE
    assert list(filter(None, map(owners, spicedb.writes))) == [{"ada": touch}, {"ada": delete, "bob": touch}]
    assert (admin.server.data.parent / "output.log").read_text().count("SpiceDB decides now") == 1


def test_spicedb_is_brought_in_step_whatever_it_holds(spicedb, tmp_path):
    def converges():
        becomes(lambda: spicedb.tuples(*RIGHTS), wanted)
        becomes(lambda: Api(admin.client, token).audits(), 200)

    wanted = {DEFAULT, ADA_AUDITS}
    with administering(tmp_path) as admin:
        token = admin.user("ada").token
        admin.grant("human:ada", "auditor")
    with using(spicedb, tmp_path, "--spicedb-reconcile-every", "1s") as admin:
        converges()
        # More than a page, and more than a write takes.
        strays = {f"pult/agent:a{number}#invoker@pult/human:eve": True for number in range(1100)}
        spicedb.change(strays | {ADA_AUDITS: False})
        converges()
        right = admin.grant("human:bob", "auditor")
        becomes(lambda: spicedb.tuples("pult/operation"), set())

    with administering(tmp_path) as admin:
        admin.done(admin.send("DELETE", right))
    with using(spicedb, tmp_path) as admin:
        converges()
        with spicedb.lock:
            earlier = deepcopy(spicedb.data.history)
        admin.grant("human:cy", "auditor")
        wanted.add(ADA_AUDITS.replace("ada", "cy"))
        with spicedb.lock:
            spicedb.data.history = earlier
        converges()
        with spicedb.lock:
            spicedb.data = Datastore()
        converges()


def test_a_restore_takes_spicedb_back_with_it(spicedb, tmp_path):
    with using(spicedb, tmp_path / "old") as old:
        ada, bob = old.user("ada"), old.user("bob")
        right = old.grant("human:ada", "auditor")
        old.server.run("backup", tmp_path / "backup")
        old.done(old.send("DELETE", right))
        old.grant("human:bob", "auditor")
    key, data = old.server.data / "master.key", tmp_path / "new/data"
    done = run_pult("restore", "backup", "--data", data, "--master-key", key, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    with (
        serving(data.parent, "--spicedb", spicedb.address, PULT_SPICEDB_KEY=KEY) as new,
        httpx.Client(base_url=new.url) as client,
    ):
        becomes(Api(client, ada.token).audits, 200)
        assert Api(client, bob.token).audits() == 403
    assert spicedb.tuples(*RIGHTS) == {DEFAULT, ADA_AUDITS}


def test_a_shared_spicedb_keeps_what_is_not_this_installations(spicedb, tmp_path):
    theirs = """
        caveat named(name string) { name == "definition pult/agent {" }
        definition user {}
        definition wiki/page { relation reader: user
            permission read = reader }"""
    spicedb.data.write_schema(theirs)
    spicedb.change({"wiki/page:home#reader@user:ada": True})
    assert "warning: its schema lacks" in doctor(tmp_path, spicedb.address)
    assert str(spicedb.data.schema) == str(Schema(theirs)), "the doctor only looks"

    with using(spicedb, tmp_path / "first") as first:
        first.grant("human:ada", "auditor")
    with using(spicedb, tmp_path / "second") as second:
        becomes(lambda: "another installation's" in (tmp_path / "second/output.log").read_text(), True)
        assert "failed: another installation's" in doctor(tmp_path / "second", spicedb.address)
    with using(spicedb, tmp_path / "second", "--spicedb-prefix", "staging") as second:
        second.grant("human:bob", "auditor")

    assert spicedb.tuples(*RIGHTS) == {DEFAULT, ADA_AUDITS}
    assert spicedb.allows("staging/control_plane:main#read_audit@staging/human:bob")
    assert spicedb.allows("wiki/page:home#read@user:ada")
    assert spicedb.data.schema.caveats == Schema(theirs).caveats


def test_tls_and_the_key(tmp_path):
    authority, ca, other, key = trustme.CA(), tmp_path / "ca.pem", tmp_path / "other.pem", tmp_path / "key"
    authority.cert_pem.write_to_path(ca)
    trustme.CA().cert_pem.write_to_path(other)
    key.write_text(KEY + "\n")
    leaf = authority.issue_cert("127.0.0.1")
    with fake_spicedb.serving(
        free_port(), (leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes())
    ) as fake:
        flags = "--spicedb", fake.address, "--spicedb-ca", ca, "--spicedb-key-file", key
        with administering(tmp_path, *flags) as admin:
            admin.grant("human:ada", "auditor")
        assert doctor(tmp_path, fake.address, "--spicedb-ca", ca) == ""
        assert "certificate is not trusted" in doctor(tmp_path, fake.address, "--spicedb-ca", other)
        assert "refuses pult's preshared key" in doctor(
            tmp_path, fake.address, "--spicedb-ca", ca, key="wrong"
        )
        assert "cannot be reached" in doctor(tmp_path, fake.address)

    for flags, complaint in [
        (["--spicedb", fake.address], "needs its preshared key"),
        (["--spicedb-key-file", key], "its address is not"),
        (["--spicedb", f"grpc://{fake.address}", "--spicedb-key-file", key], "must be HOST:PORT"),
        (
            ["--spicedb", f"http://{fake.address}", "--spicedb-key-file", key, "--spicedb-ca", ca],
            "plain text",
        ),
    ]:
        done = run_pult(
            "serve", "--data", tmp_path / "unmade", "--listen", "127.0.0.1:0", *flags, folder=tmp_path
        )
        assert done.returncode != 0 and complaint in done.stderr and fake.address not in done.stderr
    assert not (tmp_path / "unmade").exists()


def test_another_worker_takes_over_from_a_frozen_one(spicedb, postgres, tmp_path):
    def freeze(method):
        if method == "WriteRelationships":
            recover(spicedb)
            os.kill(first.server.pid, signal.SIGSTOP)

    database = "--database", postgres.new_database()
    with using(spicedb, tmp_path / "first", *database) as first:
        ada = first.user("ada")
        url, folder = f"127.0.0.1:{free_port()}", tmp_path / "second"
        folder.mkdir()
        command = [PULT, "serve", "--data", "data", "--listen", url, *database, "--spicedb", spicedb.address]
        command += ["--master-key-file", first.server.data / "master.key"]
        with (
            running(command, folder, lambda: httpx.get(f"http://{url}/readyz"), PULT_SPICEDB_KEY=KEY),
            httpx.Client(base_url=f"http://{url}", timeout=90) as client,
        ):
            second = Api(client, first.token)
            # The first server leads. It stops with a write that SpiceDB has applied, and that it has not noted.
            spicedb.after = freeze
            try:
                second.grant("human:ada", "auditor")
                second.grant("human:bob", "auditor")
            finally:
                os.kill(first.server.pid, signal.SIGCONT)
            assert spicedb.after is not freeze and ada.audits() == 200
            first.grant("human:cy", "auditor")
            auditors = {ADA_AUDITS.replace("ada", name) for name in ["ada", "bob", "cy"]}
            assert spicedb.tuples(*RIGHTS) == auditors | {DEFAULT}


def test_a_server_without_the_flag_turns_it_off_and_strands_nothing(spicedb, postgres, tmp_path):
    database = "--database", postgres.new_database()
    with using(spicedb, tmp_path / "first", *database) as first:
        first.grant("human:ada", "auditor")
        (tmp_path / "second").mkdir()
        with serving(tmp_path / "second", *database, "--master-key-file", first.server.data / "master.key"):

            def has_noticed():
                assert "which turns it off" in (first.server.data.parent / "output.log").read_text()

            eventually(has_noticed)
            first.grant("human:bob", "auditor")
            assert spicedb.tuples(*RIGHTS) == {ADA_AUDITS, DEFAULT}
