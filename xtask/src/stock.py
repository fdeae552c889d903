"""Writes the table of stock components. Wheels are read as zip files, and nothing in them is run.

Usage: stock.py CATALOG TABLE CACHE
"""

import hashlib
import json
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

Version = tuple[int, ...]

INDEX = "lfx/_assets/component_index.json"
STARTERS = re.compile(r"langflow/initial_setup/starter_projects/[^/]+\.json")
# Before 1.0, a package's 0.N belongs to Langflow 1.(N + this).
PACKAGES = {"lfx": 5, "langflow-base": 0}
# The first whose lfx lists its components.
FIRST_RELEASE = (1, 7)
ALIASES = {"Prompt": "Prompt Template", "parser": "ParserComponent", "URL": "URLComponent"}
HEADER = """\
# Written by `cargo xtask stock`: the SHA-256 of each stock component's code, and the Langflow releases that have it.
# hash\tfirst\tlast\tcomponent
"""


def pip(*arguments: str | Path) -> str:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"pip {arguments[0]} failed:\n{done.stderr}")
    return done.stdout


def wheels(package: str, cache: Path) -> Iterator[tuple[Version, zipfile.ZipFile]]:
    """Each wheel of the package with its Langflow release, newest first."""
    listed = pip("index", "versions", "--ignore-requires-python", package).partition("Available versions:")[2]
    for version in listed.splitlines()[0].replace(",", " ").split():
        if not re.fullmatch(r"\d+\.\d+\.\d+", version):
            continue
        numbers = tuple(map(int, version.split(".")))
        release = numbers if numbers[0] > 0 else (1, numbers[1] + PACKAGES[package])
        if release < FIRST_RELEASE:
            continue
        wheel = cache / f"{package.replace('-', '_')}-{version}-py3-none-any.whl"
        if not zipfile.is_zipfile(wheel):
            print(f"Downloading {wheel.name}", file=sys.stderr)
            # A source package would be built, which runs its code.
            only_wheel = "--no-deps", "--only-binary", ":all:", "--ignore-requires-python"
            pip("download", *only_wheel, "--dest", cache, f"{package}=={version}")
        with zipfile.ZipFile(wheel) as archive:
            yield release, archive


def components(wheel: zipfile.ZipFile) -> Iterator[tuple[str, str]]:
    """The name and code of each component in an index or a starter flow."""
    for name in wheel.namelist():
        if name == INDEX:
            for _, members in json.loads(wheel.read(name))["entries"]:
                yield from ((key, it["template"]["code"]["value"]) for key, it in members.items())
        elif STARTERS.fullmatch(name):
            for node in json.loads(wheel.read(name))["data"]["nodes"]:
                kind, body = node["data"].get("type"), node["data"]["node"]
                if "code" in body.get("template", {}) and not body.get("edited"):
                    yield ALIASES.get(kind, kind), body["template"]["code"]["value"]


def main(catalog: Path, table: Path, cache: Path) -> None:
    classes = dict(line.split("\t") for line in catalog.read_text().splitlines() if line[0] != "#")
    allowed = {name for name, kind in classes.items() if kind.startswith(("lfx", "native"))}
    releases: dict[tuple[str, str], list[Version]] = {}
    newest: set[str] = set()
    for package in PACKAGES:
        for release, wheel in wheels(package, cache):
            found = list(components(wheel))
            is_newest = not newest
            newest = newest or {name for name, _ in found}
            # Older code matters only where a flow may use it.
            for name, code in found:
                if is_newest or name in allowed:
                    digest = hashlib.sha256(code.encode()).hexdigest()
                    releases.setdefault((name, digest), []).append(release)

    rows = sorted((name, min(seen), max(seen), digest) for (name, digest), seen in releases.items())
    lines = [
        "\t".join([digest, ".".join(map(str, first)), ".".join(map(str, last)), name])
        for name, first, last, digest in rows
    ]
    table.write_text(HEADER + "\n".join(lines) + "\n")
    print(f"{len(rows)} hashes of {len({row[0] for row in rows})} components", file=sys.stderr)
    for name in sorted(newest - classes.keys()):
        print(f"{name} is refused until it is classified in {catalog.name}", file=sys.stderr)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
