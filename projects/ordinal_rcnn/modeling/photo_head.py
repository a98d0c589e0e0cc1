"""The photo head, which grades whole photos, and the rules that make its boxes agree with it."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ROIAlign, cat
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ..ordinal.base import expected_loss, with_spare_row
from ..ordinal.cuts import GAIN, log_probs_between
from ..structures.grades import at_least
from .backbone import STRIDE
from .box_heads import num_grades
from .grade_head import grade_distributions
from .methods import OrdinalMethod, build_ordinal_method

MethodInputs = tuple[Tensor, Tensor]
"""The features and the pooled maps of R areas, as an `OrdinalMethod` takes them."""

_INITIAL_GAP = 2.5
"""The distance between the scores of two levels when training starts."""
_BOX_TOP_SHARE = 0.25
"""A box is mostly dirt, so more of it counts than of a photo."""
_SAMPLED_SHARE = 0.5
"""Training pools a random share of a photo's cells, so that its level rests on no single one."""
_BOX_LOSS_WEIGHT = 0.5
"""The weight of all of a photo's boxes in the loss, where the photo's own level has 1."""


class PhotoHead(nn.Module):
    """Grades photos and boxes on one scale of K + 1 levels, with the same layers.

    Each cell of the dense map gets one score, its *evidence*. An area's score is the mean of its
    top cells, because a photo takes the grade of its dirtiest part. The ordinal method sees only
    that number: given a feature vector, it fitted small datasets worse.

    Args:
        in_channels: the dense map's.
        method: the ordinal method, over K + 1 levels.
        num_outputs: M, how many levels a photo has: one, or one for each class.
        top_share: the share of a photo's cells that are averaged.
        box_share: this head's weight in a box's grade. At 0, `refine_boxes` does nothing.
    """

    @configurable
    def __init__(
        self,
        in_channels: int,
        *,
        method: OrdinalMethod,
        num_outputs: int = 1,
        top_share: float = 0.1,
        box_share: float = 0.5,
    ) -> None:
        super().__init__()
        self.evidence = nn.Sequential(nn.GELU(), nn.Conv2d(in_channels, num_outputs, 1))
        self.method, self.num_outputs = method, num_outputs
        self.top_share, self.box_share = top_share, box_share
        _initialize_monotonic(method)
        self.pooler = ROIAlign(method.map_shape[1:], 1 / STRIDE, sampling_ratio=1)

    @classmethod
    def from_config(cls, cfg: CfgNode, in_channels: int) -> dict[str, Any]:
        num_levels = num_grades(cfg) + 1
        by_class = cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO
        values = list(cfg.MODEL.ORDINAL_HEAD.SORD.GRADE_VALUES)
        if len(values) == num_levels - 1:
            cfg = cfg.clone()
            cfg.defrost()
            cfg.MODEL.ORDINAL_HEAD.SORD.GRADE_VALUES = [_clean_value(values), *values]
        return {
            "in_channels": in_channels,
            "method": build_ordinal_method(cfg, 2, 1, torch.ones(num_levels) / num_levels),
            "num_outputs": cfg.MODEL.ROI_HEADS.NUM_CLASSES if by_class else 1,
            "top_share": cfg.MODEL.PHOTO_HEAD.TOP_SHARE,
            "box_share": cfg.MODEL.PHOTO_HEAD.BOX_SHARE,
        }

    def forward(self, dense: Tensor) -> Tensor:
        """Turn one photo's (channels, H, W) dense map into its (M, H, W) evidence."""
        return self.evidence(dense[None].float())[0]

    def photo_probs(self, evidence: Tensor) -> Tensor:
        """Return the (M, K + 1) probabilities of a photo's levels."""
        return self.method.probs(self.method(*self._pool_photo(evidence)))

    def loss(self, maps: list[Tensor], records: list[dict[str, Any]]) -> Tensor:
        """Return the loss of photos and of their ground-truth boxes, from their dense maps."""
        return self._loss([self(dense) for dense in maps], records)

    def _loss(self, outputs: list[Tensor], records: list[dict[str, Any]]) -> Tensor:
        areas, targets, weights = [], [], []
        unknown = torch.zeros(self.num_outputs, self.method.num_grades)
        for evidence, record in zip(outputs, records, strict=True):
            weight = record.get("weight", 1.0)
            areas.append(self._pool_photo(evidence))
            targets.append(record.get("levels", unknown).to(evidence.device))
            weights += [weight] * self.num_outputs
            boxes = record["instances"].to(evidence.device)
            if len(boxes):
                areas.append(self._pool_boxes(evidence, boxes.gt_boxes.tensor))
                grades = grade_distributions(boxes, self.method.num_grades - 1)
                targets.append(F.pad(grades, (1, 0)))  # a box is never clean
                weights += [_BOX_LOSS_WEIGHT * weight / len(boxes)] * len(boxes)
        features, pooled = zip(*areas, strict=True)
        logits = self.method(cat(features), cat(pooled))
        return expected_loss(
            self.method, logits, cat(targets), evidence.new_tensor(weights)[:, None]
        )

    def refine_boxes(self, found: Instances, evidence: Tensor, level_probs: Tensor) -> None:
        """Make a photo's detections agree with its (1, K + 1) level probabilities, in place.

        1. A box's grade is mixed with that of the evidence under it.
        2. It moves toward the photo's grade. That is the grade of the photo's dirtiest part, so
           lighter boxes move less.
        3. Its score is multiplied by the square root of P(the photo is dirty).

        Boxes that were given, and so have no scores, take only the first step.
        """
        if not self.box_share:
            return
        pooled = self._pool_boxes(evidence, found.pred_boxes.tensor)
        under_box = given_dirty(self.method.probs(self.method(*pooled)))
        probs = (1 - self.box_share) * found.pred_grade_probs + self.box_share * under_box
        if found.has("scores"):
            share = self.box_share * _nearness_to_worst(probs, found.scores)
            probs = probs + share[:, None] * (given_dirty(level_probs) - probs)
            found.scores = found.scores * level_probs[0, 1:].sum().clamp(0, 1) ** 0.5
        found.pred_grade_probs = probs

    def _pool_photo(self, evidence: Tensor) -> MethodInputs:
        evidence = evidence[: self.num_outputs]
        cells = evidence.flatten(1)
        if self.training:
            count = cells.shape[1]
            cells = cells[:, torch.randperm(count)[: max(1, round(_SAMPLED_SHARE * count))]]
        _, rows, columns = evidence.shape
        corner = [evidence.new_ones(1) * side * STRIDE for side in (columns, rows)]
        maps = self.pooler(evidence[None], cat([evidence.new_zeros(3), *corner])[None])
        return _features(top_mean(cells, self.top_share)), maps.transpose(0, 1)

    def _pool_boxes(self, evidence: Tensor, boxes: Tensor) -> MethodInputs:
        boxes = with_spare_row(boxes)  # ONNX Runtime cannot sort a tensor with no rows
        maps = self.pooler(evidence[None, :1], cat([boxes[:, :1] * 0, boxes], dim=1))
        return _features(top_mean(maps.flatten(1), _BOX_TOP_SHARE))[:-1], maps[:-1]


def whole_photo_instances(level_probs: Tensor, size: Any, given: Instances | None) -> Instances:
    """Return the whole photo as one detection of each class, or grade the `given` instances.

    Args:
        level_probs: (C, K + 1) probabilities of each class's level.
        size: the image's height and width.
    """
    found, num_classes = given, int(level_probs.shape[0])
    if found is None:
        corner = torch.as_tensor(size).to(level_probs).flip(0)
        found = Instances(
            size,
            pred_boxes=Boxes(cat([corner * 0, corner]).repeat(num_classes, 1)),
            scores=1 - level_probs[:, 0],
            pred_classes=torch.arange(num_classes, device=level_probs.device),
        )
    found.pred_grade_probs = given_dirty(level_probs)[found.pred_classes]
    return found


def given_dirty(level_probs: Tensor) -> Tensor:
    """Turn (R, K + 1) probabilities of levels into (R, K) probabilities of grades."""
    dirty = cat([level_probs[:, 1:2] + 1e-9, level_probs[:, 2:]], dim=1)
    return dirty / dirty.sum(1, keepdim=True)


def worst_level(level_probs: Tensor) -> Tensor:
    """Return the (K + 1,) distribution of the worst of M levels: `worst_of`, in exportable ops."""
    tails = at_least(level_probs).amax(0)
    return tails - cat([tails[1:], tails[:1] * 0])


def _nearness_to_worst(probs: Tensor, scores: Tensor) -> Tensor:
    """Return 1 for a box as dirty as the worst confident one, and 1/e for each grade less."""
    grades = (probs * torch.arange(probs.shape[1], device=probs.device)).sum(1)
    confident = scores >= with_spare_row(scores).max() / 2
    return (grades - with_spare_row(grades * confident).max()).clamp(max=0).exp()


def top_mean(cells: Tensor, share: float) -> Tensor:
    """Return the (R,) means of the top share of (R, P) scores."""
    ranks = torch.ones_like(cells).cumsum(1)  # P may vary in an exported graph
    weights = (share * ranks[:, -1:] - ranks + 1).clamp(0, 1)
    return (cells.sort(descending=True).values * weights).sum(1) / weights.sum(1)


def score_inputs(scores: Tensor, method: OrdinalMethod) -> MethodInputs:
    """Return a method's inputs for R areas, each of which has one score throughout."""
    return _features(scores), scores[:, None, None, None].expand(-1, *method.map_shape)


def _features(scores: Tensor) -> Tensor:
    """Return (R, 2) features: each of R scores, and a constant.

    Both are multiplied by GAIN, so that a method's slopes and biases converge in a short schedule.
    """
    return GAIN * torch.stack([scores, torch.ones_like(scores)], dim=1)


def _clean_value(grade_values: list[float]) -> float:
    """Extrapolate SORD's value for clean. A positive scale stays positive."""
    lowest = grade_values[0]
    below = 2 * lowest - grade_values[1]
    return lowest / 2 if below <= 0 < lowest else below


@torch.enable_grad()
def _initialize_monotonic(method: OrdinalMethod) -> None:
    """Fit a method to evenly spaced scores, so that it starts with higher meaning dirtier.

    From random slopes, its thresholds pull the one score in opposite directions and never recover.
    """
    with torch.no_grad():
        for layer in method.modules():
            if isinstance(layer, nn.Linear) and layer.in_features == method.in_features:
                layer.weight /= GAIN
    cuts = _INITIAL_GAP * (torch.arange(method.num_grades - 1) - (method.num_grades - 2) / 2)
    scores = torch.linspace(-1, 1, 32)[:, None] * _INITIAL_GAP * method.num_grades / 2
    targets = log_probs_between(scores - cuts).exp()
    inputs = score_inputs(scores[:, 0], method)
    optimizer = torch.optim.Adam(method.parameters(), 0.01)
    for _ in range(100):
        expected_loss(method, method(*inputs), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
