"""Crates outside the workspace, made of the code in docs/automation/sdk.md."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from services import ENVIRONMENT, ROOT


def blocks(language: str) -> list[str]:
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs/automation/sdk.md").read_text(), re.DOTALL | re.MULTILINE
    )


@dataclass
class Crate:
    folder: Path
    binary: Path
    # For cargo.
    variables: dict[str, str]


def built(name: str, beside: Path) -> Crate:
    """The page's pipeline of this name."""
    folder = beside / name
    (folder / "src").mkdir(parents=True)
    manifest = blocks("toml")[0].replace("../pult/", f"{ROOT}/").replace("survey", name)
    profile = re.findall(
        r"^\[profile\.dev\b.*\n(?:(?!\[).*\n)*", (ROOT / "Cargo.toml").read_text(), re.MULTILINE
    )
    (folder / "Cargo.toml").write_text("\n".join([manifest, *profile]))
    (folder / "src/main.rs").write_text(next(code for code in blocks("rust") if f'main("{name}"' in code))

    # With the workspace's versions, profile and target folder, cargo reuses what it has built there.
    shutil.copy(ROOT / "Cargo.lock", folder)
    metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT)
    target = json.loads(metadata)["target_directory"]
    variables = {"CARGO_TARGET_DIR": target, "CARGO_NET_OFFLINE": "true"}
    subprocess.run(["cargo", "build"], cwd=folder, env=ENVIRONMENT | variables, check=True)
    return Crate(folder, Path(target) / "debug" / name, variables)
