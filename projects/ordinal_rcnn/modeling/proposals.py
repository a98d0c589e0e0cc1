"""Proposal generators: one that learns quickly from few photos, and one that old models need."""

import math
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.structures.boxes import matched_pairwise_iou
from fvcore.nn import giou_loss
from torch import Tensor, nn
from torch.nn import functional as F


@PROPOSAL_GENERATOR_REGISTRY.register()
class DenseRPN(RPN):
    """An RPN in which every box, however small, owns the same number of anchors.

    Overlap thresholds leave a thin scratch with one positive anchor and a door with dozens.
    Here a box takes the anchors nearest to it in position and size. All other anchors are
    negatives under a focal loss, so that none is sampled away, and a positive's target rises
    with the overlap that it achieves.
    """

    @configurable
    def __init__(self, *, anchors_per_box: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.anchors_per_box = anchors_per_box
        nn.init.constant_(self.rpn_head.objectness_logits.bias, -math.log(99))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        arguments = super().from_config(cfg, input_shape)
        return {**arguments, "anchors_per_box": cfg.MODEL.RPN.ANCHORS_PER_BOX}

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
            # A side counts as no shorter than the finest anchor, or a hairline would own a row.
            sides = sides.clamp(min=sizes.min() / 2)
            offset = (centres - boxes.get_centers()[:, None]) / sides[:, None]
            scale = (sizes / sides.prod(1).sqrt()[:, None]).log()
            distance = 4 * offset.square().sum(2) + scale.square()  # (boxes, A)

            nearest = distance.topk(min(self.anchors_per_box, len(sizes)), largest=False)
            claims = torch.full_like(distance, math.inf).scatter(1, nearest.indices, nearest.values)
            positive = claims.isfinite().any(0)
            owners = claims[:, positive].argmin(0) if len(boxes) else slice(0)
            positives.append(positive)
            matched_boxes.append(boxes.tensor[owners])
        return positives, matched_boxes

    def losses(
        self,
        anchors: list[Boxes],
        pred_objectness_logits: list[Tensor],
        gt_labels: list[Tensor],
        pred_anchor_deltas: list[Tensor],
        gt_boxes: list[Tensor],
    ) -> dict[str, Tensor]:
        positive, truth = torch.stack(gt_labels), cat(gt_boxes)
        logits = cat(pred_objectness_logits, dim=1).float()
        boxes = self.box2box_transform.apply_deltas(
            cat(pred_anchor_deltas, dim=1)[positive],
            Boxes.cat(anchors).tensor[positive.nonzero()[:, 1]],
        )
        targets = torch.zeros_like(logits)
        targets[positive] = (1 + matched_pairwise_iou(Boxes(boxes.detach()), Boxes(truth))) / 2
        focus = (logits.sigmoid() - targets).square()
        objectness = focus * F.binary_cross_entropy_with_logits(logits, targets, reduction="none")

        count = max(len(truth), self.anchors_per_box)
        losses = {
            "loss_rpn_cls": objectness.sum() / count,
            "loss_rpn_loc": giou_loss(boxes, truth, reduction="sum") / count,
        }
        return {name: loss * self.loss_weight[name] for name, loss in losses.items()}


@PROPOSAL_GENERATOR_REGISTRY.register()
class WholePhotoProposals(nn.Module):
    """Proposes the whole photo. Format 1 models that learned from photo grades run on it."""

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__()

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        gt_instances: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        proposals = []
        for size in images.image_sizes:
            corner = torch.as_tensor(size).to(images.tensor.device, torch.float32).flip(0)
            box = torch.cat([torch.zeros_like(corner), corner])[None]
            certain = torch.full_like(box[:, 0], 20.0)
            proposals.append(Instances(size, proposal_boxes=Boxes(box), objectness_logits=certain))
        return proposals, {}
