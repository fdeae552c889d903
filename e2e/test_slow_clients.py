"""Clients that dawdle, stop reading, or take every descriptor. Others are served, and nothing is held for good."""

import contextlib
import os
import resource
import select
import socket
import ssl
import time
from pathlib import Path

import pytest

from hardship import API, Clock, connect, cpu_seconds, pid, site_in
from services import eventually, free_port

LISTENING = "0A"


@pytest.fixture
def site(tmp_path):
    with site_in(tmp_path) as site:
        yield site


@pytest.fixture
def hold():
    """Sends these bytes to a URL's port, and leaves the connection open."""
    with contextlib.ExitStack() as connections:

        def hold(url, text="", tls=None):
            connection = connect(url)
            connection = connections.enter_context(tls.wrap_socket(connection) if tls else connection)
            connection.sendall(text.encode())
            return connection

        yield hold


def descriptors(member):
    found = []
    for link in Path(f"/proc/{pid(member)}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(os.readlink(link))
    return found


def listeners(member):
    own, rows = descriptors(member), map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    ports = [row[1][-4:] for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in own]
    return [f"http://127.0.0.1:{int(port, 16)}" for port in ports]


def head(request, **headers):
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    return f"{request} HTTP/1.1\r\nhost: pult\r\n{''.join(lines)}\r\n"


def has_ended(connection, seconds):
    connection.settimeout(seconds)
    try:
        while connection.recv(65536):
            pass
    except TimeoutError:
        return False
    except OSError:
        pass
    return True


def test_every_listener_drops_a_slow_head_and_every_route_a_slow_body(site, hold, tmp_path):
    clock = Clock(tmp_path / "clock", is_monotonic=True)
    model_api, mesh, hop = (f"127.0.0.1:{free_port()}" for _ in range(3))
    server = site.serve("--model-listen", model_api, "--mesh-listen", mesh, **clock.variables)
    site.publish()
    source = {"kind": "EventSource", "id": "hook", "type": "webhook", "secretId": "hook"}
    site.apply({"kind": "Secret", "id": "hook", "value": "a-long-enough-secret"}, source)
    secret = site.key("app", agentIds=["assistant"])
    gateway, registry = (site.replica(role, **clock.variables) for role in ("gateway", "registry"))
    node = site.node("--mesh-listen", hop, **clock.variables)
    session = site.http.post(f"{server.url}/console/sign-in", data={"token": site.token}).cookies[
        "pult_session"
    ]
    tls, files = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), server.folder / "data/ssl"
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.load_cert_chain(files / "machine.cert", files / "machine.key")

    def slow_body(url, path, credential="", tls=None, **headers):
        headers = {"content_type": "application/json", "idempotency_key": "a-slow-request-0001"} | headers
        text = head(f"POST {path}", authorization=f"Bearer {credential}", content_length=100, **headers)
        slow[f"a body for {url}{path}"] = hold(url, text + "{", tls)

    slow, urls = {}, [url for member in (server, gateway, registry, node) for url in listeners(member)]
    assert len(urls) == 7
    for path in "/tiers", "/sources", "/blobs":
        slow_body(server.url, API + path, site.token)
    slow_body(server.url, f"{API}/event-sources/hook/events", "a-long-enough-secret")
    slow_body(server.url, "/console/sign-in")
    slow_body(server.url, "/console/sign-out", cookie=f"pult_session={session}")
    form = {"cookie": f"pult_session={session}", "content_type": "multipart/form-data; boundary=b"}
    slow_body(server.url, "/console/publish", **form)
    slow_body(model_api, "/model/machine/", tls=tls)
    for member in server, gateway:
        slow_body(member.url, "/v1/chat/completions", secret)
    for member in server, registry:
        slow_body(member.url, "/agent-registry/agents/assistant", secret)
    slow |= {f"half a head for {url}": hold(url, "G") for url in (server.url, gateway.url, registry.url)}
    slow["silence within TLS"] = hold(model_api, tls=tls)
    slow |= {f"silence for {url}": hold(url) for url in urls}

    assert site.chat(server, secret).status_code == site.chat(gateway, secret).status_code == 200
    assert [name for name, it in slow.items() if name.startswith("a body") and has_ended(it, 0.001)] == []
    # The longest wait is five minutes. One that began after the first jump is ended by the second.
    for offset in 305, 610:
        clock.set(offset)
        for url in urls:
            # A process looks at its timers when something wakes it.
            connect(url).close()
        slow = {name: it for name, it in slow.items() if not has_ended(it, 1)}
    assert list(slow) == []
    site.expect_chat(gateway, secret, 200)


def test_readers_that_stall_hold_up_nobody(site, hold):
    server = site.serve()
    secret, admin = site.key("app"), {"authorization": f"Bearer {site.token}"}
    # More than the kernel's buffers hold, and it does not compress.
    digest = site.do("POST", "/blobs", content=os.urandom(12 << 20))["digest"]
    for number in range(12):
        noise = {"template": os.urandom(125_000).hex(), "settings": {"a": os.urandom(125_000).hex()}}
        site.do("POST", "/config-rules", {"path": f"/etc/{number}"} | noise)
    words = '{"model": "chat", "stream": true, "messages": [{"role": "user", "content": "%s"}]}' % (
        "w " * 50_000
    )
    stream = (
        head("POST /v1/chat/completions", authorization=f"Bearer {secret}", content_length=len(words)) + words
    )
    paths = ["/backups:download", f"/blobs/{digest}", "/config-rules?watch=true", "/audit?format=csv"]

    stalled = [hold(server.url, head(f"GET {API}{path}", **admin)) for path in paths * 3]
    stalled.append(hold(server.url, stream))

    def have_begun():
        assert len(select.select(stalled, [], [], 0)[0]) == len(stalled)

    eventually(have_begun)
    assert {it.recv(12, socket.MSG_PEEK) for it in stalled} == {b"HTTP/1.1 200"}
    site.do("POST", "/keys/app:revoke")
    assert site.chat(server, secret).status_code == 401
    for path in "/usage", "/activity", "/audit", "/audit:verify", "/health":
        site.get(path)
    for connection in stalled:
        connection.close()
    assert site.call("GET", "/backups:download").status_code == 200


@pytest.mark.parametrize("role", ["server", "gateway", "node"])
def test_a_crowd_of_connections_leaves_a_process_able_to_work(site, hold, role):
    limits, hop = ("--nofile=64:256",), f"127.0.0.1:{free_port()}"
    member = site.serve(limits=limits if role == "server" else ())
    secret, doomed = site.key("app"), site.key("doomed")
    if role == "gateway":
        member = site.replica("gateway", limits=limits)
    elif role == "node":
        member = site.node("--mesh-listen", hop, limits=limits)
    assert "256 256" in " ".join(Path(f"/proc/{pid(member)}/limits").read_text().split()), (
        "it raises its soft limit"
    )
    gateway = site.server if role == "node" else member
    assert site.chat(gateway, secret).status_code == 200
    at_rest = len(descriptors(member))

    crowd = [hold(member.url or hop) for _ in range(300)]

    def is_crowded():
        assert len(descriptors(member)) > at_rest + 25

    eventually(is_crowded)
    began, used = time.monotonic(), cpu_seconds(member)
    if role == "node":
        site.job("job", "true")
        assert site.result("job")["status"] == "succeeded"
    else:
        assert hold(member.url, head("GET /readyz")).recv(12) == b"HTTP/1.1 200", "a newcomer gets in"
        assert has_ended(crowd[0], 5)
    site.do("POST", "/keys/doomed:revoke")
    assert [site.chat(gateway, it).status_code for it in (secret, doomed)] == [200, 401]
    site.requests_of("app", 2)
    assert not has_ended(crowd[-1], 0.5)
    assert cpu_seconds(member) - used < (time.monotonic() - began) * 0.7, "it spins"
    assert "Too many open files" not in member.log()

    for connection in crowd:
        connection.close()

    def has_recovered():
        assert len(descriptors(member)) < at_rest + 25

    eventually(has_recovered)
    assert hold(gateway.url, head("GET /readyz")).recv(12) == b"HTTP/1.1 200"


def test_a_server_that_has_no_descriptor_left_recovers(site, hold):
    server = site.serve()
    secret = site.key("app")
    usual = resource.prlimit(pid(server), resource.RLIMIT_NOFILE)
    resource.prlimit(pid(server), resource.RLIMIT_NOFILE, (3, usual[1]))
    waiting = hold(server.url, head("GET /readyz"))
    site.expect_log(server, "cannot accept a connection")
    began, used = time.monotonic(), cpu_seconds(server)
    assert site.chat(server, secret).status_code == 200
    assert not select.select([waiting], [], [], 1)[0]
    assert cpu_seconds(server) - used < (time.monotonic() - began) * 0.7, "it spins"
    assert server.log().count("cannot accept a connection") == 1

    resource.prlimit(pid(server), resource.RLIMIT_NOFILE, usual)
    assert waiting.recv(12) == b"HTTP/1.1 200"
    site.do("POST", "/keys/app:revoke")
    site.requests_of("app", 1)
