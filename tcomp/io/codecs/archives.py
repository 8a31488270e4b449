"""NumPy's own files: `.npy` for a dense array, and `.npz` for a model. Neither is ever unpickled."""

import json
from contextlib import suppress
from tokenize import TokenError
from typing import Any

import numpy as np

from tcomp.errors import FileFormatError, TcompError
from tcomp.io import labels
from tcomp.io.codecs.npz import DAMAGE, Archive, Stacked, opened, write_arrays
from tcomp.io.request import Request
from tcomp.io.streams import Stream, reading
from tcomp.models.constraints import Constraints
from tcomp.models.coupled import CoupledModel, Share
from tcomp.models.cp import CPModel
from tcomp.models.fitted import Fitted, Iteration
from tcomp.models.parafac2 import Parafac2Model, Projections, Stacking
from tcomp.models.row_distribution import RowDistribution
from tcomp.models.tucker import TuckerModel
from tcomp.processes.group import ALONE
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import numeric_array

MODEL_VERSION = 1
MARKERS = "tcomp_model", "tcomp_tucker", "tcomp_parafac2", "tcomp_coupled"  # One of these arrays holds the version.
_RECORD = "loss", "fit", "converged", "seed"


def read_array(request: Request) -> Array:
    with reading(request.path):
        try:  # mapping the file checks its header against its size before anything is allocated
            is_shared = request.group.size > 1  # If so, it stays mapped, and a process reads only what it uses.
            mapped = np.lib.format.open_memmap(request.path, "r")
            if is_shared:
                with suppress(OSError):  # A mapping that can be written to is refused if it is larger than memory.
                    mapped = np.lib.format.open_memmap(request.path, "c")
            return request.cast(numeric_array(np.array(mapped, copy=not is_shared), str(request.path)))
        except TcompError:
            raise
        except (ValueError, OverflowError, SyntaxError, TokenError) as error:
            raise FileFormatError(f"{request.path} is cut off, or is not a .npy file of numbers ({error})") from None


def write_array(stream: Stream, array: Array) -> None:
    np.save(stream, array, allow_pickle=False)


def read_model(request: Request, distribution: RowDistribution | None = None) -> Fitted:
    """Read a `.npz` model. Each process gets the rows that `distribution` gives it, or else an even share."""
    try:
        with opened(request.path, request.group) as archive:
            if (marker := next((name for name in MARKERS if name in archive.names), None)) is None:
                raise FileFormatError(f"{request.path} is not a model that tcomp wrote; it holds {archive.names}")
            if (version := int(archive.whole(marker))) != MODEL_VERSION:
                raise FileFormatError(
                    f"{request.path} has version {version}, and this tcomp reads version {MODEL_VERSION}; upgrade it"
                )
            return _model(archive, marker, request, distribution)
    except FileFormatError:
        raise
    except (MemoryError, IndexError, *DAMAGE) as error:
        raise FileFormatError(f"{request.path} is cut off, or is not a saved model ({error})") from None


def _model(archive: Archive, marker: str, request: Request, distribution: RowDistribution | None) -> Fitted:
    about, lengths = json.loads(str(archive.whole("about"))), list[int]()
    is_shared = marker != "tcomp_parafac2"  # Every process gets the whole of such a model.

    def own_rows(length: int) -> Array:
        mode, share = len(lengths), request.group.even_share(length) if is_shared else range(length)
        lengths.append(length)
        return (
            distribution.rows[mode]
            if distribution and distribution.shape[mode:][:1] == (length,)
            else np.arange(share.start, share.stop)
        )

    def numbers(name: str, array: Array | None = None) -> Array:
        return request.cast(numeric_array(archive.whole(name) if array is None else array, name))

    factors = [numbers(name, archive.rows(name, own_rows)) for name in map("factor{}".format, range(about["order"]))]
    if distribution and distribution.shape != tuple(lengths):
        raise ValueError(f"its shape is {tuple(lengths)}, not {distribution.shape}")
    fields: dict[str, Any] = {name: about[name] for name in _RECORD}
    fields["history"] = tuple(Iteration(*step) for step in about["history"])
    fields["labels"] = labels.from_json(about["labels"], tuple(about.get("shape", lengths)))
    if request.group is not ALONE and is_shared:
        fields["_distribution"] = distribution or RowDistribution.evenly(request.group, tuple(lengths))
    if marker == "tcomp_tucker":
        return TuckerModel(numbers("core"), factors, **fields)
    if marker == "tcomp_parafac2":
        stacking = Stacking(*(archive.whole(name).astype(np.int64, casting="safe") for name in Stacking._fields))
        return Parafac2Model(numbers("weights"), factors, Projections(numbers("projections"), stacking), **fields)
    fields["_constraints"] = tuple(Constraints(**own) for own in about.get("constraints", ()))
    fields["reg"] = float(about.get("reg", 0))
    if marker == "tcomp_coupled":
        shares = (
            Share(tuple(own["modes"]), own["mode_names"] and tuple(own["mode_names"]), weights, own["loss"], own["fit"])
            for own, weights in zip(about["tensors"], numbers("weights"), strict=True)
        )
        return CoupledModel(factors, tuple(shares), **fields)
    return CPModel(
        numbers("weights"),
        factors,
        loss_name=str(about.get("loss_name", "gaussian")),
        loss_is_exact=bool(about.get("loss_is_exact", True)),
        update_order=about["update_order"] and tuple(about["update_order"]),
        _biases=int(about.get("biases", 0)),
        _init=about.get("init"),
        _absent=str(about.get("absent", "zero")),
        **fields,
    )


def write_model(stream: Stream, model: Fitted) -> None:
    about = {name: getattr(model, name) for name in (*_RECORD, "history")}
    about |= {"order": len(model.factors), "labels": labels.to_json(model.labels)}
    if isinstance(model, CPModel | CoupledModel):
        about |= {"reg": model.reg, "constraints": [own._asdict() for own in model._constraints]}
    match model:
        case CPModel():
            marker, arrays = "tcomp_model", {"weights": model.weights}
            about |= {name: getattr(model, name) for name in ("update_order", "loss_name", "loss_is_exact")}
            about |= {"init": model._init, "absent": model._absent, "biases": model._biases}
        case TuckerModel():
            marker, arrays = "tcomp_tucker", {"core": model.core}
        case Parafac2Model(weights, _, projections):
            marker, arrays = "tcomp_parafac2", {"weights": weights, "projections": projections._stacked}
            arrays, about["shape"] = arrays | projections._stacking._asdict(), model.shape
        case CoupledModel(_, shares):
            marker, arrays = "tcomp_coupled", {"weights": np.array([share.weights for share in shares])}
            names = "modes", "mode_names", "loss", "fit"
            about["tensors"] = [{name: getattr(share, name) for name in names} for share in shares]
    factors = {f"factor{mode}": Stacked(one.shape, one.dtype, [one]) for mode, one in enumerate(model.factors)}
    text = json.dumps(about, default=lambda scalar: scalar.item())
    write_arrays(stream, {marker: MODEL_VERSION, "about": text, **arrays, **factors})
