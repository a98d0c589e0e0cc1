"""The error of a model's `coverage` and vehicle outline, against a split's ground-truth masks.

ordinal-rcnn dataset synthesize --output cars --outlines
ordinal-rcnn train --config-file ordinal_rcnn_demo --dataset cars/dataset.yaml OUTPUT_DIR run
python benchmarks/coverage_error.py run/inference/synthetic_val cars/dataset.yaml
"""

import argparse

import numpy as np

from ordinal_rcnn import Predictions
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.evaluation.pairing import pair_photos
from ordinal_rcnn.structures import masks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions")
    parser.add_argument("dataset")
    parser.add_argument("--split", default="val")
    args = parser.parse_args()
    gt = load_split(args.dataset, args.split)
    rows, ious = [], []
    photos = pair_photos(gt, Predictions.load(args.predictions))
    for sample, photo in zip(gt.samples, photos, strict=True):
        size = sample.width, sample.height
        levels, subject = np.zeros(size[::-1], int), masks.pixels(sample.subject, size)
        for region in sample.regions:
            levels = np.maximum(
                levels, masks.pixels(region.segmentation, size) * (region.grade + 1)
            )
        exact = [np.mean(levels[subject] > grade) for grade in range(len(gt.grades))]
        rows.append([exact, list(photo.coverage.values())])
        found = masks.pixels(photo.subject.segmentation, size)
        ious.append((found & subject).sum() / (found | subject).sum())
    exact, found = 100 * np.array(rows).transpose(1, 2, 0)
    print(f"{len(rows)} photos. The outline's IoU is {np.mean(ious):.3f}.")
    for grade, expected, predicted in zip(gt.grades, exact, found, strict=True):
        print(
            f"{grade} or worse: {expected.mean():.1f}% covered, "
            f"off by {abs(predicted - expected).mean():.1f} points"
        )


if __name__ == "__main__":
    main()
