"""Checks a policy against a labelled split: which vehicles are dirty, and their verdicts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from ..evaluation.pairing import pair_classes, pair_photos
from ..evaluation.wash import NO_VERDICT, Outcomes
from ..structures.annotations import Region, Sample, Split
from ..structures.grades import CLEAN, UNGRADED
from ..structures.masks import covered_share
from ..structures.predictions import Predictions
from ..structures.vehicles import name_key
from ..structures.wording import warnings_of
from .check_text import recommend
from .policy import Policy, load_policy
from .rules import CoverageRule, OverallRule, RegionRule, Rule, area_share
from .runs import decide_vehicle
from .thresholds import estimate_costs, score_vehicles, thresholds_for_recall
from .vehicles import Vehicle, group_vehicles
from .verdicts import VERDICTS

Status = Literal["dirty", "clean", "unknown"]


class VehicleLabel(NamedTuple):
    """A vehicle's ground truth under a policy."""

    status: Status
    rules: frozenset[int] = frozenset()
    """The indices of the rules that make it dirty."""


def label_vehicles(
    vehicles: Sequence[Vehicle], policy: Policy, split: Split, predictions: Predictions
) -> tuple[dict[str, VehicleLabel], list[str]]:
    """Apply the rules to the annotations. Return each vehicle's label, and warnings.

    A vehicle is dirty if a rule covers the annotations of one of its latest photos. Otherwise it
    is unknown if one of them is not annotated fully enough to tell, and else it is clean.
    """
    photos, class_ids = pair_photos(split, predictions), pair_classes(split, predictions)
    model_names = {class_ids.get(name): name for name in predictions.classes}
    classes = [model_names.get(index, name) for index, name in enumerate(split.classes)]

    # Photos of earlier rentals belong to no verdict, and are left out.
    owners = {photo.file_name: vehicle.name for vehicle in vehicles for photo in vehicle.photos}
    pairs = [
        (sample, owners[photo.file_name] if photo else None)
        for sample, photo in zip(split.samples, photos, strict=True)
        if photo is None or photo.file_name in owners
    ]
    # A photo that was not predicted counts for the vehicle of its group's other photos.
    by_group = {name_key(vehicle.name): vehicle.name for vehicle in vehicles}
    by_group |= {name_key(sample.group): owner for sample, owner in pairs if owner}

    paired = {photo.file_name for photo in photos if photo}
    unlabelled = [file_name for file_name in owners if file_name not in paired]
    undecided = {owners[file_name] for file_name in unlabelled}
    covering_rules: dict[str, set[int]] = defaultdict(set)
    for sample, owner in pairs:
        name = owner or by_group.get(name_key(sample.group), sample.group)
        answers = [covers_sample(rule, sample, classes, policy.header) for rule in policy.rules]
        covering_rules[name].update(index for index, answer in enumerate(answers) if answer)
        if None in answers:
            undecided.add(name)

    labels = {vehicle.name: VehicleLabel("unknown") for vehicle in vehicles}
    for name, rules in covering_rules.items():
        if rules:
            labels[name] = VehicleLabel("dirty", frozenset(rules))
        else:
            labels[name] = VehicleLabel("unknown" if name in undecided else "clean")

    listed = {
        f"Photos of {split.name} that the predictions lack": [
            sample.file_name for sample, owner in pairs if not owner
        ],
        f"Predicted photos that {split.name} does not label": unlabelled,
    }
    region_rules = [rule for rule in policy.rules if isinstance(rule, RegionRule)]
    if any(rule.class_name or rule.min_area for rule in region_rules):
        listed["Photos with a grade and no boxes are taken to meet a rule's class and min_area"] = [
            sample.file_name for sample, _ in pairs if not (sample.boxed or sample.class_grades)
        ]
    return labels, warnings_of(listed)


def covers_sample(
    rule: Rule, sample: Sample, classes: Sequence[str], header: Predictions
) -> bool | None:
    """Tell whether a rule covers a photo's annotations, or return None if they leave that open.

    Args:
        classes: the split's classes, spelled as the model spells them.
    """
    if isinstance(rule, OverallRule):
        if sample.level != UNGRADED:
            return sample.level > rule.grade
        rule = RegionRule(rule.grade, rule.min_score)

    # Only a dataset with no boxes has classes on whole photos. They count if the model knows any.
    photo_labels = sample.class_grades if set(classes) & set(header.classes) else ()
    whole_photo = (0, 0, sample.width, sample.height)
    regions = [*sample.regions, *(Region(whole_photo, *label) for label in photo_labels)]
    lists_all_dirt = sample.boxed or bool(photo_labels)

    certain, possible = [], []
    for region in regions:
        name, area = classes[region.class_id], area_share(sample, region)
        lowest = highest = region.grade
        if region.grade == UNGRADED and name not in header.ungraded_classes:
            lowest, highest = 0, max(rule.grade, 0)  # its annotator left the grade out
        if rule.covers(name, lowest, area):
            certain.append(region)
        if rule.covers(name, highest, area):
            possible.append(region)

    level_is_too_low = CLEAN <= sample.level <= max(rule.grade, CLEAN)
    if (level_is_too_low and not certain) or (lists_all_dirt and not possible):
        return False
    if isinstance(rule, CoverageRule):
        return _covers_enough(rule, sample, certain, possible, header) if sample.boxed else None
    # A photo's grade gives no class and no area, so it is taken to meet those of the rule.
    if certain or (not lists_all_dirt and sample.level > rule.grade >= 0):
        return True
    return None


def _covers_enough(
    rule: CoverageRule,
    sample: Sample,
    certain: Sequence[Region],
    possible: Sequence[Region],
    header: Predictions,
) -> bool | None:
    uses_outline = header.model is not None and header.model.outlines_subject
    size, subject = (sample.width, sample.height), sample.subject if uses_outline else None
    if covered_share(certain, size, subject) >= rule.min_coverage:
        return True
    if uses_outline and not subject:  # a share of the vehicle cannot be measured
        return None
    return None if covered_share(possible, size, subject) >= rule.min_coverage else False


def default_outcomes(split: Split, predictions: Predictions) -> Outcomes:
    """Apply the default policy to a split's photos, with the vehicles that the split names."""
    pairs = list(zip(split.samples, pair_photos(split, predictions), strict=True))
    photos = [photo.model_copy(update={"group": sample.group}) for sample, photo in pairs if photo]
    run = predictions.model_copy(update={"images": photos, "passed_over": []})
    policy = load_policy(None, run)
    vehicles, _ = group_vehicles(run)
    labels, _ = label_vehicles(vehicles, policy, split, run)
    verdicts = {vehicle.name: decide_vehicle(vehicle, policy).verdict for vehicle in vehicles}
    return Outcomes(
        {name: label.status for name, label in labels.items()},
        {name: verdicts.get(name, NO_VERDICT) for name in labels},
        {sample.group for sample, photo in pairs if photo is None},
        {"policy": policy.summary, **count_verdicts(vehicles, policy, labels)},
    )


def check_policy(
    vehicles: Sequence[Vehicle], policy: Policy, labels: Mapping[str, VehicleLabel], recall: float
) -> dict[str, Any]:
    """Return the metrics of `decision_scores.json`.

    Args:
        recall: the share of dirty vehicles that the suggested thresholds keep from `ok`.
    """
    gt_rules = {name: label.rules for name, label in labels.items() if label.status != "unknown"}
    scores = score_vehicles(vehicles, policy, gt_rules)
    suggested = policy.with_scores(thresholds_for_recall(scores, policy, recall))
    check = count_verdicts(vehicles, policy, labels)
    check["suggested"] = {"target_recall": recall, **count_verdicts(vehicles, suggested, labels)}
    if policy.costs:
        check["costs"] = estimate_costs(scores, policy, policy.costs)
    check["recommendation"] = recommend(check, policy)
    return check


def count_verdicts(
    vehicles: Sequence[Vehicle], policy: Policy, labels: Mapping[str, VehicleLabel]
) -> dict[str, Any]:
    """Count the verdicts by label. A dirty vehicle is missed if it is `ok` or has no verdict."""
    verdicts = {vehicle.name: decide_vehicle(vehicle, policy).verdict for vehicle in vehicles}
    table = {status: dict.fromkeys((*VERDICTS, NO_VERDICT), 0) for status in get_args(Status)}
    for name, label in labels.items():
        table[label.status][verdicts.get(name, NO_VERDICT)] += 1
    dirty = sum(table["dirty"].values())
    missed = table["dirty"]["ok"] + table["dirty"][NO_VERDICT]
    reviewed = sum(row["review"] for row in table.values())
    return {
        "min_scores": [rule.min_score for rule in policy.rules],
        "vehicles": len(vehicles),
        "dirty": dirty,
        "clean": sum(table["clean"].values()),
        "missed": missed,
        "needless": table["clean"]["act"],
        "reviewed": reviewed,
        "recall": 1 - missed / dirty if dirty else None,
        "review_share": reviewed / len(vehicles) if vehicles else None,
        "table": table,
    }
