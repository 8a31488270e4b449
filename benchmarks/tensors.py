"""The tensors that the benchmarks run on: real ones from files, and synthetic ones with skewed slices."""

from pathlib import Path

import numpy as np

import tcomp

REAL = ("flights", "pydocs-trigram", "wordnet", "babynames", "baseball", "pydocs-cooc")

# Shapes and counts from Table I of the STeF paper. It gives no skew, so the Zipf exponents are guesses.
_TABLE_I = {
    "chicago-crime": ((6_000, 24, 77, 32), 5e6, 0.5),
    "delicious-3d": ((533_000, 17_000_000, 2_000_000), 140e6, 1.0),
    "enron": ((6_000, 6_000, 244_000, 1_000), 54e6, 1.2),
    "lbnl-network": ((2_000, 4_000, 2_000, 4_000, 868_000), 2e6, 1.3),
    "nell-2": ((12_000, 9_000, 29_000), 77e6, 1.1),
    "nips": ((2_000, 3_000, 14_000, 17), 3e6, 0.9),
    "uber": ((183, 24, 1_000, 2_000), 3e6, 1.0),
    "vast-3d": ((165_000, 11_000, 2), 26e6, 0.3),
}
SYNTHETIC = tuple(f"like-{name}" for name in _TABLE_I)
_SYNTHETIC_DRAWS = 2_000_000


def power_law(shape: tuple[int, ...], draws: int, exponent: float, seed: int = 0) -> tcomp.SparseTensor:
    """Counts of independent draws. In each mode the k-th likeliest index has weight k ** -exponent."""
    generator, columns = np.random.default_rng(seed), []
    for length in shape:
        cumulative = np.cumsum(np.arange(1, length + 1, dtype=np.float64) ** -exponent)
        names, column = generator.permutation(length).astype(np.uint32), np.empty(draws, np.uint32)
        for start in range(0, draws, 1 << 22):
            part = column[start : start + (1 << 22)]
            part[...] = names[np.searchsorted(cumulative, generator.random(len(part)) * cumulative[-1])]
        columns.append(column)
    return tcomp.SparseTensor(columns, np.broadcast_to(1.0, draws), shape)


def load(name: str, data: Path) -> tcomp.SparseTensor:
    if name not in SYNTHETIC:
        binary = data / f"{name}.tcomp"
        tensor = tcomp.read(binary if binary.exists() else data / f"{name}.tns")
        assert isinstance(tensor, tcomp.SparseTensor)
        return tensor
    shape, count, exponent = _TABLE_I[name.removeprefix("like-")]
    shrink = min(1.0, _SYNTHETIC_DRAWS / count)  # long modes shrink with the count, so that slices keep their size
    scaled = tuple(max(min(length, 4_000), int(length * shrink)) for length in shape)
    return power_law(scaled, _SYNTHETIC_DRAWS, exponent)
