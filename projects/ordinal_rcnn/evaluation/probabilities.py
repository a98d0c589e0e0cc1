"""How honest grade probabilities and grade intervals are. `probs` is (R, K), `true` is (R,)."""

from typing import Any

import numpy as np

from .ordinal import number, ratio

BINS = 10


def nll(probs: np.ndarray, true: np.ndarray) -> float:
    """Return the mean negative log-likelihood of the true grade, in nats."""
    return float(-np.log(probs[np.arange(len(true)), true].clip(1e-12)).mean())


def brier(probs: np.ndarray, true: np.ndarray) -> float:
    """Return the mean squared distance from the one-hot truth, from 0 to 2."""
    return float(((probs - np.eye(probs.shape[1])[true]) ** 2).sum(1).mean())


def ranked_probability_score(probs: np.ndarray, true: np.ndarray) -> float:
    """Return the mean squared error of the K - 1 cumulative probabilities, from 0 to 1."""
    reached = np.arange(probs.shape[1]) >= true[:, None]
    return float(((probs.cumsum(1) - reached)[:, :-1] ** 2).mean())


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


def ece(probs: np.ndarray, true: np.ndarray) -> float:
    """Return the expected calibration error: the mean gap in the `reliability` bins."""
    bins = reliability(probs, true)
    return sum(b["count"] * abs(b["accuracy"] - b["confidence"]) for b in bins) / len(true)


def probability_figures(probs: np.ndarray, true: np.ndarray) -> dict[str, Any]:
    """Return all the figures of one or more boxes' probabilities."""
    return {
        "NLL": nll(probs, true),
        "Brier": brier(probs, true),
        "RPS": ranked_probability_score(probs, true),
        "ECE": ece(probs, true),
        "reliability": reliability(probs, true),
    }


def interval_figures(intervals: np.ndarray, true: np.ndarray, num_grades: int) -> dict[str, Any]:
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
