"""Graded average precision, and plain AP from the same curves, for any weights on the photos.

Weights (B, N) say how many times each of N photos counts in each of B versions of the split. A
row of ones is the split itself; other rows are bootstrap resamples, or slices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..structures.errors import OrdinalRCNNError
from .matching import IGNORED, Assignment, Matches

RECALLS = np.linspace(0, 1, 101)
MAX_CURVES = 12
RARE_COUNT = 10
"""m: a grade with fewer true boxes than this is weighted as if it had this many."""


@dataclass(frozen=True)
class Curve:
    """One category's H hits at one IoU threshold, in falling score order."""

    found: np.ndarray
    true: np.ndarray
    weights: np.ndarray
    """(B, H) how many times each hit counts."""
    count: np.ndarray
    """(B, H) hits so far."""
    precision: np.ndarray
    """(B, H + 1) non-increasing precision, and a last 0 for a recall that is never reached."""

    def sample(self, recall: np.ndarray) -> np.ndarray:
        """Return (B, 101) precision at even steps of a (B, H) recall."""
        steps = np.array([row.searchsorted(RECALLS) for row in recall])
        return np.take_along_axis(self.precision, steps, axis=1)


def resolve_tolerance(num_grades: int, tolerance: float | None) -> float:
    """Return tau, the grade error at which a hit earns nothing."""
    if tolerance is None:
        return max(1, min(2, num_grades - 1))
    if not 0 < tolerance < np.inf:
        raise OrdinalRCNNError(f"The grade tolerance is {tolerance}. Give a number above 0.")
    return tolerance


def graded_precision(
    matches: Matches,
    gradings: Sequence[np.ndarray],
    weights: np.ndarray | None = None,
    tolerance: float | None = None,
    rare_count: int = RARE_COUNT,
) -> np.ndarray:
    """Return gAP in percent for each way of grading the same detections.

    Args:
        gradings: G arrays (D,) with a grade for each detection.
        weights: (B, N); the split itself by default.

    Returns:
        (G, B, C, T) by class and IoU threshold; NaN for a class with no graded truth.
    """
    weights = np.ones((1, len(matches.boxed))) if weights is None else weights
    shape = (len(gradings), len(weights), len(matches.split.classes), len(matches.by_class.partner))
    result = np.full(shape, np.nan)
    for class_id in range(shape[2]):
        sampled = graded_curves(matches, class_id, gradings, weights, tolerance, rare_count)
        for step, precision in enumerate(sampled):
            result[:, :, class_id, step] = 100 * precision.mean(-1)
    return result


def graded_curves(
    matches: Matches,
    class_id: int,
    gradings: Sequence[np.ndarray],
    weights: np.ndarray,
    tolerance: float | None = None,
    rare_count: int = RARE_COUNT,
) -> Iterator[np.ndarray]:
    """Yield one class's (G, B, 101) precision by graded recall, at each IoU threshold."""
    true, k = matches.true, len(matches.split.grades)
    tolerance = resolve_tolerance(k, tolerance)
    rows = true.graded & (true.class_id == class_id)
    counts = weights[:, true.photo[rows]] @ np.eye(k)[true.grade[rows]]
    worth = 1 / np.maximum(counts, rare_count)
    total = (counts * worth).sum(1, keepdims=True)
    # The last column is what grade -1 indexes: a hit on an ungraded box earns nothing.
    worth = np.pad(worth / np.where(total > 0, total, 1), ((0, 0), (0, 1)))
    for curve in _curves(matches, matches.by_class, class_id, weights):
        grade = true.grade[curve.true]
        full = curve.weights * worth.take(grade, axis=1)
        given = (grading[curve.found] for grading in gradings)
        shares = ((1 - np.abs(each - grade) / tolerance) * (each >= 0) for each in given)
        sampled = [curve.sample((full * share.clip(0)).cumsum(1) + 1e-9) for share in shares]
        yield np.where(total > 0, sampled, np.nan)


def class_curves(matches: Matches, tolerance: float | None) -> dict[str, dict[str, np.ndarray]]:
    """Return the commonest classes' precision at `RECALLS` and IoU 0.5, as `AP50` and `gAP50`."""
    counts, ones = matches.split.boxed().counts().sum(1), np.ones((1, len(matches.boxed)))
    gradings = [matches.found.grade]
    return {
        matches.split.classes[index]: {
            "AP50": matches.by_class.precision[0, :, index, 0],
            "gAP50": next(graded_curves(matches, index, gradings, ones, tolerance))[0, 0],
        }
        for index in sorted(np.argsort(-counts)[:MAX_CURVES])
        if counts[index]
    }


def plain_precision(matches: Matches, assignment: Assignment, weights: np.ndarray) -> np.ndarray:
    """Return (B, categories, T) COCO AP in percent; NaN for a category with no truth."""
    result = np.full((len(weights), assignment.precision.shape[2], len(assignment.partner)), np.nan)
    for category in range(result.shape[1]):
        rows = (assignment.true_category == category) & ~matches.true.crowd
        total = weights[:, matches.true.photo[rows]].sum(1, keepdims=True)
        for step, curve in enumerate(_curves(matches, assignment, category, weights)):
            precision = curve.sample(curve.count / np.maximum(total, 1))
            result[:, category, step] = np.where(total[:, 0] > 0, 100 * precision.mean(1), np.nan)
    return result


def _curves(
    matches: Matches, assignment: Assignment, category: int, weights: np.ndarray
) -> Iterator[Curve]:
    rows = np.flatnonzero(assignment.found_category == category)
    rows = rows[np.argsort(-matches.found.score[rows], kind="stable")]
    ranked = weights.take(matches.found.photo[rows], axis=1)
    everything = ranked.cumsum(1)
    for partner in assignment.partner[:, rows]:
        ignored = partner == IGNORED
        seen = (ranked * ~ignored).cumsum(1) if ignored.any() else everything
        # Precision peaks and recall rises only at hits, so the other detections can be dropped.
        hits = np.flatnonzero(partner >= 0)
        hit_weights = ranked.take(hits, axis=1)
        count = hit_weights.cumsum(1)
        precision = np.zeros((len(weights), len(hits) + 1))
        np.divide(count, np.maximum(seen.take(hits, axis=1), 1), out=precision[:, :-1])
        np.maximum.accumulate(precision[:, ::-1], axis=1, out=precision[:, ::-1])
        yield Curve(rows[hits], partner[hits], hit_weights, count, precision)
