"""Sessions of the console: how they begin, what guards them, and how they end."""

import re
import subprocess

import httpx
from playwright.sync_api import expect

from browser import MARKUP
from services import ENVIRONMENT, PULT, Server, free_port


def test_a_token_opens_a_session_that_ends_with_it(fresh, visit):
    token = fresh.run("token", "create", "--role", "admin", "--id", "ada", "--subject", f"human:{MARKUP}")
    visitor = visit(fresh)
    visitor.open("/console/tiers?labels=team%3Dsearch")
    visitor.check("sign-in")
    visitor.page.get_by_label("Token").fill("cpt_wrong")
    visitor.page.keyboard.press("Enter")
    visitor.sees("The token is unknown, expired or revoked.")
    visitor.page.get_by_label("Token").fill(token)
    visitor.page.keyboard.press("Enter")
    expect(visitor.page).to_have_url(f"{fresh.url}/console/tiers?labels=team%3Dsearch")
    expect(visitor.page.locator(".who")).to_contain_text(MARKUP)
    visitor.check()

    [cookie] = visitor.page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax") and cookie["value"] != token
    fresh.run("token", "revoke", "ada")
    visitor.open("/")
    expect(visitor.page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_command_needs_its_own_page_and_signing_out_revokes(fresh, visit):
    visitor = visit(fresh).sign_in()
    [cookie] = visitor.page.context.cookies()
    proof = visitor.page.locator("[name=_proof]").first.input_value()
    with httpx.Client(base_url=fresh.url, cookies={cookie["name"]: cookie["value"]}) as forger:
        form = {"_proof": proof, "_nonce": "1"}
        for fields, headers in [
            (form | {"_proof": "guess"}, {}),
            (form, {"sec-fetch-site": "same-site"}),
            (form, {"origin": "http://127.0.0.1:1"}),
        ]:
            assert forger.post("/console/sign-out", data=fields, headers=headers).status_code == 403
        assert forger.get("/control-plane/api/v1/me").status_code == 401, "the API takes no cookie"
        assert "default-src 'none'" in forger.get("/").headers["content-security-policy"]
        elsewhere = {"token": (fresh.data / "admin.token").read_text(), "next": "//example.com/console/"}
        assert httpx.post(f"{fresh.url}/console/sign-in", data=elsewhere).headers["location"] == "/"

        visitor.page.get_by_role("button", name="Sign out").click()
        expect(visitor.page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert forger.get("/").headers["location"] == "/console/sign-in"


def test_the_link_of_the_demo_signs_in_once(tmp_path, visit):
    address = f"127.0.0.1:{free_port()}"
    command = [PULT, "demo", "--data", tmp_path / "data", "--listen", address]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(line.strip() for line in demo.stdout if re.match("http.*/sign-in/link", line))
            first, second = (visit(Server(f"http://{address}", tmp_path / "data", demo.pid)) for _ in "12")
            first.page.goto(link)
            expect(first.page.get_by_role("button", name="Sign out")).to_be_visible()
            second.page.goto(link)
            second.sees("That link has been used")
            first.page.close()
        finally:
            demo.terminate()


def test_the_oldest_of_too_many_sessions_gives_way(fresh):
    form = {"token": (fresh.data / "admin.token").read_text()}
    with httpx.Client(base_url=fresh.url) as client:
        sessions = [client.post("/console/sign-in", data=form).cookies["pult_session"] for _ in range(101)]
        me = [
            client.get("/control-plane/api/v1/me", headers={"authorization": f"Bearer {it}"})
            for it in sessions
        ]
    assert [answer.status_code for answer in me] == [401] + [200] * 100
