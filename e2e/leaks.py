"""Finding a secret however it is spelled, and a peer that repeats every secret that it is sent."""

import base64
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

import stand_in


def spellings(secret: bytes) -> set[bytes]:
    found = {secret, secret.hex().encode(), secret.hex().upper().encode()}
    found |= {quote(secret).encode(), quote(secret, safe="").encode(), quote_plus(secret).encode()}
    # As serde and Rust's Debug write bytes.
    found |= {separator.join(map(str, secret)).encode() for separator in (",", ", ")}
    for encode in base64.b64encode, base64.urlsafe_b64encode:
        # Within a longer text it starts at any of three places in a group, and its ends mix with its neighbours.
        found |= {encode(bytes(shift) + secret)[4:-4] for shift in range(3)}
    return found


def search(secrets: dict[str, bytes], places: dict[str, bytes]) -> set[tuple[str, str]]:
    """The names of each secret and each place that holds it."""
    needles = [(name, spelling) for name, secret in secrets.items() for spelling in spellings(secret)]
    return {
        (name, place) for place, content in places.items() for name, needle in needles if needle in content
    }


def files_in(folder: Path, root: Path) -> dict[str, bytes]:
    found = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                found[str(path.relative_to(root))] = path.read_bytes().rstrip(b"\0")
    return found


class Parrot(stand_in.Handler):
    """A provider, a site, a webhook's receiver, an OpenID provider and a collector of traces.

    A request fails in the way that its path or its model names, with an answer that quotes it.
    """

    server: Any

    def do_GET(self) -> None:
        body = self.body()
        if self.path == "/v1/traces":
            self.server.traces.append(body)
            return self.reply("")
        url = self.server.url
        request = f"{url}{self.path} {' '.join(self.headers.values())} {body.decode()}"
        self.server.heard.append(request)
        error = json.dumps({"error": {"message": request, "type": "invalid_request_error"}})
        manner = json.loads(body)["model"] if self.path.endswith("/completions") else self.path.split("/")[-1]
        match manner:
            case "openid-configuration":
                names = "authorization_endpoint", "token_endpoint", "jwks_uri"
                self.reply(json.dumps({"issuer": url} | {name: f"{url}/{name}" for name in names}))
            case "jwks_uri":
                self.reply('{"keys": []}')
            case "token_endpoint":
                self.reply(json.dumps({"error": "invalid_client", "error_description": request}), status=400)
            case "good":
                choice = {
                    "index": 0,
                    "message": {"role": "assistant", "content": "ok"},
                    "finish_reason": "stop",
                }
                self.reply(json.dumps({"id": "1", "model": "good", "choices": [choice]}))
            case "nonsense":
                self.reply(request)
            case "midstream":
                self.reply(f"data: {error}\n\n", "text/event-stream")
            case _:
                self.reply(error, status=int(manner) if manner.isdigit() else 400)

    do_POST = do_GET


@contextlib.contextmanager
def parroting() -> Iterator[Any]:
    with stand_in.listening(Parrot) as server:
        server.heard, server.traces = [], []
        yield server
