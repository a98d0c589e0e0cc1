"""Matching detections to ground truth. pycocotools does it once, and every metric reads that."""

import contextlib
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..structures import masks
from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import UNGRADED
from ..structures.photo_prediction import Detection
from ..structures.predictions import Predictions
from ..structures.wording import warnings_of
from .boxes import (
    Boxes,
    DetectedBoxes,
    GroundTruthBoxes,
    whole_photo_detections,
    with_whole_photo_boxes,
)
from .pairing import pair_classes
from .photo_metrics import PhotoLevels

MAX_DETECTIONS = 100
"""How many of a photo's best detections of a class are scored, as in COCO."""
UNMATCHED = -1
IGNORED = -2
"""A detection that lies on a crowd, outside the size range, or beyond `MAX_DETECTIONS`."""


@dataclass(frozen=True)
class Assignment:
    """pycocotools' matches of D detections to R boxes, at T = 10 IoUs from 0.5 to 0.95."""

    gt_category: np.ndarray
    """(R,) each ground-truth box's category, or -1 for one that is ignored."""
    detection_category: np.ndarray
    """(D,)"""
    matched_gt: np.ndarray
    """(T, D) each detection's ground-truth box, or UNMATCHED, or IGNORED."""


@dataclass(frozen=True)
class Matches:
    """One model's detections on one split, matched by class and regardless of grade."""

    split: Split
    levels: PhotoLevels
    whole_photo: bool
    """The annotations have no boxes, so `split` has one around each photo and AP is undefined."""
    gt: GroundTruthBoxes
    detections: DetectedBoxes
    by_size: dict[str, Assignment]
    """The assignment for each of COCO's size ranges: all, small, medium and large."""
    min_score: float
    """The score threshold that the predictions were saved with."""
    tolerance: float
    """The grade error at which a true positive earns no gAP."""
    notes: tuple[str, ...] = ()
    """Caveats on the metrics, such as photos that count as false negatives."""

    @cached_property
    def boxed(self) -> np.ndarray:
        """(N,) which photos have known boxes. The others take no part in a box metric."""
        return np.array([sample.boxed for sample in self.split.samples], bool)

    @property
    def matched_gt(self) -> np.ndarray:
        """(D,) each detection's ground-truth box at IoU 0.5, or UNMATCHED, or IGNORED."""
        return self.by_size["all"].matched_gt[0]

    @cached_property
    def strict(self) -> Assignment:
        """The assignment with each (class, grade) pair as a category, for `AP_strict`."""
        return _run_cocoeval(self.split, self.gt, self.detections, strict=True)["all"]

    def regraded(self, grades: np.ndarray | int) -> Self:
        """Return the same matches with other (D,) predicted grades, or one grade for all."""
        grades = np.broadcast_to(grades, len(self.detections))
        detections = replace(self.detections, grade=grades, probs=None, interval=None)
        return replace(self, detections=detections)

    def by_masks(self) -> Self | None:
        """Return the matches by mask IoU, if both sides have some masks.

        A ground-truth box with no mask counts as a crowd, and a detection with none as its box.
        """
        if not (any(self.gt.segmentation) and any(self.detections.segmentation)):
            return None
        gt = replace(self.gt, crowd=self.gt.crowd | [not mask for mask in self.gt.segmentation])
        by_size = _run_cocoeval(self.split, gt, self.detections, iou_type="segm")
        return replace(self, gt=gt, by_size=by_size)

    def true_positives(self, threshold: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the matched detections and of their ground truth, at IoU 0.5."""
        rows = np.flatnonzero((self.matched_gt >= 0) & (self.detections.score >= threshold))
        return rows, self.matched_gt[rows]

    def graded_pairs(self, threshold: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the `true_positives` that have a grade on both sides."""
        rows, gt_rows = self.true_positives(threshold)
        graded = self.gt.graded[gt_rows] & (self.detections.grade[rows] != UNGRADED)
        return rows[graded], gt_rows[graded]

    def false_positives(self, threshold: float = 0.0) -> np.ndarray:
        """Return the indices of the detections that match nothing at IoU 0.5."""
        return np.flatnonzero((self.matched_gt == UNMATCHED) & (self.detections.score >= threshold))

    def false_negatives(self, threshold: float = 0.0) -> np.ndarray:
        """Return the indices of the ground-truth boxes that nothing matches, crowds aside."""
        missed = ~self.gt.crowd
        missed[self.true_positives(threshold)[1]] = False
        return np.flatnonzero(missed)


def match(split: Split, predictions: Predictions, tolerance: float | None = None) -> Matches:
    """Match predictions to a split. The boxes of a missing or unread photo are false negatives."""
    if tolerance is None:
        tolerance = 2 if len(split.grades) > 2 else 1
    if not 0 < tolerance < np.inf:
        raise OrdinalRCNNError(f"The grade tolerance is {tolerance}. Give a number above 0.")
    class_ids, levels = pair_classes(split, predictions), PhotoLevels.of(split, predictions)
    whole_photo = not split.has_boxes and not all(sample.boxed for sample in split.samples)
    if whole_photo:
        split = replace(split, samples=tuple(map(with_whole_photo_boxes, split.samples)))
    by_photo: list[list[Detection]] = []
    for sample, photo, overall in zip(split.samples, levels.photos, levels.overall, strict=True):
        if not sample.boxed or photo is None or overall is None:
            by_photo.append([])
        elif whole_photo:
            by_photo.append(
                whole_photo_detections(sample, photo, overall, split.classes, class_ids)
            )
        else:
            by_photo.append(photo.detections)
    gt = GroundTruthBoxes.of(split)
    detections = DetectedBoxes.of(by_photo, class_ids, len(split.grades))
    by_size = _run_cocoeval(split, gt, detections)
    matches = Matches(
        split, levels, whole_photo, gt, detections, by_size, predictions.score_threshold, tolerance
    )
    return replace(matches, notes=_notes(matches, predictions, class_ids, by_photo))


def _notes(
    matches: Matches,
    predictions: Predictions,
    class_ids: Mapping[str, int],
    by_photo: Sequence[Sequence[Detection]],
) -> tuple[str, ...]:
    split, levels, gt = matches.split, matches.levels, matches.gt
    paired = {photo.file_name for photo in levels.photos if photo is not None}
    extra_photos = [each.file_name for each in predictions.images if each.file_name not in paired]
    detected = Counter(each.class_name for photo in by_photo for each in photo)
    extra_classes = [
        f"{name} ({count} detections)" for name, count in detected.items() if name not in class_ids
    ]
    model_ids = {class_ids.get(name) for name in predictions.classes}
    lacking = [name for index, name in enumerate(split.classes) if index not in model_ids]
    objects = Counter(zip(gt.photo[~gt.crowd], gt.class_id[~gt.crowd], strict=True))
    crowded = {photo for (photo, _), count in objects.items() if count > MAX_DETECTIONS}
    listed = {
        "Photos missing from the predictions count against the model": levels.missing_photos,
        "Photos that it could not read count against the model": list(levels.failed_photos),
        "Predicted photos that are not in the split are left out": extra_photos,
        "Predicted classes that the dataset lacks are left out": extra_classes,
        "Classes that the model lacks count as misses": [] if matches.whole_photo else lacking,
        f"Only {MAX_DETECTIONS} detections of a class are scored, and photos hold more": sorted(
            split.samples[photo].file_name for photo in crowded
        ),
    }
    return tuple(warnings_of(listed))


def _run_cocoeval(
    split: Split,
    gt: GroundTruthBoxes,
    detections: DetectedBoxes,
    *,
    strict: bool = False,
    iou_type: str = "bbox",
) -> dict[str, Assignment]:
    """Return the assignment for each size range. If `strict`, a match needs the same grade too."""
    k = len(split.grades)
    num_categories = len(split.classes) * k if strict else len(split.classes)
    annotations = []
    for row, annotation in enumerate(_to_coco(gt, split, iou_type)):
        class_id, grade = int(gt.class_id[row]), int(gt.grade[row])
        annotation.update(row=row, iscrowd=int(gt.crowd[row]))
        if not strict:
            annotations.append({**annotation, "category_id": class_id})
        elif grade != UNGRADED and not gt.crowd[row]:
            annotations.append({**annotation, "category_id": class_id * k + grade})
        else:
            # A crowd or an ungraded box joins every category of its class, to absorb detections.
            # An area of -1 makes pycocotools ignore a box but keep plain IoU.
            for category in range(class_id * k, (class_id + 1) * k):
                annotations.append({**annotation, "category_id": category, "area": -1})
    categories = detections.class_id
    if strict:
        categories = np.where(detections.grade == UNGRADED, -1, categories * k + detections.grade)
    results = _to_coco(detections, split, iou_type)
    for row, result in enumerate(results):
        result.update(category_id=int(categories[row]), score=float(detections.score[row]))

    with contextlib.redirect_stdout(io.StringIO()):
        coco_gt = _index(annotations, split, num_categories)
        run = COCOeval(coco_gt, _index(results, split, num_categories), iou_type)
        run.params.maxDets = [MAX_DETECTIONS]
        if strict:
            run.params.areaRng, run.params.areaRngLbl = run.params.areaRng[:1], ["all"]
        run.evaluate()

    row_of_id = np.array([UNMATCHED, *(annotation["row"] for annotation in annotations)])
    by_size = {}
    for size, (min_area, max_area) in zip(run.params.areaRngLbl, run.params.areaRng, strict=True):
        gt_category = np.full(len(gt), -1)
        for annotation in annotations:
            if min_area <= annotation["area"] <= max_area and not annotation["iscrowd"]:
                gt_category[annotation["row"]] = annotation["category_id"]
        matched_gt = np.full((len(run.params.iouThrs), len(detections)), IGNORED, np.int32)
        for image in run.evalImgs:
            if image is not None and image["dtIds"] and image["aRng"] == [min_area, max_area]:
                gt_rows = row_of_id[image["dtMatches"].astype(int)]
                columns = np.array(image["dtIds"]) - 1
                matched_gt[:, columns] = np.where(image["dtIgnore"], IGNORED, gt_rows)
        by_size[size] = Assignment(gt_category, categories, matched_gt)
    return by_size


def _to_coco(boxes: Boxes, split: Split, iou_type: str) -> list[dict[str, Any]]:
    records = []
    rows = zip(boxes.photo.tolist(), boxes.bbox.tolist(), boxes.segmentation, strict=True)
    for photo, bbox, segmentation in rows:
        record = {"image_id": photo, "bbox": bbox, "area": bbox[2] * bbox[3]}
        if iou_type == "segm":
            size = split.samples[photo].width, split.samples[photo].height
            rle = masks.union([segmentation or masks.box_outline(bbox)], size)
            record.update(segmentation=rle, area=masks.area(rle))
        records.append(record)
    return records


def _index(records: list[dict[str, Any]], split: Split, num_categories: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [
            {"id": index, "width": sample.width, "height": sample.height}
            for index, sample in enumerate(split.samples)
        ],
        "categories": [{"id": index} for index in range(num_categories)],
        # Ids start at 1, because pycocotools takes a match with id 0 for no match.
        "annotations": [{**record, "id": number} for number, record in enumerate(records, 1)],
    }
    coco.createIndex()
    return coco
