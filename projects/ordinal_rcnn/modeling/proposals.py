"""An RPN that learns quickly from few photos."""

import math
from typing import Any

import torch
from detectron2.config import configurable
from detectron2.layers import cat
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from detectron2.structures.boxes import matched_pairwise_iou
from fvcore.nn import giou_loss
from torch import Tensor, nn
from torch.nn import functional as F

_ANCHORS_PER_BOX = 9


@PROPOSAL_GENERATOR_REGISTRY.register()
class DenseRPN(RPN):
    """An RPN that assigns every box, however small, the same number of anchors.

    IoU thresholds leave a thin scratch with one positive anchor and a door with dozens. Here a
    box takes the anchors nearest to it in position and size. All other anchors are negatives
    under a focal loss, so that none is sampled away, and a positive's objectness target rises
    with the IoU of its predicted box.
    """

    @configurable
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        nn.init.constant_(self.rpn_head.objectness_logits.bias, -math.log(99))  # a prior of 0.01

    @torch.no_grad()
    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return for each image (A,) flags of the positive anchors, and their (P, 4) boxes."""
        all_anchors = Boxes.cat(anchors)
        centres, sizes = all_anchors.get_centers(), all_anchors.area().sqrt()
        positives, matched_boxes = [], []
        for instances in gt_instances:
            boxes = instances.gt_boxes
            sides = boxes.tensor[:, 2:] - boxes.tensor[:, :2]
            # Without a minimum side, all of a thin box's anchors would lie in one line.
            sides = sides.clamp(min=sizes.min() / 2)
            offset = (centres - boxes.get_centers()[:, None]) / sides[:, None]
            scale = (sizes / sides.prod(1).sqrt()[:, None]).log()
            distance = 4 * offset.square().sum(2) + scale.square()  # (boxes, A)

            nearest = distance.topk(min(_ANCHORS_PER_BOX, len(sizes)), largest=False)
            costs = torch.full_like(distance, math.inf).scatter(1, nearest.indices, nearest.values)
            positive = costs.isfinite().any(0)
            assigned = costs[:, positive].argmin(0) if len(boxes) else slice(0)
            positives.append(positive)
            matched_boxes.append(boxes.tensor[assigned])
        return positives, matched_boxes

    def losses(
        self,
        anchors: list[Boxes],
        pred_objectness_logits: list[Tensor],
        gt_labels: list[Tensor],
        pred_anchor_deltas: list[Tensor],
        gt_boxes: list[Tensor],
    ) -> dict[str, Tensor]:
        positive, matched = torch.stack(gt_labels), cat(gt_boxes)
        logits = cat(pred_objectness_logits, dim=1).float()
        boxes = self.box2box_transform.apply_deltas(
            cat(pred_anchor_deltas, dim=1)[positive],
            Boxes.cat(anchors).tensor[positive.nonzero()[:, 1]],
        )
        targets = torch.zeros_like(logits)
        targets[positive] = (1 + matched_pairwise_iou(Boxes(boxes.detach()), Boxes(matched))) / 2
        focus = (logits.sigmoid() - targets).square()
        objectness = focus * F.binary_cross_entropy_with_logits(logits, targets, reduction="none")

        count = max(len(matched), _ANCHORS_PER_BOX)
        losses = {
            "loss_rpn_cls": objectness.sum() / count,
            "loss_rpn_loc": giou_loss(boxes, matched, reduction="sum") / count,
        }
        return {name: loss * self.loss_weight[name] for name, loss in losses.items()}
