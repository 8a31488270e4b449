"""Opening files: compression by suffix, and writes that leave the old file whole if they fail."""

import contextlib
import importlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, cast

from tcomp.errors import FileAccessError, OperandTypeError

StrPath = str | os.PathLike[str]
Stream = IO[bytes]
Writer = Callable[[Stream], None]

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


def as_path(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OperandTypeError(f"expected the path of a file, not {type(path).__name__}")
    return Path(os.path.expanduser(path))


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _COMPRESSORS


def format_suffix(path: Path) -> str:
    """Return the suffix that names the format: ".tns" for "a.tns" and for "a.tns.gz"."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


@contextlib.contextmanager
def _reporting(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (FileAccessError, BrokenPipeError):
        raise
    except OSError as error:
        raise FileAccessError(f"cannot {action} {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Stream]:
    opener = importlib.import_module(_COMPRESSORS.get(path.suffix.lower(), "io")).open
    with _reporting("read", path), opener(path, "rb") as stream:
        yield stream


def check_writable(path: Path) -> None:
    """Raise now the errors that `write_all` would raise later, so that no long run is lost to a mistyped path."""
    with _reporting("write", path):
        if not is_device(path):
            draft = _draft_for(path)
            draft.touch(exist_ok=False)
            draft.unlink()


def write_all(writers: Mapping[Path, Writer]) -> None:
    """Write each file beside its target, and move them into place only when all are on disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, writer in writers.items():
            with _reporting("write", path):
                if is_device(path):
                    with path.open("wb") as stream:
                        _write_through(stream, path, writer)
                    continue
                drafts[path] = _draft_for(path)
                with drafts[path].open("xb") as stream:
                    if path.exists():
                        shutil.copymode(path, drafts[path])
                    _write_through(stream, path, writer)
                    stream.flush()
                    os.fsync(stream.fileno())
        for path, draft in drafts.items():
            with _reporting("write", path):
                draft.replace(os.path.realpath(path))
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def write_text(path: Path, text: str) -> None:
    write_all({path: lambda stream: stream.writelines([text.encode()])})


def is_device(path: Path) -> bool:
    """Return whether the path is a pipe or a device, which is written in place since a rename would destroy it."""
    return path.exists() and not path.is_file() and not path.is_dir()


def _draft_for(path: Path) -> Path:
    if path.is_dir():
        raise FileAccessError(f"cannot write {path}: it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise FileAccessError(f"cannot write {path}: it is read-only")
    target = Path(os.path.realpath(path))  # write through a link, not over it
    return target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.part")


def _write_through(stream: Stream, path: Path, writer: Writer) -> None:
    if not is_compressed(path):
        return writer(stream)
    module = importlib.import_module(_COMPRESSORS[path.suffix.lower()])
    if module.__name__ == "gzip":  # omit the draft's name and the time, so that equal data gives equal bytes
        packed = module.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0)
    else:
        packed = module.open(stream, "wb")
    with packed:
        writer(cast(Stream, packed))
