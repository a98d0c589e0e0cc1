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

from .evaluation import overall_figures, score
from .evaluation.scores import AP_FIGURES, GRADE_FIGURES
from .structures.card import ModelCard, Preprocessing
from .structures.detections import empty_predictions, to_detections, to_overall
from .structures.errors import OrdinalRCNNError
from .structures.photo_prediction import PhotoPrediction
from .structures.storage import PathLike, write_json
from .training.dataset_dicts import catalog_split
from .training.torch_backend import to_arrays


class OrdinalCOCOEvaluator(COCOEvaluator):
    """Adds a "grades" task to `COCOEvaluator`'s results: gAP, AP_strict, MAE, QWK and more.

    An "overall" task holds the figures of the photos' levels, and "segm" those of the masks.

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
        if tasks := kwargs.get("tasks"):
            kwargs["tasks"] = [task for task in tasks if task != "segm"] or None
        ids = [record["image_id"] for record in DatasetCatalog.get(dataset_name)]
        self._samples = dict(zip(ids, self._truth.samples, strict=True))
        self._folder = Path(output_dir) if output_dir else None
        self._card = ModelCard(
            classes=list(self._truth.classes),
            grades=list(self._truth.grades),
            method="unknown",
            decoder="median",
            preprocessing=Preprocessing(min_size=0, max_size=1),
            config="",
        )
        self._header = empty_predictions(self._card, root=self._truth.root)
        self._header.model = None

        # The truth is converted afresh, under a passing name: Detectron2 would reuse the file
        # of an earlier run, whatever has happened to the labels since.
        truth = {"annotations": [], **convert_to_coco_dict(dataset_name)}
        # A detection on a photo whose dirt has no box is not a false one.
        boxed = {key for key, sample in self._samples.items() if sample.boxed}
        truth["images"] = [image for image in truth["images"] if image["id"] in boxed]
        truth["annotations"] = [box for box in truth["annotations"] if box["image_id"] in boxed]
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

            prediction = self._predictions[-1]
            photo = prediction["photo"] = output.get("photo") or self._entry(
                record, instances, output
            )
            for result, found in zip(prediction["instances"], photo.detections, strict=True):
                result.update(grade=found.grade, grade_probs=found.grade_probs)
                if mask := found.segmentation or result.get("segmentation"):
                    result["segmentation"] = found.segmentation = mask

    def _entry(
        self, record: dict[str, Any], instances: Instances, output: dict[str, Any]
    ) -> PhotoPrediction:
        """Describe the output of a model that Detectron2's own loop ran."""
        detections = to_detections(to_arrays(instances), self._card)
        for detection, grade in zip(detections, instances.pred_grades.tolist(), strict=True):
            # Only the model knows its decoder.
            detection.grade, detection.grade_name = grade, self._truth.grades[grade]
        sample, levels = self._samples[record["image_id"]], output.get("overall")
        return PhotoPrediction(
            file_name=sample.file_name,
            group=sample.group,
            width=sample.width,
            height=sample.height,
            **record.get("quality", {}),
            overall=None if levels is None else to_overall(levels.cpu().numpy(), self._card),
            detections=detections,
        )

    def _eval_predictions(self, predictions: list[dict[str, Any]], img_ids: Any = None) -> None:
        if img_ids is not None:
            raise OrdinalRCNNError("`img_ids` is not supported. Register those photos as a split.")
        order = {image_id: position for position, image_id in enumerate(self._samples)}
        predictions = sorted(predictions, key=lambda prediction: order[prediction["image_id"]])
        if self._truth.has_boxes:
            boxed = [p for p in predictions if self._samples[p["image_id"]].boxed]
            # pycocotools writes into the results that it is given, and prints its own table.
            copies = [{"instances": copy.deepcopy(p["instances"])} for p in boxed]
            for result in (result for each in copies for result in each["instances"]):
                result.pop("segmentation", None)  # it fails on a true box that has no mask
            with contextlib.redirect_stdout(io.StringIO()):
                super()._eval_predictions(copies)

        found = self._header.model_copy(update={"images": [p["photo"] for p in predictions]})
        scores = score(self._truth, found)
        figures = {name: scores[name] for name in (*AP_FIGURES, *GRADE_FIGURES)}
        figures |= {f"within_{k}": share for k, share in (scores["accuracy_within"] or {}).items()}
        self._results["grades"] = OrderedDict(
            (name, float(value)) for name, value in figures.items() if value is not None
        )
        if masks := scores["masks"]:
            self._results["segm"] = {name: x for name, x in masks.items() if x is not None}
        self._results["overall"] = OrderedDict(overall_figures(self._truth, found))
        if self._folder:
            results = [result for prediction in predictions for result in prediction["instances"]]
            write_json(self._folder / "coco_instances_results.json", results, indent=None)
            found.save(self._folder / "predictions.json")
            write_json(self._folder / "scores.json", scores)
