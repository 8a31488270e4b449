"""NumPy's own files: `.npy` for a dense array, and `.npz` for a model. Neither is ever unpickled."""

import json
from tokenize import TokenError
from typing import Any

import numpy as np

from tcomp.errors import FileFormatError, TcompError
from tcomp.formats.arrays import Array
from tcomp.formats.checks import numeric_array
from tcomp.formats.model import CPModel, Iteration
from tcomp.io import labels
from tcomp.io.request import Request
from tcomp.io.streams import Stream, reading

MODEL_VERSION = 1


def read_array(request: Request) -> Array:
    with reading(request.path):
        try:  # mapping first checks the header against the file's size
            mapped = np.lib.format.open_memmap(request.path, "r")
            return request.cast(numeric_array(np.array(mapped), str(request.path)))
        except TcompError:
            raise
        except (ValueError, OverflowError, SyntaxError, TokenError) as error:
            raise FileFormatError(f"{request.path} is cut off, or is not a .npy file of numbers ({error})") from None


def write_array(stream: Stream, array: Array) -> None:
    np.save(stream, array, allow_pickle=False)


def read_model(request: Request) -> CPModel:
    import zipfile
    import zlib

    with reading(request.path) as stream:
        try:
            archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
            if "tcomp_model" not in archive:
                raise FileFormatError(f"{request.path} is not a model that tcomp wrote; it holds {archive.files}")
            if (version := int(archive["tcomp_model"])) != MODEL_VERSION:
                raise FileFormatError(
                    f"{request.path} has version {version}, and this tcomp reads version {MODEL_VERSION}; upgrade it"
                )
            return _model(archive, request)
        except FileFormatError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, *labels.DAMAGE) as error:
            raise FileFormatError(f"{request.path} is cut off, or is not a saved model ({error})") from None


def _model(archive: Any, request: Request) -> CPModel:
    about = json.loads(str(archive["about"]))
    names = ["weights", *(f"factor{mode}" for mode in range(about["order"]))]
    weights, *factors = (request.cast(numeric_array(archive[name], name)) for name in names)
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
        labels=labels.from_json(about["labels"], tuple(map(len, factors))),
    )


def write_model(stream: Stream, model: CPModel) -> None:
    about = {name: getattr(model, name) for name in ("loss", "fit", "converged", "seed", "history", "update_order")}
    about |= {"loss_name": model.loss_name, "loss_is_exact": model.loss_is_exact}
    about |= {"order": len(model.factors), "labels": labels.to_json(model.labels)}
    arrays: dict[str, Any] = {f"factor{mode}": factor for mode, factor in enumerate(model.factors)}
    text = json.dumps(about, default=lambda scalar: scalar.item())
    np.savez(stream, tcomp_model=MODEL_VERSION, about=text, weights=model.weights, **arrays)
