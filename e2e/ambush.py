"""A proxy between a run's leader and the server. It stops the leader at each step, for the test to kill it there."""

import contextlib
import json
import queue
import threading
from collections import Counter
from collections.abc import Iterator

import httpx

import stand_in

PASSED_HEADERS = {"authorization", "content-type", "idempotency-key", "if-match"}
Stop = tuple[str, str]


class Ambush:
    """Each leader gets as far as one new stop: a step is `sent`, a step has `ended`, or the run is `finishing`.

    It never hears the answer to that request, and no other step of its own gets through until it is let go.
    Activities reach the gateway through here too, so their calls are counted.
    """

    def __init__(self, server: str, stops: bool) -> None:
        self.url, self.has_stops = "", stops
        self.client = httpx.Client(base_url=server, timeout=120, trust_env=False)
        self.stops: queue.Queue[Stop] = queue.Queue()
        self.passed: set[Stop] = set()
        self.lock = threading.Lock()
        # Of the leader that was stopped last, and of those before it.
        self.stopped_tokens: set[str] = set()
        self.questions: Counter[str] = Counter()
        self.keys: set[str] = set()
        # Calls to the gateway wait for it, so that activities are under way when the server is killed.
        self.gateway_is_open = threading.Event()
        # Held by a call to the gateway, and by whoever restarts the server.
        self.server_is_up = threading.Lock()

    def is_stopped(self, token: str, stop: Stop) -> tuple[bool, bool]:
        """Whether the leader is stopped by now, and whether by this very request."""
        with self.lock:
            if token in self.stopped_tokens or stop in self.passed:
                return token in self.stopped_tokens, False
            self.passed.add(stop)
            self.stopped_tokens.add(token)
            self.stops.put(stop)
            return True, True

    def let_go(self) -> None:
        with self.lock:
            self.stopped_tokens.clear()

    def relay(self, method: str, path: str, headers: dict[str, str], body: bytes) -> httpx.Response | None:
        def forward() -> httpx.Response:
            return self.client.request(method, path, headers=headers, content=body)

        token, route = headers.get("authorization", ""), path.partition("?")[0]
        if route.startswith("/v1/"):
            with self.lock:
                self.questions[json.loads(body)["messages"][0]["content"]] += 1
                self.keys.add(token.removeprefix("Bearer "))
            self.gateway_is_open.wait()
            with self.server_is_up:
                return forward()
        is_step = method == "POST" and route.endswith("/steps")
        if not self.has_stops or not (is_step or route.endswith(":finish")):
            return forward()
        key = json.loads(body)["key"] if is_step else ""
        is_stopped, is_here = self.is_stopped(token, ("sent" if is_step else "finishing", key))
        if is_stopped and not is_here:
            return None
        answer = forward()
        if is_step and answer.is_success and answer.json()["status"] != "running":
            if is_here:
                self.passed.add(("ended", key))
            else:
                is_stopped, _ = self.is_stopped(token, ("ended", key))
        return None if is_stopped else answer


@contextlib.contextmanager
def ambush(server: str, stops: bool = True) -> Iterator[Ambush]:
    state = Ambush(server, stops)

    class Handler(stand_in.Handler):
        def read_body(self) -> bytes:
            if self.headers.get("transfer-encoding") != "chunked":
                return self.body()
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)

        def relay(self) -> None:
            headers = {k.lower(): v for k, v in self.headers.items() if k.lower() in PASSED_HEADERS}
            # Either side may be killed at any moment. Without an answer, the connection is just closed.
            with contextlib.suppress(httpx.TransportError, OSError):
                if answer := state.relay(self.command, self.path, headers, self.read_body()):
                    self.send_response(answer.status_code)
                    self.send_header("content-type", answer.headers.get("content-type", "text/plain"))
                    self.send_header(
                        "content-length", answer.headers.get("content-length", len(answer.content))
                    )
                    self.end_headers()
                    self.wfile.write(answer.content)

        do_GET = do_HEAD = do_POST = relay

    with state.client, stand_in.listening(Handler) as proxy:
        state.url = proxy.url
        try:
            yield state
        finally:
            state.gateway_is_open.set()
