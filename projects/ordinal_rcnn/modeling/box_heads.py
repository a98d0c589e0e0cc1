"""The box and mask branches that `OrdinalROIHeads` and the flat baseline share."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import MetadataCatalog
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling import (
    ROI_HEADS_REGISTRY,
    ROI_MASK_HEAD_REGISTRY,
    StandardROIHeads,
    build_box_head,
)
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import MaskRCNNConvUpsampleHead
from detectron2.modeling.roi_heads.fast_rcnn import (
    FastRCNNOutputLayers,
    fast_rcnn_inference_single_image,
)
from detectron2.structures import Boxes, Instances, pairwise_iou
from detectron2.structures.boxes import matched_pairwise_iou
from torch import Tensor

from ..structures.errors import OrdinalRCNNError

Outputs = tuple[Tensor, Tensor]
"""(R, C + 1) class logits and (R, 4) or (R, 4 * C) box deltas."""

_JITTER = 0.1
"""The standard deviation of a jittered box's edges, as a fraction of its side."""


class BoxPredictor(FastRCNNOutputLayers):
    """Detectron2's output layers, with three ways to favour well-placed boxes.

    With the default arguments it gives the stock losses and detections.

    Args:
        iou_targets: train a region's score toward its refined box's IoU with the ground truth.
        objectness_weight: the score is a geometric mean, with this weight on the objectness.
        vote_iou: box voting: a detection's box becomes the score-weighted mean of the boxes whose
            IoU with it is above this. 1 turns it off.
    """

    @configurable
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        iou_targets: bool = False,
        objectness_weight: float = 0.0,
        vote_iou: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_shape, **kwargs)
        self.iou_targets = iou_targets
        self.objectness_weight = objectness_weight
        self.vote_iou = vote_iou

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            **super().from_config(cfg, input_shape),
            "iou_targets": cfg.MODEL.ROI_BOX_HEAD.IOU_TARGETS,
            "objectness_weight": cfg.MODEL.ROI_BOX_HEAD.OBJECTNESS_WEIGHT,
            "vote_iou": cfg.MODEL.ROI_BOX_HEAD.VOTE_IOU,
        }

    def forward(self, x: Tensor) -> Outputs:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())

    def losses(self, predictions: Outputs, proposals: list[Instances]) -> dict[str, Tensor]:
        losses = super().losses(predictions, proposals)
        if self.iou_targets:
            losses["loss_cls"] = self._iou_aware_loss(predictions, proposals)
        return losses

    def _iou_aware_loss(self, predictions: Outputs, proposals: list[Instances]) -> Tensor:
        """Return the cross-entropy with a target of IoU for the class, and 1 - IoU background."""
        log_probs = predictions[0].log_softmax(1)
        log_gt_class = log_probs.gather(1, cat([p.gt_classes for p in proposals])[:, None])[:, 0]
        log_background = log_probs[:, -1]
        with torch.no_grad():
            boxes = Boxes(cat(list(self.predict_boxes_for_gt_classes(predictions, proposals))))
            gt_boxes = [p.gt_boxes if p.has("gt_boxes") else p.proposal_boxes for p in proposals]
            iou = matched_pairwise_iou(boxes, Boxes.cat(gt_boxes)).nan_to_num()
        loss = -(iou * log_gt_class + (1 - iou) * log_background)
        return loss.sum() / max(len(loss), 1)

    def inference(
        self, predictions: Outputs, proposals: list[Instances]
    ) -> tuple[list[Instances], list[Tensor]]:
        """Return each image's detections, and the index of the proposal behind each."""
        counts = [p.proposal_boxes.tensor.shape[0] for p in proposals]
        boxes = self.box2box_transform.apply_deltas(
            predictions[1], cat([p.proposal_boxes.tensor for p in proposals])
        )
        images = zip(boxes.split(counts), predictions[0].split(counts), proposals, strict=True)
        results = [self.detect(*image) for image in images]
        return [result[0] for result in results], [result[1] for result in results]

    def detect(
        self, boxes: Tensor, logits: Tensor, proposals: Instances
    ) -> tuple[Instances, Tensor]:
        """Select one image's detections from its proposals' refined boxes and logits."""
        return self.select(boxes, logits.softmax(1), proposals)

    def select(
        self, boxes: Tensor, scores: Tensor, proposals: Instances
    ) -> tuple[Instances, Tensor]:
        """Threshold, run NMS and vote, on (R, 4) or (R, 4 * C) boxes and (R, C + 1) scores."""
        if self.objectness_weight:
            objectness = proposals.objectness_logits.sigmoid()[:, None]
            scores = scores ** (1 - self.objectness_weight) * objectness**self.objectness_weight
        # Detectron2 would remove rows that are not finite, which shifts the returned indices.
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


@ROI_HEADS_REGISTRY.register()
class BoxROIHeads(StandardROIHeads):
    """`StandardROIHeads` with a `BoxPredictor`. It knows nothing of grades.

    Args:
        jittered_boxes: how many jittered copies of each ground-truth box join the proposals.
            They give the heads positives before the RPN finds any, and for the smallest boxes.
    """

    predictor_type = BoxPredictor

    @configurable
    def __init__(self, *, jittered_boxes: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.jittered_boxes = jittered_boxes

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        arguments = super().from_config(cfg, input_shape)
        return {**arguments, "jittered_boxes": cfg.MODEL.ROI_HEADS.JITTERED_BOXES}

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        resolution = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        box_head = build_box_head(cfg, pooled_shape(cfg, input_shape, resolution))
        return {
            "box_in_features": cfg.MODEL.ROI_HEADS.IN_FEATURES,
            "box_pooler": build_pooler(cfg, input_shape, resolution),
            "box_head": box_head,
            "box_predictor": cls.predictor_type(cfg, box_head.output_shape),
        }

    def poolable(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert the feature maps to contiguous fp32 once, as each ROIAlign call would."""
        return features | {
            name: features[name].contiguous().float() for name in self.box_in_features
        }

    @torch.no_grad()
    def label_and_sample_proposals(
        self, proposals: list[Instances], targets: list[Instances]
    ) -> list[Instances]:
        if self.jittered_boxes:
            proposals = [
                self._add_jittered(*image) for image in zip(proposals, targets, strict=True)
            ]
        return super().label_and_sample_proposals(proposals, targets)

    def _add_jittered(self, proposals: Instances, target: Instances) -> Instances:
        corners = target.gt_boxes.tensor.repeat(self.jittered_boxes, 1)
        sides = (corners[:, 2:] - corners[:, :2]).repeat(1, 2)
        boxes = Boxes(corners + _JITTER * sides * torch.randn_like(corners).clamp(-3, 3))
        boxes.clip(proposals.image_size)
        boxes = boxes[boxes.nonempty()]
        logits = proposals.objectness_logits.new_zeros(len(boxes))
        jittered = Instances(proposals.image_size, proposal_boxes=boxes, objectness_logits=logits)
        return Instances.cat([proposals, jittered])


@ROI_MASK_HEAD_REGISTRY.register()
class OptionalMaskHead(MaskRCNNConvUpsampleHead):
    """Detectron2's mask head, which skips the regions whose `gt_has_mask` is False in its loss."""

    def forward(self, x: Tensor, instances: list[Instances]) -> Any:
        with_boxes = [image for image in instances if image.has("gt_has_mask")]
        if self.training and with_boxes:
            x = x[cat([image.gt_has_mask for image in with_boxes])]
            instances = [image[image.gt_has_mask] for image in with_boxes]
        return super().forward(x, instances)


def build_pooler(cfg: CfgNode, input_shape: dict[str, ShapeSpec], resolution: int) -> ROIPooler:
    """Build a pooler over MODEL.ROI_HEADS.IN_FEATURES."""
    return ROIPooler(
        output_size=resolution,
        scales=[1 / input_shape[name].stride for name in cfg.MODEL.ROI_HEADS.IN_FEATURES],
        sampling_ratio=cfg.MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO,
        pooler_type=cfg.MODEL.ROI_BOX_HEAD.POOLER_TYPE,
        canonical_box_size=cfg.MODEL.ROI_HEADS.CANONICAL_BOX_SIZE,
    )


def pooled_shape(cfg: CfgNode, input_shape: dict[str, ShapeSpec], resolution: int) -> ShapeSpec:
    """Return the shape of one region's map from `build_pooler`."""
    channels = input_shape[cfg.MODEL.ROI_HEADS.IN_FEATURES[0]].channels
    return ShapeSpec(channels=channels, height=resolution, width=resolution)


def num_grades(cfg: CfgNode) -> int:
    """Return K: the config's if it is filled in, or else that of its first dataset."""
    if cfg.MODEL.ORDINAL_HEAD.NUM_GRADES:
        return cfg.MODEL.ORDINAL_HEAD.NUM_GRADES
    for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
        if name in MetadataCatalog and (grades := MetadataCatalog.get(name).get("grade_names")):
            return len(grades)
    raise OrdinalRCNNError(
        f"DATASETS.TRAIN is {cfg.DATASETS.TRAIN}, which has no `grade_names` in its metadata. "
        "Call register_dataset(spec, cfg) before building the model."
    )


def require_grades(targets: list[Instances] | None) -> None:
    """Refuse training boxes whose mapper dropped their grades."""
    if any(len(target) and not target.has("gt_grades") for target in targets or ()):
        raise OrdinalRCNNError(
            "The training boxes have no `gt_grades`: Detectron2's own mapper drops them. Build "
            "the loader with mapper=OrdinalDatasetMapper(cfg, is_train=True)."
        )
