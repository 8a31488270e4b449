"""`tcomp cpd --loss`, which fits generalized CP models in place of ALS."""

import argparse
from typing import Any

from tcomp.cli import inputs
from tcomp.errors import OptionError

_FOR_ADAM = ("sampler", "samples", "rate", "epoch_steps")
_FOR_ALS = {
    "update_order": "--update-order",
    "accelerate": "--accelerate or --no-accelerate",
    **{name: inputs.flag(name) for name in ("bias", "constraints", "fixed", "cell_weights")},
    "line_search": "--line-search",
    "copies": "--csf",
    "formats": "--formats or --tile",
    "select": "--select",
    "plan": "--plan",
}


def add_losses(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "other losses",
        "The names are gaussian, poisson, poisson-log, bernoulli-odds, bernoulli-logit, rayleigh, gamma, huber(D) and "
        "negative-binomial(R). An expression uses the data x and the model's value m, as in 'm - x * log(m + 1e-10)'.",
    ).add_argument
    add("--loss", metavar="NAME|EXPRESSION", help="minimise this by gradients (default: least squares, by ALS)")
    add("--method", choices=("auto", "lbfgs", "adam"), help="auto, the default, takes lbfgs where it is affordable")
    add("--sampler", choices=("stratified", "semi-stratified", "full"), help="for Adam (default: stratified)")
    samples = "entries and zeros in each Adam step (default: by size); without --loss, fibres for sampled ALS to draw"
    add("--samples", type=_samples, metavar="N[,M]", help=samples)
    add("--rate", type=float, help="Adam's first step size (default: by the start's scale)")
    add("--epoch-steps", type=int, metavar="N", help="Adam steps in each iteration (default: 1000)")


def options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for `tcomp.gcp` or sampled ALS, refusing bad flags before the tensor is read."""
    chosen = inputs.given(arguments, "loss", "method", *_FOR_ADAM)
    if arguments.loss is None:
        for name in (name for name in chosen if name != "samples"):
            raise OptionError(f"{inputs.flag(name)} needs --loss; without one, the method is ALS")
        if isinstance(arguments.samples, tuple):
            raise OptionError("without --loss, --samples takes one count: the fibres for each update")
        return chosen
    from tcomp.decompose.gcp.loss import Loss

    for name in inputs.given(arguments, *_FOR_ALS):
        raise OptionError(f"{_FOR_ALS[name]} is for ALS, and does not go with --loss")
    for name in inputs.given(arguments, *_FOR_ADAM) if arguments.method == "lbfgs" else ():
        raise OptionError(f"{inputs.flag(name)} is for Adam, and does not go with --method lbfgs")
    Loss.of(arguments.loss)
    return chosen


def _samples(text: str) -> int | tuple[int, ...]:
    if len(counts := inputs.integers(text)) > 2:
        raise argparse.ArgumentTypeError(f"expected one count, or one of entries and one of zeros, not {text!r}")
    return counts if len(counts) == 2 else counts[0]
