"""Servers that run in a thread of the test itself."""

import contextlib
import socketserver
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def reply(
        self, body: bytes | str, content_type: str = "application/json", status: int = 200, **headers: str
    ) -> None:
        content = body.encode() if isinstance(body, str) else body
        self.send_response_only(status)
        for name, value in ({"Content-Type": content_type, "Content-Length": len(content)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_: Any) -> None:
        pass


@contextlib.contextmanager
def listening(handler: type[socketserver.BaseRequestHandler], host: str = "127.0.0.1") -> Iterator[Any]:
    """Gives the server, with its `host` (and port) and its `url`. The handler need not speak HTTP."""
    with ThreadingHTTPServer((host, 0), handler) as server:
        server.host = f"{host}:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.1}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
