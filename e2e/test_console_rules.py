"""A rule's and a source's pages in the console."""

import json

import httpx
from playwright.sync_api import expect

from browser import MARKUP

RULES = """
{kind: Secret, id: hook, value: a-secret}
---
{kind: EventSource, id: hook, type: webhook, secretId: hook}
---
kind: Rule
id: note
sourceId: hook
condition: event.text != ''
action: {method: PATCH, path: /secrets/hook, body: {description: "{{ event.text }}"}}
"""


def test_a_rule_is_watched_tried_and_switched_off(fresh, visit):
    fresh.run("apply", "-f", "-", stdin=RULES)
    visitor = visit(fresh).sign_in()
    visitor.open("/console/rules/note")
    visitor.sees("No event has matched yet")

    url = f"{fresh.url}/control-plane/api/v1/event-sources/hook/events"
    assert (
        httpx.post(url, json={"text": MARKUP}, headers={"authorization": "Bearer a-secret"}).status_code
        == 202
    )
    expect(visitor.page.locator("#firings")).to_contain_text("succeeded", ignore_case=True)
    visitor.check("rule")

    visitor.page.get_by_label("Sample event").fill("{")
    visitor.press("Try the rule")
    visitor.sees("not JSON")
    visitor.page.get_by_label("Sample event").fill(json.dumps({"text": "two\nlines"}))
    visitor.press("Try the rule")
    visitor.sees("It would be refused: description: must be one line")
    visitor.check("rule-trial")

    visitor.open("/console/rules/note")
    visitor.press("Switch off")
    expect(visitor.page.get_by_role("button", name="Switch on")).to_be_visible()
    assert json.loads(fresh.run("get", "rules", "note", "-o", "json"))["enabled"] is False

    visitor.open("/console/event-sources/hook")
    expect(visitor.page.locator("#events")).to_contain_text(json.dumps(MARKUP))
    visitor.check("event-source")
