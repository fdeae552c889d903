"""librdkafka's mock cluster, behind fronts that add what it lacks.

The mock has no TLS or SASL. And its answer to an ApiVersions request of version 3 or later is malformed, in
a way that only librdkafka puts up with, so a front refuses those as an older broker would.
"""

import base64
import contextlib
import ctypes
import hashlib
import hmac
import secrets
import select
import socket
import socketserver
import ssl
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import confluent_kafka

[LIBRARY] = (Path(confluent_kafka.__file__).parent.parent / "confluent_kafka.libs").glob("librdkafka*")
RDKAFKA = ctypes.CDLL(str(LIBRARY))
for function in "rd_kafka_conf_new", "rd_kafka_new", "rd_kafka_mock_cluster_new":
    getattr(RDKAFKA, function).restype = ctypes.c_void_p
RDKAFKA.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
UNSUPPORTED_VERSION, AUTHENTICATION_FAILED = 35, 58


@dataclass
class Guard:
    """Lets in the user `pult` with this password."""

    tls: ssl.SSLContext
    password: str
    mechanisms: set[str] = field(default_factory=set)


@dataclass
class Cluster:
    handle: ctypes.c_void_p
    brokers: list[str] = field(default_factory=list)
    guard: Guard | None = None

    def do(self, what: str, *args: Any) -> int:
        """Call rd_kafka_mock_<what>."""
        encoded = [it.encode() if isinstance(it, str) else it for it in args]
        return int(getattr(RDKAFKA, f"rd_kafka_mock_{what}")(self.handle, *encoded))

    def create(self, topic: str, partitions: int = 1) -> None:
        assert self.do("topic_create", topic, partitions, len(self.brokers)) == 0

    def producer(self, **settings: Any) -> Any:
        named = {name.replace("_", "."): value for name, value in settings.items()}
        return confluent_kafka.Producer({"bootstrap.servers": ",".join(self.brokers), "log_level": 0} | named)

    def send(self, topic: str, *values: Any, settings: dict[str, Any] | None = None, **fields: Any) -> None:
        producer, faults = self.producer(**settings or {}), list[Any]()
        for value in values:
            producer.produce(topic, value, on_delivery=lambda fault, _: faults.append(fault), **fields)
        assert producer.flush(30) == 0 and not any(faults), faults


@contextlib.contextmanager
def started(brokers: int) -> Iterator[Cluster]:
    settings = ctypes.c_void_p(RDKAFKA.rd_kafka_conf_new())
    RDKAFKA.rd_kafka_conf_set(settings, b"log_level", b"0", None, ctypes.c_size_t(0))
    host = ctypes.c_void_p(RDKAFKA.rd_kafka_new(0, settings, None, ctypes.c_size_t(0)))
    handle = ctypes.c_void_p(RDKAFKA.rd_kafka_mock_cluster_new(host, brokers))
    cluster = Cluster(handle)
    with contextlib.ExitStack() as stack:
        stack.callback(RDKAFKA.rd_kafka_destroy, host)
        stack.callback(RDKAFKA.rd_kafka_mock_cluster_destroy, handle)
        for id, broker in enumerate(RDKAFKA.rd_kafka_mock_cluster_bootstraps(handle).decode().split(","), 1):
            front = stack.enter_context(Front(cluster, broker))
            threading.Thread(target=front.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(front.shutdown)
            cluster.do("broker_set_host_port", id, "127.0.0.1", front.server_address[1])
            cluster.brokers.append(f"127.0.0.1:{front.server_address[1]}")
        yield cluster


class Front(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 64

    def __init__(self, cluster: Cluster, broker: str) -> None:
        super().__init__(("127.0.0.1", 0), Visit)
        self.cluster, self.broker = cluster, broker


class Visit(socketserver.BaseRequestHandler):
    server: Front

    def handle(self) -> None:
        guard, self.client = self.server.cluster.guard, self.request
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if guard:
                self.client = stack.enter_context(guard.tls.wrap_socket(self.request, server_side=True))
                self.sign_in(guard)
            self.receive(API_VERSIONS)
            self.answer(struct.pack(">hihhh", UNSUPPORTED_VERSION, 1, API_VERSIONS, 0, 2))
            self.copy()

    def sign_in(self, guard: Guard) -> None:
        mechanism = self.receive(SASL_HANDSHAKE)[2:].decode()
        self.answer(struct.pack(">hih", 0, 1, len(mechanism)) + mechanism.encode())
        password, digest = guard.password.encode(), f"sha{mechanism[-3:]}"
        last_words = self.plain(password) if mechanism == "PLAIN" else self.scram(password, digest)
        if last_words is None:
            self.verdict(b"", AUTHENTICATION_FAILED)
            raise ConnectionError
        self.verdict(last_words)
        guard.mechanisms.add(mechanism)

    def exactly(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self.client.recv(count - len(data))):
                raise ConnectionError
            data += more
        return data

    def receive(self, expected: int) -> bytes:
        frame = self.exactly(int.from_bytes(self.exactly(4)))
        key, _, self.correlation, name_length = struct.unpack_from(">hhih", frame)
        if key != expected:
            raise ConnectionError
        return frame[10 + name_length :]

    def answer(self, body: bytes) -> None:
        self.client.sendall(struct.pack(">ii", len(body) + 4, self.correlation) + body)

    def verdict(self, words: bytes, error: int = 0) -> None:
        self.answer(struct.pack(">hhi", error, -1, len(words)) + words + bytes(8))

    def plain(self, password: bytes) -> bytes | None:
        return b"" if self.receive(SASL_AUTHENTICATE)[4:] == b"\0pult\0" + password else None

    def scram(self, password: bytes, digest: str) -> bytes | None:
        """RFC 5802."""
        hello, salt = self.receive(SASL_AUTHENTICATE)[4:].removeprefix(b"n,,"), secrets.token_bytes(16)
        user, nonce = hello.split(b",")[:2]
        challenge = b"%s%s,s=%s,i=4096" % (nonce, secrets.token_hex(8).encode(), base64.b64encode(salt))
        self.verdict(challenge)
        reply, proof = self.receive(SASL_AUTHENTICATE)[4:].split(b",p=")
        transcript = b",".join([hello, challenge, reply])
        salted = hashlib.pbkdf2_hmac(digest, password, salt, 4096)
        key = hmac.digest(salted, b"Client Key", digest)
        signature = hmac.digest(hashlib.new(digest, key).digest(), transcript, digest)
        if (user, base64.b64decode(proof)) != (
            b"n=pult",
            bytes(a ^ b for a, b in zip(key, signature, strict=True)),
        ):
            return None
        return b"v=" + base64.b64encode(
            hmac.digest(hmac.digest(salted, b"Server Key", digest), transcript, digest)
        )

    def copy(self) -> None:
        host, port = self.server.broker.split(":")
        with socket.create_connection((host, int(port))) as broker:
            other = {self.client: broker, broker: self.client}
            for side in other:
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for side in select.select(list(other), [], [])[0]:
                    if not (data := side.recv(1 << 16)):
                        return
                    other[side].sendall(data)
