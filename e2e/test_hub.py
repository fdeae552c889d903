"""The content hub with the real Ansible, S3 and browser. test_services.py has a chart from it."""

import json
import subprocess
from pathlib import Path

from playwright.sync_api import expect

from browser import MARKUP
from services import ENVIRONMENT
from test_jobs import PATH, fleet, run  # noqa: F401

GALAXY = {
    "namespace": "acme",
    "name": "tools",
    "version": "1.2.0",
    "readme": "README.md",
    "authors": ["Acme"],
}
FILTER = """
class FilterModule:
    def filters(self):
        return {"shout": str.upper}
"""
TASKS = "- copy: {dest: '{{ note }}', content: '{{ inventory_hostname | acme.tools.shout }}'}"


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_a_job_takes_its_project_and_a_collection_from_the_hub(fleet, tmp_path):  # noqa: F811
    files = {"galaxy.yml": json.dumps(GALAXY), "README.md": "Tools", "plugins/filter/shout.py": FILTER}
    build = [
        "ansible-galaxy",
        "collection",
        "build",
        write(tmp_path / "tools", files),
        "--output-path",
        tmp_path,
    ]
    subprocess.run(
        build, env=ENVIRONMENT | {"PATH": PATH}, input="", capture_output=True, text=True, check=True
    )
    pushed = fleet.json("artifact", "push", tmp_path / "acme-tools-1.2.0.tar.gz")
    assert (pushed["name"], pushed["version"], pushed["type"]) == ("acme-tools", "1.2.0", "collection")
    site = "- {hosts: all, gather_facts: false, roles: [note]}"
    fleet.run(
        "artifact", "push", write(tmp_path / "site", {"site.yml": site, "roles/note/tasks/main.yml": TASKS})
    )

    arguments = "--playbook", "hub://site", "--var", f"note={tmp_path}/note"
    done = run(fleet, *arguments, "--collection", "acme-tools@1.2.0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "note").read_text() == "M1"
    done = run(fleet, *arguments, "--playbook-file", "other.yml")
    assert done.returncode == 1 and "the project has no other.yml" in done.stderr, done.stderr

    single = "\ufeff- hosts: all\r\n  gather_facts: false\r\n  tasks: [debug: {msg: 'sum {{ 20 + 22 }}'}]\r\n"
    fleet.run("artifact", "push", write(tmp_path, {"single.yml": single}) / "single.yml")
    assert "sum 42" in run(fleet, "--playbook", "hub://single@1").stdout


def test_the_console_lists_versions_and_downloads_a_page_without_showing_it(fleet, visit):  # noqa: F811
    for content in MARKUP, "second":
        fleet.run(
            "artifact", "push", "-", "score", "--type", "report", "--description", MARKUP, stdin=content
        )
    admin = visit(fleet).sign_in()
    admin.open("/console/artifacts/score-2")
    admin.check("artifact")
    admin.page.get_by_role("link", name="1", exact=True).click()
    expect(admin.page.get_by_role("heading", level=1)).to_contain_text("score-1")
    with admin.page.expect_download() as download:
        admin.page.get_by_role("link", name="Download score").click()
    assert Path(download.value.path()).read_text() == MARKUP
