"""Verdicts against labels: who was missed, who was washed for nothing, and better thresholds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ..structures.photo_prediction import PhotoPrediction
from ..structures.records import Split
from ..structures.tables import fold
from ..structures.wording import warnings_of
from .costs import price_policy
from .policy import Policy
from .rules import RegionRule
from .thresholds import Cases, for_recall
from .vehicles import Vehicle
from .verdicts import VERDICTS, decide_vehicle

Truth = Literal["dirty", "clean", "unknown"]
TRUTHS: tuple[Truth, ...] = get_args(Truth)

NO_VERDICT = "no verdict"
"""The outcome of a labelled vehicle none of whose photos was predicted."""


@dataclass(frozen=True)
class Labelled:
    """What the labels say of one vehicle."""

    truth: Truth
    rules: frozenset[int] = frozenset()
    """The indices of the rules that cover its labels."""


def label_vehicles(
    vehicles: Sequence[Vehicle],
    policy: Policy,
    split: Split,
    photos: Sequence[PhotoPrediction | None],
    class_ids: Mapping[str, int],
) -> tuple[dict[str, Labelled], list[str]]:
    """Apply the rules to the labels; also return warnings.

    A vehicle is dirty if a rule covers the labels of one of its latest photos. Otherwise it is
    unknown if one of them has no label, or one that leaves it open; and clean if not.

    Args:
        photos: the prediction for each of the split's samples, if there is one.
        class_ids: the split's index of each of the model's classes that it has.
    """
    own_names = {class_ids.get(name): name for name in policy.model.classes}
    classes = [own_names.get(index, name) for index, name in enumerate(split.classes)]
    owners = {photo.file_name: vehicle.name for vehicle in vehicles for photo in vehicle.photos}
    pairs = [
        (sample, photo and owners[photo.file_name])
        for sample, photo in zip(split.samples, photos, strict=True)
        if photo is None or photo.file_name in owners
    ]
    names = {fold(vehicle.name): vehicle.name for vehicle in vehicles}
    names |= {fold(sample.group): owner for sample, owner in pairs if owner}

    paired = {photo.file_name for photo in photos if photo}
    unlabelled = [file_name for file_name in owners if file_name not in paired]
    doubtful = {owners[file_name] for file_name in unlabelled}
    covered: dict[str, set[int]] = defaultdict(set)
    for sample, owner in pairs:
        name = owner or names.get(fold(sample.group), sample.group)
        answers = [rule.holds(sample, classes, policy.model) for rule in policy.rules]
        covered[name].update(index for index, answer in enumerate(answers) if answer)
        if None in answers:
            doubtful.add(name)

    labels = {vehicle.name: Labelled("unknown") for vehicle in vehicles}
    for name, rules in covered.items():
        truth: Truth = "dirty" if rules else "unknown" if name in doubtful else "clean"
        labels[name] = Labelled(truth, frozenset(rules))
    narrow = any(isinstance(r, RegionRule) and (r.class_name or r.min_area) for r in policy.rules)
    notes = {
        f"Photos of {split.name} that the predictions lack": [
            sample.file_name for sample, owner in pairs if not owner
        ],
        f"Predicted photos that {split.name} does not label": unlabelled,
        "Photos with a grade and no boxes are taken to meet a rule's class and min_area": [
            each.file_name for each, _ in pairs if narrow and not (each.boxed or each.class_grades)
        ],
    }
    return labels, warnings_of(notes)


def check_policy(
    vehicles: Sequence[Vehicle], policy: Policy, labels: Mapping[str, Labelled], recall: float
) -> dict[str, Any]:
    """Return the figures of `decision_scores.json`.

    Args:
        recall: the share of dirty vehicles that the suggested thresholds keep from `ok`.
    """
    known = {name: label.rules for name, label in labels.items() if label.truth != "unknown"}
    cases = Cases.of(vehicles, policy, known)
    suggested = policy.with_scores(for_recall(cases, policy, recall))
    check = outcome(vehicles, policy, labels)
    check["suggested"] = {"target_recall": recall, **outcome(vehicles, suggested, labels)}
    if policy.costs:
        check["costs"] = price_policy(cases, policy, policy.costs)
    return check


def outcome(
    vehicles: Sequence[Vehicle], policy: Policy, labels: Mapping[str, Labelled]
) -> dict[str, Any]:
    """Count the verdicts by truth. A dirty vehicle is missed if it is `ok` or has no verdict."""
    verdicts = {vehicle.name: decide_vehicle(vehicle, policy).verdict for vehicle in vehicles}
    table = {truth: dict.fromkeys((*VERDICTS, NO_VERDICT), 0) for truth in TRUTHS}
    for name, label in labels.items():
        table[label.truth][verdicts.get(name, NO_VERDICT)] += 1
    dirty, clean = (sum(table[truth].values()) for truth in ("dirty", "clean"))
    missed = table["dirty"]["ok"] + table["dirty"][NO_VERDICT]
    reviewed = sum(row["review"] for row in table.values())
    return {
        "min_scores": [rule.min_score for rule in policy.rules],
        "vehicles": len(vehicles),
        "dirty": dirty,
        "clean": clean,
        "missed": missed,
        "needless": table["clean"]["act"],
        "reviewed": reviewed,
        "recall": 1 - missed / dirty if dirty else None,
        "review_share": reviewed / len(vehicles) if vehicles else None,
        "table": table,
    }
