"""The group of an MPI communicator's processes. No other module imports mpi4py.

A process that has failed cannot take part in the next exchange, and the others would wait for it forever. So each
exchange begins with a roll call: an allreduce of its kind of step, which a failed process still joins. Then all raise
its error. A roll call doubles the latency of a small exchange, so a block in lockstep has one for all of them.
"""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import IntEnum, auto
from typing import Any, NoReturn, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tcomp.errors import FileAccessError, OperandError, OperandTypeError, ProcessError, TcompError, UnsupportedError
from tcomp.processes.group import Message, ProcessGroup, _Numbers
from tcomp.processes.lifeline import TIMEOUT_VARIABLE, Lifeline, link_timeout

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as missing:  # RuntimeError means that mpi4py found no MPI library
    raise UnsupportedError(
        f"MPI is not available ({str(missing).splitlines()[0]}); install tcomp's extra `mpi`, and either load your "
        "cluster's MPI or `pip install mpich`"
    ) from None

_Thing = TypeVar("_Thing")
_LONGEST_MESSAGE = 1 << 30  # bytes; before MPI 4 a count is a 32-bit int
_LAUNCHED = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")  # by MPICH's, Open MPI's and Slurm's launcher
_SECONDS_TO_ABORT = 5
_ABORTING = threading.Lock()  # so that only one thread reports
_KEY = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, group: group.free())


class _Step(IntEnum):
    SUM = auto()
    MAX = auto()
    ALLGATHER = auto()
    BROADCAST = auto()
    TRANSPOSE = auto()
    SWAP = auto()
    LOCKSTEP = auto()
    ENTER = auto()
    FINISH = auto()
    FAILED = auto()


class _Failure(BaseException):
    """Carries another process's error past every handler that might take it for this process's own."""


def world() -> Any:
    """Return `MPI.COMM_WORLD`, refusing a launch whose processes failed to join one MPI job."""
    launched = next((os.environ[name] for name in _LAUNCHED if name in os.environ), "1")
    if MPI.COMM_WORLD.size == 1 and launched != "1":
        library, _ = MPI.get_vendor()
        raise UnsupportedError(
            f"{launched} processes were launched, but each is alone in MPI; launch them with the mpiexec of {library}, "
            "the library that mpi4py loaded, or give srun the --mpi that suits it"
        )
    return MPI.COMM_WORLD


def joined(comm: object) -> MPIGroup:
    """Return the communicator's group, which is made once and lives as long as the communicator."""
    if isinstance(comm, MPI.Comm) and comm == MPI.COMM_NULL:
        raise OperandError("comm is MPI.COMM_NULL: it was freed, or this process is not one of its members")
    if not isinstance(comm, MPI.Intracomm):
        raise OperandTypeError(f"comm must be an mpi4py communicator such as MPI.COMM_WORLD, not {comm!r}")
    if comm.Get_attr(_KEY) is None:
        comm.Set_attr(_KEY, MPIGroup(comm))
    return cast(MPIGroup, comm.Get_attr(_KEY))


class MPIGroup(ProcessGroup):
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.size, self.number = comm.size, comm.rank
        self._comm = comm.Dup()  # so that no message of the user's is taken for one of ours
        self._node = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        self._steps, self._guarded, self._is_exchanging = np.zeros(2, np.int64), threading.Event(), False
        self._lifeline = None
        # On a single node there is no link to lose, and the launcher sees every process end.
        if self._node.size < self.size and (timeout := link_timeout(self._comm.bcast(os.getenv(TIMEOUT_VARIABLE)))):
            self._lifeline = Lifeline(self._comm, MPI.Get_processor_name(), timeout, self._give_up)

    def _give_up(self, loss: str) -> None:
        """End the job, though not while the user's own code runs."""
        self._guarded.wait()
        _abort(f"error: process {self.number} finds that {loss}", 1)

    def free(self) -> None:
        if self._lifeline:
            self._lifeline.close()
        self._node.Free()
        self._comm.Free()

    def __reduce__(self) -> tuple[Any, ...]:
        raise OperandTypeError("a part of a model belongs to its MPI job and cannot be pickled; call gather() first")

    def sum(self, value: _Numbers) -> _Numbers:
        return self._reduced(_Step.SUM, MPI.SUM, value)

    def max(self, value: _Numbers) -> _Numbers:
        return self._reduced(_Step.MAX, MPI.MAX, value)

    def _reduced(self, step: _Step, operation: MPI.Op, value: _Numbers) -> _Numbers:
        array = np.array(value, order="C")
        with self._exchange(step):
            self._comm.Allreduce(MPI.IN_PLACE, array, operation)
        return array if isinstance(value, np.ndarray) else array.item()  # type: ignore[no-any-return]

    def allgather(self, thing: _Thing) -> list[_Thing]:
        with self._exchange(_Step.ALLGATHER):
            return self._comm.allgather(thing)

    def allgather_on_node(self, thing: _Thing) -> list[_Thing]:
        with self._exchange(_Step.ALLGATHER):
            return self._node.allgather(thing)

    def broadcast(self, thing: _Thing) -> _Thing:
        with self._exchange(_Step.BROADCAST):
            return cast(_Thing, self._comm.bcast(thing))

    def transpose(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        mine = np.array(counts, np.int64)
        with self._exchange(_Step.TRANSPOSE):
            self._comm.Alltoall(MPI.IN_PLACE, mine)
        return mine

    @contextmanager
    def swapping(self, sent: Sequence[Message], received: Sequence[Message]) -> Iterator[None]:
        with self._exchange(_Step.SWAP):
            requests = [
                post(piece, process)
                for post, messages in ((self._comm.Irecv, received), (self._comm.Isend, sent))
                for process, array in messages
                for piece in _pieces(array)
            ]
            yield
            MPI.Request.Waitall(requests)

    def in_lockstep(self) -> AbstractContextManager[None]:
        return self._exchange(_Step.LOCKSTEP) if self.size > 1 else nullcontext()

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        if self._comm == MPI.COMM_NULL or MPI.Is_finalized():
            raise OperandError("the communicator that this model was shared over is gone; gather() before freeing it")
        if nested := self._guarded.is_set():  # find any earlier failure first, so that the outer block reports it
            self._call_roll(_Step.ENTER)
        self._guarded.set()
        try:
            yield
            self._call_roll(_Step.FINISH)
        except _Failure as failure:
            raise failure.args[0] from None
        except BaseException as error:
            with self._exchange(_Step.FAILED):
                first, told = self._first_error(error)
            if first == self.number or not isinstance(error, TcompError):
                raise
            raise told from None
        finally:
            if not nested:
                self._guarded.clear()

    def _call_roll(self, step: _Step) -> None:
        with self._exchange(step):
            pass

    @contextmanager
    def _exchange(self, step: _Step) -> Iterator[None]:
        """Run a block that communicates, unless the roll call finds that a process has failed or is out of step."""
        assert self._guarded.is_set()
        if self._is_exchanging:
            yield
            return
        try:
            self._is_exchanging, self._steps[:] = True, (step, -step)
            self._comm.Allreduce(MPI.IN_PLACE, self._steps, MPI.MAX)
            latest, earliest = self._steps[0], -self._steps[1]
            if step == _Step.FAILED or latest == earliest:
                yield
                return
            error = self._first_error(None)[1] if latest == _Step.FAILED else _out_of_step()
        except BaseException as cause:  # the others are blocked inside this exchange, and only an abort frees them
            interrupted = isinstance(cause, KeyboardInterrupt)
            problem = "interrupted" if interrupted else f"error: process {self.number} raised {cause!r} in an exchange"
            _abort(problem, 128 + signal.SIGINT if interrupted else 1)
        finally:
            self._is_exchanging = False
        raise _Failure(error)

    def _first_error(self, mine: BaseException | None) -> tuple[int, BaseException]:
        """Return the lowest-numbered process that failed, and the error that the others should raise for it."""
        first = self._comm.allreduce(self.size if mine is None else self.number, MPI.MIN)
        told: BaseException
        if isinstance(mine, FileAccessError) and first:  # The file may well be there for process 0, which reports it.
            told = type(mine)(f"{mine} (process {first}, on {MPI.Get_processor_name()})")
        elif isinstance(mine, TcompError | KeyboardInterrupt):
            told = type(mine)(str(mine))
        else:
            told = ProcessError(f"process {first} raised {type(mine).__name__}: {mine}")
        return first, self._comm.bcast(told, first)


def _abort(problem: str, status: int) -> NoReturn:
    """Abort the world, since for any other communicator MPICH first waits to tell its members, who may be lost."""
    with _ABORTING:
        sys.stderr.write(f"tcomp: {problem}\n")
        sys.stderr.flush()
        # An abort holds the GIL, and hangs where the launcher is out of reach. This timer needs no GIL to exit.
        faulthandler.dump_traceback_later(_SECONDS_TO_ABORT, exit=True, file=os.open(os.devnull, os.O_WRONLY))
        MPI.COMM_WORLD.Abort(status)
        os._exit(status)  # MPICH's abort may return.


def _pieces(array: NDArray[Any]) -> list[NDArray[np.uint8]]:
    assert array.flags.c_contiguous
    flat = array.reshape(-1).view(np.uint8)
    return [flat[start : start + _LONGEST_MESSAGE] for start in range(0, len(flat), _LONGEST_MESSAGE)]


def _out_of_step() -> ProcessError:
    return ProcessError("the processes are out of step; each must make the same calls, gather() and write() included")
