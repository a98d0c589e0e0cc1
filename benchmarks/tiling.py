"""What tiling gains on large photos with small marks.

    python benchmarks/tiling.py [--steps 120]

Two models train for the same steps on the same synthetic photos: one with the recipe's own input
size, and one with tiles. This shows that small marks survive tiling, and nothing about real dirt.
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from ordinal_rcnn import evaluate, load_predictor
from ordinal_rcnn.cli import main as run_command
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.datasets.synthetic import synthesize
from ordinal_rcnn.evaluation.model_checks import latency

ARMS = {"resized": "", "tiled": "INPUT.TILE.SIZE 512"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=120)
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
        for name, overrides in ARMS.items():
            output = Path(folder, name)
            command = (
                f"train --config-file ordinal_rcnn_R18_cpu_v1 --dataset {spec} "
                f"OUTPUT_DIR {output} "
                f"SOLVER.MAX_ITER {args.steps} TEST.EVAL_PERIOD 0 INPUT.WINDOW.SIZE 128 {overrides}"
            )
            with contextlib.redirect_stdout(sys.stderr):
                if code := run_command(command.split()):
                    sys.exit(code)
            scores = evaluate(spec, "val", output / "inference/synthetic_val", resamples=0)
            predictor = load_predictor(output / "model_final.pth")
            milliseconds, _ = latency(predictor, load_split(spec, "val"))
            size = predictor.card.preprocessing.min_size
            rows.append([name, size, *(scores[key] for key in ("gAP50", "AP50")), milliseconds])
    header = ["2000x1500 photos", "shorter side", "gAP50", "AP50", "ms a photo"]
    print(tabulate(rows, header, tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
