"""The `tcomp` command, with its second process killed in the fourth iteration."""

import os
import signal
import sys

from mpi4py import MPI

from tcomp.cli import main
from tcomp.decompose.als.batch import Batch

iterate = Batch.iterate


def fatal(batch, moves, iterations):
    if MPI.COMM_WORLD.rank == 1 and iterations[0] == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return iterate(batch, moves, iterations)


Batch.iterate = fatal
sys.exit(main())
