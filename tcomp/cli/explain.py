"""`tcomp explain`."""

import argparse
from pathlib import Path
from typing import Any

from tcomp.cli import inputs, planning, processes
from tcomp.errors import OptionError

SUMMARY = "show the plan for an ALS sweep, its predicted cost, and the runners-up"


def configure(parser: argparse.ArgumentParser) -> None:
    planning.add_rank(parser)
    stages = ("graph", "dot", "plan", "nest", "loops", "llvm", "asm", "ptx")
    parser.add_argument("--dump", choices=stages, help="print one stage of the compiler instead")
    parser.add_argument("--save-plan", type=Path, metavar="FILE", help="also save the plan as JSON, for --plan")
    add = parser.add_argument_group("MPI").add_argument
    add("--processes", type=int, metavar="N", help="show instead what each of N processes would hold and send")
    add("--nonzeros", type=int, metavar="N", help="with --shape and no file: so many, spread evenly at random")
    add("--bandwidth", type=float, metavar="GBIT/S", help="of each process's link; with --latency, predict the time")
    add("--latency", type=float, metavar="MICROSECONDS", help="of a short message, one way")
    inputs.add_input(parser, required=False)
    planning.add_planning(parser)


def run(arguments: argparse.Namespace) -> None:
    from tcomp.decompose.als.sweep import sweep_program
    from tcomp.io.streams import check_writable, write_text

    if arguments.file is None and None in (arguments.shape, arguments.nonzeros, arguments.processes):
        raise OptionError("name a FILE, or describe a tensor by --shape and --nonzeros for --processes")
    if arguments.file is not None and arguments.nonzeros is not None:
        raise OptionError("--nonzeros describes a tensor that has no file, so it does not go with one")
    if inputs.given(arguments, "bandwidth", "latency") and None in (
        arguments.bandwidth,
        arguments.latency,
        arguments.processes,
    ):
        raise OptionError("to predict a job's time, give all of --processes, --bandwidth and --latency")
    if arguments.processes is not None:
        return _forecast(arguments)
    if arguments.save_plan:
        inputs.refuse_overwriting(arguments.file, arguments.save_plan)
        check_writable(arguments.save_plan)
    arguments.device = arguments.device or ("cuda" if arguments.dump == "ptx" else "cpu")
    options = planning.options(arguments)
    tensor = inputs.checked_tensor(inputs.read_input(arguments), arguments.file)
    program = sweep_program(tensor, arguments.rank, **options)
    if arguments.save_plan:
        write_text(arguments.save_plan, program.plan.to_json())
    print(program.dump(arguments.dump) if arguments.dump else program.explain())


def _forecast(arguments: argparse.Namespace) -> None:
    from tcomp.decompose.als.forecast import Link, forecast, forecast_at_random

    for name in inputs.given(arguments, "dump", "save_plan"):
        raise OptionError(f"each process makes a plan of its own, so {inputs.flag(name)} does not go with --processes")
    if arguments.device == "cuda":
        raise OptionError("a job on several processes runs on CPUs, so --device cuda does not go with --processes")
    if (is_timed := arguments.bandwidth is not None) and not (arguments.bandwidth > 0 and arguments.latency >= 0):
        raise OptionError("--bandwidth must be above 0, and --latency at least 0")
    job: tuple[int, int, Any] = arguments.rank, arguments.processes, planning.options(arguments)
    if arguments.file is None:
        found = forecast_at_random(arguments.shape, arguments.nonzeros, *job)
    else:
        found = forecast(inputs.read_tensor(arguments), *job)
    processes.print_forecast(found, arguments.rank)
    if is_timed:
        processes.print_time(found, Link(arguments.bandwidth * 1e9 / 8, arguments.latency * 1e-6))
