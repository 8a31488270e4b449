"""`tcomp train-selector`."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tcomp.cli.inputs import as_sparse, read_file
from tcomp.cli.printing import print_json, print_table
from tcomp.errors import FileAccessError, OptionError, UnsupportedError

if TYPE_CHECKING:
    from tcomp.training.collecting import Recipe
    from tcomp.training.examples import Example

SUMMARY = "time the formats on this machine, and train the learned selector"
_FOLDS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It takes about half an hour, on an otherwise idle machine. To resume, run the same command again."
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="where the timings and the weights go")
    parser.add_argument("files", type=Path, nargs="*", metavar="FILE", help="tensors of your own, to learn from too")
    parser.add_argument("--tensors", type=int, default=1000, metavar="N", help="how many to generate (default: 1000)")
    parser.add_argument("--samples", type=int, default=20, metavar="N", help="how many of each FILE (default: 20)")
    parser.add_argument("--fine-tune", action="store_true", help="go on from the shipped weights, not from nothing")
    parser.add_argument("--start", type=Path, metavar="OTHER", help="fine-tune the weights in this folder instead")
    parser.add_argument("-t", "--threads", type=int, metavar="N", help="default: the cores that this process may use")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> None:
    from tcomp.io.notices import counted
    from tcomp.selector.weights import SHIPPED, Weights, predictors_in
    from tcomp.training.examples import folds, losses_by_selector, summary
    from tcomp.training.fitting import fit

    if not all(map(find_spec, ("lightgbm", "torch"))):
        raise UnsupportedError(
            "training needs LightGBM and PyTorch: pip install lightgbm torch, or tcomp's extra 'train'"
        )
    origin = arguments.start or (SHIPPED if arguments.fine_tune else None)
    start = predictors_in(origin) if origin else None
    examples = _examples(arguments)
    if not arguments.quiet:
        print(f"training on {counted(len(examples), 'tensor')}", file=sys.stderr)
    training, testing = folds(examples, _FOLDS)[0]
    held_out = losses_by_selector(testing, fit(training, start)) if training else {}  # one source cannot be split
    paths = {}
    for name, predictor in fit(examples, start).items():
        paths[name] = arguments.folder / f"{name}.npz"
        Weights(predictor, examples[0].machine, len(examples), bool(start)).write(paths[name])

    scores = {name: summary(losses) for name, losses in held_out.items()}
    if arguments.json:
        weights = {name: str(path) for name, path in paths.items()}
        return print_json(
            {"tensors": len(examples), "machine": examples[0].machine, "weights": weights, "held_out": scores}
        )
    print(f"Trained on {counted(len(examples), 'tensor')}, timed on {examples[0].machine}.")
    if scores:
        tested = counted(len(testing), "tensor")
        print(f"On the {len(held_out['trees']):,} modes of {tested}, held out of an earlier fit:\n")
        rows = [(name, *(f"{figure:.1%}" for figure in score.values())) for name, score in scores.items()]
        print_table([("selector", "best", "within 3%", "time lost"), *rows], "  ")
    best = min(paths, key=lambda name: scores[name]["lost"] if scores else 0)
    print(f"\nWrote {' and '.join(map(str, paths.values()))}.")
    print(f"--select learned uses one when TCOMP_SELECTOR names it, such as {paths[best].resolve()}")


def _examples(arguments: argparse.Namespace) -> "list[Example]":
    """Time the requested examples that the folder lacks, and return all the examples in it."""
    from tqdm import tqdm

    from tcomp.api.options import resolve
    from tcomp.io.streams import check_writable
    from tcomp.training.collecting import collect, stored_examples, this_machine

    threads, recipes = resolve({"threads": arguments.threads}, 1).threads, _recipes(arguments)
    folder = arguments.folder / "examples"
    if arguments.folder.is_file():
        raise OptionError(f"{arguments.folder} is a file; name a folder for the results first, and then the tensors")
    earlier = stored_examples(folder)
    if others := {example.machine for example in earlier} - {this_machine(threads)}:
        raise OptionError(f"{folder} was timed on {min(others)}, not {this_machine(threads)}; use a new folder")
    if not recipes and not earlier:
        raise OptionError("there is nothing to learn from: raise --tensors, or give a FILE")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileAccessError(f"cannot make {folder}: {error.strerror}") from None
    check_writable(arguments.folder / "trees.npz")
    missing = [recipe for recipe in recipes if not recipe.path(folder).exists()]
    done = len(recipes) - len(missing)
    with tqdm(desc="timing", total=len(recipes), initial=done, smoothing=0, disable=arguments.quiet) as bar:
        for _ in collect(folder, missing, threads):
            bar.update()
    return stored_examples(folder)


def _recipes(arguments: argparse.Namespace) -> "list[Recipe]":
    from tcomp.training.collecting import generated_recipes, sample_recipes

    for name in ("tensors", "samples"):
        if not 0 <= getattr(arguments, name) <= 100_000:
            raise OptionError(f"--{name} must be from 0 to 100,000, not {getattr(arguments, name)}")
    recipes = []
    for path in arguments.files:
        recipes += sample_recipes(as_sparse(read_file(path), path), path, arguments.samples)
    return [*{recipe.name: recipe for recipe in recipes}.values(), *generated_recipes(arguments.tensors)]
