"""A shared library from an object file, by the system's C compiler."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tcomp.errors import UnsupportedError
from tcomp.ir.machine import Target


def library_name(name: str, target: Target) -> str:
    return f"lib{name}.{'dylib' if 'darwin' in target.triple else 'so'}"


def shared_library(library: str, code: bytes, target: Target) -> bytes:
    linker = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not (found := shutil.which(linker[0])):
        raise UnsupportedError(
            f"a shared library needs a linker, and there is no {linker[0]} on the PATH; "
            "install a C compiler, name one in CC, or use the object file"
        )
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "kernels.o").write_bytes(code)
        command = [os.path.abspath(found), *linker[1:], "-shared", "-o", library, "kernels.o", "-lm"]
        linked = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace", check=False)
        if linked.returncode or not Path(scratch, library).exists():
            reason = linked.stderr.strip().partition("\n")[0]
            raise UnsupportedError(
                f"{linker[0]} cannot link for {target.triple}; name a compiler that can in CC. {reason}"
            )
        return Path(scratch, library).read_bytes()
