"""Sorting a model's mistakes into kinds, after TIDE (Bolya et al., ECCV 2020)."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask

from ..core.records import Split
from .boxes import Boxes, FoundBoxes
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
_OF_A_KIND, _OF_A_VEHICLE = 12, 2


class Mistake(NamedTuple):
    """Indices of the photo, detection and true box that are involved."""

    photo: int
    found: int | None
    true: int | None


class Example(NamedTuple):
    """A mistake to show, with words and perhaps a box for its `true` and its `found` side."""

    photo: int
    class_name: str | None
    labels: dict[str, str]
    boxes: dict[str, np.ndarray]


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


def examples(matches: Matches, mistakes: Sequence[Mistake]) -> list[Example]:
    """Choose the worst few of one kind, spread over the vehicles."""
    split, described = matches.split, []
    for photo, found, true in mistakes:
        sides = (("true", matches.true, true), ("found", matches.found, found))
        involved = [(side, boxes, row) for side, boxes, row in sides if row is not None]
        _, boxes, row = involved[0]
        described.append(
            Example(
                photo,
                split.classes[boxes.class_id[row]],
                {side: box_label(split, boxes, row) for side, boxes, row in involved},
                {side: boxes.bbox[row] for side, boxes, row in involved},
            )
        )
    return spread(split, described)


def spread(split: Split, worst_first: Sequence[Example]) -> list[Example]:
    """Keep a few. Neighbouring frames repeat one mistake, so vehicles take turns."""
    seen: Counter[str] = Counter()
    turns = []
    for example in worst_first:
        turns.append(seen[split.samples[example.photo].group] // _OF_A_VEHICLE)
        seen[split.samples[example.photo].group] += 1
    return [worst_first[row] for row in sorted(np.argsort(turns, kind="stable")[:_OF_A_KIND])]


def box_label(split: Split, boxes: Boxes, row: int) -> str:
    """Name a box's class, if there are several, its grade, and its score if it has one."""
    name = f"{split.classes[boxes.class_id[row]]} " * (len(split.classes) > 1)
    label = name + (*split.grades, "ungraded")[boxes.grade[row]]
    return f"{label} {boxes.score[row]:.2f}" if isinstance(boxes, FoundBoxes) else label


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
