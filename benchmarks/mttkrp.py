"""Time sweeps and whole ALS iterations against SPLATT, ALTO and STeF.

The sides take turns for some rounds, and times are medians. A peer's first round searches its configurations and later
rounds repeat the best. SPLATT's search is slow, so it keeps the configuration from the first rank.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from peers import time_alto, time_splatt, time_stef
from sweeps import STEADY_RUNS, Sweep, factors_for, seconds
from tables import print_header, print_row
from tensors import REAL, SYNTHETIC, load

import tcomp

PEERS = {"SPLATT": time_splatt, "ALTO": time_alto, "STeF": time_stef}
OURS = "tcomp"
_ITERATIONS = 10
Times = dict[str, float]  # seconds, by program


@dataclass
class Contest:
    tensor: tcomp.SparseTensor
    file: Path
    programs: Mapping[str, Path]
    threads: int
    target: str
    splatt_configuration: str | None = None

    def run(self, rank: int, rounds: int) -> tuple[Times, Times]:
        """The times of a sweep and of an iteration."""
        sweep = Sweep(self.tensor, factors_for(self.tensor, rank), threads=self.threads, target=self.target)
        sweep.check()
        sweeps, iterations = defaultdict(list), defaultdict(list)
        configurations = {"SPLATT": self.splatt_configuration}
        for _ in range(rounds):
            for peer, program in self.programs.items():
                timing = PEERS[peer](program, self.file, rank, self.threads, configurations.get(peer))
                configurations[peer] = timing.configuration
                sweeps[peer].append(timing.sweep)
                if timing.iteration:
                    iterations[peer].append(timing.iteration)
            sweeps[OURS].append(seconds(sweep, budget=0.5))
            iterations[OURS].append(self._iteration(rank))
        self.splatt_configuration = configurations["SPLATT"]
        return _medians(sweeps), _medians(iterations)

    def _iteration(self, rank: int) -> float:
        options: tcomp.Options = {"threads": self.threads, "target": self.target, "runs": STEADY_RUNS}
        model = tcomp.cp_als(self.tensor, rank, seed=0, max_iters=_ITERATIONS, tol=0, accelerate=False, **options)
        return float(np.median(np.diff([iteration.time for iteration in model.history])))


def _medians(samples: Mapping[str, list[float]]) -> Times:
    return {program: median(times) for program, times in samples.items()}


def print_table(what: str, results: Mapping[str, Times]) -> None:
    programs = list(next(iter(results.values())))
    peers = [program for program in programs if program != OURS]
    rivals = ({"SPLATT": ["SPLATT"]} if "SPLATT" in peers else {}) | ({"fastest peer": peers} if peers else {})
    print_header(f"{what}, ms", *programs, *(f"{rival} / {OURS}" for rival in rivals))
    ratios = []
    for name, times in results.items():
        ratios.append([min(times[peer] for peer in group) / times[OURS] for group in rivals.values()])
        print_row(name, *(1e3 * times[program] for program in programs), *ratios[-1])
    print_row("geometric mean", *(None for _ in programs), *map(geometric_mean, zip(*ratios, strict=True)))


def draw(panels: Mapping[str, Mapping[str, Times]], path: Path) -> None:
    """Each program's time as a multiple of tcomp's."""
    from matplotlib.figure import Figure

    colours = {OURS: "#d1495b", "STeF": "#00798c", "ALTO": "#66a5ad", "SPLATT": "#b8c4c8"}
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, (title, results) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        programs = [program for program in colours if program in next(iter(results.values()))]
        height = 0.8 / len(programs)
        for place, program in enumerate(programs):
            ratios = [times[program] / times[OURS] for times in results.values()]
            rows = np.arange(len(results)) - 0.4 + (place + 0.5) * height
            axes.bar_label(axes.barh(rows, ratios, height, color=colours[program], label=program), fmt=" %.1f", size=7)
        axes.set(title=title, xlabel="time as a multiple of tcomp's (shorter is faster)")
        axes.set_yticks(range(len(results)), list(results))
        axes.set_ylim(len(results) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of .tns files")
    for peer in PEERS:
        parser.add_argument(f"--{peer.lower()}", type=Path, metavar="PROGRAM")
    parser.add_argument("--tensors", nargs="+", default=REAL, metavar="NAME", help='or "synthetic"')
    parser.add_argument("--ranks", nargs="+", type=int, default=[32])
    parser.add_argument("--rounds", nargs=2, type=int, default=[3, 1], help="at the first rank, and at the others")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--target", default="native", help="tcomp's; x86-64-v3 limits it to AVX2")
    parser.add_argument("--real-valued", action="store_true", help="give tcomp values that it cannot store narrow")
    parser.add_argument("--chart", type=Path, help="draw the first rank's results here")
    arguments = parser.parse_args()
    programs = {peer: path for peer in PEERS if (path := getattr(arguments, peer.lower()))}
    if skipped := [peer for peer in PEERS if peer not in programs]:
        print(f"Skipped, for want of a program: {', '.join(skipped)}")

    with tempfile.TemporaryDirectory() as folder:
        contests = {}
        for name in SYNTHETIC if arguments.tensors == ["synthetic"] else arguments.tensors:
            tensor, file = load(name, arguments.data), arguments.data / f"{name}.tns"
            if name in SYNTHETIC:
                file = Path(folder, file.name)
                np.savetxt(file, np.column_stack([tensor.coords.T + 1, tensor.values.astype(np.int64)]), "%d")
            if arguments.real_valued:  # The peers store every value as a double in any case.
                tensor = tensor.with_values(np.random.default_rng(0).random(tensor.nnz))
            contests[name] = Contest(tensor, file, programs, arguments.threads, arguments.target)
        for number, rank in enumerate(arguments.ranks):
            found = {name: contest.run(rank, arguments.rounds[number > 0]) for name, contest in contests.items()}
            panels = {
                f"{what} at rank {rank}": {name: times[place] for name, times in found.items()}
                for place, what in enumerate(("sweep", "iteration"))
            }
            for title, results in panels.items():
                print_table(title, results)
            if arguments.chart and not number:
                draw(panels, arguments.chart)


if __name__ == "__main__":
    main()
