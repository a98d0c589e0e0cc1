"""Detectron2's COCO evaluator, extended with the metrics of grades."""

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

from .evaluation import score
from .evaluation.box_metrics import AP_METRICS, GRADE_METRICS
from .evaluation.photo_metrics import overall_metrics
from .inference.postprocess import to_detections, to_overall
from .structures.card import ModelCard, Preprocessing
from .structures.errors import OrdinalRCNNError
from .structures.photo_prediction import PhotoPrediction
from .structures.predictions import empty_predictions
from .structures.storage import PathLike, write_json
from .training.dataset_dicts import catalog_split
from .training.torch_backend import to_arrays


class OrdinalCOCOEvaluator(COCOEvaluator):
    """Evaluates graded detections. `evaluate()` returns these tasks:

    - "bbox": COCO's box AP, which ignores the grades.
    - "grades": gAP, AP_strict, MAE, QWK and the other metrics of the boxes' grades.
    - "overall": the metrics of the whole photos' levels.
    - "segm": the metrics of the masks, if there are any.

    A metric of ours that is undefined on the dataset is left out.

    Args:
        dataset_name: a dataset whose annotations carry `grade` and whose metadata carries
            `grade_names`, as `register_dataset` makes them.
        output_dir: where to write `predictions.json`, `coco_instances_results.json` with each
            box's grade, and `scores.json`, which also holds the confusion matrix.
        kwargs: `COCOEvaluator`'s other arguments.

    Attributes:
        header: the part of `predictions.json` that describes the model, for a caller that knows it.
    """

    def __init__(
        self, dataset_name: str, *, output_dir: PathLike | None = None, **kwargs: Any
    ) -> None:
        self._split = catalog_split(dataset_name)
        image_ids = [record["image_id"] for record in DatasetCatalog.get(dataset_name)]
        self._samples = dict(zip(image_ids, self._split.samples, strict=True))
        self._results_dir = Path(output_dir) if output_dir else None
        # An evaluator never sees the model, so all but `classes` and `grades` are placeholders.
        self._card = ModelCard(
            classes=list(self._split.classes),
            grades=list(self._split.grades),
            method="unknown",
            decoder="median",
            preprocessing=Preprocessing(min_size=0, max_size=1),
            config="",
        )
        self.header = empty_predictions(self._card, root=self._split.root)
        self.header.model = None

        if tasks := kwargs.get("tasks"):
            kwargs["tasks"] = [task for task in tasks if task != "segm"] or None
        # The ground truth is converted afresh, under a temporary dataset name. Detectron2 would
        # reuse the JSON file of an earlier run, even if the annotations have changed since.
        with tempfile.TemporaryDirectory() as folder:
            self._register_ground_truth(dataset_name, folder)
            super().__init__(folder, **kwargs)
            MetadataCatalog.remove(folder)

    def _register_ground_truth(self, dataset_name: str, folder: str) -> None:
        """Write a dataset's boxes as COCO JSON in `folder`, and register it under that name."""
        # Detections on a photo with a grade but no boxes must not count as false positives.
        boxed = {image_id for image_id, sample in self._samples.items() if sample.boxed}
        gt = convert_to_coco_dict(dataset_name)
        gt["images"] = [image for image in gt["images"] if image["id"] in boxed]
        gt["annotations"] = [box for box in gt.get("annotations", []) if box["image_id"] in boxed]

        metadata = MetadataCatalog.get(folder)
        metadata.set(json_file=f"{folder}/gt.json", thing_classes=list(self._split.classes))
        if id_map := MetadataCatalog.get(dataset_name).get("thing_dataset_id_to_contiguous_id"):
            metadata.thing_dataset_id_to_contiguous_id = id_map
        write_json(metadata.json_file, gt, indent=None)

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        """Collect the outputs of a batch.

        Args:
            inputs: dataset dicts.
            outputs: for each, "instances" with `pred_grades` and `pred_grade_probs`, and any
                "overall" probabilities. A "photo", the `Predictor`'s result, takes precedence.
        """
        for record, output in zip(inputs, outputs, strict=True):
            instances = output["instances"].to("cpu")
            if not instances.has("pred_grade_probs"):
                raise OrdinalRCNNError(
                    "The model's detections have no grades. Set MODEL.ROI_HEADS.NAME to "
                    "OrdinalROIHeads, and leave out test-time augmentation, which drops them."
                )
            instances = instances[instances.scores.argsort(descending=True, stable=True)]
            super().process([record], [{"instances": instances}])

            photo = output.get("photo") or self._to_photo_prediction(record, instances, output)
            prediction = self._predictions[-1]
            prediction["photo"] = photo
            for result, detection in zip(prediction["instances"], photo.detections, strict=True):
                result.update(grade=detection.grade, grade_probs=detection.grade_probs)
                if mask := detection.segmentation or result.get("segmentation"):
                    result["segmentation"] = detection.segmentation = mask

    def _to_photo_prediction(
        self, record: dict[str, Any], instances: Instances, output: dict[str, Any]
    ) -> PhotoPrediction:
        detections = to_detections(to_arrays(instances), self._card)
        # Keep the model's own grades: its decoder may not be the card's.
        for detection, grade in zip(detections, instances.pred_grades.tolist(), strict=True):
            detection.grade, detection.grade_name = grade, self._split.grades[grade]
        overall = None
        if output.get("overall") is not None:
            overall = to_overall(output["overall"].float().cpu().numpy(), self._card)
        sample = self._samples[record["image_id"]]
        return PhotoPrediction(
            file_name=sample.file_name,
            group=sample.group,
            width=sample.width,
            height=sample.height,
            **record.get("quality", {}),
            overall=overall,
            detections=detections,
        )

    def _eval_predictions(self, predictions: list[dict[str, Any]], img_ids: Any = None) -> None:
        if img_ids is not None:
            raise OrdinalRCNNError("`img_ids` is not supported. Register those photos as a split.")
        order = {image_id: position for position, image_id in enumerate(self._samples)}
        predictions = sorted(predictions, key=lambda prediction: order[prediction["image_id"]])
        if self._split.has_boxes:
            self._eval_boxes(predictions)
        self._eval_grades(predictions)
        if self._results_dir:
            self._write_coco_results(predictions, self._results_dir / "coco_instances_results.json")

    def _eval_boxes(self, predictions: list[dict[str, Any]]) -> None:
        """Run the stock evaluation, on copies: it changes the results that it is given."""
        results = [
            copy.deepcopy(result)
            for prediction in predictions
            if self._samples[prediction["image_id"]].boxed
            for result in prediction["instances"]
        ]
        for result in results:
            result.pop("segmentation", None)  # pycocotools fails on a gt box that has no mask
        with contextlib.redirect_stdout(io.StringIO()):
            super()._eval_predictions([{"instances": results}])

    def _eval_grades(self, predictions: list[dict[str, Any]]) -> None:
        """Compute the metrics of `ordinal-rcnn evaluate`, and write them with the predictions."""
        photos = [prediction["photo"] for prediction in predictions]
        predicted = self.header.model_copy(update={"images": photos})
        scores = score(self._split, predicted)

        metrics = {name: scores[name] for name in (*AP_METRICS, *GRADE_METRICS)}
        for k, accuracy in (scores["accuracy_within"] or {}).items():
            metrics[f"within_{k}"] = accuracy
        self._results["grades"] = _defined(metrics)
        if scores["masks"]:
            self._results["segm"] = _defined(scores["masks"])
        self._results["overall"] = OrderedDict(overall_metrics(self._split, predicted))

        if self._results_dir:
            predicted.save(self._results_dir / "predictions.json")
            write_json(self._results_dir / "scores.json", scores)

    def _write_coco_results(self, predictions: list[dict[str, Any]], path: Path) -> None:
        id_map = self._metadata.get("thing_dataset_id_to_contiguous_id", {})
        dataset_ids = {contiguous_id: dataset_id for dataset_id, contiguous_id in id_map.items()}
        results = [
            result | {"category_id": dataset_ids.get(result["category_id"], result["category_id"])}
            for prediction in predictions
            for result in prediction["instances"]
        ]
        write_json(path, results, indent=None)


def _defined(metrics: dict[str, Any]) -> OrderedDict[str, float]:
    """Keep the numbers: Detectron2's `print_csv_format` fails on None."""
    return OrderedDict((name, float(value)) for name, value in metrics.items() if value is not None)
