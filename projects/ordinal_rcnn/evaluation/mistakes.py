"""Sorting a model's mistakes into kinds, after TIDE (Bolya et al., ECCV 2020)."""

from typing import NamedTuple

import numpy as np
from pycocotools import mask

from .matching import Matches

KINDS = {
    "wrong_grade": "found, but given another grade",
    "missed": "a true box that nothing found, not even with a poor box or the wrong class",
    "poor_box": "on a true box of its class, but with IoU from 0.1 to 0.5",
    "wrong_class": "on a true box of another class",
    "duplicate": "on a true box that a better-scored detection has found",
    "background": "on nothing that is labelled",
}
_FIRM, _LOOSE = 0.5, 0.1


class Mistake(NamedTuple):
    """Indices of the photo, detection and true box that are involved."""

    photo: int
    found: int | None
    true: int | None


def find_mistakes(matches: Matches, threshold: float) -> dict[str, list[Mistake]]:
    """Return the mistakes of each kind among detections that reach `threshold`, worst first."""
    true, found = matches.true, matches.found
    mistakes: dict[str, list[Mistake]] = {kind: [] for kind in KINDS}

    pairs, partners = matches.graded_hits(threshold)
    distance = np.abs(found.grade[pairs] - true.grade[partners])
    for row in np.lexsort((-found.score[pairs], -distance))[: np.count_nonzero(distance)]:
        mistakes["wrong_grade"].append(Mistake(found.photo[pairs[row]], pairs[row], partners[row]))

    alarms = matches.false_alarms(threshold)
    for index in alarms[np.argsort(-found.score[alarms], kind="stable")]:
        kind, partner = _explain(matches, index)
        mistakes[kind].append(Mistake(found.photo[index], index, partner))

    explained = {mistake.true for kind in ("poor_box", "wrong_class") for mistake in mistakes[kind]}
    misses = matches.misses(threshold)
    for index in misses[np.lexsort((-true.area[misses], -true.grade[misses]))]:
        if index not in explained:
            mistakes["missed"].append(Mistake(true.photo[index], None, index))
    return mistakes


def _explain(matches: Matches, index: int) -> tuple[str, int | None]:
    true, found = matches.true, matches.found
    near = true.of_photo(found.photo[index])
    near = near[~true.crowd[near]]
    if len(near):
        iou = mask.iou(found.bbox[[index]], true.bbox[near], [0] * len(near))[0]
        same = true.class_id[near] == found.class_id[index]
        for kind, overlap, least in (
            ("duplicate", iou * same, _FIRM),
            ("wrong_class", iou * ~same, _FIRM),
            ("poor_box", iou * same, _LOOSE),
        ):
            if overlap.max() >= least:
                return kind, near[overlap.argmax()]
    return "background", None
