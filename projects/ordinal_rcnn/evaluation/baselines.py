"""Graders that never see the pixels. They regrade a model's own boxes, so only grading differs."""

from typing import NamedTuple

import numpy as np

from ..structures.grades import decode
from ..structures.records import Split
from .boxes import Boxes, TrueBoxes
from .gap import RARE_COUNT, graded_precision
from .matching import Matches
from .ordinal import mean_defined

_FOLDS = 5


class Baseline(NamedTuple):
    """A model's matches with a simple grader's grades, and a phrase on where those came from."""

    matches: Matches
    description: str


def baselines(
    matches: Matches, training: Split | None = None, tolerance: float | None = None
) -> dict[str, Baseline]:
    """Return the `size_only` and `constant` graders. Whole photos have only the constant one.

    Args:
        training: the split to fit the size-only grader on. Without one, it is fitted on other
            vehicles of the scored split.
    """
    constant = {"constant": _constant(matches, tolerance)}
    if matches.whole_photo:
        return constant
    return {"size_only": _size_only(matches, training), **constant}


def _constant(matches: Matches, tolerance: float | None) -> Baseline:
    grades = np.arange(len(matches.split.grades))
    gradings = [np.full(len(matches.found), grade) for grade in grades]
    if matches.whole_photo:
        measure = "MAE"
        best = np.abs(matches.true.grade[matches.true.graded, None] - grades).sum(0).argmin()
    else:
        measure = "gAP"
        best = mean_defined(
            graded_precision(matches, gradings, None, tolerance), (1, 2, 3)
        ).argmax()
    return Baseline(
        matches.regraded(gradings[best]),
        f"always {matches.split.grades[best]}, the single grade with the best {measure} here",
    )


def _size_only(matches: Matches, training: Split | None) -> Baseline:
    split, found = matches.split, matches.found
    source = training or split
    true = TrueBoxes(source)
    if training is not None:
        rounds = [(true.graded, np.ones(len(found), bool))]
        fitted = f"the true boxes of {training.name}"
    else:
        fold = np.unique([s.group for s in split.samples], return_inverse=True)[1] % _FOLDS
        rounds = [
            (true.graded & (fold[true.photo] != index), fold[found.photo] == index)
            for index in range(_FOLDS)
        ]
        fitted = f"other vehicles of {split.name} ({_FOLDS} folds)"

    k = len(split.grades)
    known, asked = _sizes(true, source), _sizes(found, split)
    grades = np.full(len(found), (k - 1) // 2)
    for teachers, pupils in rounds:
        for class_id in range(len(split.classes)):
            fit = teachers & (true.class_id == class_id)
            ask = pupils & (found.class_id == class_id)
            if fit.any() and ask.any():
                grades[ask] = _grade_by_size(known[fit], true.grade[fit], asked[ask], k)
    return Baseline(
        matches.regraded(grades), f"the grade from the box's width and height, fitted on {fitted}"
    )


def _sizes(boxes: Boxes, split: Split) -> np.ndarray:
    photos = np.array([(s.width, s.height) for s in split.samples], float).reshape(-1, 2)
    width, height = np.log((boxes.bbox[:, 2:] + 1) / photos[boxes.photo]).T
    return np.stack([width, height, width + height, width - height], axis=1)


def _grade_by_size(sizes: np.ndarray, grades: np.ndarray, asked: np.ndarray, k: int) -> np.ndarray:
    from sklearn.tree import DecisionTreeRegressor  # slow to import, and `score` never needs it

    # Grades are weighted as in gAP. Regressing on one-hot rows gives each leaf a distribution.
    weights = 1 / np.maximum(np.bincount(grades), RARE_COUNT)[grades]
    tree = DecisionTreeRegressor(max_leaf_nodes=12, min_samples_leaf=RARE_COUNT, random_state=0)
    tree.fit(sizes, np.eye(k)[grades], sample_weight=weights)
    return decode(tree.predict(asked).reshape(-1, k), "median")
