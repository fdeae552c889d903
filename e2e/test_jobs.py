"""Jobs with the real ansible-playbook and podman, and their page in the console."""

import json
import os
import secrets
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from browser import MARKUP
from services import ENVIRONMENT, PULT, eventually, serving

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
PLAYBOOK = """
- hosts: gpu_worker
  gather_facts: false
  tasks:
    - name: Write the note
      ansible.builtin.copy:
        dest: "{{ note }}"
        content: "{{ inventory_hostname }} {{ pult_machine.settings.motto }}"
"""
MOTTO = "{{ 6 * 7 }}"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    with serving(folder) as server, (folder / "node.log").open("wb") as log:
        machine = {"kind": "Machine", "id": "m1", "role": "gpu-worker", "settings": {"motto": MOTTO}}
        server.run("apply", "-f", "-", stdin=json.dumps(machine))
        token = server.run("token", "create", "--role", "node", "--machine", "m1")
        command = [PULT, "node", "--control-plane", server.url, "--data", folder / "node"]
        variables = ENVIRONMENT | {"PULT_TOKEN": token, "PATH": PATH}
        with subprocess.Popen(command, env=variables, stdout=log, stderr=log) as node:
            try:
                yield server
            finally:
                node.terminate()


def podman(*args):
    return subprocess.run(["podman", *args], capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The arguments for an image with a file of its own, which borrows the host's programs."""
    folder, name = tmp_path_factory.mktemp("image"), f"localhost/pult-e2e-{secrets.token_hex(4)}"
    root = folder / "root"
    for path in "etc", "tmp", "root":
        (root / path).mkdir(parents=True)
    for link in "bin", "lib", "lib64":
        (root / link).symlink_to(f"usr/{link}")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/origin").write_text("the image\n")
    with tarfile.open(folder / "image.tar", "w") as archive:
        archive.add(root, ".")
    podman("import", "--change", f"ENV PATH={PATH}", folder / "image.tar", name)
    options = [f"--volume={path}:{path}:ro" for path in sorted({"/usr", sys.prefix, sys.base_prefix})]
    # By default podman asks for higher limits than a test machine may have.
    options += ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]
    yield ["--image", name, *(f"--container-option={option}" for option in options)]
    podman("rmi", "--force", name)


def run(fleet, *args, stdin=""):
    return fleet.attempt("job", "run", "--machine", "m1", *args, stdin=stdin)


def test_a_playbook_changes_the_machine_and_takes_its_settings_as_data(fleet, tmp_path):
    saved_on_windows = "\ufeff" + PLAYBOOK.replace("\n", "\r\n")
    done = run(fleet, "--playbook", "-", "--var", f"note={tmp_path}/note", stdin=saved_on_windows)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "changed=1" in done.stdout
    assert (tmp_path / "note").read_text() == f"m1 {MOTTO}"


def test_variables_in_json_keep_their_types(fleet):
    playbook = "- {hosts: all, gather_facts: false, tasks: [assert: {that: reboot is false and v == '1'}]}"
    done = run(fleet, "--playbook", "-", "--var", '{"reboot": false}', "--var", "v=1", stdin=playbook)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("playbook", "words"),
    [(PLAYBOOK, "'note' is undefined"), ("- hosts: elsewhere\n", "no play applies to this machine")],
    ids=["task", "hosts"],
)
def test_a_playbook_that_fails_or_does_nothing_is_no_success(fleet, playbook, words):
    done = run(fleet, "--playbook", "-", stdin=playbook)
    assert done.returncode == 1 and words in done.stdout + done.stderr, done.stdout + done.stderr


def test_a_command_runs_in_its_image(fleet, image):
    script = 'cat /etc/origin; echo "$PULT_MACHINE $WORD$PULT_TOKEN $LINES"; exit 5'
    done = run(
        fleet, "--id", "inside", *image, "--env", "WORD=a b", "--env", "LINES=c\nd", "sh", "-c", script
    )
    assert done.stdout.splitlines()[-3:] == ["the image", "m1 a b c", "d"], done.stdout + done.stderr
    assert fleet.json("job", "show", "inside")["state"]["results"][0]["exitCode"] == 5


def test_a_playbook_runs_in_its_image(fleet, image, tmp_path):
    playbook = PLAYBOOK.replace("inventory_hostname", "lookup('file', '/etc/origin')")
    options = [f"--container-option=--volume={tmp_path}:/out", "--var", "note=/out/note"]
    done = run(fleet, *image, *options, "--playbook", "-", stdin=playbook)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "note").read_text() == f"the image {MOTTO}"


def test_a_cancel_removes_the_container(fleet, image):
    def containers():
        return podman("ps", "--all", "--quiet", "--filter", f"ancestor={image[1]}").split()

    def has_started():
        assert "up" in fleet.run("job", "logs", "held").splitlines()

    script = "trap 'echo tidied; exit' TERM; echo up; sleep 60 & wait"
    assert run(fleet, "--id", "held", "--no-wait", *image, "--", "sh", "-c", script).returncode == 0
    eventually(has_started)
    assert len(containers()) == 1
    assert fleet.json("job", "cancel", "held")["state"]["status"] == "cancelled"
    assert containers() == []
    assert "tidied" in fleet.run("job", "logs", "held")


def test_the_console_shows_lines_as_they_come_and_cancels(fleet, visit, tmp_path):
    script = 'echo "$1"; until [ -e "$2" ]; do sleep 0.05; done; echo second | tr s S; sleep 60'
    arguments = ["--timeout", "2m", "--no-wait", "--", "sh", "-c", script, "sh", MARKUP, tmp_path / "go"]
    assert run(fleet, "--id", "watched", *arguments).returncode == 0
    admin = visit(fleet).sign_in()
    admin.open("/console/jobs/watched")
    log = admin.page.get_by_role("list", name="Log")
    expect(log).to_contain_text(MARKUP)
    (tmp_path / "go").touch()
    expect(log).to_contain_text("Second")
    admin.check("job")
    admin.press("Cancel the job")
    expect(admin.page.locator("#status")).to_have_text("Cancelled")


def test_the_console_takes_a_playbook_of_many_lines(fleet, visit):
    admin = visit(fleet).sign_in()
    admin.open("/console/new/jobs")
    admin.page.get_by_role("checkbox", name="m1").check()
    admin.page.locator("[name=playbook]").fill("- hosts: localhost\n  gather_facts: false\n  tasks: [ping: ]")
    admin.page.get_by_role("button", name="Create").click()
    expect(admin.page.locator("#status")).to_have_text("Succeeded")
    admin.sees("ok=1")
