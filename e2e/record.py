"""Records what later versions are held to. `cargo xtask record` builds pult and runs this."""

import sys
import tempfile
from pathlib import Path

import interface
import stored_data
import stored_sample
from services import ROOT, run_pult


def record_interface() -> None:
    if found := interface.renew(interface.current()):
        sys.exit("\n".join([*found, "The baselines stay as they are, since this would break programs."]))
    print(f"renewed the baselines in {interface.BASELINES.relative_to(ROOT)}")


def record_data() -> None:
    with tempfile.TemporaryDirectory(prefix="pult-") as name:
        folder = Path(name)
        version = run_pult("--version", folder=folder).stdout.split()[1]
        schema = stored_sample.write(folder)["formats"]["schema"]
        archive = stored_data.STORED / f"{version}-schema-{schema}.tar.xz"
        if archive.exists():
            sys.exit(f"{archive.name} exists. Delete it if {version} is unreleased, or raise the version.")
        archive.parent.mkdir(exist_ok=True)
        stored_data.pack(folder, archive)
    print(f"wrote {archive.relative_to(ROOT)}")


if __name__ == "__main__":
    {"interface": record_interface, "data": record_data}[sys.argv[1]]()
