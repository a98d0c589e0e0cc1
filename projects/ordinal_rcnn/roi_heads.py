"""ROI heads with a grade branch."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import select_foreground_proposals
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from .modeling.box_heads import BoxROIHeads, build_pooler, pooled_shape, require_grades
from .modeling.grade_head import GradeHead, grade_distributions, gt_grades
from .structures.grades import Decoder, decode


@ROI_HEADS_REGISTRY.register()
class OrdinalROIHeads(BoxROIHeads):
    """Adds a grade branch to `StandardROIHeads`, in the way that its mask branch is added.

    In training, the targets carry `gt_grades` (R,) and, for soft labels, `gt_grade_probs` (R, K),
    and the losses gain `loss_grade`. At inference, the instances gain `pred_grades` (R,) and
    `pred_grade_probs` (R, K). R is the number of regions and K the number of grades.

    Args:
        grade_pooler: pools the box branch's feature maps for the grade head.
        grade_head: turns a pooled region into a distribution over grades.
        decoder: how a distribution becomes one grade.
        context: the pooled area's side, as a multiple of the box's.
    """

    @configurable
    def __init__(
        self,
        *,
        grade_pooler: ROIPooler,
        grade_head: GradeHead,
        decoder: Decoder = "median",
        context: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.grade_pooler = grade_pooler
        self.grade_head = grade_head
        self.decoder = decoder
        self.context = context

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        head = cfg.MODEL.ORDINAL_HEAD
        return {
            **super().from_config(cfg, input_shape),
            "grade_pooler": build_pooler(cfg, input_shape, head.POOLER_RESOLUTION),
            "grade_head": GradeHead(cfg, pooled_shape(cfg, input_shape, head.POOLER_RESOLUTION)),
            "decoder": head.DECODER,
            "context": head.CONTEXT,
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """See `ROIHeads.forward`. At inference, the base class calls `forward_with_given_boxes`."""
        require_grades(targets)
        features = self.poolable(features)
        instances, losses = super().forward(images, features, proposals, targets)
        if self.training:
            losses["loss_grade"] = self._grade_loss(features, instances)
        return instances, losses

    def forward_with_given_boxes(
        self, features: dict[str, Tensor], instances: list[Instances]
    ) -> list[Instances]:
        """Add the grades, and any masks, to instances with `pred_boxes` and `pred_classes`."""
        instances = super().forward_with_given_boxes(features, instances)
        boxes = [x.pred_boxes for x in instances]
        classes = cat([x.pred_classes for x in instances])
        probs = self.grade_head(
            self._pool(features, boxes), cat([x.tensor for x in boxes]), classes
        )
        # Unlike len(), a tensor's shape stays a variable in an exported graph.
        counts = [x.tensor.shape[0] for x in boxes]
        for image, image_probs in zip(instances, probs.split(counts), strict=True):
            image.pred_grade_probs = image_probs
            image.pred_grades = decode(image_probs, self.decoder)
        return instances

    def _grade_loss(self, features: dict[str, Tensor], proposals: list[Instances]) -> Tensor:
        # Detectron2 gives a background proposal the `gt_grades` of the nearest object.
        foreground, _ = select_foreground_proposals(proposals, self.num_classes)
        if any(x.has("gt_grade_probs") for x in foreground):
            num_grades = self.grade_head.method.num_grades
            grades = cat([grade_distributions(x, num_grades) for x in foreground])
        else:
            grades = cat([gt_grades(x) for x in foreground])
        boxes = [x.proposal_boxes for x in foreground]
        classes = cat([x.gt_classes for x in foreground])
        return self.grade_head.loss(
            self._pool(features, boxes), cat([x.tensor for x in boxes]), classes, grades
        )

    def _pool(self, features: dict[str, Tensor], boxes: list[Boxes]) -> Tensor:
        if self.context != 1:
            boxes = [_enlarge(x.tensor, self.context) for x in boxes]
        return self.grade_pooler([features[name] for name in self.box_in_features], boxes)


def _enlarge(corners: Tensor, factor: float) -> Boxes:
    margin = (corners[:, 2:] - corners[:, :2]) * (factor - 1) / 2
    return Boxes(corners + torch.cat([-margin, margin], dim=1))
