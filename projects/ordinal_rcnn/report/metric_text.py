"""Metrics as text, and tables of them for a terminal or a page."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..evaluation.bootstrap import is_share
from ..evaluation.box_metrics import AP_METRICS, GRADE_METRICS, RARE_COUNT
from ..evaluation.photo_metrics import PHOTO_PREFIX
from ..structures.display import Table
from ..structures.wording import counted, format_share

PHOTO_METRICS = ("QWK", "MAE", "dirty_QWK", "dirty_MAE")
_COUNTS = ("photos", "vehicles", "boxes", "matched", "dirty")

Scores = Mapping[str, Any]


def format_metric(name: str, value: float | None, signed: bool = False) -> str:
    """Write a metric in the unit that goes with its name; an undefined one is a dash."""
    if value is None:
        return "-"
    sign, name = "+" if signed else "", name.removeprefix(PHOTO_PREFIX)
    if name in _COUNTS:
        return f"{value:,}"
    if is_share(name):
        return ("-" if value < 0 else sign) + format_share(abs(value), 1)
    return f"{value:{sign}.1f}" if "AP" in name else f"{value:{sign}.3f}"


def format_estimate(name: str, estimate: Scores, signed: bool = False) -> str:
    """Write a metric with its interval, such as `61.2 (58.9 to 63.4)`."""
    value, low, high = (
        format_metric(name, estimate[key], signed) for key in ("value", "low", "high")
    )
    return value if estimate["low"] is None else f"{value} ({low} to {high})"


def format_cell(name: str, metric: Scores | float | None) -> str:
    """Write a plain value, an estimate, or a paired difference with its verdict."""
    if not isinstance(metric, Mapping):
        return format_metric(name, metric)
    if "verdict" not in metric:
        return format_estimate(name, metric)
    difference = format_estimate(name, metric, signed=True)
    return difference if metric["low"] is None else f"{difference} {metric['verdict']}"


def metric_table(
    heading: str, rows: Mapping[str, Scores], names: Sequence[str] | None = None
) -> Table:
    """Tabulate the metrics `names` of each named row; by default, all that the first row has."""
    if names is None:
        names = list(next(iter(rows.values())))
    cells = [
        [title, *(format_cell(name, row.get(name)) for name in names)]
        for title, row in rows.items()
    ]
    return Table([heading, *names], cells)


def class_table(scores: Scores, names: Sequence[str]) -> Table:
    """Tabulate some metrics of all classes together, and of each if there are several."""
    rows = {"all classes": scores}
    if len(scores["per_class"]) > 1:
        rows |= scores["per_class"]
    if scores["masks"] and "AP" in names:
        rows["all, by their masks"] = scores["masks"]
    return metric_table("class", rows, names)


def confusion_table(names: Sequence[str], confusion: Sequence[Sequence[int]]) -> Table:
    """Tabulate a confusion matrix, with the ground truth in rows."""
    rows = [[name, *row] for name, row in zip(names, confusion, strict=True)]
    return Table(["true \\ predicted", *names], rows)


def box_confusion_table(scores: Scores) -> Table:
    """Tabulate the confusion of the boxes' grades, with the false negatives and positives."""
    confusion = scores["confusion"]
    header, rows = confusion_table(scores["grades"], confusion["table"])
    rows = [[*row, missed] for row, missed in zip(rows, confusion["missed"], strict=True)]
    return Table([*header, "missed"], [*rows, ["false alarm", *confusion["false_alarms"], ""]])


def gt_box_table(scores: Scores) -> Table:
    """Count the ground-truth boxes. A star marks a grade so rare that it weighs less in gAP."""
    rows = [
        [name, *(f"{n}*" if 0 < n < RARE_COUNT else n for n in row["by_grade"]), row["ungraded"]]
        for name, row in scores["true_boxes"].items()
    ]
    return Table(["true boxes", *scores["grades"], "ungraded"], rows)


def split_title(scores: Scores) -> str:
    """Name a split, with its numbers of photos and vehicles."""
    photos, vehicles = counted(scores["photos"], "photo"), counted(scores["vehicles"], "vehicle")
    return f"{scores['split']}: {photos} of {vehicles}"


def format_scores(scores: Scores) -> str:
    """Lay out what `score` returned, for a terminal."""
    return "\n\n".join(map(str, score_parts(scores)))


def score_parts(scores: Scores) -> list[object]:
    """Return the tables and sentences of what `score` returned."""
    overall, has_boxes = scores["overall"], scores["AP"] is not None
    parts: list[object] = [split_title(scores)]
    if overall["photos"]:
        parts.append(
            metric_table("", {"whole photos": overall}, ("photos", "dirty", *PHOTO_METRICS))
        )
        parts.append(confusion_table(overall["levels"], overall["confusion"]))
    if has_boxes:
        photos = counted(scores["boxed_photos"], "photo")
        parts += [f"Boxes, in {photos}:", class_table(scores, AP_METRICS)]
    if scores["gAP_constant"] is not None:
        parts.append(
            f"The same boxes, all graded {scores['grades'][scores['constant_grade']]} (the best "
            f"constant grade), score gAP {scores['gAP_constant']:.1f}. The best constant gAP50 is "
            f"{scores['gAP50_constant']:.1f}."
        )
    if has_boxes or (scores["matched"] and len(scores["per_class"]) > 1):
        grades = class_table(scores, ("matched", *GRADE_METRICS, "recall", "precision"))
        parts += [f"At a score of {scores['score_threshold']:g} or more:", grades]
        parts.append(box_confusion_table(scores))
    if has_boxes:
        parts.append(counts := gt_box_table(scores))
        if "*" in str(counts):
            parts.append(f"* Under {RARE_COUNT} boxes: it weighs less in gAP.")
    return [*parts, *scores["notes"]]
