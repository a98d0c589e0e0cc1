"""Detectron2's COCO evaluator, with the figures of the grades."""

import contextlib
import copy
import io
import tempfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets.coco import convert_to_coco_dict
from detectron2.evaluation import COCOEvaluator
from detectron2.structures import Instances

from ..core.card import ModelCard, Preprocessing
from ..core.detections import empty_predictions, to_detections
from ..core.errors import OrdinalRCNNError
from ..core.predictions import DEFAULT_SCORE_THRESHOLD, Detection, PhotoPrediction, Predictions
from ..core.storage import PathLike, write_json
from ..data.dataset_dicts import catalog_split
from ..evaluation import score
from ..evaluation.text import AP_FIGURES, GRADE_FIGURES
from .torch_backend import to_raw


class OrdinalCOCOEvaluator(COCOEvaluator):
    """Adds a "grades" task to `COCOEvaluator`'s results: gAP, AP_strict, MAE, QWK and more.

    A figure that is undefined on the dataset is left out. With an `output_dir` it writes
    `predictions.json`, `coco_instances_results.json` with each box's grade, and `scores.json`,
    which also holds the confusion table.

    Args:
        dataset_name: a dataset whose annotations carry `grade` and whose metadata carries
            `grade_names`, as `register_dataset` makes them.
        output_dir: where to write the files.
        kwargs: `COCOEvaluator`'s other arguments.
    """

    def __init__(
        self, dataset_name: str, *, output_dir: PathLike | None = None, **kwargs: Any
    ) -> None:
        self._truth = catalog_split(dataset_name)
        ids = [record["image_id"] for record in DatasetCatalog.get(dataset_name)]
        self._samples = dict(zip(ids, self._truth.samples, strict=True))
        self._folder = Path(output_dir) if output_dir else None
        self._card: ModelCard | None = None
        self._weights: PathLike | None = None
        self._score_threshold = DEFAULT_SCORE_THRESHOLD

        # The truth is converted afresh, under a passing name: Detectron2 would reuse the file
        # of an earlier run, whatever has happened to the labels since.
        truth = {"annotations": [], **convert_to_coco_dict(dataset_name)}
        id_map = MetadataCatalog.get(dataset_name).get("thing_dataset_id_to_contiguous_id")
        with tempfile.TemporaryDirectory() as folder:
            metadata = MetadataCatalog.get(folder).set(
                json_file=f"{folder}/truth.json", thing_classes=list(self._truth.classes)
            )
            if id_map:
                metadata.thing_dataset_id_to_contiguous_id = id_map
            write_json(metadata.json_file, truth, indent=None)
            super().__init__(folder, **kwargs)
            MetadataCatalog.remove(folder)

    def _describe(self, card: ModelCard, weights: PathLike | None, score_threshold: float) -> None:
        """Name the model in the predictions file, and apply its calibration."""
        self._card, self._weights, self._score_threshold = card, weights, score_threshold

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for record, output in zip(inputs, outputs, strict=True):
            instances = output["instances"].to("cpu")
            if not instances.has("pred_grade_probs"):
                raise OrdinalRCNNError(
                    "The model's detections have no grades. Set MODEL.ROI_HEADS.NAME to "
                    "OrdinalROIHeads, and leave out test-time augmentation, which drops them."
                )
            instances = instances[instances.scores.argsort(descending=True, stable=True)]
            super().process([record], [{"instances": instances}])

            detections = self._detections(instances)
            prediction = self._predictions[-1]
            for result, detection in zip(prediction["instances"], detections, strict=True):
                result.update(grade=detection.grade, grade_probs=detection.grade_probs)
            sample = self._samples[record["image_id"]]
            prediction["photo"] = PhotoPrediction(
                file_name=sample.file_name,
                group=sample.group,
                width=sample.width,
                height=sample.height,
                brightness=record.get("brightness"),
                sharpness=record.get("sharpness"),
                detections=[found for found in detections if found.score >= self._score_threshold],
            )

    def _detections(self, instances: Instances) -> list[Detection]:
        detections = to_detections(to_raw(instances), self._card or self._bare_card())
        if self._card is None:  # only the model knows its decoder
            for detection, grade in zip(detections, instances.pred_grades.tolist(), strict=True):
                detection.grade, detection.grade_name = grade, self._truth.grades[grade]
        return detections

    def _bare_card(self) -> ModelCard:
        return ModelCard(
            classes=list(self._truth.classes),
            grades=list(self._truth.grades),
            method="unknown",
            decoder="median",
            preprocessing=Preprocessing(min_size=0, max_size=1),
            config="",
        )

    def _eval_predictions(self, predictions: list[dict[str, Any]], img_ids: Any = None) -> None:
        if img_ids is not None:
            raise OrdinalRCNNError("`img_ids` is not supported. Register those photos as a split.")
        order = {image_id: position for position, image_id in enumerate(self._samples)}
        predictions = sorted(predictions, key=lambda prediction: order[prediction["image_id"]])
        if not self._truth.whole_photo:
            # pycocotools writes into the results that it is given, and prints its own table.
            copies = [{"instances": copy.deepcopy(p["instances"])} for p in predictions]
            with contextlib.redirect_stdout(io.StringIO()):
                super()._eval_predictions(copies)

        found = self._as_predictions(predictions)
        scores = score(self._truth, found)
        figures = {name: scores[name] for name in (*AP_FIGURES, *GRADE_FIGURES)}
        figures |= {f"within_{k}": share for k, share in (scores["accuracy_within"] or {}).items()}
        self._results["grades"] = OrderedDict(
            (name, float(value)) for name, value in figures.items() if value is not None
        )
        if self._folder:
            results = [result for prediction in predictions for result in prediction["instances"]]
            write_json(self._folder / "coco_instances_results.json", results, indent=None)
            found.save(self._folder / "predictions.json")
            write_json(self._folder / "scores.json", scores)

    def _as_predictions(self, predictions: list[dict[str, Any]]) -> Predictions:
        found = empty_predictions(
            self._card or self._bare_card(),
            self._score_threshold,
            root=self._truth.root,
            weights=self._weights,
        )
        found.images = [prediction["photo"] for prediction in predictions]
        if self._card is None:
            found.model = None
        return found
