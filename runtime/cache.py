"""Machine code and plans kept on disk between processes. A cache that cannot be read or written only costs time.

An entry is a checksum and its content, named by a hash of all that the content depends on. There are no locks: entries
appear by renaming, and whichever of two racing processes wins has written a valid one.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal
from weakref import WeakValueDictionary

from tcomp.ir.machine import Target
from tcomp.processes.helpers import Deferred
from tcomp.runtime import llvm

Kind = Literal["kernel", "plan"]
KINDS: tuple[Kind, ...] = "kernel", "plan"
_SUFFIX = ".tcomp-"  # Only files that end in this and a kind are ever deleted, wherever the cache is put.
_CHECKSUM_BYTES = 32
_BLOCK = 4096  # sizes are rounded up to whole disk blocks
# Each of 256 subfolders is trimmed by itself, so that a write never has to list the whole cache.
_SUBFOLDER_BYTES = 512 << 10
LIMIT = 256 * _SUBFOLDER_BYTES
_in_use = WeakValueDictionary[tuple[str, Target], Deferred[llvm.LoadedCode]]()


def is_on() -> bool:
    return os.environ.get("TCOMP_NO_CACHE", "") in ("", "0")


def folder() -> Path:
    import platformdirs

    return Path(os.path.expanduser(os.environ.get("TCOMP_CACHE_DIR") or platformdirs.user_cache_dir("tcomp", False)))


def object_code(text: str, target: Target) -> bytes:
    """As `llvm.object_code`, from the cache if it is there."""
    key = f"{llvm.IDENTITY} {target}\n{text}"
    if (code := load("kernel", key)) is None:
        store("kernel", key, code := llvm.object_code(text, target))
    return code


def loaded(text: str, target: Target) -> Deferred[llvm.LoadedCode]:
    """Start to compile and load a module on a helper thread, unless the same text is already in use."""
    if (code := _in_use.get((text, target))) is None:
        code = _in_use[text, target] = Deferred(lambda: llvm.LoadedCode(object_code(text, target), target))
    return code


def load(kind: Kind, key: str) -> bytes | None:
    return _read(_path(kind, key)) if is_on() else None


def store(kind: Kind, key: str, content: bytes) -> None:
    if is_on():
        with suppress(OSError):
            _write(_path(kind, key), content)


def entries(*kinds: Kind) -> dict[Path, int]:
    """Map the path of each entry of these kinds, by default all, to the bytes that it takes on disk."""
    return _oldest_first(folder(), "??/*", kinds or KINDS)


def clear() -> None:
    for path in entries():
        path.unlink(missing_ok=True)


def _path(kind: Kind, key: str) -> Path:
    name = hashlib.sha256(f"tcomp {kind} 1 {key}".encode()).hexdigest()
    return folder() / name[:2] / f"{name}{_SUFFIX}{kind}"


def _checksum(path: Path, content: bytes) -> bytes:
    """The checksum covers the file's name too, so that an entry copied to another name is rejected."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, content):
        return None
    with suppress(OSError):
        os.utime(path)  # trimming deletes the least recently used entries first
    return content


def _write(path: Path, content: bytes) -> None:
    path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.mkdir(0o700, exist_ok=True)
    # A draft has the suffix too, so that one left by a killed process is trimmed in its turn.
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix="draft-", suffix=path.suffix, delete=False) as draft:
        draft.write(_checksum(path, content) + content)
    os.replace(draft.name, path)
    neighbours = _oldest_first(path.parent, "*", KINDS)
    excess = sum(neighbours.values()) - _SUBFOLDER_BYTES
    for old, size in neighbours.items():
        if excess > 0:
            old.unlink(missing_ok=True)
            excess -= size


def _oldest_first(root: Path, stem: str, kinds: tuple[Kind, ...]) -> dict[Path, int]:
    found = {}
    for path in (path for kind in kinds for path in root.glob(f"{stem}{_SUFFIX}{kind}")):
        with suppress(FileNotFoundError):  # another process has just trimmed it
            found[path] = path.stat()
    ordered = sorted(found, key=lambda path: found[path].st_mtime_ns)
    return {path: (found[path].st_size // _BLOCK + 1) * _BLOCK for path in ordered}
