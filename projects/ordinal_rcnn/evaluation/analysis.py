"""Every figure that `evaluate` adds to `score` from predictions alone."""

from dataclasses import dataclass
from typing import Any

from ..core.records import Split
from .against import changed_photos, differences
from .baselines import baselines
from .bootstrap import Bootstrap
from .errors import Mistake, find_mistakes
from .matching import Matches
from .probabilities import interval_figures, probability_figures
from .scores import score_matches
from .slices import box_slices, column_slices
from .sweep import sweep
from .worst_grade import worst_grade_figures

BASELINE_FIGURES = ("gAP", "gAP50", "MAE", "macro_MAE", "QWK", "accuracy", "far_error_share")


@dataclass(frozen=True)
class Analysis:
    """The figures of scores.json, and the boxes behind them that a report shows."""

    scores: dict[str, Any]
    matches: Matches
    other: Matches | None
    mistakes: dict[str, list[Mistake]]


def analyse(
    matches: Matches,
    bootstrap: Bootstrap,
    *,
    other: Matches | None = None,
    training: Split | None = None,
    threshold: float | None = None,
    tolerance: float | None = None,
) -> Analysis:
    """Score a model in full, beside the simple graders and perhaps an `other` model."""
    scores = score_matches(matches, threshold=threshold, tolerance=tolerance)
    cut = scores["score_threshold"]
    draws = bootstrap.draws(matches, threshold=cut, tolerance=tolerance)
    scores["intervals"] = bootstrap.estimates(draws)
    scores["resamples"] = bootstrap.resamples
    scores["baselines"] = {}
    for name, baseline in baselines(matches, training, tolerance).items():
        theirs = bootstrap.draws(
            baseline.matches, BASELINE_FIGURES, threshold=cut, tolerance=tolerance
        )
        scores["baselines"][name] = {
            "description": baseline.description,
            "figures": bootstrap.estimates(theirs),
            "difference": differences(bootstrap, draws, theirs),
        }

    mistakes = find_mistakes(matches, cut)
    scores |= _probability_figures(matches)
    scores["errors"] = {kind: len(cases) for kind, cases in mistakes.items()}
    scores["sweep"] = sweep(matches)
    scores["worst_grade"] = worst_grade_figures(matches, cut)
    scores["slices"] = {
        **box_slices(matches, cut),
        "columns": column_slices(matches, cut, tolerance),
    }

    scores["against"] = None
    if other is not None:
        shared = max(cut, other.score_floor)
        if shared != cut:
            draws = bootstrap.draws(matches, threshold=shared, tolerance=tolerance)
        theirs = bootstrap.draws(other, threshold=shared, tolerance=tolerance)
        scores["against"] = {
            "score_threshold": shared,
            "own_figures": bootstrap.estimates(draws),
            "figures": bootstrap.estimates(theirs),
            "difference": differences(bootstrap, draws, theirs),
            "changed_photos": changed_photos(matches, other, shared, tolerance),
        }
    return Analysis(scores, matches, other, mistakes)


def _probability_figures(matches: Matches) -> dict[str, Any]:
    # Every matched box takes part, whatever its score, as it does when a calibration is fitted.
    found, (pairs, partners) = matches.found, matches.graded_hits()
    true = matches.true.grade[partners]
    figures: dict[str, Any] = {"probabilities": None, "grade_intervals": None}
    if len(pairs) and found.probs is not None:
        figures["probabilities"] = {
            "boxes": len(pairs),
            **probability_figures(found.probs[pairs], true),
        }
    if len(pairs) and found.interval is not None:
        figures["grade_intervals"] = interval_figures(
            found.interval[pairs], true, len(matches.split.grades)
        )
    return figures
