"""Every figure that `evaluate` adds to `score` from predictions alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..structures.records import Split
from .against import changed_photos
from .baselines import baselines
from .bootstrap import Bootstrap
from .galleries import Gallery, galleries
from .gap import class_curves
from .matching import Matches
from .mistakes import find_mistakes
from .overall_analysis import level_estimates, overall_analysis
from .probabilities import honesty
from .scores import score_matches
from .slices import box_slices, column_slices, worst_grade_metrics
from .sweep import sweep

BASELINE_METRICS = ("gAP", "gAP50", "MAE", "macro_MAE", "QWK", "accuracy", "far_error_share")


@dataclass(frozen=True)
class Analysis:
    """The figures of scores.json, and what a report shows beside them."""

    scores: dict[str, Any]
    matches: Matches
    other: Matches | None
    galleries: dict[str, Gallery]
    curves: dict[str, dict[str, np.ndarray]]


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
    draws = bootstrap.all_draws(matches, cut, tolerance)
    scores |= {"intervals": bootstrap.estimates(draws), "resamples": bootstrap.resamples}
    scores["intervals"] |= level_estimates(matches.levels.tables(), bootstrap)
    scores |= overall_analysis(matches.levels, bootstrap)
    constant = matches.regraded(np.full(len(matches.found), scores["constant_grade50"] or 0))
    flat = bootstrap.draws(constant, ["gAP50"], tolerance=tolerance)["gAP50"]
    lead = {"gAP50_constant": flat, "gAP50_over_constant": draws["gAP50"] - flat}
    scores["intervals"] |= bootstrap.estimates(lead)
    scores["baselines"] = {}
    for name, (graded, description) in baselines(matches, training, tolerance).items():
        theirs = bootstrap.draws(graded, BASELINE_METRICS, threshold=cut, tolerance=tolerance)
        scores["baselines"][name] = {"description": description, **bootstrap.beside(draws, theirs)}

    # Every matched box takes part, whatever its score, as it does when a calibration is fitted.
    found, (pairs, partners) = matches.found, matches.graded_hits()
    probs, spans = (None if each is None else each[pairs] for each in (found.probs, found.interval))
    scores |= honesty(matches.true.grade[partners], len(matches.split.grades), probs, spans)
    mistakes = find_mistakes(matches, cut)
    scores["errors"] = {kind: len(cases) for kind, cases in mistakes.items()}
    scores["sweep"] = sweep(matches)
    scores["worst_grade"] = worst_grade_metrics(matches, cut)
    scores["slices"] = {
        **box_slices(matches, cut),
        "columns": column_slices(matches, cut, tolerance),
    }

    scores["against"] = None
    if other is not None:
        shared = max(cut, other.score_floor)
        if shared != cut:
            draws = bootstrap.all_draws(matches, shared, tolerance)
        theirs = bootstrap.all_draws(other, shared, tolerance)
        scores["against"] = {
            "score_threshold": shared,
            "own_figures": bootstrap.estimates(draws),
            **bootstrap.beside(draws, theirs),
            "changed_photos": changed_photos(matches, other, shared, tolerance),
        }
    shown = galleries(matches, mistakes)
    return Analysis(scores, matches, other, shown, class_curves(matches, tolerance))
