"""What tiling gains on large photos with small marks.

    python benchmarks/tiling.py [--iterations 120]

Two models train for the same iterations on the same synthetic photos: one at the recipe's input
size, and one on tiles. This shows that small marks survive tiling, and nothing about real dirt.
"""

import argparse
import tempfile
from pathlib import Path

from cpu_recipe import CONFIG_FILE, OVERRIDES
from tabulate import tabulate

import ordinal_rcnn as orc
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.evaluation.model_checks import latency

VARIANTS = {"resized": [], "tiled": ["INPUT.TILE.SIZE", 512]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=120)
    args = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        spec = synthesize(
            Path(folder, "data"),
            counts={"train": 80, "val": 24},
            size=(2000, 1500),
            classes=("mud",),
            mark_size=0.012,
        )
        common = [*OVERRIDES, "SOLVER.MAX_ITER", args.iterations]
        common += ["TEST.EVAL_PERIOD", 0, "INPUT.WINDOW.SIZE", 128]
        for name, overrides in VARIANTS.items():
            run = orc.train(
                [*common, *overrides],
                config_file=CONFIG_FILE,
                dataset=spec,
                output=Path(folder, name),
            )
            milliseconds, _ = latency(run.predictor, load_split(spec, "val"))
            size = run.predictor.card.preprocessing.min_size
            rows.append([name, size, run.scores["gAP50"], run.scores["AP50"], milliseconds])
    header = ["2000x1500 photos", "shorter side", "gAP50", "AP50", "ms a photo"]
    print(tabulate(rows, header, tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
