"""Writes a model as one ONNX file that describes itself, and checks it against torch."""

import io
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from torch import Tensor, nn

from ..inference.onnx_backend import INPUT_NAMES, OUTPUT_NAMES, OnnxBackend
from ..inference.tiling import tile_boxes
from ..structures.card import CARD_KEY, ModelCard, Preprocessing
from ..structures.detections import Detections
from ..structures.errors import OrdinalRCNNError
from ..structures.photos import read_photo
from ..structures.records import Split
from ..structures.storage import atomic_path
from .lean_graph import lean_tracing
from .torch_backend import TorchBackend, run_network

OPSET = 17
"""Below 16, RoiAlign has no half-pixel mode: the export succeeds and gives other answers."""

_BOX_TOLERANCE = 0.1
_PROBABILITY_TOLERANCE = 1e-3
_MASK_TOLERANCE = 0.02
_LEAST_AGREEMENT = 0.9
"""Rounding can swap near ties in NMS or at the cap on detections, so a few rows may differ."""


class _Graph(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, score_threshold: Tensor) -> tuple[Tensor, ...]:
        outputs = run_network(self.model, image, score_threshold)
        found = outputs.pop("instances")
        regions = found.pred_boxes.tensor, found.scores, found.pred_classes, found.pred_grade_probs
        return *regions, *outputs.values()


def export_onnx(backend: TorchBackend, path: Path, images: Iterable[np.ndarray] = ()) -> int:
    """Write a model that is on the CPU to `path`, unless ONNX Runtime disagrees with torch.

    Args:
        images: (H, W, 3) uint8 network inputs to check on, beside the generated ones.

    Returns:
        The number of detections that were compared.
    """
    with atomic_path(path) as temporary:
        temporary.write_bytes(_trace(backend).SerializeToString())
        return _check(backend, OnnxBackend(temporary, torch.get_num_threads()), images)


def network_inputs(split: Split, preprocessing: Preprocessing, count: int) -> Iterator[np.ndarray]:
    """Yield up to `count` resized photos, or one tile of each, drawn from all over the split."""
    if not split.samples:
        raise OrdinalRCNNError(f"{split.name} holds no photo. Give a split that has some.")
    rng = np.random.default_rng(0)
    for index in islice(rng.permutation(len(split.samples)), count):
        image = read_photo(split.samples[index].path, preprocessing.resized).image
        yield np.array(image.crop(tuple(rng.choice(tile_boxes(*image.size, preprocessing)))))


def agreement(expected: Detections, actual: Detections) -> float:
    """Return the share of detections that have a twin, in every field, on the other side."""
    if len({len(field) for field in actual if field is not None}) > 1:
        return 0.0
    if not len(expected.scores) or not len(actual.scores):
        return float(len(expected.scores) == len(actual.scores))
    twins = (
        (abs(expected.boxes[:, None] - actual.boxes).max(2) <= _BOX_TOLERANCE)
        & (abs(expected.scores[:, None] - actual.scores) <= _PROBABILITY_TOLERANCE)
        & (expected.classes[:, None] == actual.classes)
        & (abs(expected.grade_probs[:, None] - actual.grade_probs).max(2) <= _PROBABILITY_TOLERANCE)
    )
    if expected.masks is not None and actual.masks is not None:
        gaps = abs(expected.masks[:, None] - actual.masks).reshape(*twins.shape, -1).max(2)
        twins &= gaps <= _MASK_TOLERANCE
    return float(min(twins.any(0).mean(), twins.any(1).mean()))


def _trace(backend: TorchBackend) -> onnx.ModelProto:
    example = (torch.tensor(_blotches(120, 88)), torch.tensor(0.0))
    axes = {name: {0: "regions"} for name in OUTPUT_NAMES} | {"image": {0: "height", 1: "width"}}
    with torch.no_grad():
        further = [name for name in run_network(backend.model, *example) if name != "instances"]
    varying = {"masks": {0: "regions"}, "subject": axes["image"]}
    axes |= {name: varying[name] for name in further if name in varying}
    file = io.BytesIO()
    with (
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),  # the tracer's; `_check` tests what they fear
        lean_tracing(backend.model),
    ):
        try:
            torch.onnx.export(
                _Graph(backend.model).eval(),
                example,
                file,  # type: ignore[arg-type]
                input_names=INPUT_NAMES,
                output_names=(*OUTPUT_NAMES, *further),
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


def _check(reference: TorchBackend, exported: OnnxBackend, images: Iterable[np.ndarray]) -> int:
    compared = 0
    for rgb, threshold in chain(_trials(reference.card), ((rgb, 0.01) for rgb in images)):
        expected, *wanted = reference.detect(rgb, threshold)
        try:
            actual, *given = exported.detect(rgb, threshold)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            fault = f"it fails ({error})"
        else:
            compared += len(expected.scores)
            same_photo = all(map(_close, wanted, given))
            if (share := agreement(expected, actual)) >= _LEAST_AGREEMENT and same_photo:
                continue
            fault = (
                f"it finds {len(actual.scores)} regions, torch finds {len(expected.scores)}, "
                f"and {share:.0%} of them agree"
                + "; the whole photo's figures differ"
                * (not same_photo)
            )
        raise OrdinalRCNNError(
            f"The export of {reference.path} differs from the checkpoint, so nothing was written: "
            f"on a {rgb.shape[1]}x{rgb.shape[0]} image {fault}. Code of your own in the model must "
            "not branch on data or call len() on tensors; use tensor.shape[0]."
        )
    return compared


def _close(expected: np.ndarray | None, actual: np.ndarray | None) -> bool:
    if expected is None or actual is None:
        return expected is actual
    tolerance = _PROBABILITY_TOLERANCE
    return expected.shape == actual.shape and np.allclose(expected, actual, tolerance, tolerance)


def _trials(card: ModelCard) -> Iterator[tuple[np.ndarray, float]]:
    """Yield images of other sizes than the traced one, each with a score threshold."""
    for photo in ((800, 600), (450, 800)):
        first_tile = tile_boxes(*card.preprocessing.resized(*photo), card.preprocessing)[0]
        yield _blotches(*first_tile[2:]), 0.0
    yield _blotches(21, 13), 0.0  # fewer proposals than any cap
    yield _blotches(70, 100), 1.0  # an empty result


def _blotches(width: int, height: int) -> np.ndarray:
    """Return an image in which no two places look alike, so that scores do not tie."""
    rng = np.random.default_rng([width, height])
    coarse = rng.integers(0, 224, (height // 24 + 2, width // 24 + 2, 3), dtype=np.uint8)
    smooth = np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))
    return smooth + rng.integers(0, 32, smooth.shape, dtype=np.uint8)
