"""What `tcomp cpd` prints."""

from __future__ import annotations

import warnings
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tcomp
from tcomp.cli.printing import print_table
from tcomp.ir.units import format_shape

if TYPE_CHECKING:
    from tcomp.models.collection import CPModels
    from tcomp.models.cp import CPModel
    from tcomp.processes.group import ProcessGroup

_COMPONENTS_SHOWN = 5
_LABELS_SHOWN = 4
_FAINT = 0.1  # a label is not shown below this share of its column's largest entry


def note_endings(models: CPModels, group: ProcessGroup, seeks_convergence: bool) -> None:
    """Say in one note which ranks' best models are unfinished or degenerate, and which flags may help."""
    from tcomp.analysis.components import cancels, degeneracy
    from tcomp.decompose.endings import describe_endings

    spent, faults, alone = {}, {}, len(models) == 1
    for best in map(models.best, models.ranks):
        small = _with_same_grams(best, group)
        if fault := degeneracy(small):
            faults[small.rank] = fault
        if seeks_convergence and not best.converged and not cancels(small):
            spent[small.rank] = best.iterations
    advice = []
    if spent:
        advice.append("raise -i, or save it with -o and go on with --init FILE" if alone else "raise -i")
    if faults:
        advice.append("try a lower rank, --nonneg, or a small ridge such as --reg 0.001")
    if advice and group.leads:
        warnings.warn(f"{describe_endings(spent, faults, alone)}; {', and '.join(advice)}", stacklevel=1)


def results(
    file: Path, nnz: int | None, models: CPModels, seconds: dict[str, float], group: ProcessGroup
) -> dict[str, Any]:
    """Gather the run's results for printing. The top-level keys that describe a model are for that of least loss."""
    from tcomp.analysis.components import cancels

    best, alone = models.best(), len(models) == 1
    result: dict[str, Any] = {"file": str(file), "shape": best.shape, "nnz": nnz, "processes": group.size}
    result |= {"seconds": seconds | {"iteration": _seconds_per_iteration(best) if alone else None}}
    result |= _record(best) | {"loss_name": best.loss_name, "loss_is_exact": best.loss_is_exact}
    result |= {"diverging": not best.converged and cancels(_with_same_grams(best, group))}
    result |= {"weights": best.weights.tolist(), "components": _leading_components(best, group)}
    if not alone:
        result |= {"run_seed": models.seed, "models": [_record(model) for model in models]}
    return result


def add_held_out(result: dict[str, Any], models: CPModels, cells: int, errors: list[float]) -> None:
    result |= {"held_out_cells": cells, "held_out_error": errors[models.index(models.best())]}
    for record, error in zip(result.get("models", []), errors, strict=False):
        record["held_out_error"] = error


def _record(model: CPModel) -> dict[str, Any]:
    record = {"rank": model.rank - model._biases}
    return record | {name: getattr(model, name) for name in ("fit", "loss", "iterations", "converged", "seed")}


def _seconds_per_iteration(model: CPModel) -> float | None:
    """Return the mean seconds per iteration, leaving out the first, which also compiles and packs."""
    first, last = model.history[0], model.history[-1]
    return (last.time - first.time) / (model.iterations - 1) if model.iterations > 1 else None


def _with_same_grams(model: CPModel, group: ProcessGroup) -> CPModel:
    """Return a small model whose factors have the same Gram matrices, so that every process can hold all of it."""
    import numpy as np

    from tcomp.analysis.components import without_biases
    from tcomp.decompose.als.state import gram

    model = without_biases(model)
    values, vectors = np.linalg.eigh(group.sum(np.array([gram(factor) for factor in model.factors])))
    return tcomp.CPModel(model.weights, list(np.sqrt(values.clip(0))[:, :, None] * vectors.mT))


def _leading_components(model: CPModel, group: ProcessGroup) -> list[list[dict[str, Any]]]:
    """Return the labels and values of the largest entries, by magnitude, in each mode of the first components."""
    import numpy as np

    from tcomp.analysis.components import without_biases
    from tcomp.io.labels import label_texts
    from tcomp.tensor.labels import mode_titles

    components, rows = [], model.rows
    for component in np.flatnonzero(without_biases(model).weights)[:_COMPONENTS_SHOWN]:
        modes = []
        for mode, name in enumerate(mode_titles(model.labels, len(model.factors))):
            column = model.factors[mode][:, component]
            size = np.abs(column)
            strong = np.flatnonzero(size >= _FAINT * group.max(float(size.max(initial=0))))
            own = strong[np.argsort(-size[strong], kind="stable")[:_LABELS_SHOWN]]
            found = chain(*group.allgather(list(zip(rows[mode][own].tolist(), column[own].tolist(), strict=True))))
            top, values = zip(*sorted(found, key=lambda pair: (-abs(pair[1]), pair[0]))[:_LABELS_SHOWN], strict=True)
            modes.append({"mode": name, "labels": label_texts(model.labels, mode, np.array(top)), "values": values})
        components.append(modes)
    return components


def print_summary(result: dict[str, Any], writing: bool) -> None:
    seconds, models = result["seconds"], result.get("models", [])
    stored = "dense" if result["nnz"] is None else f"{result['nnz']:,} nonzeros"
    has_one_rank = all(model["rank"] == result["rank"] for model in models)
    pace = f" ({1000 * seconds['iteration']:,.1f} ms an iteration)" if seconds["iteration"] else ""
    rows = [("tensor", f"{result['file']}: {format_shape(result['shape'])}, {stored}")]
    if result["processes"] > 1:
        rows += [("processes", str(result["processes"]))]
    if models:
        rows += [("models", f"{len(models)}, from seed {result['run_seed']}")]
    rows += [
        _identity(result, has_one_rank),
        _quality(result),
        *_held_out(result),
        ("iterations", f"{result['iterations']} ({_ending(result)})"),
        ("time", f"reading {seconds['read']:.2f} s, decomposing {seconds['decompose']:.2f} s{pace}"),
        ("written", ", ".join(result["written"]) or ("nothing" if writing else "nothing; -o FILE saves the model")),
    ]
    print_table(rows)
    if models:
        _print_ranks(models)
    if suggestion := result.get("suggestion"):
        reason = suggestion["reason"].removeprefix(f"Rank {suggestion['rank']} is ")
        print(f"\nsuggested rank {suggestion['rank']}: {reason}")
    if has_one_rank:
        _print_components(result)


def _identity(result: dict[str, Any], has_one_rank: bool) -> tuple[str, str]:
    """Of several ranks, the highest nearly always has the least loss, which does not make it the best."""
    start = "from --init" if result["seed"] is None else f"seed {result['seed']}"
    which = f"rank {result['rank']}, {start}"
    if has_one_rank:
        return "best model" if "models" in result else "model", which
    return "least loss", which if "suggestion" in result else f"{which} (to choose a rank, use --report)"


def _ending(result: dict[str, Any]) -> str:
    if result["diverging"]:
        return "diverging: components cancel each other"
    return "converged" if result["converged"] else "not converged; -i sets the limit"


def _score(model: dict[str, Any]) -> str:
    return f"{model['loss']:,.8g}" if model["fit"] is None else f"{model['fit']:.6f}"


def _quality(result: dict[str, Any]) -> tuple[str, str]:
    if result["fit"] is not None:
        return "fit", _score(result)
    how = "exact" if result["loss_is_exact"] else "estimated from a sample"
    return "loss", f"{_score(result)} ({result['loss_name']}; {how})"


def _held_out(result: dict[str, Any]) -> list[tuple[str, str]]:
    if "held_out_error" not in result:
        return []
    what = "mean loss above a perfect prediction's" if result["fit"] is None else "root mean square"
    return [("held-out error", f"{result['held_out_error']:.6g} ({what}; {result['held_out_cells']:,} cells)")]


def _print_ranks(models: list[dict[str, Any]]) -> None:
    by_rank: dict[int, list[dict[str, Any]]] = {}
    for model in models:
        by_rank.setdefault(model["rank"], []).append(model)
    measure, sign = ("loss", 1) if models[0]["fit"] is None else ("fit", -1)
    rows: list[tuple[object, ...]] = [("rank", f"best {measure}", f"worst {measure}", "converged", "seed of the best")]
    if is_tested := "held_out_error" in models[0]:
        rows[0] += ("its held-out error",)
    for rank, rivals in by_rank.items():
        best, worst = (pick(rivals, key=lambda model: sign * model[measure]) for pick in (min, max))
        converged = f"{sum(model['converged'] for model in rivals)} of {len(rivals)}"
        rows.append((rank, _score(best), _score(worst), converged, best["seed"]))
        if is_tested:
            rows[-1] += (f"{best['held_out_error']:.6g}",)
    print()
    print_table(rows)


def _print_components(result: dict[str, Any]) -> None:
    for number, (weight, modes) in enumerate(zip(result["weights"], result["components"], strict=False), 1):
        print(f"\ncomponent {number} of {result['rank']}, weight {weight:.6g}")
        entries = [zip(mode["labels"], mode["values"], strict=True) for mode in modes]
        texts = [", ".join(f"{label[:40]} ({value:z.2f})" for label, value in pairs) for pairs in entries]
        print_table(zip((mode["mode"] for mode in modes), texts, strict=True), indent="  ")
