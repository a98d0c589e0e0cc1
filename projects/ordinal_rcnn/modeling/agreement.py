"""Joins what the photo head and the detector say, so that a photo's level and its boxes agree."""

from typing import Any

import torch
from detectron2.layers import cat
from detectron2.structures import Boxes, Instances
from torch import Tensor

from .methods.base import with_spare_row
from .photo_head import PhotoHead

_SCORE_POWER = 0.5
"""A score is multiplied by this power of the probability that its photo is dirty."""


def grade_boxes(
    head: PhotoHead, dense: Tensor, found: Instances, box_share: float
) -> tuple[Instances, Tensor]:
    """Return one photo's detections in the light of its map, and its (K + 1,) levels.

    Args:
        box_share: the share in a box's grade of the evidence under it, and then of its photo's
            grade. A photo's grade is that of its dirtiest part, so lighter boxes take less of it.
    """
    evidence = head(dense)
    levels = head.probs(head.of_photo(evidence))
    if box_share:
        own = _given_dirty(head.probs(head.of_boxes(evidence, found.pred_boxes.tensor)))
        probs = (1 - box_share) * found.pred_grade_probs + box_share * own
        if found.has("scores"):
            share = box_share * _nearness_to_worst(probs, found.scores)
            probs = probs + share[:, None] * (_given_dirty(levels) - probs)
            found.scores = found.scores * levels[0, 1:].sum().clamp(0, 1) ** _SCORE_POWER
        found.pred_grade_probs = probs
    return found, levels[0]


def _nearness_to_worst(probs: Tensor, scores: Tensor) -> Tensor:
    """Return 1 for a box as dirty as the worst of the likely ones, and 1/e for each grade less."""
    grades = (probs * torch.arange(probs.shape[1], device=probs.device)).sum(1)
    likely = scores >= with_spare_row(scores).max() / 2
    return (grades - with_spare_row(grades * likely).max()).clamp(max=0).exp()


def grade_classes(
    head: PhotoHead, dense: Tensor, size: Any, given: Instances | None
) -> tuple[Instances, Tensor]:
    """Return the whole photo as a detection of each class, or of the given ones, and its levels."""
    levels = head.probs(head.of_photo(head(dense)))
    corner = torch.as_tensor(size).to(levels).flip(0)
    found = given or Instances(
        size,
        pred_boxes=Boxes(cat([corner * 0, corner]).repeat(head.rows, 1)),
        scores=1 - levels[:, 0],
        pred_classes=torch.arange(head.rows, device=levels.device),
    )
    found.pred_grade_probs = _given_dirty(levels)[found.pred_classes]
    return found, worst_row(levels)


def worst_row(levels: Tensor) -> Tensor:
    """Join the (rows, K + 1) levels of a photo's classes, which share no probability."""
    return _from_at_least(_at_least(levels).amax(0))


def _given_dirty(levels: Tensor) -> Tensor:
    """Turn (R, K + 1) probabilities of levels into (R, K) ones of grades."""
    dirty = cat([levels[:, 1:2] + 1e-9, levels[:, 2:]], dim=1)
    return dirty / dirty.sum(1, keepdim=True)


def _at_least(probs: Tensor) -> Tensor:
    return probs.flip(-1).cumsum(-1).flip(-1)


def _from_at_least(at_least: Tensor) -> Tensor:
    return at_least - cat([at_least[..., 1:], at_least[..., :1] * 0], dim=-1)
