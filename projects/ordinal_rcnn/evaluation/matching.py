"""Matching detections to true boxes. pycocotools does it, once; every figure reads the result."""

import contextlib
import copy
import io
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..structures import masks
from ..structures.photo_prediction import Detection
from ..structures.predictions import Predictions
from ..structures.records import Split
from ..structures.wording import warnings_of
from .boxes import Boxes, FoundBoxes, TrueBoxes
from .overall import Levels
from .pairing import pair_classes
from .whole_photo import whole_detections, with_whole_boxes

MAX_DETECTIONS = 100
"""Only the best so many detections of a class in a photo are scored, as in COCO."""
UNMATCHED = -1
IGNORED = -2
"""A detection that a crowd region absorbed, or that is not among the best of its photo."""


@dataclass(frozen=True)
class Assignment:
    """The outcome of one pycocotools run, at T = 10 IoU thresholds from 0.5 to 0.95."""

    true_category: np.ndarray
    found_category: np.ndarray
    partner: np.ndarray
    """(T, D) each detection's true box, or UNMATCHED, or IGNORED."""
    precision: np.ndarray
    """(T, 101, categories, sizes) COCO's sampled precision; NaN where there is no truth."""


@dataclass(frozen=True)
class Matches:
    """One model's detections on one split, matched by class and blind to grade."""

    split: Split
    levels: Levels
    whole_photo: bool
    """The labels hold no box: `split` has one around the photo for each, and AP means nothing."""
    true: TrueBoxes
    found: FoundBoxes
    by_class: Assignment
    """The matching by class. Its sizes are all, small, medium and large."""
    score_floor: float
    """The score below which the predictions kept nothing."""
    notes: tuple[str, ...]
    """What a reader of the figures has to know, such as photos that count as misses."""

    @cached_property
    def boxed(self) -> np.ndarray:
        """(N,) the photos whose boxes are known. The others have no part in a box figure."""
        return np.array([sample.boxed for sample in self.split.samples], bool)

    def regraded(self, grades: np.ndarray) -> Self:
        """Return the same detections and matches with other (D,) grades."""
        found = copy.copy(self.found)
        found.grade, found.probs, found.interval = grades, None, None
        return replace(self, found=found)

    @cached_property
    def by_class_and_grade(self) -> Assignment:
        """The matching with each (class, grade) pair as a category, for `AP_strict`."""
        return _assign(self.split, self.true, self.found, strict=True)

    def by_masks(self) -> Self | None:
        """Return the matches by the overlap of masks, if both sides have some.

        A true box with no mask counts as a crowd, and a detection with none as its box.
        """
        if not (any(self.true.outlines) and any(self.found.outlines)):
            return None
        true = copy.copy(self.true)
        true.crowd = true.crowd | [not outline for outline in true.outlines]
        by_class = _assign(self.split, true, self.found, strict=False, kind="segm")
        return replace(self, true=true, by_class=by_class)

    @property
    def partner(self) -> np.ndarray:
        """(D,) each detection's true box at IoU 0.5, or UNMATCHED, or IGNORED."""
        return self.by_class.partner[0]

    def hits(self, threshold: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of detections and of their true boxes, at IoU 0.5 and a score."""
        found = np.flatnonzero((self.partner >= 0) & (self.found.score >= threshold))
        return found, self.partner[found]

    def graded_hits(self, threshold: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the `hits` with a grade on both sides."""
        found, true = self.hits(threshold)
        graded = self.true.graded[true] & (self.found.grade[found] >= 0)
        return found[graded], true[graded]

    def false_alarms(self, threshold: float = 0.0) -> np.ndarray:
        """Return the indices of the detections that match nothing at IoU 0.5."""
        return np.flatnonzero((self.partner == UNMATCHED) & (self.found.score >= threshold))

    def misses(self, threshold: float = 0.0) -> np.ndarray:
        """Return the indices of the true boxes, crowds aside, that nothing matches at IoU 0.5."""
        return np.setdiff1d(np.flatnonzero(~self.true.crowd), self.hits(threshold)[1])


def match(truth: Split, predictions: Predictions) -> Matches:
    """Pair predictions with a split. Photos that are missing or failed count as misses."""
    class_ids, levels = pair_classes(truth, predictions), Levels.of(truth, predictions)
    whole_photo = not truth.has_boxes and not all(sample.boxed for sample in truth.samples)
    if whole_photo:
        truth = replace(truth, samples=tuple(map(with_whole_boxes, truth.samples)))
    detections: list[list[Detection]] = []
    for sample, photo, overall in zip(truth.samples, levels.photos, levels.overall, strict=True):
        if not (sample.boxed and photo and overall):
            detections.append([])
        elif whole_photo:
            detections.append(whole_detections(sample, photo, overall, truth.classes, class_ids))
        else:
            detections.append(photo.detections)
    true, found = TrueBoxes(truth), FoundBoxes(detections, class_ids, len(truth.grades))

    names = [sample.file_name for sample in truth.samples]
    paired = {photo.file_name for photo in levels.photos if photo is not None}
    known = {class_ids.get(name) for name in predictions.classes}
    foreign = Counter(
        d.class_name for row in detections for d in row if d.class_name not in class_ids
    )
    objects = Counter(zip(true.photo[~true.crowd], true.class_id[~true.crowd], strict=True))
    listed = {
        "Photos missing from the predictions count against the model": levels.missing_photos,
        "Photos that it could not read count against the model": list(levels.failed_photos),
        "Predicted photos that are not in the split are left out": [
            photo.file_name for photo in predictions.images if photo.file_name not in paired
        ],
        "Predicted classes that the dataset lacks are left out": [
            f"{name} ({count} detections)" for name, count in foreign.items()
        ],
        "Classes that the model lacks count as misses": [
            name
            for index, name in enumerate(truth.classes)
            if index not in known and not whole_photo
        ],
        f"Only {MAX_DETECTIONS} detections of a class are scored, and photos hold more": sorted(
            {names[photo] for (photo, _), count in objects.items() if count > MAX_DETECTIONS}
        ),
    }
    notes = warnings_of(listed)
    by_class = _assign(truth, true, found, strict=False)
    return Matches(
        truth, levels, whole_photo, true, found, by_class, predictions.score_threshold, tuple(notes)
    )


def _assign(
    split: Split, true: TrueBoxes, found: FoundBoxes, strict: bool, kind: str = "bbox"
) -> Assignment:
    k = len(split.grades) if strict else 1
    found_category = found.class_id * k + found.grade * strict
    found_category[(found.grade < 0) & strict] = -1
    true_category = true.class_id * k + true.grade * strict
    # In the strict matching, a crowd or an ungraded box joins every category of its class, where
    # it absorbs detections. An area of -1 makes pycocotools ignore a box but keep plain IoU.
    wild = ~true.graded & strict
    true_category[wild] = -1
    rows = np.repeat(np.arange(len(true)), np.where(wild, k, 1))
    categories = true_category[rows]
    categories[wild[rows]] = (true.class_id[wild, None] * k + np.arange(k)).ravel()
    labels = _annotations(true, rows, categories)
    for label, row in zip(labels, rows, strict=True):
        label.update(iscrowd=int(true.crowd[row]), area=-1 if wild[row] else label["area"])
    detections = _annotations(found, np.arange(len(found)), found_category)
    for detection, score in zip(detections, found.score.tolist(), strict=True):
        detection["score"] = score
    if kind == "segm":
        _add_masks(labels, [true.outlines[row] for row in rows], split)
        _add_masks(detections, found.outlines, split)

    with contextlib.redirect_stdout(io.StringIO()):
        shape = (split, len(split.classes) * k)
        run = COCOeval(_index(labels, *shape), _index(detections, *shape), kind)
        run.params.maxDets = [MAX_DETECTIONS]
        run.params.areaRng = run.params.areaRng[: 1 if strict else None]
        run.evaluate()
        run.accumulate()

    partner = np.full((len(run.params.iouThrs), len(found)), IGNORED)
    row_of_id = np.append(UNMATCHED, rows)
    for result in run.evalImgs:
        if result is not None and result["dtIds"] and result["aRng"] == run.params.areaRng[0]:
            matched = row_of_id[result["dtMatches"].astype(int)]
            columns = np.array(result["dtIds"]) - 1
            partner[:, columns] = np.where(result["dtIgnore"], IGNORED, matched)
    precision = np.where(run.eval["precision"] < 0, np.nan, run.eval["precision"])[..., 0]
    return Assignment(true_category, found_category, partner, precision)


def _annotations(boxes: Boxes, rows: np.ndarray, categories: np.ndarray) -> list[dict[str, Any]]:
    columns = (boxes.photo[rows], categories, boxes.bbox[rows], boxes.area[rows])
    values = zip(*(column.tolist() for column in columns), strict=True)
    # Ids start at 1, because pycocotools takes a match with id 0 for no match.
    return [
        {"id": number, "image_id": photo, "category_id": category, "bbox": bbox, "area": area}
        for number, (photo, category, bbox, area) in enumerate(values, start=1)
    ]


def _add_masks(annotations: list[dict[str, Any]], outlines: list[Any], split: Split) -> None:
    for annotation, outline in zip(annotations, outlines, strict=True):
        sample = split.samples[annotation["image_id"]]
        outline = outline or masks.box_outline(annotation["bbox"])
        mask = masks.union([outline], (sample.width, sample.height))
        annotation.update(segmentation=mask, area=masks.area(mask))


def _index(annotations: list[dict[str, Any]], split: Split, categories: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [
            {"id": index, "width": sample.width, "height": sample.height}
            for index, sample in enumerate(split.samples)
        ],
        "categories": [{"id": index} for index in range(categories)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
