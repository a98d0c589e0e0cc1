"""The box branch's output layers."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling.roi_heads.fast_rcnn import (
    FastRCNNOutputLayers,
    fast_rcnn_inference_single_image,
)
from detectron2.structures import Boxes, Instances, pairwise_iou
from detectron2.structures.boxes import matched_pairwise_iou
from torch import Tensor

Outputs = tuple[Tensor, Tensor]
"""(R, C + 1) class logits and (R, 4) or (R, 4 * C) box deltas."""


class BoxPredictor(FastRCNNOutputLayers):
    """Detectron2's output layers, with three ways to favour well-placed boxes.

    With the default arguments it gives the stock losses and detections.

    Args:
        iou_targets: train a region's score toward the overlap of its refined box with the truth.
        objectness_weight: the proposal's share in the score, as a weighted geometric mean.
        vote_iou: a detection's box becomes the score-weighted mean of the boxes that overlap
            it by more than this; 1 turns voting off.
        whole_photo: leave the proposals' boxes as they are, for `WholePhotoProposals`.
    """

    @configurable
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        iou_targets: bool = False,
        objectness_weight: float = 0.0,
        vote_iou: float = 1.0,
        whole_photo: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_shape, **kwargs)
        self.iou_targets = iou_targets
        self.objectness_weight = objectness_weight
        self.vote_iou = vote_iou
        self.whole_photo = whole_photo

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            **super().from_config(cfg, input_shape),
            "iou_targets": cfg.MODEL.ROI_BOX_HEAD.IOU_TARGETS,
            "objectness_weight": cfg.MODEL.ROI_BOX_HEAD.OBJECTNESS_WEIGHT,
            "vote_iou": cfg.MODEL.ROI_BOX_HEAD.VOTE_IOU,
            "whole_photo": cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO,
        }

    def forward(self, x: Tensor) -> Outputs:
        with torch.autocast(x.device.type, enabled=False):
            logits, deltas = super().forward(x.float())
        return logits, deltas * 0 if self.whole_photo else deltas

    def losses(self, predictions: Outputs, proposals: list[Instances]) -> dict[str, Tensor]:
        losses = super().losses(predictions, proposals)
        if self.iou_targets:
            log_probs = predictions[0].log_softmax(1)
            classes = cat([p.gt_classes for p in proposals])
            log_truth = log_probs.gather(1, classes[:, None])[:, 0]
            losses["loss_cls"] = self.score_loss(
                log_truth, log_probs[:, -1], predictions, proposals
            )
        return losses

    def score_loss(
        self,
        log_truth: Tensor,
        log_background: Tensor,
        predictions: Outputs,
        proposals: list[Instances],
    ) -> Tensor:
        """Return the cross-entropy, given (R,) log-probabilities of the truth and of background."""
        share = torch.ones_like(log_truth)
        if self.iou_targets:
            with torch.no_grad():
                boxes = Boxes(cat(list(self.predict_boxes_for_gt_classes(predictions, proposals))))
                truth = [p.gt_boxes if p.has("gt_boxes") else p.proposal_boxes for p in proposals]
                share = matched_pairwise_iou(boxes, Boxes.cat(truth)).nan_to_num()
        loss = -(share * log_truth + (1 - share) * log_background)
        return loss.sum() / max(len(loss), 1)

    def inference(
        self, predictions: Outputs, proposals: list[Instances]
    ) -> tuple[list[Instances], list[Tensor]]:
        """Return each image's detections, and the index of the proposal behind each."""
        counts = [p.proposal_boxes.tensor.shape[0] for p in proposals]
        boxes = self.box2box_transform.apply_deltas(
            predictions[1], cat([p.proposal_boxes.tensor for p in proposals])
        )
        results = [
            self.detect(*image)
            for image in zip(
                boxes.split(counts), predictions[0].split(counts), proposals, strict=True
            )
        ]
        return [result[0] for result in results], [result[1] for result in results]

    def detect(
        self, boxes: Tensor, logits: Tensor, proposals: Instances
    ) -> tuple[Instances, Tensor]:
        """Select one image's detections from its proposals' refined boxes and logits."""
        return self.select(boxes, logits.softmax(1), proposals)

    def select(
        self, boxes: Tensor, scores: Tensor, proposals: Instances
    ) -> tuple[Instances, Tensor]:
        """Threshold, suppress and vote, given (R, 4) or (R, 4 * C) boxes and (R, C + 1) scores."""
        if self.objectness_weight:
            objectness = proposals.objectness_logits.sigmoid()[:, None]
            scores = scores ** (1 - self.objectness_weight) * objectness**self.objectness_weight
        # Detectron2 would remove rows that are not finite, and number the others anew.
        finite = (boxes.isfinite().all(1) & scores.isfinite().all(1))[:, None]
        boxes, scores = boxes.where(finite, 0.0), scores.where(finite, 0.0)
        detections, rows = fast_rcnn_inference_single_image(
            boxes,
            scores,
            proposals.image_size,
            self.test_score_thresh,
            self.test_nms_thresh,
            self.test_topk_per_image,
        )
        if self.vote_iou < 1:
            voters = Boxes(boxes)
            voters.clip(proposals.image_size)
            own = detections.pred_boxes
            near = pairwise_iou(own, voters) > self.vote_iou
            weights = near * scores.t()[detections.pred_classes].square()
            total = weights.sum(1, keepdim=True)
            voted = weights @ voters.tensor / total.clamp(min=1e-12)
            own.tensor = voted.where(total > 1e-12, own.tensor)
        return detections, rows
