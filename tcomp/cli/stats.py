"""`tcomp stats`."""

import argparse
import math
from dataclasses import asdict

import tcomp
from tcomp.cli import inputs
from tcomp.cli.printing import print_json, print_table
from tcomp.ir.units import format_bytes, format_shape

SUMMARY = "describe a tensor's shape, values and structure"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    inputs.add_input(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from tcomp.formats.summary import summarize
    from tcomp.io.labels import label_texts, mode_names

    tensor = inputs.read_tensor(arguments)
    if missing := int(np.count_nonzero(gaps := np.isnan(tensor.values))):
        tensor = tcomp.SparseTensor(tensor.coords[:, ~gaps], tensor.values[~gaps], tensor.shape, labels=tensor.labels)
    summary, names = summarize(tensor), mode_names(tensor.labels, tensor.ndim)
    density = tensor.nnz / max(math.prod(tensor.shape), 1)
    values = {"norm": tensor.norm()}
    if tensor.nnz and tensor.dtype.kind != "c":
        stored = tensor.values
        values |= {"sum": float(stored.sum(dtype=np.float64)), "min": float(stored.min()), "max": float(stored.max())}
    if arguments.json:
        basics = {"file": str(arguments.file), "shape": tensor.shape, "nnz": tensor.nnz, "density": density}
        return print_json({**basics, "nan": missing, "modes": names, **values, **asdict(summary)})

    def span(mode: int) -> str:
        ends = np.array([0, tensor.shape[mode] - 1])
        return " to ".join(text[:40] for text in label_texts(tensor.labels, mode, ends)) if tensor.shape[mode] else ""

    levels = zip(summary.csf_order, summary.csf_fibres, strict=True)
    print_table(
        [
            ("tensor", arguments.file),
            ("shape", format_shape(tensor.shape)),
            ("nonzeros", f"{tensor.nnz:,} (density {density:.3g})"),
            *([("NaN", f"{missing:,} more, left out of these figures")] if missing else []),
            ("values", ", ".join(f"{name} {value:.10g}" for name, value in values.items())),
            ("CSF nodes", " > ".join(f"{names[mode]} {nodes:,}" for mode, nodes in levels)),
            ("HiCOO", f"{summary.block_ratio:.3g} blocks a nonzero"),
            ("size", ", ".join(f"{kind} {format_bytes(size)}" for kind, size in summary.format_bytes.items())),
        ]
    )
    print()
    modes = enumerate(zip(names, tensor.shape, summary.slices, strict=True))
    rows = [(name, f"{length:,}", f"{length - used:,}", span(mode)) for mode, (name, length, used) in modes]
    print_table([("mode", "length", "empty slices", "labels"), *rows])
