"""What `tcomp cpd` prints."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from tcomp.cli.fitting import results
from tcomp.cli.printing import print_table

if TYPE_CHECKING:
    from tcomp.models.collection import CPModels
    from tcomp.models.cp import CPModel
    from tcomp.processes.group import ProcessGroup


def note_endings(models: CPModels, group: ProcessGroup, seeks_convergence: bool) -> None:
    """Say in one note which ranks' best models are unfinished or degenerate, and which flags may help."""
    from tcomp.analysis.components import cancels, degeneracy
    from tcomp.decompose.endings import describe_endings

    spent, faults, alone = {}, {}, len(models) == 1
    for best in map(models.best, models.ranks):
        small = results.with_same_grams(best, group)
        if fault := degeneracy(small):
            faults[small.rank] = fault
        if seeks_convergence and not best.converged and not cancels(small):
            spent[small.rank] = best.iterations
    advice = []
    if spent:
        advice.append(results.GO_ON if alone else "raise -i")
    if faults:
        advice.append(results.REMEDIES)
    if advice and group.leads:
        warnings.warn(f"{describe_endings(spent, faults, alone)}; {', and '.join(advice)}", stacklevel=1)


def of_models(models: CPModels, seconds: dict[str, float], group: ProcessGroup) -> dict[str, Any]:
    """Gather the run's results for printing. The top-level keys that describe a model are for that of least loss."""
    from tcomp.analysis.components import without_biases

    best, alone = models.best(), len(models) == 1
    result: dict[str, Any] = {"processes": group.size}
    result |= {"seconds": seconds | {"iteration": results.seconds_per_iteration(best) if alone else None}}
    result |= _record(best) | {"loss_name": best.loss_name, "loss_is_exact": best.loss_is_exact}
    result |= {"diverging": not best.converged and results.cancels(best, group)}
    result["weights"] = best.weights.tolist()
    result["components"] = results.leading_components(best, without_biases(best).weights, group)
    if not alone:
        result |= {"run_seed": models.seed, "models": [_record(model) for model in models]}
    return result


def add_held_out(result: dict[str, Any], models: CPModels, cells: int, errors: list[float]) -> None:
    result |= {"held_out_cells": cells, "held_out_error": errors[models.index(models.best())]}
    for record, error in zip(result.get("models", []), errors, strict=False):
        record["held_out_error"] = error


def _record(model: CPModel) -> dict[str, Any]:
    return {"rank": model.rank - model._biases} | results.record(model)


def print_summary(result: dict[str, Any], writing: bool) -> None:
    models = result.get("models", [])
    has_one_rank = all(model["rank"] == result["rank"] for model in models)
    rows = results.tensor_row(result)
    if result["processes"] > 1:
        rows += [("processes", str(result["processes"]))]
    if models:
        rows += [("models", f"{len(models)}, from seed {result['run_seed']}")]
    rows += [_identity(result, has_one_rank), _quality(result), *_held_out(result)]
    print_table([*rows, *results.closing_rows(result, writing)])
    if models:
        _print_ranks(models)
    if suggestion := result.get("suggestion"):
        reason = suggestion["reason"].removeprefix(f"Rank {suggestion['rank']} is ")
        print(f"\nsuggested rank {suggestion['rank']}: {reason}")
    if has_one_rank:
        results.print_components(result)


def _identity(result: dict[str, Any], has_one_rank: bool) -> tuple[str, str]:
    """Of several ranks, the highest nearly always has the least loss, which does not make it the best."""
    which = f"rank {result['rank']}, {results.origin(result)}"
    if has_one_rank:
        return "best model" if "models" in result else "model", which
    return "least loss", which if "suggestion" in result else f"{which} (to choose a rank, use --report)"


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
