"""What every decomposition settles before it iterates: each model's seed, the start, and the checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tcomp.api.options import whole_number
from tcomp.cp.checkpoint import Checkpoint
from tcomp.cp.job import Run
from tcomp.cp.observed import Observed, checksum
from tcomp.cp.starts import drawn_seed, given_model, model_seed
from tcomp.errors import OptionError
from tcomp.formats.model import CPModel

Wanted = Sequence[tuple[int, int | None]]  # a rank and the number of a start, or None for the seed's own start


class Beginning(NamedTuple):
    runs: list[Run]
    seed: int | None
    init: str | CPModel
    saved: Checkpoint | None


def begin(
    data: Observed, wanted: Wanted, settings: Mapping[str, object], seed: Any, init: Any, checkpoint: Any
) -> Beginning:
    """`settings` are the method's own. A checkpoint that was made with others is refused."""
    seed = None if seed is None else whole_number("seed", seed, 0)
    init = "random" if init is None else init
    if not isinstance(init, str):
        if len(wanted) > 1:
            raise OptionError("init gives one start, but several models were asked for; fit one, or use init='svd'")
        init = given_model(init, data.shape, wanted[0][0])
    elif init not in ("random", "svd"):
        raise OptionError(f"init must be 'random', 'svd', a model or a list of factor matrices, not {init!r}")

    saved = None
    if checkpoint is not None:
        about = {**settings, "dtype": data.dtype, "tensor or mask": [data.shape, data.scale, data.checksum()]}
        about |= {"choice of ranks and starts": wanted, "seed": seed}
        about |= {"init": init if isinstance(init, str) else [checksum(init.weights, *init.factors)]}
        saved = Checkpoint(checkpoint, about)
        seed = saved.job["seed"]
    if seed is None and isinstance(init, str):
        seed = drawn_seed()
    if saved:
        saved.job["seed"] = seed
    runs = [
        Run(number, rank, seed if start is None or seed is None else model_seed(seed, rank, start))
        for number, (rank, start) in enumerate(wanted)
    ]
    return Beginning(runs, seed, init, saved)
