"""Two models on one split: the photos that changed most."""

from typing import Any

import numpy as np

from .gap import resolve_tolerance
from .matching import Matches

CHANGED_PHOTOS = 10


def photo_mistakes(matches: Matches, threshold: float, tolerance: float | None) -> np.ndarray:
    """Return (N,) mistakes: 1 for a miss or a false alarm, and a wrong grade's lost gAP credit.

    A photo whose boxes are not known counts as one box with its level.
    """
    true, found, photos = matches.true, matches.found, len(matches.boxed)
    pairs, partners = matches.graded_hits(threshold)
    distance = np.abs(found.grade[pairs] - true.grade[partners])
    tolerance = resolve_tolerance(len(matches.split.grades), tolerance)
    levels = np.arange(len(matches.levels.names))
    off = (matches.levels.tables() * np.abs(levels - levels[:, None])).sum((1, 2)) * ~matches.boxed
    lost = (distance / tolerance).clip(max=1)
    return (
        (off / tolerance).clip(max=1)
        + np.bincount(found.photo[pairs], lost, photos)
        + np.bincount(true.photo[matches.misses(threshold)], minlength=photos)
        + np.bincount(found.photo[matches.false_alarms(threshold)], minlength=photos)
    )


def changed_photos(
    ours: Matches, theirs: Matches, threshold: float, tolerance: float | None
) -> dict[str, Any]:
    """Count the photos on which our model does `better` and `worse`, and list the top ones."""
    new, old = (photo_mistakes(matches, threshold, tolerance) for matches in (ours, theirs))
    changed = {}
    for key, gain in (("better", old - new), ("worse", new - old)):
        count = int((gain > 1e-9).sum())
        top = np.argsort(-gain, kind="stable")[: min(count, CHANGED_PHOTOS)]
        changed[key] = {
            "count": count,
            "photos": [
                {
                    "file_name": ours.split.samples[photo].file_name,
                    "mistakes": float(new[photo]),
                    "other_mistakes": float(old[photo]),
                }
                for photo in top
            ],
        }
    return changed
