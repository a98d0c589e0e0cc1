"""Validation during training. It runs the `Predictor`, so its scores are those of `predict`."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.data import DatasetCatalog
from detectron2.engine import HookBase
from detectron2.evaluation import DatasetEvaluator, inference_context
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from torch import distributed, nn

from ..evaluator import OrdinalCOCOEvaluator
from ..inference import Predictor
from ..inference.inputs import Input
from ..report.metric_text import format_metric
from ..structures.annotations import Sample
from ..structures.detections import RawDetections
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import UNGRADED
from ..structures.photo_prediction import PhotoPrediction
from .checkpoint import read_checkpoint
from .dataset_dicts import catalog_split
from .run_folder import BEST_MODEL

logger = logging.getLogger(__name__)

Results = dict[str, dict[str, dict[str, float]]]
"""Metrics by dataset, task and name."""

_LOGGED_BOX_METRICS = ("gAP", "gAP50", "AP", "MAE", "recall")
_LOGGED_PHOTO_METRICS = ("QWK", "MAE")


class ValidationHook(HookBase):
    """Validates every `period` iterations and at the end, and keeps `model_best.pth`.

    The best model has the highest merit: gAP on the first dataset, minus 100 times the MAE of the
    photos' levels if it has a photo head. The merit is stored in that checkpoint, because
    Detectron2's `BestCheckpointer` forgets its best value on a resume.

    Args:
        period: iterations between validations; 0 validates at the end only.
        validate: returns the results, on the main process. Its argument says whether the model
            is the final one.
    """

    def __init__(self, period: int, validate: Callable[[bool], Results]) -> None:
        self._period = period
        self._validate = validate
        self._best_merit = -math.inf

    def before_train(self) -> None:
        path = Path(self.trainer.cfg.OUTPUT_DIR, BEST_MODEL)
        if self.trainer.start_iter and path.is_file():
            best = read_checkpoint(path)
            if not self.trainer.checkpointer.differences(best, path):
                self._best_merit = best.get("merit", math.inf)  # none in a link to the final model

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if self._period and done % self._period == 0 and done < self.trainer.max_iter:
            self._run(done)

    def after_train(self) -> None:
        if self.trainer.iter >= self.trainer.max_iter:  # not after an exception
            self._run(self.trainer.max_iter)

    def _run(self, iterations: int) -> None:
        results = self._validate(iterations == self.trainer.max_iter)
        if comm.is_main_process() and results:
            self._record(results, iterations)
        comm.synchronize()

    def _record(self, results: Results, iterations: int) -> None:
        dataset_name, tasks = next(iter(results.items()))
        scalars = flatten_results_dict(tasks if len(results) == 1 else results)
        finite = {key: value for key, value in scalars.items() if math.isfinite(value)}
        self.trainer.storage.put_scalars(**finite, smoothing_hint=False)

        checkpointer = self.trainer.checkpointer
        boxes = tasks.get("grades", {})
        photos = tasks.get("overall", {}) if checkpointer.card.grades_photos else {}
        if photos:
            merit = boxes.get("gAP", 0) - 100 * photos.get("MAE", 0)
        else:
            merit = boxes.get("gAP", -math.inf)

        shown = [] if checkpointer.card.whole_photo else _format_metrics(boxes, _LOGGED_BOX_METRICS)
        shown += [f"photo {text}" for text in _format_metrics(photos, _LOGGED_PHOTO_METRICS)]
        line = f"Iteration {iterations}, {dataset_name}: {'  '.join(shown)}"
        if merit > self._best_merit or self._best_merit == -math.inf:
            self._best_merit = merit
            checkpointer.save_weights("model_best", iteration=iterations - 1, merit=merit)
            line += " (best so far)"
        logger.info(line)


def _format_metrics(metrics: dict[str, float], names: Sequence[str]) -> list[str]:
    return [f"{name} {format_metric(name, metrics[name])}" for name in names if name in metrics]


def broadcast_buffers(model: nn.Module) -> None:
    """Give every process the main one's BatchNorm statistics, which are the ones saved."""
    if distributed.is_initialized():
        for buffer in model.buffers():
            distributed.broadcast(buffer, src=0)


def predict_shard(
    predictor: Predictor, samples: Sequence[Sample]
) -> Iterator[tuple[int, PhotoPrediction]]:
    """Yield the index and the prediction of each photo in this process's shard."""
    rows = range(comm.get_rank(), len(samples), comm.get_world_size())
    inputs = [Input(samples[i].file_name, str(samples[i].path), samples[i].group) for i in rows]
    with inference_context(predictor.backend.model):  # type: ignore[attr-defined]
        yield from zip(rows, predictor.stream(inputs), strict=True)


def validate(predictor: Predictor, name: str, evaluator: DatasetEvaluator) -> dict[str, Any]:
    """Return an evaluator's results on a dataset of the catalog, on the main process."""
    split, records = catalog_split(name), DatasetCatalog.get(name)
    if isinstance(evaluator, OrdinalCOCOEvaluator):
        evaluator.header = predictor.header(split.root)
    evaluator.reset()
    for row, photo in predict_shard(predictor, split.samples):
        if photo.error:
            raise OrdinalRCNNError(f"Cannot read {split.samples[row].path}: {photo.error}.")
        output = {"instances": _to_instances(photo, predictor), "photo": photo}
        evaluator.process([records[row]], [output])
    return evaluator.evaluate() or {}


def _to_instances(photo: PhotoPrediction, predictor: Predictor) -> Instances:
    card = predictor.card
    detections = RawDetections.of(photo.detections, card.classes, len(card.grades))
    grades = [UNGRADED if each.grade is None else each.grade for each in photo.detections]
    return Instances(
        (photo.height, photo.width),
        pred_boxes=Boxes(torch.from_numpy(detections.boxes)),
        scores=torch.from_numpy(detections.scores),
        pred_classes=torch.from_numpy(detections.classes),
        pred_grades=torch.tensor(grades, dtype=torch.int64),
        pred_grade_probs=torch.from_numpy(detections.grade_probs),
    )
