"""What a model's verdicts would do to a split's vehicles, and whether to put it in service."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, Literal

from .bootstrap import WASH_PREFIX, Bootstrap, Draws

NO_VERDICT = "no verdict"
"""Stands for the verdict of a labelled vehicle none of whose photos was predicted."""

ERRORS = {
    "missed": ("dirty", ("ok", NO_VERDICT)),
    "not_sent": ("dirty", ("ok", NO_VERDICT, "review", "retake")),
    "needless": ("clean", ("act",)),
    "held_up": ("clean", ("act", "review", "retake")),
}
"""Each way to fail a vehicle: its label, and the verdicts that count."""

Rating = Literal["unknown", "chance", "misses", "washes", "doubts", "unproven", "good"]
Recommendation = Literal["replace", "keep", "label_more"]

_CHANCE_QWK = 0.2
_UNCLEAR_QWK = 0.4
_MAX_MISSED = 0.05
_MAX_NEEDLESS = 0.25
"""A share of the vehicles that need no wash. It is lenient, since some are only a grade short."""
_MAX_DOUBTED = 1 / 3
_MARGIN = 0.1
"""How much worse than required a share's confidence limit may be, before more labels are needed."""


@dataclass(frozen=True)
class Outcomes:
    """A split's vehicles under a policy, as `decide --dataset` sees them."""

    labels: Mapping[str, str]
    """By vehicle: dirty if the policy would wash it given its labels; else clean, or unknown."""
    verdicts: Mapping[str, str]
    """By vehicle, for all of `labels`."""
    incomplete: Set[str]
    """The vehicles with a photo that the predictions lack."""
    counts: Mapping[str, Any]
    """The `policy` in words, and the counts that decision_scores.json has."""


def wash_scores(outcomes: Outcomes, bootstrap: Bootstrap) -> dict[str, Any]:
    """Return the counts, and the share of each of the `ERRORS` with its interval."""
    draws = _error_draws(outcomes.labels, outcomes.verdicts, bootstrap)
    return {**outcomes.counts, "figures": bootstrap.estimates(draws)}


def compare_outcomes(ours: Outcomes, theirs: Outcomes, bootstrap: Bootstrap) -> dict[str, Any]:
    """Return both models' `ERRORS` on the same vehicles, and their paired differences."""
    # A gap in the other model's file is no reason to replace it, so those vehicles are left out.
    labels = {
        name: label
        for name, label in ours.labels.items()
        if name in theirs.verdicts and name not in theirs.incomplete
    }
    own, other = (_error_draws(labels, each.verdicts, bootstrap) for each in (ours, theirs))
    return {
        "left_out": len(ours.labels) - len(labels),
        "dirty": sum(label == "dirty" for label in labels.values()),
        "clean": sum(label == "clean" for label in labels.values()),
        "own_figures": bootstrap.estimates(own),
        **bootstrap.compare(own, other),
    }


def rate_model(scores: Mapping[str, Any]) -> Rating:
    """Name a model's worst fault, or say whether the labels show that it has none."""
    kappa, wash = scores["intervals"]["overall_QWK"], scores["wash"]
    has_two_levels = sum(map(any, scores["overall"]["confusion"])) > 1
    if has_two_levels:
        may_be_zero = kappa["low"] is not None and kappa["low"] <= 0
        if kappa["value"] < (_UNCLEAR_QWK if may_be_zero else _CHANCE_QWK):
            return "chance"
    if wash is None or not wash["dirty"]:
        return "unknown"
    missed, needless = (wash["figures"][WASH_PREFIX + name] for name in ("missed", "needless"))
    if missed["value"] > _MAX_MISSED:
        return "misses"
    if not wash["clean"]:
        return "unknown"
    if needless["value"] > _MAX_NEEDLESS:
        return "washes"
    rows = [wash["table"][label] for label in ("dirty", "clean")]
    doubted = sum(row["review"] + row["retake"] for row in rows)
    if doubted > _MAX_DOUBTED * (wash["dirty"] + wash["clean"]):
        return "doubts"
    if missed["high"] is None or missed["high"] > _MAX_MISSED + _MARGIN:
        return "unproven"
    return "good"


def recommend(against: Mapping[str, Any]) -> tuple[Recommendation, str]:
    """Say whether to replace the other model, which is the one in service.

    Returns:
        The recommendation, and the metric that settles it; "" if none does.
    """
    if against["wash"] is None:
        return "label_more", ""
    change = {name: against["wash"]["difference"][WASH_PREFIX + name] for name in ERRORS}
    missed = change["missed"]
    worse = [name for name, each in change.items() if each["verdict"] == "worse"]
    better = [name for name, each in change.items() if each["verdict"] == "better"]
    if missed["value"] is not None and missed["value"] > 0:
        return ("keep", worse[0]) if worse else ("label_more", "missed")
    if any(each["low"] is None for each in change.values()):
        return "label_more", ""

    # Flagging every vehicle misses none, so the gain must be larger than the cost to clean ones.
    if "missed" in better and missed["value"] + change["held_up"]["value"] < 0:
        return "replace", "missed"
    if worse:
        return "keep", worse[0]
    if change["not_sent"]["value"] > 0:
        return "label_more", "not_sent"
    if missed["high"] > _MARGIN:
        return "label_more", ""
    grading = () if against["wash"]["left_out"] else ("overall_QWK", "gAP")
    better += [name for name in grading if against["difference"][name]["verdict"] == "better"]
    if better and change["not_sent"]["value"] + change["held_up"]["value"] <= 0:
        return "replace", better[0]
    if all(each["low"] >= -_MARGIN for each in change.values()):
        return "keep", ""
    return "label_more", ""


def _error_draws(
    labels: Mapping[str, str], verdicts: Mapping[str, str], bootstrap: Bootstrap
) -> Draws:
    draws = Draws({}, {})
    for name, (label, counted) in ERRORS.items():
        among = [vehicle for vehicle in labels if labels[vehicle] == label]
        failed = [vehicle for vehicle in among if verdicts[vehicle] in counted]
        draws |= bootstrap.share_draws(WASH_PREFIX + name, failed, among)
    return draws
