"""Figures as text, and tables of them for a terminal or a page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from ..evaluation.gap import RARE_COUNT
from ..evaluation.overall import PREFIX
from ..evaluation.scores import AP_METRICS, GRADE_METRICS
from ..structures.wording import counted, format_share

PHOTO_METRICS = ("QWK", "MAE", "dirty_QWK", "dirty_MAE")
_SHARES = ("accuracy", "far_error_share", "recall", "precision", "coverage")
_COUNTS = ("photos", "vehicles", "boxes", "matched", "dirty")

Scores = Mapping[str, Any]


class Table(NamedTuple):
    """Names on the left and figures on the right. As text, it is laid out for a terminal."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __str__(self) -> str:
        align = ["left"] + ["right"] * (len(self.header) - 1) if self.rows else None
        return tabulate(self.rows, self.header, disable_numparse=True, colalign=align)


def format_metric(name: str, value: float | None, signed: bool = False) -> str:
    """Write a figure in the unit that goes with its name; an undefined one is a dash."""
    if value is None:
        return "-"
    sign, name = "+" if signed else "", name.removeprefix(PREFIX)
    if name in _COUNTS:
        return f"{value:,}"
    if name in _SHARES or name.startswith(("found_", "clean_called_")):
        return ("-" if value < 0 else sign) + format_share(abs(value), 1)
    return f"{value:{sign}.1f}" if "AP" in name else f"{value:{sign}.3f}"


def format_estimate(name: str, estimate: Scores, signed: bool = False) -> str:
    """Write a figure with its interval, such as `61.2 (58.9 to 63.4)`."""
    value, low, high = (
        format_metric(name, estimate[key], signed) for key in ("value", "low", "high")
    )
    return value if estimate["low"] is None else f"{value} ({low} to {high})"


def metric_table(heading: str, rows: Mapping[str, Scores], names: Sequence[str]) -> Table:
    """Tabulate named sets of figures, which may be plain, estimates or differences."""

    def cell(name: str, figure: Any) -> str:
        if not isinstance(figure, Mapping):
            return format_metric(name, figure)
        verdict = f" {figure['verdict']}" if "verdict" in figure else ""
        return format_estimate(name, figure, bool(verdict)) + verdict * (figure["low"] is not None)

    cells = [[title, *(cell(name, row.get(name)) for name in names)] for title, row in rows.items()]
    return Table([heading, *names], cells)


def class_table(scores: Scores, names: Sequence[str]) -> Table:
    """Tabulate some figures of all classes together, and of each if there are several."""
    each = scores["per_class"] if len(scores["per_class"]) > 1 else {}
    masks = scores.get("masks") if "AP" in names else None
    outlined = {"all, by their masks": masks} if masks else {}
    return metric_table("class", {"all classes": scores, **each, **outlined}, names)


def confusion_cells(levels: Sequence[str], table: Sequence[Sequence[int]]) -> Table:
    """Tabulate a confusion, with the truth in rows."""
    rows = [[name, *row] for name, row in zip(levels, table, strict=True)]
    return Table(["true \\ predicted", *levels], rows)


def box_confusion(scores: Scores) -> Table:
    """Tabulate the confusion of the boxes' grades, with the misses and the false alarms."""
    confusion = scores["confusion"]
    header, rows = confusion_cells(scores["grades"], confusion["table"])
    rows = [[*row, missed] for row, missed in zip(rows, confusion["missed"], strict=True)]
    return Table([*header, "missed"], [*rows, ["false alarm", *confusion["false_alarms"], ""]])


def true_box_table(scores: Scores) -> Table:
    """Tabulate the labels. A star marks a grade so rare that it weighs less in gAP."""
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
    """Lay out what `score` returned."""
    parts: list[object] = [split_title(scores)]
    if (overall := scores["overall"])["photos"]:
        parts += [
            metric_table("", {"whole photos": overall}, ("photos", "dirty", *PHOTO_METRICS)),
            confusion_cells(overall["levels"], overall["confusion"]),
        ]
    if scores["AP"] is not None:
        photos = counted(scores["boxed_photos"], "photo")
        parts += [f"Boxes, in {photos}:\n{class_table(scores, AP_METRICS)}"]
    if scores["gAP_constant"] is not None:
        parts.append(
            f"The same boxes, all graded {scores['grades'][scores['constant_grade']]} (the best "
            f"constant grade), score gAP {scores['gAP_constant']:.1f}. The best constant gAP50 is "
            f"{scores['gAP50_constant']:.1f}."
        )
    if scores["AP"] is not None or (scores["matched"] and len(scores["per_class"]) > 1):
        grades = class_table(scores, ("matched", *GRADE_METRICS, "recall", "precision"))
        parts += [f"At a score of {scores['score_threshold']:g} or more:\n{grades}"]
        parts += [box_confusion(scores)]
    if scores["AP"] is not None:
        table = str(true_box_table(scores))
        parts += [table + f"\n* Under {RARE_COUNT} boxes: it weighs less in gAP." * ("*" in table)]
    return "\n\n".join(map(str, [*parts, *scores["notes"]]))
