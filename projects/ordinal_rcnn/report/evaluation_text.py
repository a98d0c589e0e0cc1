"""An evaluation in tables and in plain sentences, for the terminal and for report.html."""

from collections.abc import Sequence

from ..evaluation.box_metrics import GRADE_METRICS
from ..evaluation.photo_metrics import PHOTO_PREFIX
from ..structures.wording import format_share
from . import wash_text
from .metric_text import (
    Scores,
    Table,
    format_cell,
    format_estimate,
    format_metric,
    metric_table,
    score_parts,
)

_BASELINE_NAMES = {
    "size_only": "grading by box size alone",
    "constant": "one constant grade",
    "constant_level": "one constant level",
}
_MISTAKE_PHRASES = {
    "wrong_grade": "giving a found region the wrong grade",
    "missed": "missing a region",
    "poor_box": "drawing a poor box",
    "wrong_class": "naming the wrong class",
    "duplicate": "finding one region twice",
    "background": "marking a place where nothing is labelled",
}


def evaluation_parts(scores: Scores) -> list[object]:
    """Return the tables of what `evaluate` returned."""
    parts = score_parts(scores)
    if scores["overall"]["photos"]:
        parts.append(photo_recall_table(scores))
    for column, rows in scores["overall_slices"].items():
        parts.append(metric_table(column, rows, ("photos", "dirty", "QWK", "dirty_QWK")))
    for key, lay_out in (
        ("true_box_grades", gt_box_grade_table),
        ("robustness", robustness_table),
        ("cost", format_cost),
        ("wash", wash_text.wash_table),
        ("against", against_table),
    ):
        if scores[key]:
            parts.append(lay_out(scores))
    if scores["against"] and scores["against"]["wash"]:
        parts.append(wash_text.wash_comparison_table(scores))
    return parts


def summarise(scores: Scores) -> list[str]:
    """Return the paragraphs that open a report: what it means for a depot, then the metrics.

    With another model, the last says which to use. Each claim of a difference rests on a paired
    interval.
    """
    paragraphs = (
        [wash_text.headline(scores), *wash_text.wash_sentences(scores)],
        _photo_sentences(scores),
        _box_sentences(scores),
        _against_sentences(scores),
        [wash_text.recommendation_sentence(scores)] if scores["against"] else [],
    )
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def baseline_name(key: str) -> str:
    """Return the words for a baseline of boxes or of photos."""
    column = key.removeprefix("constant_level_by_")
    return _BASELINE_NAMES.get(key, f"one level for each {column}")


def _middle_grade(scores: Scores) -> str:
    """Return the middle grade, or the highest below it that a vehicle reaches."""
    rows = scores["overall_vehicles"]["washed_from"]
    lower_half = list(rows)[: (len(rows) + 1) // 2]
    reached = [grade for grade in lower_half if rows[grade]["dirty"]]
    return reached[-1] if reached else lower_half[0]


def photo_recall_table(scores: Scores) -> Table:
    """Tabulate the recall of "at least this grade", and its false positive rate on clean photos."""
    rows = []
    for grade in scores["grades"]:
        names = f"{PHOTO_PREFIX}found_{grade}", f"{PHOTO_PREFIX}clean_called_{grade}"
        rows.append([grade, *(format_estimate(name, scores["intervals"][name]) for name in names)])
    return Table(["photos at least", "found", "clean ones called so"], rows)


def baseline_table(scores: Scores, baselines: Scores, names: Sequence[str]) -> Table:
    """Tabulate some metrics of the model and the baselines, and its lead over each."""
    rows = {"this model": scores["intervals"]}
    for key, baseline in baselines.items():
        rows[baseline_name(key)] = baseline["figures"]
    for key, baseline in baselines.items():
        rows[f"lead over {baseline_name(key)}"] = baseline["difference"]
    return metric_table("grader", rows, names)


def photo_baseline_table(scores: Scores) -> Table:
    """Return the `baseline_table` of the photo metrics."""
    headings = _photo_headings(scores)
    names = [PHOTO_PREFIX + name for name in headings]
    rows = baseline_table(scores, scores["overall_baselines"], names).rows
    return Table(["grader", *headings.values()], rows)


def photo_slice_table(scores: Scores, column: str) -> Table:
    """Tabulate the photo metrics by a manifest column."""
    headings = {"photos": "photos", "dirty": "dirty", **_photo_headings(scores)}
    rows = metric_table(column, scores["overall_slices"][column], list(headings)).rows
    return Table([column, *headings.values()], rows)


def against_table(scores: Scores) -> Table:
    """Tabulate this model beside the other."""
    against, keys = scores["against"], ("own_figures", "figures", "difference")
    rows = [
        [name, *(format_cell(name, against[key][name]) for key in keys)]
        for name, difference in against["difference"].items()
        if difference["value"] is not None
    ]
    return Table(["metric", "this model", "the other", "difference"], rows)


def gt_box_grade_table(scores: Scores) -> Table:
    """Tabulate how well the model grades the ground-truth boxes."""
    return metric_table("", {"true boxes": scores["true_box_grades"]}, ("boxes", *GRADE_METRICS))


def robustness_table(scores: Scores) -> Table:
    """Tabulate the main metrics on corrupted photos."""
    robustness = scores["robustness"]
    rows = {"none": robustness["clean"]}
    for corruption, results in robustness["corruptions"].items():
        rows |= {f"{corruption} {result['setting']:g}": result for result in results}
    names = [name for name, value in robustness["clean"].items() if value is not None]
    return metric_table(f"change, on {robustness['photos']} photos", rows, names)


def format_cost(scores: Scores) -> str:
    """Write the model's latency and, for a checkpoint, its parameters and FLOPs."""
    cost = scores["cost"]
    text = f"{cost['latency_ms']:.0f} ms a photo, from file to result."
    if cost["parameters"] is not None:
        text += f" {cost['parameters'] / 1e6:.1f} M parameters, {cost['flops'] / 1e9:.1f} GFLOPs."
    return text


def _photo_headings(scores: Scores) -> dict[str, str]:
    grade = _middle_grade(scores)
    return {
        "QWK": "QWK",
        "MAE": "MAE",
        "dirty_QWK": "QWK among dirty",
        "dirty_MAE": "MAE among dirty",
        f"found_{grade}": f"{grade} or worse found",
        f"clean_called_{grade}": "clean called so",
    }


def _photo_sentences(scores: Scores) -> list[str]:
    present = [any(row) for row in scores["overall"]["confusion"]]
    if sum(present) < 2:  # where the labels all agree, QWK says nothing
        return []
    kappa = format_estimate("QWK", scores["intervals"]["overall_QWK"])
    sentences = [
        f"Its grades of whole photos agree with the labels with a QWK of {kappa}.",
        _baseline_sentence(scores["overall_baselines"], "overall_QWK"),
    ]
    if sum(present[1:]) > 1:
        kappa = format_estimate("QWK", scores["intervals"]["overall_dirty_QWK"])
        sentences.append(f"Among the {scores['overall']['dirty']:,} dirty photos it is {kappa}.")
    return sentences


def _box_sentences(scores: Scores) -> list[str]:
    if scores["AP"] is None:
        false_positives = sum(scores["confusion"]["false_alarms"])
        if scores["whole_photo"] or not false_positives:
            return []
        return [f"The split has no true boxes; the model raises {false_positives} false alarms."]

    def finds(point: Scores) -> str:
        text = f"finds {format_share(point['recall'])} of the labelled regions"
        if point["precision"] is not None:
            text += f", and {format_share(point['precision'])} of what it reports is real"
        return text

    intervals, best = scores["intervals"], scores["sweep"]["recommended"]
    sentences = [f"At a score of {scores['score_threshold']:g} or more it {finds(scores)}."]
    if best and best["recall"] > 1.5 * scores["recall"]:
        sentences.append(f"At {best['threshold']:g}, which suits it better, it {finds(best)}.")
    if scores["gAP"] is None:
        sentences.append(f"No box has a grade. Its AP is {format_estimate('AP', intervals['AP'])}.")
    else:
        gap = format_estimate("gAP", intervals["gAP"])
        lead = format_estimate("gAP", intervals["gAP50_over_constant"], signed=True)
        sentences += [
            f"Its gAP, which scores finding and grading together out of 100, is {gap}.",
            _baseline_sentence(scores["baselines"], "gAP"),
            f"Its gAP50 is {scores['gAP50']:.1f}, against {scores['gAP50_constant']:.1f} with the "
            f"best constant grade: {lead}.",
        ]
    errors = scores["errors"]
    commonest, total = max(errors, key=errors.get), sum(errors.values())
    if total:
        phrase = _MISTAKE_PHRASES[commonest]
        sentences.append(f"It errs most by {phrase} ({errors[commonest]:,} of {total:,}).")
    return sentences


def _baseline_sentence(baselines: Scores, name: str) -> str:
    by_relation: dict[str, list[str]] = {}
    for key, baseline in baselines.items():
        difference = baseline["difference"][name]
        if difference["low"] is None:
            relation = "to be set beside"
        elif difference["verdict"] in ("better", "worse"):
            relation = f"clearly {difference['verdict']} than"
        else:
            relation = "not clearly different from"
        value = format_metric(name, baseline["figures"][name]["value"])
        by_relation.setdefault(relation, []).append(f"{baseline_name(key)} ({value})")
    clauses = (f"{relation} {' and '.join(names)}" for relation, names in by_relation.items())
    return f"That is {', and '.join(clauses)}."


def _against_sentences(scores: Scores) -> list[str]:
    if not scores["against"]:
        return []
    sentences = []
    for name, words in (("overall_QWK", "QWK on whole photos"), ("gAP", "gAP")):
        difference = scores["against"]["difference"][name]
        if difference["value"] is not None:
            amount = format_estimate(name, difference, signed=True)
            verdict = "" if difference["low"] is None else f": {difference['verdict']}"
            sentences.append(f"Against the other model, its {words} differs by {amount}{verdict}.")
    return sentences
