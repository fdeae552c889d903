"""docs/tutorial.md, typed into one shell, with the real model. Each result that it shows must be the one."""

import os
import re
import subprocess

import pytest

from services import ENVIRONMENT, PULT, ROOT, free_port

# A block of commands, and the block right after it that shows what they print.
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
END_OF_STEP = "\n--- end of step ---\n"


def shows(shown, printed):
    """`…` stands for any part of a line, and by itself for any lines. Columns may be of any width."""

    def lines(text):
        return [" ".join(line.split()) for line in text.strip().splitlines()]

    patterns = [
        r"(.*\n)*" if line == "…" else ".+".join(map(re.escape, line.split("…"))) + "\n"
        for line in lines(shown)
    ]
    return re.fullmatch("".join(patterns), "".join(f"{line}\n" for line in lines(printed))) is not None


@pytest.mark.parametrize("printed", ["a 1\nb", "a 1\nb\nc\nd", "a\nc", "x\na 1\nc", ""])
def test_another_result_does_not_pass_for_the_shown_one(printed):
    assert shows("a …\n…\nc", "a   1\nb\nc\n") and not shows("a …\n…\nc", printed)


def test_the_first_day(upstream, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    page = (ROOT / "docs/tutorial.md").read_text().replace("127.0.0.1:7400", address)
    (settings, _), *steps = STEP.findall(page)
    assert page.count("```") == 2 * (1 + len(steps) + sum(bool(shown) for _, shown in steps))
    own = {
        "MODEL_URL": f"{upstream.url}/v1",
        "MODEL_NAME": "smol",
        "MODEL_KEY": upstream.key,
        "EXAMPLES": str(ROOT / "examples"),
    }
    assert re.findall(r"^export (\w+)=", settings, re.MULTILINE) == list(own)

    script = "trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT\nset -u -o pipefail\ntrap exit ERR\n"
    for commands, _ in steps:
        script += commands
        if "pult serve" in commands:
            # A reader is slower than the server's start.
            script += f"until curl -fs -o /dev/null {address}/readyz; do kill -0 $SERVER; sleep 0.1; done\n"
        script += f"printf -- '{END_OF_STEP}'\n"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pult").symlink_to(PULT)
    here = {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "XDG_CONFIG_HOME": str(tmp_path),
        "PULT_LISTEN": address,
    }
    done = subprocess.run(
        # The script ends by itself at SIGTERM, and so takes its servers along.
        ["timeout", "180", "bash", "-c", script],
        cwd=tmp_path,
        env=ENVIRONMENT | own | here,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )

    *results, rest = done.stdout.split(END_OF_STEP)
    for (commands, shown), printed in zip(steps, results, strict=False):
        assert shows(shown, printed), f"{commands}\nprinted:\n{printed}\nbut the page shows:\n{shown}"
    assert len(results) == len(steps), f"{steps[len(results)][0]}\nfailed:\n{rest}"
    assert not (tmp_path / "first-day").exists()
