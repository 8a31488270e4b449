"""From a planned program to an export and its kernels' code."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tcomp.codegen.emit import emit, link
from tcomp.codegen.lower import lower
from tcomp.errors import OptionError, PlanError
from tcomp.export.general import generalised, length_limits
from tcomp.export.lengths import find_lengths
from tcomp.export.model import Export, Length
from tcomp.formats.storage import loadable
from tcomp.ir.algebra import Statement, distinct
from tcomp.ir.instructions import Instruction, Launch
from tcomp.ir.limits import MAX_LENGTH
from tcomp.ir.loops import Module
from tcomp.ir.plan import Plan, Step
from tcomp.ir.values import Contraction, TensorType
from tcomp.plan.cardinality import with_graph
from tcomp.plan.lanes import choose_lanes
from tcomp.plan.listing import realise
from tcomp.plan.schedule import Schedule
from tcomp.plan.setting import Setting
from tcomp.plan.sharing import apply_splits


@dataclass(frozen=True)
class Built:
    export: Export
    plan: Plan
    modules: Mapping[str, Module]  # by value
    llvm: str


def build(
    name: str,
    statements: Sequence[Statement],
    inputs: Mapping[str, TensorType],
    setting: Setting,
    plan: Plan,
    pin: Collection[str],
) -> Built:
    """`pin` holds names of indices and of inputs."""
    target = setting.machine.target
    # Only the sample is known to have values that fit a narrower type.
    profiles = {
        tensor: profile if tensor in pin else replace(profile, value_type=loadable(profile.type.dtype))
        for tensor, profile in setting.profiles.items()
    }
    setting = replace(setting, profiles=profiles)
    split = with_graph(setting, apply_splits(setting.graph, plan.splits))
    left_to_blas = (value for value in split.graph.contractions if value.name not in plan.steps)
    plan = Plan({**plan.steps, **{value.name: _dense_step(split, value) for value in left_to_blas}}, plan.splits)
    listing = realise(setting, plan).listing

    found = find_lengths(statements, inputs, split.graph)
    if unknown := set(pin) - {*found.indices, *inputs}:
        known = ", ".join(distinct([*found.indices, *inputs]))
        raise OptionError(f"pin names {min(unknown)!r}, but the program's indices and operands are {known}")
    pinned = {length for index in pin for length in found.indices.get(index, ())}
    pinned.update(length for tensor in pin if tensor in inputs for length in found.axes[tensor])

    instructions: list[Instruction] = []
    modules, limits = {}, dict.fromkeys(found.samples, MAX_LENGTH)
    for instruction in listing.instructions:
        if isinstance(instruction, Launch):
            kernel = generalised(instruction, found.axes, pinned, target)
            # The export's name goes into every symbol, so that one C program can link several.
            instruction = replace(instruction, kernel=replace(kernel, name=f"{name}_{kernel.name}"))
            modules[instruction.value.name] = lower(instruction.kernel)
            for length, limit in length_limits(instruction, found.axes):
                limits[length] = min(limits[length], limit)
        instructions.append(instruction)
    artifacts = {value: emit(module, target) for value, module in modules.items()}
    export = Export(
        name,
        target,
        setting.machine.threads,
        inputs,
        tuple(tensor for tensor in inputs if setting.wishes.formats.get(tensor) == "dense"),
        {value: profile.value_type for value, profile in split.profiles.items()},
        {key: Length(sample if key in pinned else None, limits[key]) for key, sample in found.samples.items()},
        found.axes,
        replace(listing, instructions=tuple(instructions), memory=0),
        {value: replace(artifact, llvm="") for value, artifact in artifacts.items()},
    )
    return Built(export, plan, modules, link(artifacts.values(), target))


def _dense_step(setting: Setting, product: Contraction) -> Step:
    """An export has no BLAS to call. Where it can, a tile of the result stays in registers while the sums run."""
    lanes = choose_lanes(setting.graph, product, setting.machine.target)
    if not lanes or lanes.index not in product.indices:
        return Step()
    rows = [index for index in product.indices if index != lanes.index]
    loops = (*rows[:-1], lanes.index, *rows[-1:], *product.summed)
    if rows and product.summed:
        with suppress(PlanError):
            Schedule(setting, product, (), loops).kernel(jammed := Step(loops=loops, jam=rows[-1]))
            return jammed
    return Step()
