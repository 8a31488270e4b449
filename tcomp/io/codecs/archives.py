"""NumPy's own files: `.npy` for a dense array, and `.npz` for a model. Neither is ever unpickled."""

import json
from tokenize import TokenError

import numpy as np

from tcomp.errors import FileFormatError, TcompError
from tcomp.io import labels
from tcomp.io.codecs.npz import DAMAGE, Archive, Stacked, opened, write_arrays
from tcomp.io.request import Request
from tcomp.io.streams import Stream, reading
from tcomp.models.constraints import Constraints
from tcomp.models.cp import CPModel, Iteration
from tcomp.models.row_distribution import RowDistribution
from tcomp.processes.group import ALONE
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import numeric_array

MODEL_VERSION = 1


def read_array(request: Request) -> Array:
    with reading(request.path):
        try:  # mapping the file checks its header against its size before anything is allocated
            mapped = np.lib.format.open_memmap(request.path, "r")
            return request.cast(numeric_array(np.array(mapped), str(request.path)))
        except TcompError:
            raise
        except (ValueError, OverflowError, SyntaxError, TokenError) as error:
            raise FileFormatError(f"{request.path} is cut off, or is not a .npy file of numbers ({error})") from None


def write_array(stream: Stream, array: Array) -> None:
    np.save(stream, array, allow_pickle=False)


def read_model(request: Request, distribution: RowDistribution | None = None) -> CPModel:
    """Read a `.npz` model. Each process gets the rows that `distribution` gives it, or else an even share."""
    try:
        with opened(request.path, request.group) as archive:
            if "tcomp_model" not in archive.names:
                raise FileFormatError(f"{request.path} is not a model that tcomp wrote; it holds {archive.names}")
            if (version := int(archive.whole("tcomp_model"))) != MODEL_VERSION:
                raise FileFormatError(
                    f"{request.path} has version {version}, and this tcomp reads version {MODEL_VERSION}; upgrade it"
                )
            return _model(archive, request, distribution)
    except FileFormatError:
        raise
    except (MemoryError, *DAMAGE) as error:
        raise FileFormatError(f"{request.path} is cut off, or is not a saved model ({error})") from None


def _model(archive: Archive, request: Request, distribution: RowDistribution | None) -> CPModel:
    about, group, lengths = json.loads(str(archive.whole("about"))), request.group, list[int]()

    def own_rows(length: int) -> Array:
        mode, share = len(lengths), group.even_share(length)
        lengths.append(length)
        return (
            distribution.rows[mode]
            if distribution and distribution.shape[mode:][:1] == (length,)
            else np.arange(share.start, share.stop)
        )

    arrays = {"weights": archive.whole("weights")}
    arrays |= {name: archive.rows(name, own_rows) for name in map("factor{}".format, range(about["order"]))}
    weights, *factors = (request.cast(numeric_array(array, name)) for name, array in arrays.items())
    if distribution and distribution.shape != tuple(lengths):
        raise ValueError(f"its shape is {tuple(lengths)}, not {distribution.shape}")
    return CPModel(
        weights,
        factors,
        loss=about["loss"],
        fit=about["fit"],
        loss_name=str(about.get("loss_name", "gaussian")),
        loss_is_exact=bool(about.get("loss_is_exact", True)),
        converged=about["converged"],
        seed=about["seed"],
        history=tuple(Iteration(*step) for step in about["history"]),
        update_order=about["update_order"] and tuple(about["update_order"]),
        labels=labels.from_json(about["labels"], tuple(lengths)),
        reg=float(about.get("reg", 0)),
        _constraints=tuple(Constraints(**own) for own in about.get("constraints", ())),
        _biases=int(about.get("biases", 0)),
        _init=about.get("init"),
        _distribution=None if group is ALONE else distribution or RowDistribution.evenly(group, tuple(lengths)),
    )


def write_model(stream: Stream, model: CPModel) -> None:
    about = {name: getattr(model, name) for name in ("loss", "fit", "converged", "seed", "history", "update_order")}
    about |= {"loss_name": model.loss_name, "loss_is_exact": model.loss_is_exact, "init": model._init}
    about |= {"reg": model.reg, "constraints": [own._asdict() for own in model._constraints], "biases": model._biases}
    about |= {"order": len(model.factors), "labels": labels.to_json(model.labels)}
    factors = {f"factor{mode}": Stacked(one.shape, one.dtype, [one]) for mode, one in enumerate(model.factors)}
    text = json.dumps(about, default=lambda scalar: scalar.item())
    write_arrays(stream, {"tcomp_model": MODEL_VERSION, "about": text, "weights": model.weights, **factors})
