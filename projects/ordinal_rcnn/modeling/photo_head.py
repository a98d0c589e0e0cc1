"""The photo head: a map of evidence, from which both a photo and a box take their level."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ROIAlign, cat
from torch import Tensor, nn

from .box_heads import num_grades
from .methods import OrdinalMethod, build_ordinal_method
from .methods.base import expected_loss
from .methods.cuts import GAIN, log_probs_between
from .vit import STRIDE

_GAP = 2.5
"""The first distance between the scores of two levels."""
_BOX_TOP_SHARE = 0.25
"""A box is mostly dirt, so more of it counts than of a photo."""
_SEEN_SHARE = 0.5
"""In training a photo's level rests on a random share of its places, and so on no single one."""


class PhotoHead(nn.Module):
    """Grades photos and boxes on one scale of K + 1 levels, with the same layers.

    Every place of a stride 16 map gets one score. An area's score is the mean of the highest ones
    there, because a photo takes the grade of its dirtiest part. The ordinal method sees only that
    number: with several to choose from, it fitted small datasets worse.

    Args:
        in_channels: the map's.
        method: the ordinal method, over K + 1 levels.
        rows: how many levels a photo has: one, or one for each class.
        top_share: the share of a photo's places that count.
    """

    @configurable
    def __init__(
        self, in_channels: int, *, method: OrdinalMethod, rows: int = 1, top_share: float = 0.1
    ) -> None:
        super().__init__()
        self.evidence = nn.Sequential(nn.GELU(), nn.Conv2d(in_channels, rows, 1))
        self.method, self.rows, self.top_share = method, rows, top_share
        _start_in_order(method)
        self.pooler = ROIAlign(method.map_shape[1:], 1 / STRIDE, sampling_ratio=1)

    @classmethod
    def from_config(cls, cfg: CfgNode, in_channels: int) -> dict[str, Any]:
        levels = num_grades(cfg) + 1
        by_class = cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO
        values = list(cfg.MODEL.ORDINAL_HEAD.SORD.GRADE_VALUES)
        if len(values) == levels - 1:  # clean lies one step below the lowest grade
            cfg = cfg.clone()
            cfg.defrost()
            lowest = 2 * values[0] - values[1]
            lowest = lowest if lowest > 0 or values[0] <= 0 else values[0] / 2
            cfg.MODEL.ORDINAL_HEAD.SORD.GRADE_VALUES = [lowest, *values]
        return {
            "in_channels": in_channels,
            "method": build_ordinal_method(cfg, 2, 1, torch.ones(levels) / levels),
            "rows": cfg.MODEL.ROI_HEADS.NUM_CLASSES if by_class else 1,
            "top_share": cfg.MODEL.PHOTO_HEAD.TOP_SHARE,
        }

    def forward(self, dense: Tensor) -> Tensor:
        """Turn one photo's (channels, H, W) map into its (rows, H, W) evidence."""
        return self.evidence(dense[None].float())[0]

    def of_photo(self, evidence: Tensor) -> tuple[Tensor, Tensor]:
        """Return the method's inputs for each of the photo's rows."""
        places = evidence.flatten(1)
        if self.training:
            count = places.shape[1]
            places = places[:, torch.randperm(count)[: max(1, round(_SEEN_SHARE * count))]]
        ends = [evidence.new_ones(1) * side * STRIDE for side in evidence.shape[:0:-1]]
        maps = self.pooler(evidence[None], cat([evidence.new_zeros(3), *ends])[None])
        return _features(places, self.top_share), maps.transpose(0, 1)

    def of_boxes(self, evidence: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the method's inputs for (R, 4) boxes."""
        # ONNX Runtime cannot sort a tensor with no rows.
        boxes = cat([boxes, boxes.new_zeros(1, 4)])
        maps = self.pooler(evidence[None], cat([boxes[:, :1] * 0, boxes], dim=1))
        return _features(maps.flatten(1), _BOX_TOP_SHARE)[:-1], maps[:-1]

    def probs(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        """Return the (R, K + 1) probabilities of areas' levels."""
        return self.method.probs(self.method(*inputs))

    def loss(self, inputs: list[tuple[Tensor, Tensor]], targets: Tensor, weights: Tensor) -> Tensor:
        """Return the loss of R weighted areas, whose (R, K + 1) `targets` are 0 if unknown."""
        outputs = self.method(*(cat(list(parts)) for parts in zip(*inputs, strict=True)))
        return expected_loss(self.method, outputs, targets, weights[:, None])


def _features(places: Tensor, share: float) -> Tensor:
    """Return the mean of each row's highest share of (R, P) scores, and a constant.

    Both are magnified, so that a method's slopes and offsets get far in a short schedule.
    """
    ranks = torch.ones_like(places).cumsum(1)  # P may vary in an exported graph
    weights = (share * ranks[:, -1:] - ranks + 1).clamp(0, 1)
    score = (places.sort(descending=True).values * weights).sum(1) / weights.sum(1)
    return GAIN * torch.stack([score, torch.ones_like(score)], dim=1)


@torch.enable_grad()
def _start_in_order(method: OrdinalMethod) -> None:
    """Fit a method to a ladder of scores, so that it starts with higher meaning dirtier.

    From random slopes, the cuts pull the one score in opposite ways and never sort themselves out.
    """
    with torch.no_grad():
        for layer in method.modules():
            if isinstance(layer, nn.Linear) and layer.in_features == method.in_features:
                layer.weight /= GAIN
    cuts = _GAP * (torch.arange(method.num_grades - 1) - (method.num_grades - 2) / 2)
    scores = torch.linspace(-1, 1, 32)[:, None] * _GAP * method.num_grades / 2
    targets = log_probs_between(scores - cuts).exp()
    inputs = _features(scores, 1.0), scores[..., None, None].expand(-1, *method.map_shape)
    optimizer = torch.optim.Adam(method.parameters(), 0.01)
    for _ in range(100):
        expected_loss(method, method(*inputs), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
