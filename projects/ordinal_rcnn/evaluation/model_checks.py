"""Figures that need the model itself: grades of the true boxes, robustness and latency."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from ..inference import Predictor
from ..structures.grades import decode
from ..structures.photos import PhotoError
from ..structures.records import Split
from ..structures.tables import fold
from .bootstrap import weighted_metrics
from .corruptions import CORRUPTIONS, corrupter
from .matching import match
from .ordinal import confusion_table, grade_metrics, number
from .overall import PREFIX, overall_scores
from .probabilities import probability_metrics

ROBUSTNESS_PHOTOS = 100
ROBUSTNESS_METRICS = ("gAP", "AP50", "MAE", "recall")
_TIMED_PHOTOS = 20


def true_box_grades(model: Predictor, split: Split) -> dict[str, Any]:
    """Grade the true boxes, so that the detector plays no part.

    `left_out` counts the graded boxes in unreadable photos, or of classes that the model lacks.
    """
    own_ids = {
        fold(name): index
        for index, name in enumerate(model.card.classes)
        if name not in model.card.ungraded_classes
    }
    ids = {c: own_ids[fold(name)] for c, name in enumerate(split.classes) if fold(name) in own_ids}
    k = len(split.grades)
    rows, grades = [np.zeros((0, k))], []
    for sample in tqdm(split.samples, "True boxes", unit="photo", leave=False, disable=None):
        regions = [r for r in sample.regions if r.grade >= 0 and not r.crowd and r.class_id in ids]
        boxes, classes = [r.bbox for r in regions], [ids[r.class_id] for r in regions]
        try:
            rows.append(model.grade(sample.path, boxes, classes))
        except PhotoError:
            continue
        grades += [region.grade for region in regions]
    probs, true = np.concatenate(rows), np.array(grades, int)
    table = confusion_table(true, decode(probs, model.card.decoder), k)
    return {
        "boxes": len(true),
        "left_out": int(split.counts()[:, :-1].sum()) - len(true),
        **grade_metrics(table),
        "confusion": table.tolist(),
        "probabilities": probability_metrics(probs, true) if len(true) else None,
    }


def robustness(
    model: Predictor, split: Split, photos: int, threshold: float, tolerance: float | None
) -> dict[str, Any]:
    """Score up to `photos` photos as they are, and under each corruption and strength."""
    part = spread_sample(split, photos)
    progress = tqdm(desc="Robustness", total=1 + 3 * len(CORRUPTIONS), leave=False, disable=None)

    def figures(transform: Callable[[Image.Image], Image.Image] | None) -> dict[str, Any]:
        matches = match(part, model.predict_split(part, transform))
        ones, cut = np.ones((1, len(part.samples))), max(threshold, matches.score_floor)
        progress.update()
        values = weighted_metrics(matches, ones, ROBUSTNESS_METRICS, cut, tolerance)
        overall = overall_scores(matches.levels)
        photos = {PREFIX + name: overall[name] for name in ("QWK", "MAE")}
        return photos | {name: number(value[0]) for name, value in values.items()}

    with progress:
        return {
            "photos": len(part.samples),
            "clean": figures(None),
            "corruptions": {
                name: [
                    {"setting": setting, **figures(corrupter(name, setting))}
                    for setting in corruption.settings
                ]
                for name, corruption in CORRUPTIONS.items()
            },
        }


def latency(model: Predictor, split: Split) -> tuple[float | None, list[Path]]:
    """Return the median milliseconds from file to result, and the photos that were timed."""
    seconds: dict[Path, float] = {}
    for sample in spread_sample(split, _TIMED_PHOTOS).samples:
        try:
            if not seconds:
                model(sample.path)  # the first call also pays for setting up
            start = time.perf_counter()
            model(sample.path)
        except PhotoError:
            continue
        seconds[sample.path] = time.perf_counter() - start
    return (1000 * float(np.median(list(seconds.values()))) if seconds else None), list(seconds)


def spread_sample(split: Split, count: int) -> Split:
    """Return a split of at most `count` photos, the same ones each time."""
    rows = np.random.default_rng(0).permutation(len(split.samples))[:count]
    return replace(split, samples=tuple(split.samples[row] for row in sorted(rows)))
