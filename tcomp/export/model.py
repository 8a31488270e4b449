"""What an export holds besides its code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tcomp.ir.algebra import accesses
from tcomp.ir.instructions import Launch, Listing
from tcomp.ir.machine import Target
from tcomp.ir.nest import Artifact, Kernel
from tcomp.ir.values import Contraction, TensorType, Update

Axes = Mapping[str, tuple[str, ...]]  # for each value, the name of each axis's length


@dataclass(frozen=True)
class Length:
    """One number that the caller supplies. Axes that the program needs to be equally long share it."""

    pinned: int | None
    limit: int  # the longest that the stored coordinates can address


@dataclass(frozen=True)
class Export:
    """The shapes in `inputs` and `listing` are the sample's. `axes` says how to work out any others."""

    name: str
    target: Target
    threads: int  # that the plan was made for
    inputs: Mapping[str, TensorType]
    densified: tuple[str, ...]  # inputs that `formats` asked to have made dense
    value_types: Mapping[str, str | None]  # of each sparse value, as stored; None when all are 1
    lengths: Mapping[str, Length]
    axes: Axes
    listing: Listing
    artifacts: Mapping[str, Artifact]  # by value; without their IR, which has a file of its own

    @property
    def launches(self) -> list[Launch]:
        return [found for found in self.listing.instructions if isinstance(found, Launch)]

    @property
    def updates(self) -> list[Update]:
        return [found for found in self.listing.instructions if isinstance(found, Update)]

    @property
    def types(self) -> dict[str, TensorType]:
        made: list[Contraction | Update] = [*(launch.value for launch in self.launches), *self.updates]
        return {**self.inputs, **{value.name: value.type for value in made}}

    def entry_points(self) -> Iterator[tuple[list[Launch], Update | None]]:
        """Each stretch of kernels, and the call that ends it."""
        stretch: list[Launch] = []
        for instruction in self.listing.instructions:
            if isinstance(instruction, Update):
                yield stretch, instruction
                stretch = []
            elif isinstance(instruction, Launch):
                stretch.append(instruction)
        yield stretch, None

    def tasks_per_thread(self, launch: Launch) -> int | None:
        """None if the kernel's work cannot be divided."""
        tasks = launch.kernel.tasks
        return launch.tasks // self.threads if tasks.loop or tasks.operand else None


def length_names(contraction: Contraction, axes: Axes) -> dict[str, str]:
    """The name of each index's length."""
    return {
        index: name
        for access in accesses(*contraction.factors)
        for index, name in zip(access.indices, axes[access.tensor], strict=True)
    }


def workspace_limit(kernel: Kernel) -> int:
    """How many places the kernel's bitmap can mark."""
    return 1 << 6 * kernel.workspace_depth
