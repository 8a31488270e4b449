"""An export's folder: which files it has, and how they are checked before any of their code is loaded."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from operator import methodcaller
from pathlib import Path
from typing import Any

from tcomp.errors import FileAccessError, FileFormatError
from tcomp.export import restore
from tcomp.export.build import Built
from tcomp.export.c_header import header, support_header
from tcomp.export.linker import library_files, shared_library
from tcomp.export.schema import Export
from tcomp.io.streams import reading, write_all
from tcomp.plain_data import conform
from tcomp.runtime import llvm

_FORMAT, _VERSIONS = "tcomp export", (1, 2)
_SINCE_VERSION_2 = ("measured", "checks", "extrema")
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Stored:
    export: Export
    plan: str  # as JSON, with a version of its own; running does not need it
    object_code: bytes


def write(folder: Path, built: Built, source: str, library: bool) -> None:
    name, target = built.export.name, restore.target(built.export.target)
    earlier = _earlier_manifest(folder, name)
    text, assembly, code = llvm.all_forms(built.llvm, target)
    files = {
        f"{name}.ll": text.encode(),
        f"{name}.s": assembly.encode(),
        f"{name}.o": code,
        f"tcomp_{name}.h": header(built.export).encode(),  # the prefix keeps one named stdint from hiding <stdint.h>
        "tcomp.h": support_header().encode(),
    }
    if library:
        symbols = [symbol for kernel in built.export.all_kernels for symbol in kernel.phases.values()]
        files |= shared_library(name, code, symbols, target)
    files[_MANIFEST] = _manifest(built, source, files)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileAccessError(f"cannot make the folder {folder}: {error.strerror}") from None
    write_all({folder / file: methodcaller("write", content) for file, content in files.items()})
    for linked in library_files(name, target):
        if linked not in files and f'"{linked}"'.encode() in earlier:  # a stale library would run the old code
            (folder / linked).unlink(missing_ok=True)


def read(folder: Path) -> Stored:
    """Read an export and verify its checksums. Only the manifest and the object file must be present."""
    manifest = _checked_manifest(folder / _MANIFEST)
    try:
        described = {field.name: manifest[field.name] for field in fields(Export) if field.name in manifest}
        export: Export = conform(Export, described, "manifest")
    except ValueError as error:
        raise FileFormatError(f"{folder / _MANIFEST} needs a newer tcomp: {error}") from None
    needed, contents = f"{export.name}.o", {}
    for file, digest in manifest["files"].items():
        if file == needed or (folder / file).exists():
            contents[file] = _content(folder / file)
            if _digest(contents[file]) != digest:
                raise _damaged(folder / file)
    return Stored(export, json.dumps(manifest["plan"]), contents[needed])


def _manifest(built: Built, source: str, files: Mapping[str, bytes]) -> bytes:
    """Write the oldest version that can describe the export, so that as many releases as possible load it."""
    described = asdict(built.export)
    version = 2 if any(described[key] for key in _SINCE_VERSION_2) else 1
    manifest = {
        "format": _FORMAT,
        "version": version,
        **{key: entry for key, entry in described.items() if version == 2 or key not in _SINCE_VERSION_2},
        "source": source,
        "plan": json.loads(built.plan.to_json()),
        "files": {file: _digest(content) for file, content in files.items()},
    }
    return json.dumps({**manifest, "checksum": _checksum(manifest)}, indent=2).encode() + b"\n"


def _checked_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(_content(path))
    except (ValueError, RecursionError):
        raise _damaged(path) from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise FileFormatError(f'{path} is not the manifest of an export: it lacks "format": "{_FORMAT}"')
    if manifest.get("version") not in _VERSIONS:
        raise FileFormatError(
            f"{path} has format version {manifest.get('version')!r}, but this tcomp reads only up to {_VERSIONS[-1]}; "
            "upgrade tcomp, or export the program again"
        )
    if manifest.pop("checksum", None) != _checksum(manifest):
        raise _damaged(path)
    return manifest


def _earlier_manifest(folder: Path, name: str) -> bytes:
    """Return the manifest to be replaced, refusing another export's. It is not parsed, since it may be damaged."""
    path = folder / _MANIFEST
    earlier = _content(path) if path.exists() else b""
    head = earlier.partition(b'"target":')[0]
    if earlier and not (f'"{_FORMAT}"'.encode() in head and f'"name": "{name}"'.encode() in head):
        raise FileAccessError(f"{path} is not from an export named {name}; delete it, or choose another folder")
    return earlier


def _content(path: Path) -> bytes:
    with reading(path) as stream:
        return stream.read()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    return _digest(json.dumps(manifest, sort_keys=True).encode())


def _damaged(path: Path) -> FileFormatError:
    return FileFormatError(f"{path} is damaged or was changed after the export; export the program again")
