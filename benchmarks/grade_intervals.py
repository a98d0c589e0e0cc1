"""Do grade intervals keep their promise on vehicles that the fit has not seen?

Splits a dataset's vehicles (the videos, in palm_ripeness) into random halves, fits a calibration
on each half and measures it on the other. The predictions must be an uncalibrated model's:

    python benchmarks/grade_intervals.py --dataset palm_ripeness --split val --predictions P
"""

import argparse
import sys

import numpy as np
from tabulate import tabulate

from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.evaluation import calibration_fit as fitting
from ordinal_rcnn.evaluation import match
from ordinal_rcnn.evaluation.probabilities import interval_figures
from ordinal_rcnn.structures.grades import DECODERS
from ordinal_rcnn.structures.predictions import Predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", default="palm_ripeness")
    parser.add_argument("--split", default="val")
    parser.add_argument("--predictions", required=True)
    parser.add_argument("--coverage", type=float, default=fitting.DEFAULT_COVERAGE)
    parser.add_argument("--decoder", choices=DECODERS, default="median")
    parser.add_argument("--halvings", type=int, default=100)
    args = parser.parse_args()

    split, predictions = load_split(args.dataset, args.split), Predictions.load(args.predictions)
    if predictions.model and predictions.model.calibration:
        sys.exit(f"{args.predictions} comes from a calibrated model. Give an uncalibrated one's.")
    boxes = fitting.graded_boxes(match(split, predictions))
    vehicles = len(set(boxes.vehicle))
    if vehicles < 2:
        sys.exit(f"Only {vehicles} vehicles have a matched box, which is too few to halve.")

    rows = []
    for per_grade in (False, True):
        halves = []
        for seed in range(args.halvings):
            folds = fitting.vehicle_folds(boxes, 2, seed)
            intervals = fitting.held_out_intervals(
                boxes, folds, args.decoder, args.coverage, per_grade
            )
            for half in (folds == 0, folds == 1):
                held = interval_figures(intervals[half], boxes.grades[half], len(split.grades))
                halves.append([held["mean_width"], held["coverage"], *held["coverage_by_grade"]])
        table = np.array(halves, dtype=float)  # NaN where a half lacks a grade
        width, coverage, *by_grade = np.nanmean(table, axis=0)
        low, high = np.percentile(table[:, 1], [5, 95])
        rows.append(
            [
                "--per-grade" if per_grade else "default",
                f"{coverage:.1%}",
                f"{low:.1%} to {high:.1%}",
                f"{width:.2f}",
                *(f"{share:.1%}" for share in by_grade),
            ]
        )

    counts = np.bincount(boxes.grades, minlength=len(split.grades))
    grades = [f"{name} ({count})" for name, count in zip(split.grades, counts, strict=True)]
    print(
        f"{split.name}: {len(boxes.grades)} matched boxes of {vehicles} vehicles, "
        f"{args.halvings} halvings, target coverage {args.coverage:.0%}\n"
    )
    header = ["Fit", "Coverage", "Middle 90% of halves", "Grades in an interval", *grades]
    print(tabulate(rows, header, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
