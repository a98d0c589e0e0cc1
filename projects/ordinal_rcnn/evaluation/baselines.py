"""Baselines that never see the pixels, for the grades of boxes and of whole photos."""

from dataclasses import replace

import numpy as np

from ..structures.annotations import Split
from ..structures.grades import UNGRADED, decode
from .bootstrap import Bootstrap, Draws
from .box_metrics import RARE_COUNT, score_constant_grades
from .boxes import Boxes, GroundTruthBoxes
from .matching import Matches
from .photo_metrics import PhotoLevels
from .slices import MAX_VALUES, column_masks

_FOLDS = 5
_MIN_VEHICLES = 5
"""A column's value with fewer gets no constant of its own, which would memorise the labels."""


def box_baselines(
    matches: Matches, training: Split | None = None
) -> dict[str, tuple[Matches, str]]:
    """Return the `size_only` and `constant` baselines: the matches regraded, and a description.

    A split with no boxes has only the constant.

    Args:
        training: the split to fit `size_only` on. Without one, it is cross-validated on the
            vehicles of the scored split.
    """
    grades, gt = matches.split.grades, matches.gt
    baselines = {}
    if matches.whole_photo:
        metric, best = "MAE", _lowest_mae_constant(gt.grade[gt.graded], len(grades))
    else:
        metric, best = "gAP", int(score_constant_grades(matches, "gAP").argmax())
        baselines["size_only"] = _size_only(matches, training)
    description = f"always {grades[best]}, the single grade with the best {metric} here"
    baselines["constant"] = (matches.regraded(best), description)
    return baselines


def level_baselines(levels: PhotoLevels, bootstrap: Bootstrap) -> dict[str, tuple[Draws, str]]:
    """Return the draws and the description of each constant predictor of the photos' levels.

    Each predicts the level with the lowest MAE on the scored split: one for all photos, or one for
    each value of a manifest column.
    """
    known, names = levels.gt != UNGRADED, levels.names
    if not known.any():
        return {}
    best = _lowest_mae_constant(levels.gt[known], len(names))
    constant = np.full(len(known), best)
    baselines = {"constant_level": (constant, f"always {names[best]}, which errs least here")}
    for column, masks in column_masks([sample.columns for sample in levels.split.samples]).items():
        predicted, rules = constant.copy(), []
        for value, photos in list(masks.items())[:MAX_VALUES]:
            if bootstrap.count_vehicles(photos & known) >= _MIN_VEHICLES:
                level = _lowest_mae_constant(levels.gt[photos & known], len(names))
                predicted[photos] = level
                rules.append(f"{names[level]} for {value}")
        if (predicted != constant).any():
            baselines[f"constant_level_by_{column}"] = predicted, f"by {column}: {', '.join(rules)}"
    return {
        name: (bootstrap.level_draws(replace(levels, predicted=guess).confusions()), description)
        for name, (guess, description) in baselines.items()
    }


def _lowest_mae_constant(values: np.ndarray, count: int) -> int:
    return int(np.abs(values[:, None] - np.arange(count)).sum(0).argmin())


def _size_only(matches: Matches, training: Split | None) -> tuple[Matches, str]:
    """Grade each detection by a small decision tree on its size, with one tree for each class."""
    from sklearn.tree import DecisionTreeRegressor  # slow to import

    split, detections, k = matches.split, matches.detections, len(matches.split.grades)
    gt = GroundTruthBoxes.of(training or split)
    if training:
        folds = [(gt.graded, np.ones(len(detections), bool))]
        source = f"the true boxes of {training.name}"
    else:
        fold = matches.levels.vehicle % _FOLDS
        folds = [
            (gt.graded & (fold[gt.photo] != index), fold[detections.photo] == index)
            for index in range(_FOLDS)
        ]
        source = f"other vehicles of {split.name} ({_FOLDS} folds)"

    gt_sizes, sizes = _size_features(gt, training or split), _size_features(detections, split)
    predicted = np.full(len(detections), (k - 1) // 2)
    tree = DecisionTreeRegressor(max_leaf_nodes=12, min_samples_leaf=RARE_COUNT, random_state=0)
    for fold_train, fold_test in folds:
        for class_id in range(len(split.classes)):
            train = fold_train & (gt.class_id == class_id)
            test = fold_test & (detections.class_id == class_id)
            if not (train.any() and test.any()):
                continue
            # Grades are weighted as in gAP. Regressing one-hot rows gives each leaf a distribution.
            grades = gt.grade[train]
            weights = 1 / np.maximum(np.bincount(grades), RARE_COUNT)[grades]
            tree.fit(gt_sizes[train], np.eye(k)[grades], sample_weight=weights)
            predicted[test] = decode(tree.predict(sizes[test]).reshape(-1, k), "median")
    description = f"the grade from the box's width and height, fitted on {source}"
    return matches.regraded(predicted), description


def _size_features(boxes: Boxes, split: Split) -> np.ndarray:
    """Return the (R, 4) logs of the width, height, area and aspect ratio, relative to the photo."""
    photos = np.array([(each.width, each.height) for each in split.samples], float).reshape(-1, 2)
    width, height = np.log((boxes.bbox[:, 2:] + 1) / photos[boxes.photo]).T
    return np.stack([width, height, width + height, width - height], axis=1)
