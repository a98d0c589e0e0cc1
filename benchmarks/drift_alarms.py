"""How often `drift` raises an alarm between two random halves of one batch's vehicles.

    python benchmarks/drift_alarms.py --predictions P [--trials 200]

An alarm is expected in two more trials: where a quarter of one half's vehicles has 0.3 of its
brightness, and between the photos of each common manifest value and the rest.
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


def darkening_share(run: Predictions, trials: int) -> float:
    """Return the share of alarms when a quarter of the new half goes dark, with no manifest."""
    names, vehicle_ids = np.unique(list(map(vehicle, run.images)), return_inverse=True)
    rng, alarms = np.random.default_rng(1), 0
    for _ in range(trials):
        eighths = rng.permutation(len(names))[vehicle_ids] % 8
        photos = [photo.model_copy(update={"columns": {}}) for photo in run.images]
        for photo, eighth in zip(photos, eighths, strict=True):
            if eighth == 1 and photo.brightness is not None:
                photo.brightness *= 0.3
        alarms += drifts(run.model_copy(update={"images": photos}), eighths % 2 == 1)
    return alarms / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--predictions", required=True)
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    run = Predictions.load(args.predictions)
    print(f"Random halves: an alarm in {alarm_share(run, args.trials):.1%} of {args.trials} trials")
    print(f"A quarter gone dark: an alarm in {darkening_share(run, args.trials):.1%}")
    values = Counter(pair for photo in run.images for pair in photo.columns.items())
    for (column, value), count in values.most_common(10):
        if count < len(run.images):
            alarm = drifts(run, [photo.columns.get(column) == value for photo in run.images])
            outcome = "alarm" if alarm else "no alarm"
            print(f"{column} {value} ({count} photos) against the rest: {outcome}")


if __name__ == "__main__":
    main()
