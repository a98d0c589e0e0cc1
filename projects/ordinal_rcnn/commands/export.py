"""`export`: write a checkpoint as one ONNX file, in float32 or int8."""

import logging
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets import load_dataset, require_photos
from ..evaluation import score
from ..evaluation.pairing import pair_classes
from ..inference import Predictor
from ..report.metric_text import Table, format_metric
from ..structures.errors import OrdinalRCNNError, needs_detectron2
from ..structures.outputs import guard_outputs
from ..structures.predictions import empty_predictions
from ..structures.storage import PathLike, atomic_path
from .arguments import local_path
from .load_predictor import load_predictor

logger = logging.getLogger(__name__)

_FLOAT32, _INT8 = "ONNX float32", "ONNX int8"
_PARITY_PHOTOS = 4
_TIMED_PHOTOS = 16
# int8 gets a warning beyond these.
_MIN_SPEEDUP = 1.05
_MAX_GAP_LOSS = 1.0
_MAX_QWK_LOSS = 0.02


@dataclass
class ExportResult:
    """An exported model.

    Attributes:
        output: the .onnx file.
        compared: the number of detections on which ONNX Runtime was checked against torch.
        scores: with a dataset, the metrics on `split` of "torch", "ONNX float32" and "ONNX int8".
        milliseconds: the median time that each of those networks takes for a photo.
    """

    output: Path
    compared: int
    split: str
    scores: dict[str, dict[str, Any]] = field(repr=False)
    milliseconds: dict[str, float]

    @property
    def int8_speedup(self) -> float:
        """How many times as fast as float32 an int8 export runs."""
        return self.milliseconds[_FLOAT32] / self.milliseconds[_INT8]

    def __str__(self) -> str:
        lines = [
            f"ONNX Runtime agrees with torch on {self.compared} detections and on an empty result."
        ]
        if self.scores:
            lines.append(str(self._table()))
        if _INT8 in self.scores:
            before, after = self.scores[_FLOAT32]["gAP"], self.scores[_INT8]["gAP"]
            effect = "" if before is None else f" and changes gAP by {after - before:+.2f}"
            lines.append(
                f"int8 runs at {self.int8_speedup:.2f} times the speed of float32{effect}."
            )
        lines.append(f"Wrote {self.output} ({self.output.stat().st_size / 1e6:.1f} MB)")
        return "\n".join(lines)

    def _table(self) -> Table:
        box_metrics, photo_metrics = ("gAP", "AP", "MAE"), ("QWK", "MAE")
        rows = [
            [
                runtime,
                *(format_metric(name, scores[name]) for name in box_metrics),
                *(format_metric(name, scores["overall"][name]) for name in photo_metrics),
                f"{self.milliseconds[runtime]:.1f}",
            ]
            for runtime, scores in self.scores.items()
        ]
        photo_headings = [f"photo {name}" for name in photo_metrics]
        return Table([self.split, *box_metrics, *photo_headings, "network, ms"], rows)


def export(
    *,
    weights: PathLike,
    output: PathLike,
    int8: bool = False,
    dataset: PathLike | None = None,
    split: str = "val",
) -> ExportResult:
    """Write a checkpoint as one ONNX file, which predicts without torch.

    Nothing is written unless ONNX Runtime gives the same results as torch.

    Args:
        weights: A .pth checkpoint. Its calibration is exported with it.
        output: The .onnx file to write.
        int8: Quantize the model, and warn if it is no faster or loses accuracy. Needs `--dataset`,
            whose training photos set the activation ranges. Export on a CPU like the server's.
        dataset: A spec file or a built-in name, on which the export is scored and timed.
        split: The split of `--dataset` to score.
    """
    weights, output = local_path("--weights", weights), local_path("--output", output)
    if output.suffix.lower() != ".onnx":
        raise OrdinalRCNNError(f"--output is {output}. Give a file name that ends in .onnx.")
    if int8 and not dataset:
        raise OrdinalRCNNError(
            "--int8 needs photos to fit its ranges on and labels to be scored on. Add --dataset."
        )
    guard_outputs(output, inputs=[weights])
    data = load_dataset(dataset) if dataset else None
    if data:
        require_photos(data.split(split))
    with needs_detectron2("`export`"):
        from ..training.checkpoint import load_model
        from ..training.onnx_export import export_onnx, network_inputs
        from ..training.quantization import RANGE_PHOTOS, quantize
        from ..training.torch_backend import TorchBackend

    backend = TorchBackend(*load_model(weights, "cpu"), weights)
    preprocessing = backend.card.preprocessing
    images, scores, milliseconds = [], {}, {}
    if data:
        gt = data.split(split)
        pair_classes(gt, empty_predictions(backend.card))  # refuses other classes or grades
        images = list(network_inputs(gt, preprocessing, _TIMED_PHOTOS))
    with tempfile.TemporaryDirectory() as folder:
        float32_path, int8_path = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        compared = export_onnx(backend, float32_path, images[:_PARITY_PHOTOS])
        if data:
            runtimes = {"torch": Predictor(backend), _FLOAT32: load_predictor(float32_path)}
            if int8:
                range_split = data.split("train") if "train" in data.split_names else gt
                range_images = network_inputs(range_split, preprocessing, RANGE_PHOTOS)
                quantize(float32_path, int8_path, range_images)
                runtimes[_INT8] = load_predictor(int8_path)
            scores = {name: score(gt, each.predict_split(gt)) for name, each in runtimes.items()}
            milliseconds = _time_networks(runtimes, images)
        with atomic_path(output) as temporary:
            shutil.copyfile(int8_path if int8 else float32_path, temporary)

    result = ExportResult(output, compared, split, scores, milliseconds)
    if int8:
        _warn_of_int8_costs(result)
    return result


def _time_networks(
    runtimes: dict[str, Predictor], images: Sequence[np.ndarray]
) -> dict[str, float]:
    """Return median milliseconds. The networks take turns, so other load affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in runtimes}
    for batch in (images[::2], images[1::2]):
        for name, predictor in runtimes.items():
            for image in batch:
                start = time.perf_counter()
                predictor.backend.detect(image, predictor.score_threshold)
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in times.items()}


def _warn_of_int8_costs(result: ExportResult) -> None:
    if result.int8_speedup < _MIN_SPEEDUP:
        logger.warning(
            "int8 is no faster on this CPU. Unless the server's differs, export without --int8."
        )
    before, after = result.scores[_FLOAT32], result.scores[_INT8]
    if before["gAP"] is not None and before["gAP"] - after["gAP"] > _MAX_GAP_LOSS:
        logger.warning("int8 costs more than %g gAP here. Consider float32.", _MAX_GAP_LOSS)
    qwk_before, qwk_after = before["overall"]["QWK"], after["overall"]["QWK"] or 0
    if qwk_before is not None and qwk_before - qwk_after > _MAX_QWK_LOSS:
        logger.warning("int8 costs more than %g photo QWK here. Consider float32.", _MAX_QWK_LOSS)
