"""Scores as text for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from .gap import RARE_COUNT

AP_FIGURES = ("gAP", "gAP50", "AP", "AP50", "AP75", "APs", "APm", "APl", "AP_strict")
GRADE_FIGURES = ("MAE", "macro_MAE", "QWK", "accuracy", "far_error_share")
_SHARES = ("accuracy", "far_error_share", "recall", "precision", "coverage")


def format_share(share: float | None, decimals: int = 0) -> str:
    """Write a share in percent, with more decimals where it would round to 0% or to 100%."""
    if share is None:
        return "-"
    while 1e-9 < share < 1 - 1e-9 and round(100 * share, decimals) in (0, 100):
        decimals += 1
    return f"{share:.{decimals}%}"


def format_figure(name: str, value: float | None, signed: bool = False) -> str:
    """Write a figure in the unit that goes with its name; an undefined one is a dash."""
    if value is None:
        return "-"
    sign = "+" if signed else ""
    if name in _SHARES:
        return f"{value:+.1%}" if signed else format_share(value, 1)
    return f"{value:{sign}.1f}" if "AP" in name else f"{value:{sign}.3f}"


def format_estimate(name: str, estimate: Mapping[str, Any], signed: bool = False) -> str:
    """Write a figure with its interval, such as `61.2 (58.9 to 63.4)`."""
    value, low, high = (
        format_figure(name, estimate[key], signed) for key in ("value", "low", "high")
    )
    return value if estimate["low"] is None else f"{value} ({low} to {high})"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out a table with names on the left and figures on the right."""
    align = ["left"] + ["right"] * (len(header) - 1)
    rows = list(rows)
    return tabulate(rows, header, disable_numparse=True, colalign=align if rows else None)


def format_scores(scores: Mapping[str, Any]) -> str:
    """Lay out what `score` returned."""
    grades, confusion = scores["grades"], scores["confusion"]
    rows = [("all", scores)]
    if len(scores["per_class"]) > 1:
        rows += scores["per_class"].items()

    def figures(names: Sequence[str]) -> str:
        cells = ([label, *(format_figure(n, row[n]) for n in names)] for label, row in rows)
        return format_table(["class", *names], cells)

    parts = [f"{scores['split']}: {scores['photos']} photos of {scores['vehicles']} vehicles"]
    if not scores["whole_photo"]:
        parts.append(figures(AP_FIGURES))
    if scores["gAP_constant"] is not None:
        parts.append(
            f"The same boxes, all graded {grades[scores['constant_grade']]} (the best constant "
            f"grade), score gAP {scores['gAP_constant']:.1f}."
        )
    within = ", ".join(
        f"{k}: {format_figure('accuracy', share)}"
        for k, share in list(scores["accuracy_within"].items())[:3]
    )
    parts.append(
        f"Grades of {scores['matched']} matched boxes (IoU 0.5, score at least "
        f"{scores['score_threshold']:g}). Accuracy within {within}\n"
        + figures((*GRADE_FIGURES, "recall", "precision"))
    )
    cells = zip(grades, confusion["table"], confusion["missed"], strict=True)
    parts.append(
        format_table(
            ["true \\ predicted", *grades, "missed"],
            [
                *([grade, *row, missed] for grade, row, missed in cells),
                ["false alarm", *confusion["false_alarms"], ""],
            ],
        )
    )
    parts.append(_true_boxes(scores))
    return "\n\n".join([*parts, *scores["notes"]])


def _true_boxes(scores: Mapping[str, Any]) -> str:
    rows = [
        [name, *(f"{n}*" if 0 < n < RARE_COUNT else n for n in row["by_grade"]), row["ungraded"]]
        for name, row in scores["true_boxes"].items()
    ]
    table = format_table(["true boxes", *scores["grades"], "ungraded"], rows)
    rare = any(0 < n < RARE_COUNT for row in scores["true_boxes"].values() for n in row["by_grade"])
    return table + f"\n* Fewer than {RARE_COUNT} boxes, so this grade weighs less in gAP." * rare
