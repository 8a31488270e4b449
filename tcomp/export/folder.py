"""An export's folder: which files it has, and how they are checked before any of their code is loaded."""

import hashlib
import json
from pathlib import Path
from typing import Any

from tcomp.errors import FileAccessError, FileFormatError
from tcomp.export import codec
from tcomp.export.build import Built
from tcomp.export.c_header import header, support_header
from tcomp.export.linker import shared_library
from tcomp.export.manifest import describe
from tcomp.export.model import Export
from tcomp.io.streams import Writer, reading, write_all
from tcomp.ir.plan import Plan
from tcomp.runtime import llvm

_FORMAT, _VERSION = "tcomp export", 1
_MANIFEST = "manifest.json"


def write(folder: Path, built: Built, source: str, library: bool) -> None:
    name, target = built.export.name, built.export.target
    text, assembly, code = llvm.all_forms(built.llvm, target)
    files = {
        f"{name}.ll": text.encode(),
        f"{name}.s": assembly.encode(),
        f"{name}.o": code,
        f"{name}.listing": json.dumps(codec.encode(built.export)).encode() + b"\n",
        f"tcomp_{name}.h": header(built).encode(),  # the prefix keeps a program named stdint from hiding <stdint.h>
        "tcomp.h": support_header().encode(),
    }
    if library:
        files |= shared_library(name, code, target)
    manifest = {"format": _FORMAT, "version": _VERSION, "name": name, "source": source, **describe(built)}
    manifest["files"] = {file: _digest(content) for file, content in files.items()}
    files[_MANIFEST] = json.dumps({**manifest, "checksum": _checksum(manifest)}, indent=2).encode() + b"\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileAccessError(f"cannot make the folder {folder}: {error.strerror}") from None
    write_all({folder / file: _writer(content) for file, content in files.items()})


def read(folder: Path) -> tuple[Export, Plan, bytes]:
    """The export, its plan and its object file. Files that only people and C read may be absent, but not changed."""
    manifest = _manifest(folder / _MANIFEST)
    listing, code = (f"{manifest['name']}.{suffix}" for suffix in ("listing", "o"))
    contents = {}
    for file, digest in manifest["files"].items():
        if file in (listing, code) or (folder / file).exists():
            with reading(folder / file) as stream:
                contents[file] = stream.read()
            if _digest(contents[file]) != digest:
                raise _damaged(folder / file)
    return codec.decode(json.loads(contents[listing])), Plan.from_json(json.dumps(manifest["plan"])), contents[code]


def _manifest(path: Path) -> dict[str, Any]:
    with reading(path) as stream:
        try:
            manifest = json.load(stream)
        except (ValueError, RecursionError):
            raise _damaged(path) from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise FileFormatError(f'{path} is not the manifest of an export: it lacks "format": "{_FORMAT}"')
    if manifest.get("version") != _VERSION:
        raise FileFormatError(
            f"{path} has format version {manifest.get('version')!r}, but this tcomp reads only {_VERSION}; "
            "upgrade tcomp, or export the program again"
        )
    if manifest.pop("checksum", None) != _checksum(manifest):
        raise _damaged(path)
    return manifest


def _writer(content: bytes) -> Writer:
    return lambda stream: stream.writelines([content])


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    return _digest(json.dumps(manifest, sort_keys=True).encode())


def _damaged(path: Path) -> FileFormatError:
    return FileFormatError(f"{path} is damaged or was changed after the export; export the program again")
