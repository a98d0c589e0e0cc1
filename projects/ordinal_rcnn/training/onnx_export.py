"""Export of a model to one ONNX file that holds its card, with a parity check against torch."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from detectron2.modeling import poolers
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.roi_heads import fast_rcnn, mask_head
from detectron2.structures import Boxes, ImageList, Instances
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import nms

from ..inference.backends import INPUT_NAMES, OUTPUT_NAMES, OnnxBackend
from ..inference.tiling import tile_boxes
from ..modeling.proposals import DenseRPN
from ..structures.annotations import Split
from ..structures.card import CARD_KEY, ModelCard, Preprocessing
from ..structures.detections import NetworkOutput, RawDetections
from ..structures.errors import OrdinalRCNNError
from ..structures.photos import read_photo
from ..structures.storage import atomic_path
from .torch_backend import TorchBackend, run_network

OPSET = 17
"""Below 16, RoiAlign has no half-pixel mode: the export succeeds and gives other answers."""

_BOX_TOLERANCE = 0.1
_PROBABILITY_TOLERANCE = 1e-3
_MASK_TOLERANCE = 0.02
_MIN_AGREEMENT = 0.9
"""Rounding can swap near ties in NMS or at the cap on detections, so a few rows may differ."""
_STAGE_OFFSET = 2**13
"""Proposals of different feature maps are moved this many pixels apart, so one NMS serves all."""


class _TracingAdapter(nn.Module):
    """Gives a model tensors as inputs and outputs. Detectron2's own adapter needs caffe2."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, score_threshold: Tensor) -> tuple[Tensor, ...]:
        outputs = run_network(self.model, image, score_threshold)
        instances = outputs.pop("instances")
        return (
            instances.pred_boxes.tensor,
            instances.scores,
            instances.pred_classes,
            instances.pred_grade_probs,
            *outputs.values(),
        )


def export_onnx(backend: TorchBackend, path: Path, images: Iterable[np.ndarray] = ()) -> int:
    """Write a model that is on the CPU to `path`, unless ONNX Runtime disagrees with torch.

    Args:
        images: (H, W, 3) uint8 network inputs to check on, beside the generated ones.

    Returns:
        The number of detections that were compared.
    """
    with atomic_path(path) as temporary:
        temporary.write_bytes(_trace(backend).SerializeToString())
        return _check_parity(backend, OnnxBackend(temporary, torch.get_num_threads()), images)


def network_inputs(split: Split, preprocessing: Preprocessing, count: int) -> Iterator[np.ndarray]:
    """Yield up to `count` resized photos, or one tile of each, drawn from all over the split."""
    if not split.samples:
        raise OrdinalRCNNError(f"{split.name} holds no photo. Give a split that has some.")
    rng = np.random.default_rng(0)
    for index in islice(rng.permutation(len(split.samples)), count):
        image = read_photo(split.samples[index].path, preprocessing.resized).image
        yield np.array(image.crop(tuple(rng.choice(tile_boxes(*image.size, preprocessing)))))


def agreement(expected: RawDetections, actual: RawDetections) -> float:
    """Return the fraction of detections that match one on the other side in every field."""
    if len({len(field) for field in actual if field is not None}) > 1:
        return 0.0
    if not len(expected.scores) or not len(actual.scores):
        return float(len(expected.scores) == len(actual.scores))
    matches = (
        (abs(expected.boxes[:, None] - actual.boxes).max(2) <= _BOX_TOLERANCE)
        & (abs(expected.scores[:, None] - actual.scores) <= _PROBABILITY_TOLERANCE)
        & (expected.classes[:, None] == actual.classes)
        & (abs(expected.grade_probs[:, None] - actual.grade_probs).max(2) <= _PROBABILITY_TOLERANCE)
    )
    if expected.masks is not None and actual.masks is not None:
        errors = abs(expected.masks[:, None] - actual.masks).reshape(*matches.shape, -1).max(2)
        matches &= errors <= _MASK_TOLERANCE
    return float(min(matches.any(0).mean(), matches.any(1).mean()))


def _trace(backend: TorchBackend) -> onnx.ModelProto:
    example = (torch.tensor(_random_image(120, 88)), torch.tensor(0.0))
    axes = {name: {0: "regions"} for name in OUTPUT_NAMES} | {"image": {0: "height", 1: "width"}}
    with torch.no_grad():
        extra_outputs = [
            name for name in run_network(backend.model, *example) if name != "instances"
        ]
    varying = {
        "masks": {0: "regions"},
        "subject": axes["image"],
        "grade_map": {1: "rows", 2: "columns"},
    }
    axes |= {name: varying[name] for name in extra_outputs if name in varying}
    file = io.BytesIO()
    with (
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),  # the tracer's; the parity check covers them
        _patched_for_tracing(backend.model),
    ):
        try:
            torch.onnx.export(
                _TracingAdapter(backend.model).eval(),
                example,
                file,  # type: ignore[arg-type]
                input_names=INPUT_NAMES,
                output_names=(*OUTPUT_NAMES, *extra_outputs),
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise OrdinalRCNNError(
                f"{backend.path} cannot be written as ONNX: {str(error).splitlines()[0]} "
                "Replace that operator, or predict with the checkpoint."
            ) from None
    graph = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(graph, {CARD_KEY: backend.card.model_dump_json()})
    return graph


def _check_parity(
    reference: TorchBackend, exported: OnnxBackend, images: Iterable[np.ndarray]
) -> int:
    """Refuse an export that differs from torch. Return the number of detections compared."""
    compared = 0
    for rgb, threshold in chain(_parity_inputs(reference.card), ((rgb, 0.01) for rgb in images)):
        expected = reference.detect(rgb, threshold)
        compared += len(expected.detections.scores)
        try:
            actual = exported.detect(rgb, threshold)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            fault: str | None = f"it fails ({error})"
        else:
            fault = _describe_mismatch(expected, actual)
        if fault:
            raise OrdinalRCNNError(
                f"The export of {reference.path} differs from the checkpoint, so nothing was "
                f"written: on a {rgb.shape[1]}x{rgb.shape[0]} image {fault}. Code of your own in "
                "the model must not branch on data or call len() on tensors; use tensor.shape[0]."
            )
    return compared


def _describe_mismatch(expected: NetworkOutput, actual: NetworkOutput) -> str | None:
    fraction = agreement(expected.detections, actual.detections)
    if fraction < _MIN_AGREEMENT:
        return (
            f"it finds {len(actual.detections.scores)} regions, torch finds "
            f"{len(expected.detections.scores)}, and {fraction:.0%} of them agree"
        )
    for name in NetworkOutput._fields:
        if name != "detections" and not _close(getattr(expected, name), getattr(actual, name)):
            return f"its output `{name}` differs"
    return None


def _close(expected: np.ndarray | None, actual: np.ndarray | None) -> bool:
    if expected is None or actual is None:
        return expected is actual
    tolerance = _PROBABILITY_TOLERANCE
    return expected.shape == actual.shape and np.allclose(expected, actual, tolerance, tolerance)


def _parity_inputs(card: ModelCard) -> Iterator[tuple[np.ndarray, float]]:
    """Yield images of other sizes than the traced one, each with a score threshold."""
    for photo in ((800, 600), (450, 800)):
        first_tile = tile_boxes(*card.preprocessing.resized(*photo), card.preprocessing)[0]
        yield _random_image(*first_tile[2:]), 0.0
    yield _random_image(21, 13), 0.0  # fewer proposals than any cap
    yield _random_image(70, 100), 1.0  # an empty result


def _random_image(width: int, height: int) -> np.ndarray:
    """Return a smooth random image with fine noise, on which scores do not tie."""
    rng = np.random.default_rng([width, height])
    coarse = rng.integers(0, 224, (height // 24 + 2, width // 24 + 2, 3), dtype=np.uint8)
    smooth = np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))
    return smooth + rng.integers(0, 32, smooth.shape, dtype=np.uint8)


@contextmanager
def _patched_for_tracing(model: Any) -> Iterator[None]:
    """Replace Detectron2's box operations with single-image forms that trace to far fewer nodes.

    Each ONNX node costs microseconds however little it does, and the stock forms come to a
    thousand: as long as a small backbone takes. The parity check confirms that the results agree.
    """
    patches: list[tuple[Any, str, Any]] = [
        (Box2BoxTransform, "apply_deltas", _apply_deltas),
        (Boxes, "clip", _clip),
        (Boxes, "area", _area),
        (poolers, "convert_boxes_to_pooler_format", _pooler_format),
        # len() would freeze the number of proposals in Detectron2's own heads.
        *((module, "len", lambda items: items.__len__()) for module in (fast_rcnn, mask_head)),
    ]
    rpn = model.proposal_generator
    if type(rpn) in (RPN, DenseRPN) and type(rpn.anchor_generator) is DefaultAnchorGenerator:
        patches.append((rpn, "forward", partial(_propose, rpn)))
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch, create=True))
        yield


def _apply_deltas(self: Box2BoxTransform, deltas: Tensor, boxes: Tensor) -> Tensor:
    deltas = deltas.reshape(-1, int(deltas.shape[1]) // 4, 4) / torch.tensor(self.weights)
    shifts, log_scales = deltas.split([2, 2], 2)
    start, end = boxes[:, None].split([2, 2], 2)
    sides = end - start
    centres = start + (shifts + 0.5) * sides
    half_sides = 0.5 * log_scales.clamp(max=self.scale_clamp).exp() * sides
    return torch.cat([centres - half_sides, centres + half_sides], 2).flatten(1)


def _clip(self: Boxes, box_size: Tensor) -> None:
    self.tensor = torch.minimum(self.tensor.relu(), box_size[[1, 0, 1, 0]].float())


def _area(self: Boxes) -> Tensor:
    start, end = self.tensor.split([2, 2], 1)
    return (end - start).prod(1)


def _pooler_format(boxes: list[Boxes]) -> Tensor:
    return torch.cat([boxes[0].tensor[:, :1] * 0, boxes[0].tensor], 1)


def _propose(rpn: RPN, images: ImageList, features: dict[str, Tensor], _: None) -> tuple:
    """`RPN.forward` that takes each feature map's top k first, and builds only their anchors."""
    maps = [features[name] for name in rpn.in_features]
    generator = rpn.anchor_generator
    stages = zip(*rpn.rpn_head(maps), generator.strides, generator.cell_anchors, strict=True)
    pre_nms_topk, post_nms_topk = rpn.pre_nms_topk[False], rpn.post_nms_topk[False]  # at test time
    top_k = []
    for stage, (logits, deltas, stride, cell_anchors) in enumerate(stages):
        width = logits.shape[3]
        logits = logits.permute(0, 2, 3, 1).reshape(-1)  # (H * W * anchors per cell,)
        scores, rows = logits.topk(torch.clamp(logits.shape[0], max=pre_nms_topk))
        cells = rows.div(len(cell_anchors), rounding_mode="trunc")[:, None]
        y = cells.div(width, rounding_mode="trunc")
        x = cells - y * width
        anchors = torch.cat([x, y, x, y], 1) * float(stride)
        anchors = anchors + (cell_anchors + generator.offset * stride)[rows.fmod(len(cell_anchors))]
        deltas = deltas.permute(0, 2, 3, 1).reshape(-1, 4)[rows]
        top_k.append((scores, deltas, anchors, x * 0 + stage * _STAGE_OFFSET))
    scores, deltas, anchors, offsets = map(torch.cat, zip(*top_k, strict=True))

    (size,) = images.image_sizes
    boxes = Boxes(rpn.box2box_transform.apply_deltas(deltas, anchors))
    boxes.clip(size)
    start, end = boxes.tensor.split([2, 2], 1)
    rows = ((end - start).amin(1) > rpn.min_box_size).nonzero()[:, 0]
    rows = rows[nms((boxes.tensor + offsets)[rows], scores[rows], rpn.nms_thresh)]
    rows = rows[:post_nms_topk]
    proposals = Instances(
        size, proposal_boxes=Boxes(boxes.tensor[rows]), objectness_logits=scores[rows]
    )
    return [proposals], {}
