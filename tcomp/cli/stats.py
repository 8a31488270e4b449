"""`tcomp stats`."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import tcomp
from tcomp.cli import inputs
from tcomp.cli.printing import print_json, print_table
from tcomp.errors import OptionError
from tcomp.ir.units import format_bytes, format_shape

SUMMARY = "describe a tensor's shape, values and structure"
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--plot", type=Path, metavar="PICTURE", help="draw where the entries lie, as .png, .svg or .pdf"
    )
    inputs.add_input(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from tcomp.cli.structure import summarize
    from tcomp.io.labels import label_texts
    from tcomp.selector.features import features
    from tcomp.tensor.labels import mode_titles

    if arguments.plot:
        _check_plot(arguments.plot)
    tensor = inputs.read_tensor(arguments)
    if missing := int(np.count_nonzero(gaps := np.isnan(tensor.values))):
        tensor = tcomp.SparseTensor(tensor.coords[:, ~gaps], tensor.values[~gaps], tensor.shape, labels=tensor.labels)
    summary, names = summarize(tensor), mode_titles(tensor.labels, tensor.ndim)
    by_mode = features(tensor._entries)
    if arguments.plot:
        _plot(tensor, names, arguments.plot)
    density = tensor.nnz / max(math.prod(tensor.shape), 1)
    values = {"norm": tensor.norm()}
    if tensor.nnz and tensor.dtype.kind != "c":
        stored = tensor.values
        values |= {"sum": float(stored.sum(dtype=np.float64)), "min": float(stored.min()), "max": float(stored.max())}
    if arguments.json:
        basics = {"file": str(arguments.file), "shape": tensor.shape, "nnz": tensor.nnz, "density": density}
        return print_json({**basics, "nan": missing, "modes": names, **values, **asdict(summary), "features": by_mode})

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
    print()
    shown = [name for name in by_mode[0] if name not in ("length", "nnz", "sparsity")]  # already printed above
    print_table([("feature", *names), *((name, *(_figure(own[name]) for own in by_mode)) for name in shown)])


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 1000 else f"{number:.4g}"


def _check_plot(path: Path) -> None:
    from tcomp.analysis.comparison import require_matplotlib
    from tcomp.io.streams import check_writable

    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise OptionError(f"--plot needs a name that ends in {', '.join(_PLOT_SUFFIXES)}, not {path}")
    require_matplotlib()
    check_writable(path)


def _plot(tensor: "tcomp.SparseTensor", names: Sequence[str], path: Path) -> None:
    from tcomp.io.streams import write_all
    from tcomp.selector.drawing import figure

    drawing = figure(tensor._entries, names)
    write_all({path: lambda stream: drawing.savefig(stream, format=path.suffix[1:].lower(), dpi=120)})
