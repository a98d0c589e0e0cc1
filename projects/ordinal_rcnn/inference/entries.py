"""From all that the network says of a photo to the photo's entry."""

import numpy as np
from PIL import Image

from ..structures import masks
from ..structures.card import ModelCard
from ..structures.coverage import COVERAGE_SCORE, covered_share
from ..structures.detections import MAYBE_SUBJECT, Detections, Findings, to_detections, to_overall
from ..structures.photo_prediction import Overall, PhotoPrediction, Subject, implied_levels
from ..structures.photos import Photo
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD

_LEAST_OVERLAP = 0.25
"""A box is on the subject if they share this much of the smaller of the two."""


def to_entry(
    found: Findings, photo: Photo, card: ModelCard, file_name: str, score_threshold: float
) -> PhotoPrediction:
    """Describe the findings. Only the lists of detections depend on how high the threshold is.

    Args:
        found: in pixels of `photo.image`, down to the default threshold at least.
    """
    size, floor = (photo.width, photo.height), min(score_threshold, DEFAULT_SCORE_THRESHOLD)
    entry = PhotoPrediction(file_name=file_name, width=photo.width, height=photo.height)
    raw = found.detections.rescaled(photo.image.size, size)
    if found.subject is not None:
        entry.subject = subject = _subject(found.subject, size)
        if subject.is_used:
            counts = _on_subject(found.detections.boxes, found.subject)
            subject.outside = to_detections(raw.select(~counts), card, score_threshold, size)
            subject.overall_with_outside = _overall(found.overall_with_outside, raw, card, floor)
            raw = raw.select(counts)
        else:
            found = found._replace(overall=found.overall_with_outside)
    entry.overall = _overall(found.overall, raw, card, floor)
    detections = to_detections(raw, card, min(score_threshold, COVERAGE_SCORE), size)
    entry.detections = [each for each in detections if each.score >= score_threshold]
    if not card.whole_photo:
        sure = [x for x in detections if x.score >= COVERAGE_SCORE and x.grade is not None]
        entry.coverage = {
            name: round(
                covered_share([x for x in sure if (x.grade or 0) >= k], size, entry.outline), 4
            )
            for k, name in enumerate(card.grades)
        }
    if card.familiar and found.embedding is not None:
        entry.features = card.familiar.features(found.embedding)
        if card.calibration:
            entry.unfamiliar = card.calibration.unfamiliar(entry.features[-1])
    return entry


def _overall(levels: np.ndarray | None, raw: Detections, card: ModelCard, floor: float) -> Overall:
    if levels is None:
        implying = card
        if card.calibration and card.calibration.overall:  # which was fitted on raw output
            implying = card.model_copy(update={"calibration": None})
        levels = implied_levels(to_detections(raw, implying, floor), len(card.grades))
    elif not card.whole_photo:
        levels = _no_cleaner_than_boxes(levels, raw, card)
    return to_overall(levels, card)


def _no_cleaner_than_boxes(levels: np.ndarray, raw: Detections, card: ModelCard) -> np.ndarray:
    """Make a photo reach each grade at least as surely as any one of its regions does."""
    graded = np.array([name not in card.ungraded_classes for name in card.classes])
    raw = raw.select(graded[raw.classes] & (raw.scores >= DEFAULT_SCORE_THRESHOLD))
    by_boxes = (raw.scores[:, None] * raw.grade_probs[:, ::-1].cumsum(1)).max(0, initial=0)
    at_least = np.maximum(levels[:0:-1].cumsum(), by_boxes)
    return np.diff(at_least, prepend=0, append=1)[::-1]


def _subject(probs: np.ndarray, size: masks.Size) -> Subject:
    coarse = np.asarray(Image.fromarray(probs.astype(np.float32)).reduce(4))
    mask = masks.from_grid(coarse, (0, 0, *size), size)
    return Subject(segmentation=mask, share=round(masks.area(mask) / (size[0] * size[1]), 4))


def _on_subject(boxes: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Tell which of (R, 4) boxes lie on what may be the subject."""
    maybe = probs >= MAYBE_SUBJECT
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0).astype(int)
    parts, whole = (maybe[y0:y1, x0:x1] for x0, y0, x1, y1 in corners), int(maybe.sum())
    return np.array([x.sum() >= _LEAST_OVERLAP * min(x.size, whole) for x in parts], bool)
