"""Checks that a GPU can run a program. One that it cannot run is refused, and never falls back to the CPU."""

from tcomp.errors import UnsupportedError
from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Apply, Product, walk
from tcomp.ir.operations import LONGEST_MULTIPLIED, SUM
from tcomp.ir.values import Contraction, Input

_TYPES = ("float32", "float64", "int32", "int64", "uint32", "uint64")  # those that have an atomic addition


def check_supported(graph: ContractionGraph) -> None:
    sparse = [value for value in graph.values.values() if value.type.sparse]
    given = [value.name for value in sparse if isinstance(value, Input)]
    if len(given) > 1:
        raise _refusal(f"takes one sparse operand, but {' and '.join(given)} are sparse")
    for value in sparse:
        if isinstance(value, Contraction) and "." not in value.name:
            name = value.name.partition("@")[0]
            raise _refusal(f"gives only dense results, but {name} is sparse", f'pass formats={{"{name}": "dense"}}')
        if not isinstance(value, Input):
            raise _refusal(f"computes only dense values, but {value} is sparse")
    for value in graph.values.values():
        if value.type.dtype.startswith("complex"):
            raise _refusal(f"takes no complex numbers, but {value.name} is {value.type.dtype}")
    for value in graph.contractions:
        if value.reduction != SUM:
            raise _refusal(f"has no {value.reduction.name}")
        if value.type.dtype not in _TYPES:
            raise _refusal(f"computes in {', '.join(_TYPES)}, but {value.name} is {value.type.dtype}", "pass dtype=")
        for node in walk(Product(value.factors)):
            if isinstance(node, Apply) and not node.definition.runs_on_gpu:
                missing = (
                    f"has only the powers 0 to {LONGEST_MULTIPLIED}"
                    if node.function == "**"
                    else f"has no {node.function.partition('_')[0]}"
                )
                raise UnsupportedError(node.point(str(_refusal(missing))))


def _refusal(reason: str, *remedies: str) -> UnsupportedError:
    advice = ", or ".join([*remedies, "use device='cpu'"])
    return UnsupportedError(f"device='cuda' {reason}; {advice}")
