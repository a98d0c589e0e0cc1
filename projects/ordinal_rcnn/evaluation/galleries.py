"""Choosing the mistakes that a report shows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..structures.records import Split
from ..structures.tables import fold
from .boxes import Boxes, FoundBoxes
from .matching import Matches
from .mistakes import Mistake

PHOTO_KINDS = {
    "graded_too_clean": "a photo that is dirtier than the model says",
    "graded_too_dirty": "a photo that is cleaner than the model says",
}
_OF_A_KIND, _OF_A_CLASS, _OF_A_VEHICLE, _AT_MOST = 12, 6, 2, 48


class Example(NamedTuple):
    """A mistake, with words and perhaps a box for its `true` and its `found` side."""

    photo: int
    classes: frozenset[int]
    labels: dict[str, str]
    boxes: dict[str, np.ndarray]


class Gallery(NamedTuple):
    """The number of mistakes of one kind, in all and for each class, and the worst of them."""

    total: int
    by_class: list[int]
    examples: list[Example]


def galleries(matches: Matches, mistakes: Mapping[str, Sequence[Mistake]]) -> dict[str, Gallery]:
    """Return the mistakes on whole photos, then those of each kind on boxes."""
    kinds = {
        kind: _of_photos(matches, sign) for kind, sign in zip(PHOTO_KINDS, (1, -1), strict=True)
    }
    if not matches.whole_photo:
        kinds |= {kind: _of_boxes(matches, cases) for kind, cases in mistakes.items()}
    return {kind: _choose(matches.split, list(found)) for kind, found in kinds.items()}


def box_label(split: Split, boxes: Boxes, row: int) -> str:
    """Name a box's class, if there are several, its grade, and its score if it has one."""
    name = f"{split.classes[boxes.class_id[row]]} " * (len(split.classes) > 1)
    label = name + (*split.grades, "ungraded")[boxes.grade[row]]
    return f"{label} {boxes.score[row]:.2f}" if isinstance(boxes, FoundBoxes) else label


def _of_photos(matches: Matches, sign: int) -> Iterator[Example]:
    levels, true = matches.levels, matches.true
    error = sign * (levels.true - levels.predicted) * (levels.true >= 0) * (levels.predicted >= 0)
    for photo in np.lexsort((levels.predicted * sign, -error))[: (error > 0).sum()]:
        # A photo with no labelled class goes with that of the model's best box.
        rows, predicted = true.of_photo(photo), levels.photos[photo]
        classes = true.class_id[rows[~true.crowd[rows]]].tolist()
        if not classes and predicted and predicted.detections:
            best = fold(max(predicted.detections, key=lambda each: each.score).class_name)
            classes = [n for n, name in enumerate(matches.split.classes) if fold(name) == best]
        names = levels.names[levels.true[photo]], levels.names[levels.predicted[photo]]
        yield Example(photo, frozenset(classes), {"true": names[0], "found": names[1]}, {})


def _of_boxes(matches: Matches, mistakes: Sequence[Mistake]) -> Iterator[Example]:
    for photo, found, true in mistakes:
        sides = (("true", matches.true, true), ("found", matches.found, found))
        involved = [(side, boxes, row) for side, boxes, row in sides if row is not None]
        yield Example(
            photo,
            frozenset(int(boxes.class_id[row]) for _, boxes, row in involved),
            {side: box_label(matches.split, boxes, row) for side, boxes, row in involved},
            {side: boxes.bbox[row] for side, boxes, row in involved},
        )


def _choose(split: Split, worst_first: Sequence[Example]) -> Gallery:
    # Neighbouring frames repeat one mistake, so vehicles take turns; and every class gets some.
    vehicles: Counter[str] = Counter()
    turns = []
    for example in worst_first:
        turns.append(vehicles[split.samples[example.photo].group] // _OF_A_VEHICLE)
        vehicles[split.samples[example.photo].group] += 1
    classes: Counter[int] = Counter()
    chosen: list[int] = []
    for row in np.argsort(turns, kind="stable"):
        own = worst_first[row].classes
        if len(chosen) < _OF_A_KIND or any(classes[index] < _OF_A_CLASS for index in own):
            chosen.append(row)
        classes.update(own)
    by_class = [classes[index] for index in range(len(split.classes))]
    return Gallery(
        len(worst_first), by_class, [worst_first[row] for row in sorted(chosen[:_AT_MOST])]
    )
