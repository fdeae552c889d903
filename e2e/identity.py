"""A real OpenID provider (`oidc-provider` from npm), and a person who signs in to it."""

import contextlib
import dataclasses
import html
import json
import re
import subprocess
from collections.abc import Iterator
from typing import Any

import httpx

from services import ROOT, free_port, installed

CLIENT_ID = "pult"


@dataclasses.dataclass
class State:
    url: str
    redirect_uri: str
    # The first key signs, and all are published.
    key_ids: list[str] = dataclasses.field(default_factory=lambda: ["first"])
    groups: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    token_seconds: int = 600
    is_up: bool = True


@dataclasses.dataclass
class Provider:
    """Its one client is public, and may use the device flow, and the code flow with PKCE."""

    process: subprocess.Popen[str]
    state: State

    def change(self, **changes: Any) -> None:
        self.state = dataclasses.replace(self.state, **changes)
        assert self.process.stdin and self.process.stdout
        print(json.dumps(dataclasses.asdict(self.state)), file=self.process.stdin, flush=True)
        assert "ready\n" in self.process.stdout, "the provider has exited"

    def settings(self) -> list[str]:
        return ["--oidc-issuer", self.state.url, "--oidc-client-id", CLIENT_ID]

    def sign_in(self, url: str, name: str) -> httpx.Response:
        """Submit each form from url on, and return the last page, or the redirect to the client."""
        with httpx.Client(trust_env=False) as browser:
            page = browser.get(url)
            for _ in range(12):
                if page.next_request and str(page.next_request.url).startswith(f"{self.state.url}/"):
                    page = browser.send(page.next_request)
                elif form := re.search(r"<form([^>]*)>", page.text):
                    action = re.search(r'action="([^"]*)"', form[1])
                    fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
                    target = html.unescape(action[1]) if action else page.url
                    page = browser.post(target, data=fields | {"login": name})
                else:
                    return page
        raise AssertionError(f"the sign-in does not end: {page.text}")


@contextlib.contextmanager
def providing(redirect_uri: str = "http://127.0.0.1/callback", **state: Any) -> Iterator[Provider]:
    packages = str(installed("node-env"))
    command = ["node", str(ROOT / "e2e/provider.mjs"), packages]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            provider = Provider(process, State(f"http://127.0.0.1:{free_port()}", redirect_uri, **state))
            provider.change()
            yield provider
        finally:
            process.kill()
