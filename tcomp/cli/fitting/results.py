"""The parts of the results, and of their summary, that are the same for all kinds of model."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tcomp
from tcomp.cli.printing import print_table
from tcomp.ir.units import format_shape

if TYPE_CHECKING:
    from tcomp.models.cp import CPModel
    from tcomp.models.fitted import Fitted
    from tcomp.processes.group import ProcessGroup

GO_ON = "raise -i, or save it with -o and go on with --init FILE"
REMEDIES = "try a lower rank, --nonneg, or a small ridge such as --reg 0.001"
COMPONENTS_SHOWN = 5
_LABELS_SHOWN = 4
_FAINT = 0.1  # a label is not shown below this share of its column's largest entry


def tensor_facts(file: Path | str, tensor: Any, comm: Any = None) -> dict[str, Any]:
    from tcomp.processes.joining import group_of

    nnz = group_of(comm).sum(tensor.nnz) if hasattr(tensor, "nnz") else None
    return {"file": str(file), "shape": tensor.shape, "nnz": nnz}


def record(model: Fitted) -> dict[str, Any]:
    return {name: getattr(model, name) for name in ("fit", "loss", "iterations", "converged", "seed")}


def seconds_per_iteration(model: Fitted) -> float | None:
    """Return the mean seconds per iteration, leaving out the first, which also compiles and packs."""
    first, last = model.history[0], model.history[-1]
    return (last.time - first.time) / (model.iterations - 1) if model.iterations > 1 else None


def with_same_grams(model: CPModel, group: ProcessGroup) -> CPModel:
    """Return a small model whose factors have the same Gram matrices, so that every process can hold all of it."""
    import numpy as np

    from tcomp.analysis.components import without_biases
    from tcomp.decompose.als.state import gram

    model = without_biases(model)
    values, vectors = np.linalg.eigh(group.sum(np.array([gram(factor) for factor in model.factors])))
    return tcomp.CPModel(model.weights, list(np.sqrt(values.clip(0))[:, :, None] * vectors.mT))


def cancels(model: CPModel, group: ProcessGroup) -> bool:
    from tcomp.analysis import components

    return components.cancels(with_same_grams(model, group))


def leading_components(model: Fitted, weights: Any, group: ProcessGroup) -> list[list[dict[str, Any]]]:
    """Return the largest labels in each mode, for the first components that are not dead."""
    live = weights.nonzero()[0][:COMPONENTS_SHOWN]
    return [[largest_labels(model, mode, place, group) for mode in model._indexed_modes] for place in live]


def largest_labels(model: Fitted, mode: int, place: int, group: ProcessGroup) -> dict[str, Any]:
    """Return the labels and values of the largest entries, by magnitude, in one column of a factor."""
    import numpy as np

    from tcomp.io.labels import label_texts
    from tcomp.tensor.labels import mode_titles

    size = np.abs(column := model.factors[mode][:, place])
    strong = np.flatnonzero(size >= _FAINT * group.max(float(size.max(initial=0))))
    own = strong[np.argsort(-size[strong], kind="stable")[:_LABELS_SHOWN]]
    found = chain(*group.allgather(list(zip(model.rows[mode][own].tolist(), column[own].tolist(), strict=True))))
    top, values = zip(*sorted(found, key=lambda pair: (-abs(pair[1]), pair[0]))[:_LABELS_SHOWN], strict=True)
    name = mode_titles(model.labels, len(model.factors))[mode]
    return {"mode": name, "labels": label_texts(model.labels, mode, np.array(top)), "values": values}


def tensor_row(facts: dict[str, Any]) -> list[tuple[str, str]]:
    stored = "dense" if facts["nnz"] is None else f"{facts['nnz']:,} nonzeros"
    return [("tensor", f"{facts['file']}: {format_shape(facts['shape'])}, {stored}")]


def origin(result: dict[str, Any]) -> str:
    return "from --init" if result["seed"] is None else f"seed {result['seed']}"


def closing_rows(result: dict[str, Any], writing: bool) -> list[tuple[str, str]]:
    seconds = result["seconds"]
    pace = f" ({1000 * seconds['iteration']:,.1f} ms an iteration)" if seconds["iteration"] else ""
    return [
        ("iterations", f"{result['iterations']} ({_ending(result)})"),
        ("time", f"reading {seconds['read']:.2f} s, decomposing {seconds['decompose']:.2f} s{pace}"),
        ("written", ", ".join(result["written"]) or ("nothing" if writing else "nothing; -o FILE saves the model")),
    ]


def _ending(result: dict[str, Any]) -> str:
    if result["diverging"]:
        return "diverging: components cancel each other"
    return "converged" if result["converged"] else "not converged; -i sets the limit"


def print_components(result: dict[str, Any]) -> None:
    for number, (weight, modes) in enumerate(zip(result["weights"], result["components"], strict=False), 1):
        print_labels(f"component {number} of {result['rank']}, weight {weight:.6g}", modes)


def print_labels(heading: str, modes: list[dict[str, Any]]) -> None:
    print(f"\n{heading}")
    entries = [zip(mode["labels"], mode["values"], strict=True) for mode in modes]
    texts = [", ".join(f"{label[:40]} ({value:z.2f})" for label, value in pairs) for pairs in entries]
    print_table(zip((mode["mode"] for mode in modes), texts, strict=True), indent="  ")
