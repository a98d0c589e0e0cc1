"""Verdicts against the truth: who was missed, who was washed for nothing, and better thresholds."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from ..core.errors import first_few
from ..core.predictions import Predictions
from ..core.records import Split
from ..core.tables import fold
from ..decisions.policy import Policy
from ..decisions.rules import Rule
from ..decisions.verdicts import VERDICTS, Decision, Vehicle, decide
from .calibration import threshold_for_recall
from .pairing import pair_classes, pair_photos

Truth = Literal["dirty", "clean", "unknown"]
TRUTHS: tuple[Truth, ...] = get_args(Truth)

NO_VERDICT = "no verdict"
"""The outcome of a labelled vehicle none of whose photos was predicted."""


@dataclass(frozen=True)
class Labelled:
    """What the labels say of one vehicle."""

    truth: Truth
    rules: frozenset[int]
    """The indices of the rules that cover one of its true boxes."""


def label_vehicles(
    split: Split, predictions: Predictions, vehicles: Sequence[Vehicle], policy: Policy
) -> tuple[dict[str, Labelled], list[str]]:
    """Apply the rules to the true boxes; also return warnings.

    A vehicle is dirty if a rule covers a true box. Otherwise it is unknown if it has no labelled
    photo, an unlabelled one, or an ungraded box that could be covered; and clean if not.
    """
    class_ids = pair_classes(split, predictions)
    own_names = {class_ids.get(name): name for name in predictions.classes}
    classes = [own_names.get(index, name) for index, name in enumerate(split.classes)]
    owners = {photo.file_name: vehicle.name for vehicle in vehicles for photo in vehicle.photos}
    pairs = list(zip(split.samples, pair_photos(split, predictions), strict=True))
    names = {fold(vehicle.name): vehicle.name for vehicle in vehicles}
    names |= {fold(sample.group): owners[photo.file_name] for sample, photo in pairs if photo}

    paired = {photo.file_name for _, photo in pairs if photo}
    unlabelled = [file_name for file_name in owners if file_name not in paired]
    doubtful = {owners[file_name] for file_name in unlabelled}
    covered: dict[str, set[int]] = defaultdict(set)
    for sample, photo in pairs:
        name = owners[photo.file_name] if photo else names.get(fold(sample.group), sample.group)
        rules = covered[name]
        for index, rule in enumerate(policy.rules):
            if holds := rule.holds(sample, classes):
                rules.add(index)
            elif holds is None:
                doubtful.add(name)

    labels = {vehicle.name: Labelled("unknown", frozenset()) for vehicle in vehicles}
    for name, rules in covered.items():
        truth: Truth = "dirty" if rules else "unknown" if name in doubtful else "clean"
        labels[name] = Labelled(truth, frozenset(rules))
    listed = {
        f"Photos of {split.name} that the predictions lack": [
            sample.file_name for sample, photo in pairs if photo is None
        ],
        f"Predicted photos that {split.name} does not label": unlabelled,
    }
    notes = [f"{what} ({len(some)}): {first_few(some)}." for what, some in listed.items() if some]
    return labels, notes


def score_decisions(
    decisions: Sequence[Decision], labels: Mapping[str, Labelled]
) -> dict[str, Any]:
    """Count the verdicts by truth. A dirty vehicle is missed if it is `ok` or has no verdict."""
    verdicts = {decision.vehicle.name: decision.verdict for decision in decisions}
    table = {truth: dict.fromkeys((*VERDICTS, NO_VERDICT), 0) for truth in TRUTHS}
    for name, label in labels.items():
        table[label.truth][verdicts.get(name, NO_VERDICT)] += 1
    dirty, clean = (sum(table[truth].values()) for truth in ("dirty", "clean"))
    missed = table["dirty"]["ok"] + table["dirty"][NO_VERDICT]
    reviewed = sum(row["review"] for row in table.values())
    return {
        "vehicles": len(decisions),
        "dirty": dirty,
        "clean": clean,
        "missed": missed,
        "needless": table["clean"]["act"],
        "reviewed": reviewed,
        "recall": 1 - missed / dirty if dirty else None,
        "review_share": reviewed / len(decisions) if decisions else None,
        "table": table,
    }


def suggest_policy(
    vehicles: Sequence[Vehicle],
    labels: Mapping[str, Labelled],
    policy: Policy,
    target_recall: float,
    score_floor: float,
) -> Policy:
    """Return the policy with the `min_score`s that keep a share of dirty vehicles from `ok`.

    Each rule gets the highest score at which it holds that share of the vehicles that it makes
    dirty. The rules can miss different vehicles, so all are then capped by the one score at which
    together they hold the share. A target out of reach gives the scores that come closest.
    """
    best = {v.name: [_best_score(v, rule, policy) for rule in policy.rules] for v in vehicles}
    for decision in decide(vehicles, _with_scores(policy, [math.inf] * len(policy.rules))):
        if decision.verdict == "retake":  # held back at any score
            best[decision.vehicle.name] = [math.inf] * len(policy.rules)
    dirty = [name for name, label in labels.items() if label.truth == "dirty"]

    def threshold(names: Sequence[str], rules: Sequence[int]) -> float:
        scores = [max(best[name][index] for index in rules) for name in names if name in best]
        found = [score for score in scores if score >= 0]
        return threshold_for_recall(found, len(names), target_recall) if found else math.inf

    def tidy(score: float, rule: Rule) -> float:
        if math.isinf(score):
            return rule.min_score
        return max(score_floor, min(0.99, math.floor(round(score * 1000, 6)) / 1000))

    scores = [
        tidy(threshold([name for name in dirty if index in labels[name].rules], [index]), rule)
        for index, rule in enumerate(policy.rules)
    ]
    suggested = _with_scores(policy, scores)
    recall = score_decisions(decide(vehicles, suggested), labels)["recall"]
    if recall is None or recall >= target_recall - 1e-9:
        return suggested
    cap = threshold(dirty, range(len(scores)))
    return _with_scores(policy, [min(rule.min_score, tidy(cap, rule)) for rule in suggested.rules])


def _best_score(vehicle: Vehicle, rule: Rule, policy: Policy) -> float:
    """Return the highest `min_score` at which the rule gives `act` or `review`, or -1 for none."""
    scores = (m.review_at for photo in vehicle.photos for m in rule.matches(photo, policy.model))
    return max(scores, default=-1.0)


def _with_scores(policy: Policy, scores: Sequence[float]) -> Policy:
    pairs = zip(policy.rules, scores, strict=True)
    return replace(policy, rules=tuple(replace(rule, min_score=score) for rule, score in pairs))
