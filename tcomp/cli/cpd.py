"""`tcomp cpd`."""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import Any

import tcomp
from tcomp.cli import inputs, planning
from tcomp.cli.printing import print_json, print_table
from tcomp.ir.units import format_shape

SUMMARY = "fit a CP model by alternating least squares"
_COMPONENTS_SHOWN = 5
_LABELS_SHOWN = 4
_FAINT = 0.1  # a label is not shown below this share of its column's largest entry


def configure(parser: argparse.ArgumentParser) -> None:
    planning.add_rank(parser)
    parser.add_argument("-i", "--iters", type=int, default=100, metavar="N", help="the most to run (default: 100)")
    parser.add_argument("--tol", type=float, help="stop when the fit changes by less than this (default: 1e-5)")
    parser.add_argument("--reg", type=float, help="added to the diagonal of the normal equations (default: 0)")
    parser.add_argument("--seed", type=int, help="for the random start (default: drawn, and reported)")
    output = parser.add_argument_group("output")
    output.add_argument(
        "-o",
        "--output",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="save the model as .npz, labelled .csv or .ktensor text; repeatable",
    )
    output.add_argument("-s", "--stem", metavar="S", help="write S.mode1.mat, ... and S.lambda.mat, as SPLATT does")
    output.add_argument("--nowrite", action="store_true", help="write nothing, even with -o or -s")
    output.add_argument("--json", action="store_true", help="print the results as JSON")
    output.add_argument("-q", "--quiet", action="store_true", help="draw no progress bar")
    inputs.add_input(parser)
    planning.add_planning(parser)


def run(arguments: argparse.Namespace) -> None:
    from tcomp.io.files import check_target, model_files

    stems = [] if arguments.stem is None else [Path(f"{arguments.stem}.mat")]
    targets = [] if arguments.nowrite else [*arguments.output, *stems]
    for target in targets:
        inputs.refuse_overwriting(arguments.file, target)
        check_target(target, "model")
    options = planning.options(arguments) | inputs.given(arguments, "tol", "reg", "seed")

    started = time.perf_counter()
    tensor = inputs.read_tensor(arguments)
    was_read = time.perf_counter()
    model = tcomp.cp_als(tensor, arguments.rank, max_iters=arguments.iters, progress=not arguments.quiet, **options)
    seconds = {"read": was_read - started, "decompose": time.perf_counter() - was_read, "iteration": _pace(model)}

    result = {"file": str(arguments.file), "shape": tensor.shape, "nnz": tensor.nnz, "seconds": seconds}
    result |= {name: getattr(model, name) for name in ("rank", "fit", "loss", "iterations", "converged", "seed")}
    result |= {"weights": model.weights.tolist(), "components": _leading_components(model)}
    written: list[str] = []
    try:
        for target in targets:
            tcomp.write(target, model)
            written += map(str, model_files(target, model))
    finally:  # the seed and the fit are worth having even if the disk is full
        result["written"] = written
        if arguments.json:
            print_json(result)
        else:
            _print_summary(result, bool(targets))


def _pace(model: tcomp.CPModel) -> float | None:
    """Seconds an iteration, leaving out the first, which also compiles and packs."""
    first, last = model.history[0], model.history[-1]
    return (last.time - first.time) / (model.iterations - 1) if model.iterations > 1 else None


def _leading_components(model: tcomp.CPModel) -> list[list[dict[str, Any]]]:
    """For each component and mode, the labels of the largest entries, by magnitude."""
    import numpy as np

    from tcomp.io.labels import label_texts, mode_names

    components = []
    for component in np.flatnonzero(model.weights)[:_COMPONENTS_SHOWN]:
        modes = []
        for mode, name in enumerate(mode_names(model.labels, len(model.factors))):
            column = model.factors[mode][:, component]
            size = np.abs(column)
            strong = np.flatnonzero(size >= _FAINT * size.max())
            top = strong[np.argsort(-size[strong], kind="stable")[:_LABELS_SHOWN]]
            modes.append({"mode": name, "labels": label_texts(model.labels, mode, top), "values": column[top].tolist()})
        components.append(modes)
    return components


def _print_summary(result: dict[str, Any], writing: bool) -> None:
    seconds, iterations = result["seconds"], result["iterations"]
    ending = "converged" if result["converged"] else "stopped at the limit, -i"
    pace = f" ({1000 * seconds['iteration']:,.1f} ms an iteration)" if seconds["iteration"] else ""
    print_table(
        [
            ("tensor", f"{result['file']}: {format_shape(result['shape'])}, {result['nnz']:,} nonzeros"),
            ("model", f"rank {result['rank']}, seed {result['seed']}"),
            ("fit", f"{result['fit']:.6f}"),
            ("iterations", f"{iterations} ({ending})"),
            ("time", f"reading {seconds['read']:.2f} s, decomposing {seconds['decompose']:.2f} s{pace}"),
            ("written", ", ".join(result["written"]) or ("nothing" if writing else "nothing; -o FILE saves the model")),
        ]
    )
    for number, (weight, modes) in enumerate(zip(result["weights"], result["components"], strict=False), 1):
        print(f"\ncomponent {number} of {result['rank']}, weight {weight:.6g}")
        entries = [zip(mode["labels"], mode["values"], strict=True) for mode in modes]
        texts = [", ".join(f"{label[:40]} ({value:.2f})" for label, value in pairs) for pairs in entries]
        print_table(zip((mode["mode"] for mode in modes), texts, strict=True), indent="  ")
