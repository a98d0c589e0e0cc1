"""The photo head that also says where the dirt is, as a map of grades."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import cat
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ..structures.grades import UNGRADED, at_least
from .backbone import STRIDE
from .photo_head import PhotoHead, given_dirty, score_inputs, top_mean

_BLUR = (0.274, 0.452, 0.274)
"""A Gaussian with a standard deviation of one cell."""
_CELL_LOSS_WEIGHT = 4.0
"""The weight of a photo's labelled cells in the loss, where the photo's own level has 1."""
_UNBOXED_LOSS_WEIGHT = 0.25
"""The weight of knowing that a photo has dirt, but not where."""


class GradeMapHead(PhotoHead):
    """Gives each cell a `place` logit, for being dirt, and `evidence` of how dirty it is.

    Boxes, masks and clean photos teach `place`. The grades of photos and of boxes teach `evidence`,
    to which log P(dirt) is added, so that a photo's grade rests on the cells that its map shows.
    Both also see the mean of all cells, which is the photo's `context`.

    Args:
        has_boxes: if not, `place` gets no context, or it could mark any part of a dirty photo.
    """

    blur: Tensor

    @configurable
    def __init__(self, in_channels: int, *, has_boxes: bool, **kwargs: Any) -> None:
        super().__init__(in_channels, **kwargs)
        self.has_boxes = has_boxes
        self.context = nn.Conv2d(in_channels, in_channels, 1)
        self.place = nn.Conv2d(in_channels, 1, 1)
        # From random weights, dirt with no box could start below the top cells and stay there.
        nn.init.zeros_(self.place.weight)
        blur = torch.tensor(_BLUR)
        self.register_buffer("blur", blur.outer(blur)[None, None], persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, in_channels: int) -> dict[str, Any]:
        has_boxes = not cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO
        return super().from_config(cfg, in_channels) | {"has_boxes": has_boxes}

    def forward(self, dense: Tensor) -> Tensor:
        """Turn a (channels, H, W) dense map into (M + 1, H, W): M scores, and the logit of dirt."""
        alone = dense[None].float()
        cells = alone + self.context(F.gelu(alone).mean((2, 3), keepdim=True))
        place = self._blurred(self.place(F.gelu(cells if self.has_boxes else alone))[0])
        return cat([self.evidence(cells)[0] - F.softplus(-place), place])

    def grade_map(self, cells: Tensor) -> Tensor:
        """Return the (K, H, W) probabilities that each cell has at least each grade.

        The method learned from the top cells of boxes and photos, so a cell is graded by the top
        one around it. That it is dirt and that its dirt is heavy are far from independent, so the
        less likely of the two counts, and not their product.
        """
        scores = self._blurred(F.max_pool2d(cells[None, :-1], 3, stride=1, padding=1)[0])
        probs = self.method.probs(self.method(*score_inputs(scores.flatten(), self.method)))
        tails = at_least(given_dirty(probs)).reshape(*scores.shape, -1).amax(0)
        return tails.permute(2, 0, 1).minimum(cells[-1].sigmoid())

    def _loss(self, outputs: list[Tensor], records: list[dict[str, Any]]) -> Tensor:
        photos = zip(outputs, records, strict=True)
        weights = outputs[0].new_tensor([record.get("weight", 1.0) for record in records])
        losses = torch.stack([self._place_loss(cells[-1], record) for cells, record in photos])
        return super()._loss(outputs, records) + losses @ weights / weights.sum()

    def _place_loss(self, logits: Tensor, record: dict[str, Any]) -> Tensor:
        boxes = record["instances"].to(logits.device)
        dirt = cell_targets(boxes[boxes.gt_grades != UNGRADED], logits.shape)
        losses = F.binary_cross_entropy_with_logits(logits, dirt, reduction="none")
        if record.get("boxed", True):  # what has no grade may be dirt, or something else
            unknown = cell_targets(boxes[boxes.gt_grades == UNGRADED], logits.shape)
            return _CELL_LOSS_WEIGHT * (losses * (1 - unknown).maximum(dirt)).mean()
        loss = _CELL_LOSS_WEIGHT * (losses * dirt).mean()
        if "levels" in record:
            dirtiest = top_mean(logits.flatten()[None], self.top_share)[0]
            is_dirty = record["levels"][:, 1:].sum(1).max().item()
            loss = loss + _UNBOXED_LOSS_WEIGHT * is_dirty * F.softplus(-dirtiest)
        return loss

    def _blurred(self, maps: Tensor) -> Tensor:
        return F.conv2d(F.pad(maps[:, None], (1, 1, 1, 1), "replicate"), self.blur)[:, 0]


def cell_targets(boxes: Instances, shape: tuple[int, ...]) -> Tensor:
    """Return the (H, W) share of each cell that a mask, or a box without one, covers.

    An object that is smaller than a cell counts as filling one.
    """
    corners = boxes.gt_boxes.tensor / STRIDE
    if not len(boxes):
        return corners.new_zeros(shape)

    def along(axis: int) -> Tensor:
        start, end = corners[:, axis, None], corners[:, axis + 2, None]
        cells = torch.arange(shape[1 - axis], device=corners.device)
        overlap = (end.minimum(cells + 1) - start.maximum(cells)).clamp(min=0)
        return overlap / (end - start).clamp(1e-6, 1)

    shares = along(1)[:, :, None] * along(0)[:, None]
    if boxes.has("gt_masks"):
        masks = boxes.gt_masks.tensor.float()
        padding = 0, STRIDE * shape[1] - masks.shape[2], 0, STRIDE * shape[0] - masks.shape[1]
        covered = F.avg_pool2d(F.pad(masks, padding), STRIDE)
        areas = covered.sum((1, 2), keepdim=True)
        shares = torch.where(areas > 0, covered / areas.clamp(1e-6, 1), shares)
    return shares.amax(0).clamp(max=1)


def build_photo_head(cfg: CfgNode, in_channels: int) -> PhotoHead | None:
    """Build the head that grades photos, or places, if the config asks for either."""
    if cfg.MODEL.GRADE_MAP.ENABLED:
        return GradeMapHead(cfg, in_channels)
    return PhotoHead(cfg, in_channels) if cfg.MODEL.PHOTO_HEAD.ENABLED > 0 else None
