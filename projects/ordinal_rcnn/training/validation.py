"""Running a model over datasets in training, as `predict` does, in one process or several."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from detectron2.data import DatasetCatalog
from detectron2.evaluation import DatasetEvaluator, inference_context
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from torch import distributed, nn

from ..evaluator import OrdinalCOCOEvaluator
from ..inference import Predictor
from ..inference.inputs import Input
from ..structures.detections import Detections
from ..structures.errors import OrdinalRCNNError
from ..structures.photo_prediction import PhotoPrediction
from ..structures.records import Sample
from .dataset_dicts import catalog_split


def share_buffers(model: nn.Module) -> None:
    """Give every process the main one's batch statistics, which are the ones that are saved."""
    if distributed.is_initialized():
        for buffer in model.buffers():
            distributed.broadcast(buffer, src=0)


def predict_share(
    predictor: Predictor, samples: Sequence[Sample]
) -> Iterator[tuple[int, PhotoPrediction]]:
    """Yield the position and the result of each photo that falls to this process."""
    rows = range(comm.get_rank(), len(samples), comm.get_world_size())
    inputs = [Input(samples[i].file_name, str(samples[i].path), samples[i].group) for i in rows]
    with inference_context(predictor.backend.model):  # type: ignore[attr-defined]
        yield from zip(rows, predictor.stream(inputs), strict=True)


def validate(predictor: Predictor, name: str, evaluator: DatasetEvaluator) -> dict[str, Any]:
    """Return an evaluator's results on a dataset of the catalog, on the main process."""
    split, records = catalog_split(name), DatasetCatalog.get(name)
    if isinstance(evaluator, OrdinalCOCOEvaluator):
        evaluator._header = predictor.header(split.root)
    evaluator.reset()
    for row, photo in predict_share(predictor, split.samples):
        if photo.error:
            raise OrdinalRCNNError(f"Cannot read {split.samples[row].path}: {photo.error}.")
        output = {"instances": _as_instances(photo, predictor), "photo": photo}
        evaluator.process([records[row]], [output])
    return evaluator.evaluate() or {}


def _as_instances(photo: PhotoPrediction, predictor: Predictor) -> Instances:
    found = Detections.of(photo.detections, predictor.card.classes, len(predictor.card.grades))
    grades = [-1 if each.grade is None else each.grade for each in photo.detections]
    return Instances(
        (photo.height, photo.width),
        pred_boxes=Boxes(torch.from_numpy(found.boxes)),
        scores=torch.from_numpy(found.scores),
        pred_classes=torch.from_numpy(found.classes),
        pred_grades=torch.tensor(grades, dtype=torch.int64),
        pred_grade_probs=torch.from_numpy(found.grade_probs),
    )
