"""Real Chromium on the console. Each visitor checks every page that it is on."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from playwright.sync_api import Browser, ConsoleMessage, Page, Request, expect, sync_playwright

from services import Server, installed

# It runs if it is taken for markup anywhere, and has no space, so that most fields accept it.
MARKUP = "\"'><img/src=x/onerror=console.error(1)></textarea><b/id=injected>"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=installed("browser"), args=OFFLINE)
        yield browser
        browser.close()


@functools.cache
def axe() -> str:
    return (installed("node-env") / "node_modules/axe-core/axe.min.js").read_text()


class Visitor:
    """One person's browser."""

    def __init__(self, page: Page, server: Server) -> None:
        self.page, self.server = page, server
        self.faults: list[str] = []
        self.hosts = [server.url]
        # Chromium logs an error for each answer of 400 or more, even where the page shows it well.
        self.expected_statuses: set[int] = set()
        page.on("console", self._note_message)
        page.on("pageerror", lambda error: self.faults.append(f"{page.url}: {error}"))
        page.on("request", self._note_request)

    def _note_message(self, message: ConsoleMessage) -> None:
        is_expected = any(f"status of {status}" in message.text for status in self.expected_statuses)
        if message.type == "error" and not is_expected:
            self.faults.append(f"{self.page.url}: {message.text}")

    def _note_request(self, request: Request) -> None:
        if not any(request.url.startswith(f"{host}/") for host in self.hosts):
            self.faults.append(f"a request to {request.url}")

    def sign_in(self, token: str | None = None) -> "Visitor":
        self.page.goto(self.server.url)
        self.page.get_by_label("Token").fill(token or (self.server.data / "admin.token").read_text().strip())
        self.press("Sign in with the token")
        expect(self.page.get_by_role("button", name="Sign out", include_hidden=True)).to_be_attached()
        return self

    def open(self, path: str) -> None:
        self.page.goto(self.server.url + path)

    def press(self, name: str) -> None:
        """A button or a link of the page's own content."""
        main = self.page.get_by_role("main")
        button, link = (main.get_by_role(role, name=name, exact=True) for role in ("button", "link"))
        button.or_(link).first.click()

    def sees(self, text: str) -> None:
        expect(self.page.get_by_role("main")).to_contain_text(text)

    def check(self, name: str | None = None) -> None:
        """Fail on injected markup, sideways scrolling or a serious finding of axe-core, in either theme.

        With a name, and a folder in E2E_SCREENSHOTS, it also saves pictures there.
        """
        self.page.wait_for_load_state()
        assert self.page.locator("#injected, img[onerror]").count() == 0, self.page.url
        self.page.evaluate(axe())
        views: list[tuple[Literal["light", "dark"], int]] = [("dark", 1360), ("light", 390), ("light", 1360)]
        for theme, width in views:
            self.page.emulate_media(color_scheme=theme)
            self.page.set_viewport_size({"width": width, "height": 860})
            # The page hears of its new size with the next frame.
            self.page.evaluate(
                "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
            )
            if name and (folder := os.environ.get("E2E_SCREENSHOTS")):
                self.page.screenshot(
                    path=Path(folder) / f"{name}-{theme}-{width}.png", full_page=True, caret="initial"
                )
            overflow = self.page.evaluate("document.documentElement.scrollWidth - innerWidth")
            assert overflow <= 0, f"{self.page.url} is {overflow} px too wide at {width}"
            if (theme, width) != ("light", 1360):
                findings = self._serious_findings()
                assert not findings, f"{self.page.url}, {theme}: {json.dumps(findings, indent=1)}"

    def _serious_findings(self) -> list[Any]:
        report = self.page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")
        return [
            {"rule": found["id"], "nodes": [(it["html"], it["failureSummary"]) for it in found["nodes"][:3]]}
            for found in report["violations"]
            if found["impact"] in ("serious", "critical")
        ]


@contextlib.contextmanager
def visiting(browser: Browser, server: Server) -> Iterator[Visitor]:
    with browser.new_context(viewport={"width": 1360, "height": 860}, reduced_motion="reduce") as context:
        context.set_default_timeout(30_000)
        visitor = Visitor(context.new_page(), server)
        yield visitor
    assert not visitor.faults, visitor.faults
