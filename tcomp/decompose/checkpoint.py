"""A folder from which a decomposition that was killed can go on, on any number of processes.

Each finished model is an ordinary model file, written once. `state.npz` describes the job, lists those models, and
holds the method's arrays for the models still running. It is replaced last, so the folder is always consistent.
Only the leading process writes to the folder, and only while it holds the lock.
"""

import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tcomp.decompose.data.fingerprints import fingerprints
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.decompose.job import FIRST_DEFAULTS, Job
from tcomp.errors import FileAccessError, FileFormatError, OptionError, TcompError
from tcomp.io.codecs.archives import read_model
from tcomp.io.codecs.npz import DAMAGE, Archive, Stacked, opened, write_arrays
from tcomp.io.files import write
from tcomp.io.request import Request
from tcomp.io.streams import StrPath, as_path, check_writable, write_all
from tcomp.models.fitted import Fitted
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.tensor.arrays import Array

VERSION = 3
_PLAIN_VERSION = 2  # It is still written for a run on sparse data with no automatic setting and no acceleration.
_STATE, _LOCK = "state.npz", ".lock"
_DRAFT = re.compile(r"\.?(state|model-\d+)\.npz.*\.part")  # A run that is killed while it writes leaves one.
_LEAST_INTERVAL = 1.0  # seconds
_WORK_PER_SAVE = 20  # so that saving takes at most a twentieth of the time


class ByRow(NamedTuple):
    """Marks an array that holds this process's owned rows, mode after mode. The file gets all processes' rows."""

    array: Array


State = Mapping[str, Array | ByRow]


class SavedState:
    """The arrays that a method saved. Reading is collective."""

    def __init__(self, archive: Archive, ownership: RowOwnership) -> None:
        self.array, self._archive, self._ownership = archive.whole, archive, ownership

    def rows(self, name: str) -> Array:
        """Return this process's rows of an array saved as `ByRow`, however many processes saved it."""
        shape, rows = self._ownership.shape, self._ownership.distribution.rows

        def own_rows(count: int) -> Array:
            if count != sum(shape):
                raise ValueError(f"{name} has {count} rows")
            return np.concatenate([first + own for first, own in zip(accumulate((0, *shape)), rows, strict=False)])

        return self._archive.rows(name, own_rows)


def has_state(folder: StrPath) -> bool:
    return (as_path(folder) / _STATE).is_file()


def settled_defaults(folder: StrPath | None, group: ProcessGroup) -> Mapping[str, object]:
    """Return what the run in a folder took for settings that are not given, so that it goes on as the run that it was.

    Any damage is reported later, when the checkpoint is opened.
    """
    settled: Mapping[str, object] = {}
    if folder is not None and group.leads and has_state(folder):
        with suppress(TcompError, LookupError, *DAMAGE), opened(as_path(folder) / _STATE, ALONE) as archive:
            is_plain, about = (
                archive.whole("tcomp_checkpoint") <= _PLAIN_VERSION,
                json.loads(str(archive.whole("about"))),
            )
            settled = FIRST_DEFAULTS if is_plain else {"accelerate": bool(about["job"]["accelerate"])}
    return group.broadcast(settled)


def check_folder(path: StrPath) -> None:
    """Fail now if no checkpoint could be kept here."""
    folder = as_path(path)
    if folder.is_dir() and not has_state(folder) and not all(map(_is_leftover, folder.iterdir())):
        raise FileAccessError(f"the checkpoint {folder} is a folder that holds other files; choose a new one")
    if folder.exists() and not folder.is_dir():
        raise FileAccessError(f"a checkpoint is a folder, but {folder} is a file; choose another name")
    check_writable(folder / _STATE if folder.exists() else folder)


def _is_leftover(file: Path) -> bool:
    return file.suffix == ".part" or file.name == _LOCK


@contextmanager
def opened_checkpoint(job: Job, about: Mapping[str, Any]) -> Iterator["Checkpoint"]:
    """Open the checkpoint and lock its folder against other runs. The lock is released if this process dies."""
    from filelock import FileLock, Timeout  # It is slow to import.

    folder = as_path(job.checkpoint)
    with ExitStack() as held:
        if job.data.group.leads:
            check_folder(folder)
            try:
                folder.mkdir(exist_ok=True)
                held.enter_context(FileLock(folder / _LOCK, timeout=0))
            except Timeout:
                raise FileAccessError(
                    f"the checkpoint {folder} is in use by another run; wait for it, or choose another folder"
                ) from None
            except (OSError, NotImplementedError) as error:
                raise FileAccessError(f"cannot lock the checkpoint {folder}: {error}") from None
        yield Checkpoint(folder, job, about)


class Checkpoint:
    """`about` holds every setting that decides the result, as JSON. If its "seed" is None, the saved one is used."""

    def __init__(self, folder: Path, job: Job, about: Mapping[str, Any]) -> None:
        self.folder, self._job, self._ownership, self._group = folder, job, job.ownership, job.data.group
        self._is_dense = not all(part.data.is_sparse for part in job.parts)
        self.about = _plain({**about, **self._fingerprints(VERSION)})
        self.finished: dict[int, Any] = {}
        self._next_save, self._has_running = 0.0, False
        self._has_state = self._group.broadcast(self._group.leads and has_state(folder))
        if self._has_state:
            self._load()
        for file in folder.iterdir() if self._group.leads else ():
            if _DRAFT.fullmatch(file.name):
                file.unlink(missing_ok=True)

    @property
    def due(self) -> bool:
        return self._group.broadcast(time.monotonic() >= self._next_save)

    def resume(self, restore: Callable[[SavedState], None]) -> None:
        """Call `restore` if any model was running when the state was saved."""
        if self._has_running:
            with self._reading() as archive:
                restore(SavedState(archive, self._ownership))

    def save(self, finished: Mapping[int, Fitted], running: State) -> None:
        """`finished` holds all the finished models, by their number in the job."""
        assert running.keys().isdisjoint(("tcomp_checkpoint", "about")), "a method's array has a reserved name"
        started = time.monotonic()
        if finished and not self._has_state:  # Otherwise a kill could leave model files with no state file.
            self.save({}, {})
        for number in sorted(finished.keys() - self.finished.keys()):
            write(self._model_path(number), finished[number])
        about = json.dumps({"job": self.about, "finished": sorted(finished), "running": list(running)})
        version = VERSION if self._job.is_automatic or self._is_dense else _PLAIN_VERSION
        self._write_state({"tcomp_checkpoint": version, "about": about, **running})
        self.finished, self._has_state = dict(finished), True
        now = time.monotonic()
        self._next_save = now + max(_LEAST_INTERVAL, _WORK_PER_SAVE * (now - started))

    def _hashes_otherwise(self, version: int) -> bool:
        return version == 1 or (version == 2 and self._is_dense)

    def _fingerprints(self, version: int) -> dict[str, object]:
        return fingerprints(self._job.parts, self._ownership, self._job.init, version)

    def _model_path(self, number: int) -> Path:
        return self.folder / f"model-{number:05d}.npz"

    def _write_state(self, arrays: dict[str, Any]) -> None:
        ownership, by_row = self._ownership, {name: one.array for name, one in arrays.items() if isinstance(one, ByRow)}
        stacks = [array[place] for array in by_row.values() for place in np.ndindex(array.shape[:-2])]

        def write_whole(matrices: list[Any]) -> None:
            waiting = iter(matrices)
            for name, array in by_row.items():
                *layers, _, width = array.shape
                parts = list(islice(waiting, math.prod(layers) * len(ownership.shape)))
                arrays[name] = Stacked((*layers, sum(ownership.shape), width), array.dtype, parts)
            write_all({self.folder / _STATE: lambda stream: write_arrays(stream, arrays)})

        parts = [part for stack in stacks for part in enumerate(ownership.by_mode(stack))]
        ownership.distribution.stream_to_leader(parts, write_whole)

    @contextmanager
    def _reading(self) -> Iterator[Archive]:
        try:
            with opened(self.folder / _STATE, self._group) as archive:
                yield archive
        except TcompError:
            raise
        except (LookupError, *DAMAGE) as error:
            raise FileFormatError(f"{self.folder / _STATE} is damaged, or is not a checkpoint ({error})") from None

    def _load(self) -> None:
        with self._reading() as archive:
            if (version := int(archive.whole("tcomp_checkpoint"))) not in range(1, VERSION + 1):
                raise FileFormatError(
                    f"the checkpoint {self.folder} has version {version}, and this tcomp reads up to {VERSION}"
                )
            if self._hashes_otherwise(version) and self._group.size > 1:
                raise OptionError(f"the checkpoint {self.folder} has version {version}; resume it once on one process")
            about = json.loads(str(archive.whole("about")))
            self._check_same_job(dict(about["job"]), version)
            self._has_running = bool(about["running"])
            for number in about["finished"]:
                request = Request(self._model_path(number), None, None, None, self._group)
                # Labels do not decide the result, so a run with new ones may take up the folder.
                model = read_model(request, self._ownership.distribution)
                self.finished[number] = replace(model, labels=self._job.labels)

    def _check_same_job(self, saved: dict[str, Any], version: int) -> None:
        if self.about["seed"] is None:
            self.about["seed"] = saved["seed"]
        in_old_format = _plain(self._fingerprints(version)) if self._hashes_otherwise(version) else {}
        for name, value in (self.about | in_old_format).items():
            if saved.get(name) != value:
                both = f" ({saved.get(name)} then, {value} now)" if isinstance(value, int | float | str) else ""
                raise OptionError(
                    f"the checkpoint {self.folder} belongs to a run with another {name}{both}; "
                    "repeat that run's settings, or choose a new folder"
                )


def _plain(items: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items as they will read back from JSON."""
    return dict(json.loads(json.dumps(items)))
