#!/usr/bin/env python
"""Draw cars with graded dirt, train on them, and say which of the held-out ones to wash."""

import sys
from pathlib import Path

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets.synthesis import synthesize

OUTPUT = Path("output/demo")
SIZE = (256, 192)

CLOSING = f"""
Wash list: {OUTPUT}/today/decisions.html
Report:    {OUTPUT}/report.html

The data is synthetic: these scores show that the pipeline works, and say nothing of real dirt.
For your own photos, give the export of your labels, with your grades in order:

    export PATH="$PWD/.venv/bin:$PATH"
    ordinal-rcnn train --dataset path/to/export --grades light moderate heavy --output runs/fleet
    ordinal-rcnn decide --weights runs/fleet/model.onnx --input photos --output today

To see the depot's list on these cars, run `make serve`.
"""


def run_demo() -> int:
    print("Drawing synthetic cars with graded mud and dust.", flush=True)
    spec = synthesize(
        OUTPUT / "data",
        counts={"train": 400, "val": 60},
        size=SIZE,
        classes=("mud", "dust"),
        clean_vehicles=0.3,
    )
    cars = f"--dataset {spec} --split val"
    for command in (
        f"train --config-file ordinal_rcnn_demo --dataset {spec} --output {OUTPUT}",
        f"decide --weights {OUTPUT}/model.onnx {cars} --output {OUTPUT}/today",
    ):
        print(f"\n$ ordinal-rcnn {command}", flush=True)
        if code := main(command.split()):
            return code
    print(CLOSING)
    return 0


if __name__ == "__main__":
    sys.exit(run_demo())
