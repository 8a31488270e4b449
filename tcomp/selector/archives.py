"""The files of weights and of examples: NumPy archives of finite numbers and one JSON text, never unpickled."""

import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeVar

import numpy as np

from tcomp.errors import FileFormatError
from tcomp.formats.arrays import Array
from tcomp.io.labels import DAMAGE
from tcomp.io.streams import reading, write_all

VERSION = 1
_LARGEST = 1 << 28  # bytes, unpacked
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, SyntaxError, TokenError, *DAMAGE)
_Content = TypeVar("_Content")


def write(path: Path, kind: str, about: Mapping[str, object], arrays: Mapping[str, Any]) -> None:
    text = json.dumps({"format": f"tcomp selector {kind}", "version": VERSION, **about})
    write_all({path: lambda stream: np.savez_compressed(stream, about=text, **arrays)})


def read(path: Path, kind: str, build: Callable[[dict[str, Any], dict[str, Array]], _Content]) -> _Content:
    with reading(path) as stream:
        try:
            if sum(member.file_size for member in zipfile.ZipFile(stream).infolist()) > _LARGEST:
                raise ValueError("it is too large")
            archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
            about = json.loads(str(archive["about"])) if "about" in archive else {}
            if not isinstance(about, dict) or about.get("format") != f"tcomp selector {kind}":
                raise ValueError(f"it lacks the mark 'tcomp selector {kind}'")
            if about["version"] != VERSION:
                raise FileFormatError(
                    f"{path} has version {about['version']!r}, and this tcomp reads version {VERSION}; "
                    "run tcomp train-selector in a new folder"
                )
            arrays = {name: np.asarray(archive[name]) for name in archive.files if name != "about"}
            for name, array in arrays.items():
                if array.dtype.kind not in "uf" or not np.isfinite(array).all():
                    raise ValueError(f"{name} does not hold finite numbers")
            return build(about, arrays)
        except FileFormatError:
            raise
        except _DAMAGE as error:
            raise FileFormatError(f"{path} is damaged, or holds no {kind} from train-selector ({error})") from None
