"""The box branch that the ordinal heads and the flat baseline share."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import MetadataCatalog
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads, build_box_head
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..structures.errors import OrdinalRCNNError
from .box_predictor import BoxPredictor

_JITTER = 0.1
"""The deviation of a jittered box's edges, as a share of its side."""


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
    """Refuse training boxes that lost their grades on the way."""
    if any(len(target) and not target.has("gt_grades") for target in targets or ()):
        raise OrdinalRCNNError(
            "The training boxes have no `gt_grades`: Detectron2's own mapper drops them. Build "
            "the loader with mapper=OrdinalDatasetMapper(cfg, is_train=True)."
        )


@ROI_HEADS_REGISTRY.register()
class BoxROIHeads(StandardROIHeads):
    """`StandardROIHeads` with a `BoxPredictor`. It knows nothing of grades.

    Args:
        jittered_boxes: how many shaken copies of each true box join the training proposals.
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
        """Convert the pooled levels once to the fp32 NCHW that each call of ROIAlign would make."""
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
