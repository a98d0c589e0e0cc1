"""Detectron2's mask head, for labels in which only some boxes have a mask."""

from typing import Any

from detectron2.layers import cat
from detectron2.modeling import ROI_MASK_HEAD_REGISTRY
from detectron2.modeling.roi_heads import MaskRCNNConvUpsampleHead
from detectron2.structures import Instances
from torch import Tensor


@ROI_MASK_HEAD_REGISTRY.register()
class OptionalMaskHead(MaskRCNNConvUpsampleHead):
    """Takes no loss from a region whose true box has False in `gt_outlined`."""

    def forward(self, x: Tensor, instances: list[Instances]) -> Any:
        if self.training and (known := [each for each in instances if each.has("gt_outlined")]):
            x = x[cat([each.gt_outlined for each in known])]
            instances = [each[each.gt_outlined] for each in known]
        return super().forward(x, instances)
