#!/usr/bin/env python
"""Draw cars with graded dirt, train on them, score the model and draw its predictions."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets.synthesis import synthesize

OUTPUT = Path("output/demo")

CLOSING = f"""
Pictures: {OUTPUT}/pictures/
Scores:   {OUTPUT}/scores.json, and {OUTPUT}/report.html

The data is synthetic: these scores show that the pipeline works, and say nothing of real dirt.
For your own photos, write a dataset spec from your labels, with your grades in order, and train:

    export PATH="$PWD/.venv/bin:$PATH"
    ordinal-rcnn dataset init path/to/export --output fleet.yaml --grades light moderate heavy
    ordinal-rcnn train --config-file configs/ordinal_rcnn_vehicles.yaml --dataset fleet.yaml

docs/training.md describes that recipe. To see the depot's list on these cars, run `make serve`.
"""


def run_demo() -> int:
    print("Drawing synthetic cars with graded mud and dust.", flush=True)
    spec = synthesize(
        OUTPUT / "data", counts={"train": 400, "val": 60}, size=(256, 192), classes=("mud", "dust")
    )
    predictions = OUTPUT / "inference/synthetic_val/predictions.json"
    scored = f"--dataset {spec} --split val --predictions {predictions}"
    train = f"train --config-file ordinal_rcnn_demo --dataset {spec} OUTPUT_DIR {OUTPUT}"
    evaluate = f"evaluate {scored} --output {OUTPUT}"
    for command in (train, evaluate, f"visualize {scored} --output {OUTPUT}/pictures"):
        print(f"\n$ ordinal-rcnn {command}", flush=True)
        # Training logs its progress to stderr. It prints only the tables that `evaluate` does.
        with redirect_stdout(io.StringIO() if command == train else sys.stdout):
            if code := main(command.split()):
                return code
    print(CLOSING)
    return 0


if __name__ == "__main__":
    sys.exit(run_demo())
