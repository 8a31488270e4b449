"""`dying.py FATE ARGUMENT...` is the `tcomp` command, whose second process fails in the middle of its fourth sweep.

It either "raises", or is "killed". Before it is killed, it stalls for longer than a node may be silent.
"""

import ctypes
import os
import signal
import sys
from itertools import count

from mpi4py import MPI

from tcomp.cli import main
from tcomp.decompose.als.state import AlsFactors

fate, sweeps, squared_errors = sys.argv.pop(1), count(1), AlsFactors.squared_errors


def fatal(*arguments):
    if MPI.COMM_WORLD.rank == 1:
        sweep = next(sweeps)
        if (fate, sweep) == ("killed", 2):
            ctypes.PyDLL(None).sleep(int(os.environ["TCOMP_LINK_TIMEOUT"]) + 1)  # This holds the GIL.
            print("slow, but alive", flush=True)
        if (fate, sweep) == ("killed", 4):
            os.kill(os.getpid(), signal.SIGKILL)
        if (fate, sweep) == ("raises", 4):
            raise MemoryError
    return squared_errors(*arguments)


AlsFactors.squared_errors = fatal
sys.exit(main())
