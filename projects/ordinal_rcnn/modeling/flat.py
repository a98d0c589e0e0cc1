"""The baseline: one class for each (class, grade) pair, on the same network."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ..structures.grades import UNGRADED, Decoder, decode
from .box_heads import BoxPredictor, BoxROIHeads, Outputs, num_grades, require_grades


class FlatPredictor(BoxPredictor):
    """Scores C * K pairs and the background with one softmax; pair c * K + k is class c, grade k.

    An ungraded box trains the sum over its class's grades. All pairs share one box regressor.

    Args:
        pooled: sum each class's grades before NMS, and decode the grade from P(grade | class).
            Otherwise every pair is a class of its own, as in stock Detectron2.
    """

    @configurable
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        num_grades: int,
        pooled: bool,
        decoder: Decoder,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_shape, **{**kwargs, "cls_agnostic_bbox_reg": True})
        self.num_grades, self.pooled, self.decoder = num_grades, pooled, decoder
        self.cls_score = nn.Linear(self.bbox_pred.in_features, self.num_classes * num_grades + 1)
        nn.init.normal_(self.cls_score.weight, std=0.01)
        nn.init.zeros_(self.cls_score.bias)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            **super().from_config(cfg, input_shape),
            "num_grades": num_grades(cfg),
            "pooled": cfg.MODEL.FLAT_HEAD.POOLED,
            "decoder": cfg.MODEL.ORDINAL_HEAD.DECODER,
        }

    def pair_logits(self, logits: Tensor) -> Tensor:
        """Return the (R, C, K) logits of the pairs."""
        return logits[:, :-1].reshape(logits.shape[0], self.num_classes, self.num_grades)

    def grade_probs(self, logits: Tensor, classes: Tensor) -> Tensor:
        """Return the (R, K) probabilities of the grades, given each region's class."""
        index = classes[:, None] * self.num_grades + torch.arange(self.num_grades).to(classes)
        return logits.gather(1, index).softmax(1)

    def losses(self, predictions: Outputs, proposals: list[Instances]) -> dict[str, Tensor]:
        logits, deltas = predictions
        pooled = cat([self.pair_logits(logits).logsumexp(2), logits[:, -1:]], dim=1)
        losses = super().losses((pooled, deltas), proposals)

        # -log P(class, grade) = -log P(class) - log P(grade | class)
        classes = cat([p.gt_classes for p in proposals])
        # The proposals of a photo without boxes have no `gt_grades`.
        grades = cat([p.get_fields().get("gt_grades", p.gt_classes * 0) for p in proposals])
        graded = (classes < self.num_classes) & (grades != UNGRADED)
        within_class = self.pair_logits(logits)[graded, classes[graded]]
        loss = F.cross_entropy(within_class, grades[graded], reduction="sum")
        losses["loss_cls"] = losses["loss_cls"] + loss / max(len(classes), 1)
        return losses

    def detect(
        self, boxes: Tensor, logits: Tensor, proposals: Instances
    ) -> tuple[Instances, Tensor]:
        probs = logits.softmax(1)
        if self.pooled:
            scores = cat([self.pair_logits(probs).sum(2), probs[:, -1:]], dim=1)
            found, rows = self.select(boxes, scores, proposals)
            found.pred_grade_probs = self.grade_probs(logits[rows], found.pred_classes)
        else:
            found, rows = self.select(boxes, probs, proposals)
            grades = found.pred_classes % self.num_grades
            found.pred_classes = (found.pred_classes - grades) // self.num_grades
            found.pred_grade_probs = torch.eye(self.num_grades).to(probs)[grades]
        found.pred_grades = decode(found.pred_grade_probs, self.decoder)
        return found, rows


@ROI_HEADS_REGISTRY.register()
class FlatROIHeads(BoxROIHeads):
    """ROI heads with a `FlatPredictor`. Their output has the fields of `OrdinalROIHeads`."""

    predictor_type = FlatPredictor

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        require_grades(targets)
        return super().forward(images, self.poolable(features), proposals, targets)

    def forward_with_given_boxes(
        self, features: dict[str, Tensor], instances: list[Instances]
    ) -> list[Instances]:
        if not instances[0].has("pred_grade_probs"):
            maps = [features[name] for name in self.box_in_features]
            pooled = self.box_pooler(maps, [x.pred_boxes for x in instances])
            logits, _ = self.box_predictor(self.box_head(pooled))
            probs = self.box_predictor.grade_probs(logits, cat([x.pred_classes for x in instances]))
            for image, own in zip(instances, probs.split([len(x) for x in instances]), strict=True):
                image.pred_grade_probs = own
                image.pred_grades = decode(own, self.box_predictor.decoder)
        return super().forward_with_given_boxes(features, instances)
