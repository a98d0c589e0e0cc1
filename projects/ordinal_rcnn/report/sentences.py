"""The plain sentences that open a report: how good, how sure, and where it fails most."""

from collections.abc import Mapping
from typing import Any

from ..evaluation.text import format_estimate, format_figure, format_share

BASELINE_NAMES = {"size_only": "grading by box size alone", "constant": "one constant grade"}
_ERROR_PHRASES = {
    "wrong_grade": "giving a found region the wrong grade",
    "missed": "missing a region",
    "poor_box": "drawing a poor box",
    "wrong_class": "naming the wrong class",
    "duplicate": "finding one region twice",
    "background": "marking a place where nothing is labelled",
}
_LEAST_BOXES = 20
"""A slice with fewer boxes is never named as the weakest."""

Scores = Mapping[str, Any]


def headline_figure(scores: Scores) -> str:
    """Return the name of the figure that models are ranked by."""
    return "MAE" if scores["whole_photo"] else "gAP" if scores["gAP"] is not None else "AP"


def summarise(scores: Scores) -> list[str]:
    """Return a few short paragraphs. Each claim of a difference rests on a paired interval."""
    paragraphs = [
        _how_good(scores),
        _how_sure(scores) + _beside_baselines(scores),
        _where_it_fails(scores),
        _against(scores),
    ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def _how_good(scores: Scores) -> list[str]:
    if scores["recall"] is None:
        alarms = sum(scores["confusion"]["false_alarms"])
        return [f"The split has no true boxes, and the model raises {alarms} false alarms."]
    sentences = []
    if not scores["whole_photo"] or scores["recall"] < 1:
        right = (
            ""
            if scores["precision"] is None
            else f", and {format_share(scores['precision'])} of what it reports is real"
        )
        sentences.append(
            f"At a score of {scores['score_threshold']:g} or more the model finds "
            f"{format_share(scores['recall'])} of the labelled regions{right}."
        )
    if scores["accuracy"] is not None:
        things = "labelled photos" if scores["whole_photo"] else "graded regions that it finds"
        far = f", and is two or more grades off for {format_share(scores['far_error_share'], 1)}"
        sentences.append(
            f"Of the {scores['matched']:,} {things}, the model gives the exact grade to "
            f"{format_share(scores['accuracy'])}{far if len(scores['grades']) > 2 else ''}."
        )
    best = scores["sweep"]["recommended"]
    if best and not scores["whole_photo"] and best["recall"] > 1.5 * scores["recall"]:
        sentences.append(
            f"A threshold of {best['threshold']:g} suits it better: it then finds "
            f"{format_share(best['recall'])}, and {format_share(best['precision'])} of what it "
            "reports is real."
        )
    return sentences


def _how_sure(scores: Scores) -> list[str]:
    name = headline_figure(scores)
    value, low, high = (scores["intervals"][name][key] for key in ("value", "low", "high"))
    if value is None:
        return []
    label = {
        "gAP": "Its gAP, which scores finding and grading together out of 100,",
        "AP": "No box has a grade. Its AP",
        "MAE": "Its mean error in grades (MAE)",
    }[name]
    sentence = f"{label} is {format_figure(name, value)}"
    if low is not None:
        sentence += (
            f", with a 95% interval of {format_figure(name, low)} to {format_figure(name, high)} "
            f"from {scores['vehicles']:,} vehicles"
        )
    return [sentence + "."]


def _beside_baselines(scores: Scores) -> list[str]:
    name = headline_figure(scores)
    if name == "AP" or scores[name] is None:
        return []
    clauses: dict[str, list[str]] = {}
    for key, baseline in scores["baselines"].items():
        value = format_figure(name, baseline["figures"][name]["value"])
        relation = _relation(baseline["difference"][name])
        clauses.setdefault(relation, []).append(f"{BASELINE_NAMES[key]} ({value})")
    parts = (f"{relation} {' and '.join(names)}" for relation, names in clauses.items())
    return [f"That is {', and '.join(parts)}."]


def _relation(difference: Scores) -> str:
    if difference["low"] is None:
        return "to be set beside"
    relations = {"better": "clearly better than", "worse": "clearly worse than"}
    return relations.get(difference["verdict"], "not clearly different from")


def _where_it_fails(scores: Scores) -> list[str]:
    errors = scores["errors"]
    kind, total = max(errors, key=errors.get), sum(errors.values())
    if not total:
        return ["It makes no mistake on this split."]
    sentences = [
        f"Its commonest mistake is {_ERROR_PHRASES[kind]} ({errors[kind]:,} of {total:,})."
    ]
    slices = dict(scores["slices"])
    groups = [*slices.pop("columns").items(), *slices.items()]
    rows = [
        (f"{key} {value}", row)
        for key, values in groups
        for value, row in values.items()
        if len(values) > 1
    ]
    found = [(label, row) for label, row in rows if row["boxes"] >= _LEAST_BOXES]
    label, row = min(found, key=lambda item: item[1]["recall"], default=("", None))
    if row and row["recall"] < scores["recall"] - 0.02:
        sentences.append(
            f"It finds least for {label}: {format_share(row['recall'])} of {row['boxes']:,} boxes."
        )
    graded = [(label, row) for label, row in rows if row["matched"] >= _LEAST_BOXES]
    label, row = max(graded, key=lambda item: item[1]["MAE"], default=("", None))
    if row and row["MAE"] > max(1.1 * scores["MAE"], scores["MAE"] + 0.02):
        sentences.append(
            f"It grades worst for {label}: {row['MAE']:.2f} grades off on average over "
            f"{row['matched']:,} boxes, against {scores['MAE']:.2f} overall."
        )
    return sentences


def _against(scores: Scores) -> list[str]:
    name = headline_figure(scores)
    if scores["against"] is None or scores["against"]["difference"][name]["value"] is None:
        return []
    difference = scores["against"]["difference"][name]
    verdict = "" if difference["low"] is None else f": {difference['verdict']}"
    return [
        f"Against the other model, its {name} differs by "
        f"{format_estimate(name, difference, signed=True)}{verdict}."
    ]
