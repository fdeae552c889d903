"""Signing in through a real OpenID provider."""

import base64
import contextlib
import hashlib
import json
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from identity import CLIENT_ID, Provider, providing
from services import ENVIRONMENT, PULT, ROOT, Server, eventually, run_pult, serving

PLATFORM_ADMINS = """
kind: Relationship
id: platform
resource: control_plane:main
relation: admin
subject: group:platform
"""


@dataclass
class Person:
    name: str
    home: Path

    def variables(self) -> dict[str, str]:
        return {"XDG_CONFIG_HOME": str(self.home / self.name), "XDG_DATA_HOME": str(self.home / self.name)}

    def pult(self, *args: str) -> subprocess.CompletedProcess[str]:
        return run_pult(*args, folder=self.home, **self.variables())

    def log_in(self, server: Server, provider: Provider) -> None:
        command, env = [PULT, "login", server.url], ENVIRONMENT | self.variables()
        with subprocess.Popen(command, cwd=self.home, env=env, stderr=subprocess.PIPE, text=True) as login:
            try:
                first = login.stderr.readline()
                assert first.startswith("Open "), first
                assert "Signed in" in provider.sign_in(first.split()[1], self.name).text
                assert f"as human:{self.name}" in login.communicate(timeout=60)[1]
            finally:
                login.kill()

    def saved(self) -> dict:
        logins = json.loads((self.home / self.name / "pult/logins.json").read_text())
        return logins["servers"][logins["current"]]


@pytest.fixture
def provider():
    with providing(groups={"ada": ["platform"]}) as provider:
        yield provider


@contextlib.contextmanager
def trusting(folder: Path, provider: Provider, *settings: str) -> Iterator[Server]:
    with serving(folder, *provider.settings(), *settings) as server:
        server.run("apply", "-f", "-", stdin=PLATFORM_ADMINS)
        yield server
    assert "eyJ" not in (folder / "output.log").read_text()


def status(server: Server, token: str) -> int:
    headers = {"authorization": f"Bearer {token}"}
    return httpx.get(
        f"{server.url}/control-plane/api/v1/tokens/admin", headers=headers, timeout=30
    ).status_code


def token_by_code_flow(provider: Provider, name: str) -> str:
    verifier, url = "v" * 43, provider.state.url
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    client = {"client_id": CLIENT_ID, "redirect_uri": provider.state.redirect_uri}
    asked = {"response_type": "code", "scope": "openid profile"}
    asked |= {"code_challenge": challenge, "code_challenge_method": "S256"}
    back = provider.sign_in(str(httpx.URL(f"{url}/auth", params=client | asked)), name)
    code = httpx.URL(back.headers["location"]).params["code"]
    grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    return httpx.post(f"{url}/token", data=client | grant).json()["id_token"]


def test_a_group_grants_a_right_through_a_key_rotation_and_an_outage(provider, tmp_path):
    provider.change(is_up=False)
    with trusting(tmp_path, provider, "--oidc-key-refresh", "1s") as server:
        provider.change(is_up=True)
        ada = Person("ada", tmp_path)
        ada.log_in(server, provider)
        for command in [
            ["apply", "-f", ROOT / "examples/platform.yaml"],
            ["agent", "publish", ROOT / "examples/flows/assistant.json", "--id", "a", "--version", "1.0.0"],
            ["agent", "call", "a", "ping 42"],
        ]:
            done = ada.pult(*command)
            assert done.returncode == 0, done.stderr
        assert "ping 42" in done.stdout
        assert status(server, token_by_code_flow(provider, "bob")) in (403, 404)

        old = ada.saved()["token"]
        provider.change(key_ids=["second", "first"])
        assert [status(server, token) for token in (token_by_code_flow(provider, "ada"), old)] == [200, 200]
        provider.change(key_ids=["second"])

        def is_retired():
            assert status(server, old) == 401

        eventually(is_retired)
        assert ada.pult("get", "tokens", "admin").returncode == 0
        assert ada.saved()["token"] != old

        provider.change(is_up=False)
        assert status(server, old) == 503
        assert ada.pult("get", "tokens", "admin").returncode == 0
        provider.change(is_up=True, key_ids=["third"])
        assert status(server, token_by_code_flow(provider, "ada")) == 200
        assert status(server, old) == 401


def test_an_access_token_is_renewed_until_the_logout(provider, tmp_path):
    provider.change(token_seconds=4)
    with trusting(tmp_path, provider, "--oidc-audience", "https://pult.example") as server:
        ada = Person("ada", tmp_path)
        ada.log_in(server, provider)
        first = ada.saved()["token"]
        assert status(server, token_by_code_flow(provider, "ada")) == 401

        def has_expired():
            assert status(server, first) == 401

        eventually(has_expired)
        provider.change(is_up=False, token_seconds=600)
        assert "cannot be renewed right now" in ada.pult("me").stderr
        provider.change(is_up=True)
        # This provider ends a sign-in whose refresh token it sees twice.
        with ThreadPoolExecutor() as pool:
            runs = list(pool.map(lambda _: ada.pult("get", "tokens", "admin"), range(4)))
        assert [run.returncode for run in runs] == [0] * 4, runs

        refresh_token = ada.saved()["renewal"]["refreshToken"]
        assert ada.pult("logout").returncode == 0
        grant = {"client_id": CLIENT_ID, "grant_type": "refresh_token", "refresh_token": refresh_token}
        assert httpx.post(f"{provider.state.url}/token", data=grant).json()["error"] == "invalid_grant"
        assert "found no token" in ada.pult("me", "--url", server.url).stderr
