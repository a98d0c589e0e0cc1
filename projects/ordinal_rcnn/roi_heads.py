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
from .modeling.grade_head import GradeHead
from .structures.grades import Decoder, decode


@ROI_HEADS_REGISTRY.register()
class OrdinalROIHeads(BoxROIHeads):
    """Adds a grade branch to `StandardROIHeads`, as its mask branch is added.

    The branch trains on foreground regions, whose targets carry `gt_grades` and, for soft
    labels, `gt_grade_probs`, and returns `loss_grade`. At inference it pools the final boxes
    again, and adds `pred_grades` (R,) and `pred_grade_probs` (R, K) to the instances.

    Args:
        grade_pooler: pools the box branch's features for the grade head.
        grade_head: the head.
        decoder: how a distribution becomes one grade.
        context: the pooled area's side, as a multiple of the box's.
        detach: keep the grade loss from reaching the backbone.
    """

    @configurable
    def __init__(
        self,
        *,
        grade_pooler: ROIPooler,
        grade_head: GradeHead,
        decoder: Decoder = "median",
        context: float = 1.0,
        detach: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.grade_pooler, self.grade_head = grade_pooler, grade_head
        self.decoder, self.context, self.detach = decoder, context, detach

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        head = cfg.MODEL.ORDINAL_HEAD
        return {
            **super().from_config(cfg, input_shape),
            "grade_pooler": build_pooler(cfg, input_shape, head.POOLER_RESOLUTION),
            "grade_head": GradeHead(cfg, pooled_shape(cfg, input_shape, head.POOLER_RESOLUTION)),
            "decoder": head.DECODER,
            "context": head.CONTEXT,
            "detach": head.DETACH,
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        require_grades(targets)
        features = self.poolable(features)
        instances, losses = super().forward(images, features, proposals, targets)
        if self.training:
            maps, boxes, classes, grades = self.training_regions(features, instances)
            if any(x.has("gt_grade_probs") for x in instances):
                foreground, _ = select_foreground_proposals(instances, self.num_classes)
                count = self.grade_head.method.num_grades
                grades = cat([grade_targets(x, count) for x in foreground])
            losses["loss_grade"] = self.grade_head.loss(maps, boxes, classes, grades)
        return instances, losses

    def forward_with_given_boxes(
        self, features: dict[str, Tensor], instances: list[Instances]
    ) -> list[Instances]:
        instances = super().forward_with_given_boxes(features, instances)
        boxes = [x.pred_boxes for x in instances]
        probs = self.grade_head(
            self.pool(features, boxes),
            cat([x.tensor for x in boxes]),
            cat([x.pred_classes for x in instances]),
        )
        # Unlike len(), a tensor's shape stays a variable in an exported graph.
        counts = [x.tensor.shape[0] for x in boxes]
        for image, own in zip(instances, probs.split(counts), strict=True):
            image.pred_grade_probs = own
            image.pred_grades = decode(own, self.decoder)
        return instances

    def training_regions(
        self, features: dict[str, Tensor], proposals: list[Instances]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the maps, boxes, classes and grades of the sampled foreground proposals."""
        # Background proposals carry the grade of the nearest object, and those of a clean
        # photo carry none.
        foreground, _ = select_foreground_proposals(proposals, self.num_classes)
        boxes = [x.proposal_boxes for x in foreground]
        if self.detach:
            features = {name: x.detach() for name, x in features.items()}
        return (
            self.pool(features, boxes),
            cat([x.tensor for x in boxes]),
            cat([x.gt_classes for x in foreground]),
            cat([x.gt_grades if len(x) else x.gt_classes for x in foreground]),
        )

    def pool(self, features: dict[str, Tensor], boxes: list[Boxes]) -> Tensor:
        """Return the grade head's (R, channels, 7, 7) maps of each image's boxes."""
        if self.context != 1:
            boxes = [_grow(x.tensor, self.context) for x in boxes]
        return self.grade_pooler([features[name] for name in self.box_in_features], boxes)


def grade_targets(instances: Instances, count: int) -> Tensor:
    """Return true boxes' (R, K) distributions over `count` grades, with zeros for ungraded."""
    if instances.has("gt_grade_probs"):
        return instances.gt_grade_probs
    grades = instances.gt_grades if len(instances) else instances.gt_classes
    return (grades[:, None] == torch.arange(count, device=grades.device)).float()


def _grow(corners: Tensor, factor: float) -> Boxes:
    margin = (corners[:, 2:] - corners[:, :2]) * (factor - 1) / 2
    return Boxes(corners + torch.cat([-margin, margin], dim=1))
