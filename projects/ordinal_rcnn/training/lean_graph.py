"""Detectron2's box arithmetic for one image, in forms that trace to far fewer ONNX nodes.

Each node costs microseconds however little it does, and the stock forms come to a thousand: as long
as a small backbone takes. These give the same results, which every export checks.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from detectron2.modeling import poolers
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.roi_heads import fast_rcnn, mask_head
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor
from torchvision.ops import nms

from ..modeling.proposals import DenseRPN

_APART = 2**13
"""Boxes of different levels are moved this many pixels apart, so that one NMS serves all."""


@contextmanager
def lean_tracing(model: Any) -> Iterator[None]:
    """Put the lean forms in the stock ones' place while a model is traced."""
    changes: list[tuple[Any, str, Any]] = [
        (Box2BoxTransform, "apply_deltas", _apply_deltas),
        (Boxes, "clip", _clip),
        (Boxes, "area", _area),
        (poolers, "convert_boxes_to_pooler_format", _pooler_format),
        # len() would freeze the number of proposals in Detectron2's own heads.
        *((module, "len", lambda items: items.__len__()) for module in (fast_rcnn, mask_head)),
    ]
    rpn = model.proposal_generator
    if type(rpn) in (RPN, DenseRPN) and type(rpn.anchor_generator) is DefaultAnchorGenerator:
        changes.append((rpn, "forward", partial(_propose, rpn)))
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(mock.patch.object(*change, create=True))
        yield


def _apply_deltas(self: Box2BoxTransform, deltas: Tensor, boxes: Tensor) -> Tensor:
    each = deltas.reshape(-1, int(deltas.shape[1]) // 4, 4) / torch.tensor(self.weights)
    (shifts, growth), (start, end) = each.split([2, 2], 2), boxes[:, None].split([2, 2], 2)
    sides = end - start
    centres = start + (shifts + 0.5) * sides
    halves = 0.5 * growth.clamp(max=self.scale_clamp).exp() * sides
    return torch.cat([centres - halves, centres + halves], 2).flatten(1)


def _clip(self: Boxes, box_size: Tensor) -> None:
    self.tensor = torch.minimum(self.tensor.relu(), box_size[[1, 0, 1, 0]].float())


def _area(self: Boxes) -> Tensor:
    start, end = self.tensor.split([2, 2], 1)
    return (end - start).prod(1)


def _pooler_format(boxes: list[Boxes]) -> Tensor:
    return torch.cat([boxes[0].tensor[:, :1] * 0, boxes[0].tensor], 1)


def _propose(rpn: RPN, images: ImageList, features: dict[str, Tensor], _: None) -> tuple:
    """Choose each level's best places first, and only then make their anchors and boxes."""
    maps, grid = [features[name] for name in rpn.in_features], rpn.anchor_generator
    levels = zip(*rpn.rpn_head(maps), grid.strides, grid.cell_anchors, strict=True)
    chosen = []
    for level, (logits, deltas, stride, shapes) in enumerate(levels):
        width, logits = logits.shape[3], logits.permute(0, 2, 3, 1).reshape(-1)
        scores, rows = logits.topk(torch.clamp(logits.shape[0], max=rpn.pre_nms_topk[False]))
        cells = rows.div(len(shapes), rounding_mode="trunc")[:, None]
        y = cells.div(width, rounding_mode="trunc")
        x = cells - y * width
        anchors = torch.cat([x, y, x, y], 1) * float(stride)
        anchors = anchors + (shapes + grid.offset * stride)[rows.fmod(len(shapes))]
        deltas = deltas.permute(0, 2, 3, 1).reshape(-1, 4)[rows]
        chosen.append((scores, deltas, anchors, x * 0 + level * _APART))
    scores, deltas, anchors, offsets = map(torch.cat, zip(*chosen, strict=True))

    (size,) = images.image_sizes
    boxes = Boxes(rpn.box2box_transform.apply_deltas(deltas, anchors))
    boxes.clip(size)
    start, end = boxes.tensor.split([2, 2], 1)
    rows = ((end - start).amin(1) > rpn.min_box_size).nonzero()[:, 0]
    rows = rows[nms((boxes.tensor + offsets)[rows], scores[rows], rpn.nms_thresh)]
    rows = rows[: rpn.post_nms_topk[False]]
    found = Instances(
        size, proposal_boxes=Boxes(boxes.tensor[rows]), objectness_logits=scores[rows]
    )
    return [found], {}
