"""`export`: write a checkpoint as one ONNX file, checked against torch, in float32 or int8."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..datasets import load_dataset, require_photos
from ..evaluation import score
from ..evaluation.pairing import pair_classes
from ..inference import Predictor
from ..inference.onnx_backend import OnnxBackend
from ..structures.detections import empty_predictions
from ..structures.errors import OrdinalRCNNError, needs_detectron2
from ..structures.storage import PathLike, atomic_path
from .models import load_predictor

FLOAT32, INT8 = "ONNX float32", "ONNX int8"

_CHECKED_PHOTOS = 4
_TIMED_PHOTOS = 16


class Exported(NamedTuple):
    """What was checked. With a dataset, each runtime has its scores and its network's time."""

    compared: int
    """The detections on which ONNX Runtime agrees with torch."""
    scores: dict[str, dict[str, Any]]
    milliseconds: dict[str, float]


def export(
    weights: Path,
    output: Path,
    *,
    int8: bool = False,
    dataset: PathLike | None = None,
    split: str = "val",
) -> Exported:
    """Export a checkpoint, and score the export if there is a dataset."""
    _check_arguments(output, int8, dataset)
    data = load_dataset(dataset) if dataset else None
    truth = data.split(split) if data else None
    if truth:
        require_photos(truth)
    with needs_detectron2("`export`"):
        from ..training.checkpoint import load_model
        from ..training.onnx_export import export_onnx, network_inputs
        from ..training.quantization import RANGE_PHOTOS, quantize
        from ..training.torch_backend import TorchBackend

    backend = TorchBackend(*load_model(weights, "cpu"), weights)
    preprocessing = backend.card.preprocessing
    images = []
    if truth:
        pair_classes(truth, empty_predictions(backend.card))
        images = list(network_inputs(truth, preprocessing, _TIMED_PHOTOS))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "float32.onnx")
        result = Exported(export_onnx(backend, path, images[:_CHECKED_PHOTOS]), {}, {})
        if data and truth:
            arms = {"torch": Predictor(backend), FLOAT32: load_predictor(path)}
            if int8:
                photos = data.split("train" if "train" in data.split_names else split)
                source, path = path, Path(folder, "int8.onnx")
                quantize(source, path, network_inputs(photos, preprocessing, RANGE_PHOTOS))
                arms[INT8] = load_predictor(path)
            for name, arm in arms.items():
                result.scores[name] = score(truth, arm.predict_split(truth))
            result.milliseconds.update(_milliseconds(arms, images))
        with atomic_path(output) as temporary:
            shutil.copyfile(path, temporary)
    return result


def _check_arguments(output: Path, int8: bool, dataset: PathLike | None) -> None:
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise OrdinalRCNNError(f"--output is {output}. Give a file name that ends in .onnx.")
    if int8 and not dataset:
        raise OrdinalRCNNError(
            "--int8 needs photos to fit its ranges on and labels to be scored on. Add --dataset."
        )
    if output.exists():
        try:
            OnnxBackend(output, 1)
        except OrdinalRCNNError:
            raise OrdinalRCNNError(
                f"{output} exists, is not an earlier export, and would be lost. Change --output."
            ) from None


def _milliseconds(arms: dict[str, Predictor], images: Sequence[np.ndarray]) -> dict[str, float]:
    """Return each network's median time. They take turns, so that other load falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in arms}
    for batch in (images[::2], images[1::2]):
        for name, arm in arms.items():
            for image in batch:
                start = time.perf_counter()
                arm.backend.detect(image, arm.score_threshold)
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in times.items()}
