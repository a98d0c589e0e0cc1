"""How honest grade probabilities and grade intervals are. `probs` is (R, K), `true` is (R,)."""

from typing import Any

import numpy as np

from .ordinal import number, ratio

BINS = 10


def reliability(probs: np.ndarray, true: np.ndarray) -> list[dict[str, float]]:
    """Bin boxes by their likeliest grade's probability, and say how often that grade is right."""
    confidence, right = probs.max(1), probs.argmax(1) == true
    bins = (confidence * BINS).astype(int).clip(0, BINS - 1)
    return [
        {
            "confidence": float(confidence[bins == index].mean()),
            "accuracy": float(right[bins == index].mean()),
            "count": int((bins == index).sum()),
        }
        for index in np.unique(bins)
    ]


def probability_metrics(probs: np.ndarray, true: np.ndarray) -> dict[str, Any]:
    """Return NLL in nats, the Brier and ranked probability scores, and the calibration error."""
    errors, bins = probs - np.eye(probs.shape[1])[true], reliability(probs, true)
    return {
        "NLL": float(-np.log(probs[np.arange(len(true)), true].clip(1e-12)).mean()),
        "Brier": float((errors**2).sum(1).mean()),
        "RPS": float((errors.cumsum(1)[:, :-1] ** 2).mean()),
        "ECE": sum(b["count"] * abs(b["accuracy"] - b["confidence"]) for b in bins) / len(true),
        "reliability": bins,
    }


def interval_metrics(intervals: np.ndarray, true: np.ndarray, num_grades: int) -> dict[str, Any]:
    """Return how often (R, 2) grade intervals hold the truth, and how many grades they span."""
    held = (intervals[:, 0] <= true) & (true <= intervals[:, 1])
    counts = np.bincount(true, minlength=num_grades)
    by_grade = ratio(np.bincount(true, held, minlength=num_grades), counts)
    return {
        "coverage": float(held.mean()),
        "mean_width": float((intervals[:, 1] - intervals[:, 0] + 1).mean()),
        "coverage_by_grade": [number(share) for share in by_grade],
        "count_by_grade": counts.tolist(),
    }


def honesty(
    true: np.ndarray,
    num_grades: int,
    probs: np.ndarray | None,
    intervals: np.ndarray | None,
    cases: str = "boxes",
) -> dict[str, Any]:
    """Return the figures of `probabilities` and of `grade_intervals`; None if there are none."""
    figures: dict[str, Any] = {"probabilities": None, "grade_intervals": None}
    if len(true) and probs is not None:
        figures["probabilities"] = {cases: len(true), **probability_metrics(probs, true)}
    if len(true) and intervals is not None:
        figures["grade_intervals"] = interval_metrics(intervals, true, num_grades)
    return figures


interval_figures = interval_metrics  # MOVED
