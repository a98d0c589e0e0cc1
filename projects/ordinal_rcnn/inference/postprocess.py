"""From the network's output for a photo to its `PhotoPrediction`.

Calibration and decoding happen here, outside the network, so that torch and ONNX share them.
"""

import numpy as np
from PIL import Image

from ..structures import masks
from ..structures.card import ModelCard
from ..structures.detections import SUBJECT_THRESHOLD, NetworkOutput, RawDetections
from ..structures.grade_map import MARK_PROBABILITY, GradeMap
from ..structures.grades import at_least, decode, level_names, worst_of_tails
from ..structures.photo_prediction import (
    COVERAGE_SCORE,
    Detection,
    Overall,
    PhotoPrediction,
    Subject,
    implied_levels,
)
from ..structures.photos import Photo
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD

_MIN_SUBJECT_OVERLAP = 0.25
"""A box is on the vehicle if their intersection is this share of the smaller of the two."""


def postprocess(
    output: NetworkOutput, photo: Photo, card: ModelCard, file_name: str, score_threshold: float
) -> PhotoPrediction:
    """Return a photo's prediction. `score_threshold` affects only its lists of detections.

    Args:
        output: in pixels of `photo.image`, with every detection down to the default threshold.
    """
    size = (photo.width, photo.height)
    min_score = min(score_threshold, DEFAULT_SCORE_THRESHOLD)
    result = PhotoPrediction(file_name=file_name, width=photo.width, height=photo.height)
    raw = output.detections.rescaled(photo.image.size, size)
    level_probs = output.overall

    if output.subject is not None:
        result.subject = subject = _to_subject(output.subject, size)
        if subject.is_used:
            inside = _on_subject(output.detections.boxes, output.subject)
            subject.outside = to_detections(raw.select(~inside), card, score_threshold, size)
            subject.overall_with_outside = _grade_photo(
                output.overall_with_outside, raw, card, min_score
            )
            raw = raw.select(inside)
        else:
            level_probs = output.overall_with_outside

    result.overall = _grade_photo(level_probs, raw, card, min_score)
    detections = to_detections(raw, card, min(score_threshold, COVERAGE_SCORE), size)
    result.detections = [each for each in detections if each.score >= score_threshold]
    if output.grade_map is not None:  # no place is likelier to have a grade than the photo is
        limits = at_least(np.array(result.overall.probs))[1:, None, None]
        result.grade_map = GradeMap.of(np.minimum(output.grade_map, limits))
    if not card.whole_photo:
        result.coverage = _coverage(result, detections, card, size)
    if card.familiar and output.embedding is not None:
        result.features = card.familiar.features(output.embedding)
        if card.calibration:
            residual_distance = result.features[-1]
            result.unfamiliar = card.calibration.unfamiliar(residual_distance)
    return result


def to_detections(
    raw: RawDetections,
    card: ModelCard,
    score_threshold: float = 0.0,
    size: masks.Size | None = None,
) -> list[Detection]:
    """Calibrate, decode and round what scores `score_threshold` or more, best first.

    Args:
        raw: the network's detections, with boxes in pixels of the upright photo.
        size: that photo's width and height. Without them, masks are left out.
    """
    raw = raw._replace(scores=raw.scores.astype(np.float64).round(6))
    raw = raw.select(np.argsort(-raw.scores, kind="stable"))
    raw = raw.select(raw.scores >= score_threshold)

    probs = raw.grade_probs.astype(np.float64).clip(0, 1)
    if card.calibration:
        probs = card.calibration.apply(probs)
    grades = decode(probs, card.decoder)
    intervals = card.calibration.intervals(probs, grades).tolist() if card.calibration else None
    corners = raw.boxes.astype(np.float64).round(2)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(2).tolist()
    detections = []
    for row, grade in enumerate(grades.tolist()):
        name = card.classes[raw.classes[row]]
        detection = Detection(bbox=boxes[row], class_name=name, score=raw.scores[row], grade=None)
        if name not in card.ungraded_classes:
            detection.grade, detection.grade_name = grade, card.grades[grade]
            detection.grade_probs = _rounded(probs[row])
            detection.grade_interval = tuple(intervals[row]) if intervals else None
        if size and raw.masks is not None:
            detection.segmentation = masks.from_grid(raw.masks[row], corners[row], size)
        detections.append(detection)
    return detections


def to_overall(level_probs: np.ndarray, card: ModelCard) -> Overall:
    """Calibrate, decode and round the (K + 1,) probabilities of a photo's levels."""
    rows = level_probs.astype(np.float64).clip(0, 1)[None]
    calibration = card.calibration.overall if card.calibration else None
    if calibration:
        rows = calibration.apply(rows)
    levels = decode(rows, card.decoder)
    return Overall(
        grade_name=level_names(card.grades)[levels[0]],
        probs=_rounded(rows[0]),
        level=int(levels[0]),
        grade_interval=calibration.intervals(rows, levels)[0].tolist() if calibration else None,
    )


def _grade_photo(
    level_probs: np.ndarray | None, raw: RawDetections, card: ModelCard, min_score: float
) -> Overall:
    """Grade a photo from the photo head's probabilities or, if there are none, from its boxes."""
    if level_probs is None:
        box_card = card
        if card.calibration and card.calibration.overall:
            # The photos' calibration was fitted on levels from uncalibrated boxes.
            box_card = card.model_copy(update={"calibration": None})
        level_probs = implied_levels(to_detections(raw, box_card, min_score), len(card.grades))
    elif not card.whole_photo:
        # Raise the photo's P(level >= k + 1) to at least each box's score * P(grade >= k).
        graded = np.array([name not in card.ungraded_classes for name in card.classes])
        raw = raw.select(graded[raw.classes] & (raw.scores >= DEFAULT_SCORE_THRESHOLD))
        box_tails = raw.scores[:, None] * at_least(raw.grade_probs)
        level_probs = worst_of_tails(np.vstack([at_least(level_probs)[1:], box_tails]))
    return to_overall(level_probs, card)


def _coverage(
    photo: PhotoPrediction, detections: list[Detection], card: ModelCard, size: masks.Size
) -> dict[str, float]:
    """Return the share of the vehicle with each grade or worse, on the map or else under boxes."""
    if photo.grade_map:
        marked = photo.grade_map.points(photo.outline) >= MARK_PROBABILITY
        shares = (round(np.count_nonzero(x) / len(x), 4) for x in marked)
        return dict(zip(card.grades, map(float, shares), strict=True))
    confident = [each for each in detections if each.score >= COVERAGE_SCORE]
    coverage = {}
    for grade, name in enumerate(card.grades):
        regions = [each for each in confident if each.grade is not None and each.grade >= grade]
        coverage[name] = round(masks.covered_share(regions, size, photo.outline), 4)
    return coverage


def _to_subject(probs: np.ndarray, size: masks.Size) -> Subject:
    coarse = np.asarray(Image.fromarray(probs.astype(np.float32)).reduce(4))
    mask = masks.from_grid(coarse, (0, 0, *size), size)
    return Subject(segmentation=mask, share=round(masks.area(mask) / (size[0] * size[1]), 4))


def _on_subject(boxes: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Tell which of (R, 4) boxes lie on the vehicle, from its (H, W) probabilities."""
    vehicle = probs >= SUBJECT_THRESHOLD
    vehicle_area = int(vehicle.sum())
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0).astype(int)
    crops = [vehicle[y0:y1, x0:x1] for x0, y0, x1, y1 in corners]
    return np.array(
        [crop.sum() >= _MIN_SUBJECT_OVERLAP * min(crop.size, vehicle_area) for crop in crops], bool
    )


def _rounded(probs: np.ndarray) -> list[float]:
    # Significant digits, not decimals, because a temperature is fitted on the logarithms.
    return [float(f"{value:.6g}") for value in probs.tolist()]
