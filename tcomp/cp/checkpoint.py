"""A folder from which a decomposition that was killed can go on.

Each finished model is an ordinary model file, written once. `state.npz` describes the job, lists those models, and
holds the arrays that the method needs for the models still running. It is replaced last, so the folder is always whole.
"""

import json
import time
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tcomp.errors import FileAccessError, FileFormatError, OptionError, TcompError
from tcomp.formats.arrays import Array
from tcomp.formats.model import CPModel
from tcomp.io.archives import write_model
from tcomp.io.files import read
from tcomp.io.streams import StrPath, Writer, as_path, check_writable, reading, write_all

VERSION = 1
_STATE = "state.npz"
_LEAST_INTERVAL = 1.0  # seconds
_WORK_PER_SAVE = 20  # so that saving takes at most a twentieth of the time


def has_state(folder: StrPath) -> bool:
    return (as_path(folder) / _STATE).is_file()


def check_folder(path: StrPath) -> None:
    """Fail now if no checkpoint could be kept here."""
    folder = as_path(path)
    if folder.is_dir() and not has_state(folder) and any(file.suffix != ".part" for file in folder.iterdir()):
        raise FileAccessError(f"the checkpoint {folder} is a folder that holds other files; choose a new one")
    if folder.exists() and not folder.is_dir():
        raise FileAccessError(f"a checkpoint is a folder, but {folder} is a file; choose another name")
    check_writable(folder / _STATE if folder.exists() else folder)


class Checkpoint:
    """`job` is all that decides the result, as JSON. Where it holds None for "seed", the saved seed is taken."""

    def __init__(self, folder: StrPath, job: Mapping[str, Any]) -> None:
        self.folder, self.job = as_path(folder), json.loads(json.dumps(job))
        self.finished: dict[int, CPModel] = {}
        self.running: dict[str, Array] = {}
        self._next_save = 0.0
        check_folder(self.folder)
        if has_state(self.folder):
            self._load()

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, finished: Mapping[int, CPModel], running: Mapping[str, Array]) -> None:
        """`finished` holds all the finished models, by their number in the job."""
        started = time.monotonic()
        if finished and not has_state(self.folder):  # or a kill could leave models that no state explains
            self.save({}, {})
        writers: dict[Path, Writer] = {
            self._model_path(number): partial(write_model, model=model)
            for number, model in finished.items()
            if number not in self.finished
        }
        about = json.dumps({"job": self.job, "finished": sorted(finished), "running": list(running)})
        arrays: dict[str, Any] = {"tcomp_checkpoint": VERSION, "about": about, **running}
        self.folder.mkdir(exist_ok=True)
        write_all(writers | {self.folder / _STATE: lambda stream: np.savez(stream, **arrays)})
        self.finished = dict(finished)
        now = time.monotonic()
        self._next_save = now + max(_LEAST_INTERVAL, _WORK_PER_SAVE * (now - started))

    def damaged(self, cause: object) -> FileFormatError:
        return FileFormatError(f"{self.folder / _STATE} is damaged, or is not a checkpoint ({cause})")

    def _model_path(self, number: int) -> Path:
        return self.folder / f"model-{number:05d}.npz"

    def _load(self) -> None:
        with reading(self.folder / _STATE) as stream:
            try:
                archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
                if (version := int(archive["tcomp_checkpoint"])) != VERSION:
                    raise FileFormatError(
                        f"the checkpoint {self.folder} has version {version}, and this tcomp reads version {VERSION}"
                    )
                about = json.loads(str(archive["about"]))
                self._adopt(dict(about["job"]))
                self.running = {name: archive[name] for name in about["running"]}
                self.finished = {number: read(self._model_path(number)) for number in about["finished"]}
            except TcompError:
                raise
            except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError) as error:
                raise self.damaged(error) from None

    def _adopt(self, saved: dict[str, Any]) -> None:
        if self.job.get("seed") is None:
            self.job["seed"] = saved["seed"]
        for name, value in self.job.items():
            if saved.get(name) != value:
                both = f" ({saved.get(name)} then, {value} now)" if isinstance(value, int | float | str) else ""
                raise OptionError(
                    f"the checkpoint {self.folder} belongs to a run with another {name}{both}; "
                    "repeat that run's settings, or choose a new folder"
                )
