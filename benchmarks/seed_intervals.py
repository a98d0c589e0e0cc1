"""How often `compare` calls two equal methods clearly different, by simulation.

Each trial draws a split, and a model for each method and seed. The size of a model's error in
grading photos is log-normal: one standard deviation multiplies or divides it by `luck`.

    python benchmarks/seed_intervals.py [--trials 1000]
"""

import argparse
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ordinal_rcnn.evaluation.bootstrap import Bootstrap, Draws
from ordinal_rcnn.structures.annotations import Sample, Split

METRIC = "overall_QWK"
VEHICLES = 150


def clear_share(seeds: int, luck: float, trials: int, handicap: float = 1.0) -> float:
    """Return the share of trials with a clear difference, with errors in the ratio `handicap`."""
    rng = np.random.default_rng(seeds)
    samples = tuple(Sample(Path(str(n)), str(n), 1, 1, str(n)) for n in range(VEHICLES))
    bootstrap = Bootstrap(Split("simulated", ("dirt",), ("a", "b", "c"), Path(), samples), 200)

    def train(gt: np.ndarray, difficulty: np.ndarray, error: float) -> Draws:
        noise = error * luck ** rng.normal() * (difficulty + 0.5 * rng.normal(size=VEHICLES))
        predicted = (gt + noise).round().clip(0, 3).astype(int)
        tables = np.eye(16)[4 * gt + predicted].reshape(-1, 4, 4)
        return bootstrap.level_draws(tables)

    clear = 0
    for _ in range(trials):
        gt, difficulty = rng.integers(4, size=VEHICLES), rng.normal(size=VEHICLES)
        ours, theirs = (
            Draws.of_seeds([train(gt, difficulty, error) for _ in range(seeds)])
            for error in (0.6, 0.6 * handicap)
        )
        verdict = bootstrap.compare(ours, theirs)["difference"][METRIC]["verdict"]
        clear += verdict != "no clear difference"
    return clear / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    cases = {
        "Equal, no seed noise": (1, 1),
        "Equal, seed noise 1.1": (1.1, 1),
        "Equal, seed noise 1.5": (1.5, 1),
        "1.5 times the error, seed noise 1.1": (1.1, 1.5),
    }
    rows = [
        [name, *(f"{clear_share(seeds, luck, trials, handicap):.1%}" for seeds in range(2, 6))]
        for name, (luck, handicap) in cases.items()
    ]
    print(tabulate(rows, ["Methods", *(f"{n} seeds" for n in range(2, 6))], tablefmt="github"))


if __name__ == "__main__":
    main()
