"""What each score threshold would give, and which to choose."""

from typing import Any

import numpy as np

from .matching import Matches
from .ordinal import number, ratio


def sweep(matches: Matches) -> dict[str, Any]:
    """Return a point for every hundredth of score, and the `recommended` one, with the best F1."""
    found, true = matches.found, matches.true
    thresholds = np.arange(100) / 100
    thresholds = np.unique(thresholds.clip(matches.score_floor))
    pairs, partners = matches.graded_hits()

    def above(rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        steps = np.searchsorted(thresholds, found.score[rows], side="right")
        return np.bincount(steps, weights, len(thresholds) + 1)[:0:-1].cumsum()[::-1]

    hits, alarms = above(matches.hits()[0]), above(matches.false_alarms())
    boxes = int((~true.crowd).sum())
    columns = {
        "threshold": thresholds,
        "precision": ratio(hits, hits + alarms),
        "recall": ratio(hits, boxes),
        "F1": ratio(2 * hits, hits + alarms + boxes),
        "MAE": ratio(above(pairs, np.abs(found.grade[pairs] - true.grade[partners])), above(pairs)),
        "false_alarms_per_photo": ratio(alarms, matches.boxed.sum()),
    }
    points = [
        {name: number(values[row]) for name, values in columns.items()}
        for row in range(len(thresholds))
    ]
    if not hits.any():
        return {"points": points, "recommended": None}
    best = np.flatnonzero(columns["F1"] == np.nanmax(columns["F1"]))
    return {"points": points, "recommended": points[best[len(best) // 2]]}
