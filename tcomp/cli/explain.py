"""`tcomp explain`."""

import argparse
from pathlib import Path

from tcomp.cli import inputs, planning

SUMMARY = "show the plan for an ALS sweep, its predicted cost, and the runners-up"


def configure(parser: argparse.ArgumentParser) -> None:
    planning.add_rank(parser)
    stages = ("graph", "dot", "plan", "nest", "loops", "llvm", "asm")
    parser.add_argument("--dump", choices=stages, help="print one stage of the compiler instead")
    parser.add_argument("--save-plan", type=Path, metavar="FILE", help="also save the plan as JSON, for --plan")
    inputs.add_input(parser)
    planning.add_planning(parser)


def run(arguments: argparse.Namespace) -> None:
    from tcomp.cp.sweep import sweep_program
    from tcomp.io.streams import check_writable, write_text

    if arguments.save_plan:
        inputs.refuse_overwriting(arguments.file, arguments.save_plan)
        check_writable(arguments.save_plan)
    options = planning.options(arguments)
    tensor = inputs.checked_tensor(inputs.read_input(arguments), arguments.file)
    program = sweep_program(tensor, arguments.rank, **options)
    if arguments.save_plan:
        write_text(arguments.save_plan, program.plan.to_json())
    print(program.dump(arguments.dump) if arguments.dump else program.explain())
