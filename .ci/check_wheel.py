"""Build a wheel from a copy of the project without symbolic links, install it alone, and use it from another folder."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDED_IN = ("codegen", "grammar", "runtime")


def run(*command: object, folder: Path, **variables: str) -> str:
    return subprocess.check_output(list(map(str, command)), cwd=folder, env=os.environ | variables, text=True)


def copy_without_links(target: Path) -> list[str]:
    """As git does where links are not supported: each becomes a small file."""
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", folder=ROOT).splitlines()
    for name in listed:
        source, copy = ROOT / name, target / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            copy.write_text(str(source.readlink()))
        elif source.is_file():
            shutil.copy(source, copy)
    return [name for name in listed if (ROOT / name).is_file()]


def check_contents(wheel: Path, sources: list[str]) -> None:
    wanted = {name for name in sources if name.startswith("tcomp/")} - {f"tcomp/{name}" for name in FOLDED_IN}
    wanted |= {f"tcomp/{name}" for name in sources if name.split("/")[0] in FOLDED_IN}
    found = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    if found != wanted:
        sys.exit(f"the wheel lacks {sorted(wanted - found)} and should not hold {sorted(found - wanted)}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sources = copy_without_links(scratch / "checkout")
        run(sys.executable, "-m", "build", "--outdir", scratch, "checkout", folder=scratch)
        (wheel,) = scratch.glob("*-py3-none-any.whl")
        check_contents(wheel, sources)
        venv.create(scratch / "venv")
        pip = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", "venv/bin/python")
        run(*pip, "install", "--quiet", "--no-compile", "--only-binary", ":all:", wheel, folder=scratch)
        flights = ROOT / "examples/data/flights.tns.gz"
        # No C compiler is on this PATH, and no kernel comes from a cache.
        tcomp = partial(run, "tcomp", folder=scratch, PATH=str(scratch / "venv/bin"), TCOMP_NO_CACHE="1")
        tcomp("compile", "y(i) = A(i,j) * x(j)", "A=9x9:csf", "x=9", "-o", "kernels")
        fit = json.loads(tcomp("cpd", flights, "-r", 4, "-i", 5, "--seed", 0, "--json", "--quiet"))["fit"]
        if not 0 < fit < 1:
            sys.exit(f"the installed wheel gave a fit of {fit}")
        print(f"{wheel.name} is complete, and runs")


if __name__ == "__main__":
    main()
