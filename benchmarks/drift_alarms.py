"""How often `drift` raises an alarm between two random halves of one batch's vehicles.

    python benchmarks/drift_alarms.py --predictions P [--trials 200]

It also compares the photos of each common manifest value with the rest, where an alarm is expected.
"""

import argparse
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ordinal_rcnn.evaluation.drift import Batch, compare_batches
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.predictions import Predictions


def vehicle(photo: PhotoPrediction) -> str:
    return photo.group or photo.file_name


def drifts(run: Predictions, is_new: Sequence[bool]) -> bool:
    """Say whether some of a run's photos raise an alarm against the others."""

    def batch(side: bool) -> Batch:
        photos = [photo for photo, new in zip(run.images, is_new, strict=True) if new == side]
        part = run.model_copy(update={"images": photos})
        return Batch(part, list(map(vehicle, photos)), [photo.columns for photo in photos])

    return compare_batches(batch(True), batch(False))["drifted"]


def alarm_share(run: Predictions, trials: int) -> float:
    """Return the share of random splits in half that raise an alarm."""
    names, vehicle_ids = np.unique(list(map(vehicle, run.images)), return_inverse=True)
    rng = np.random.default_rng(1)
    halvings = (rng.permutation(len(names))[vehicle_ids] % 2 == 1 for _ in range(trials))
    return sum(drifts(run, half) for half in halvings) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--predictions", required=True)
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    run = Predictions.load(args.predictions)
    print(f"Random halves: an alarm in {alarm_share(run, args.trials):.1%} of {args.trials} trials")
    values = Counter(pair for photo in run.images for pair in photo.columns.items())
    for (column, value), count in values.most_common(10):
        if count < len(run.images):
            alarm = drifts(run, [photo.columns.get(column) == value for photo in run.images])
            outcome = "alarm" if alarm else "no alarm"
            print(f"{column} {value} ({count} photos) against the rest: {outcome}")


if __name__ == "__main__":
    main()
