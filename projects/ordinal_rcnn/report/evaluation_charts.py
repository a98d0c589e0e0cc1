"""The charts of an evaluation report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from ..evaluation.gap import RECALLS, graded_curves
from ..evaluation.matching import Matches
from .charts import COLORS, MUTED, chart, shorten

MAX_CURVES = 12
_UNIT = (-0.01, 1.02)


def precision_charts(matches: Matches, tolerance: float) -> list[Markup]:
    """Plot precision at IoU 0.5 against recall and graded recall, for the commonest classes."""
    counts = matches.split.counts().sum(1)
    ids = sorted(index for index in np.argsort(-counts)[:MAX_CURVES] if counts[index])
    ones = np.ones((1, len(matches.photos)))

    def plot(index: int) -> Markup:
        name = matches.split.classes[index]
        plain = matches.by_class.precision[0, :, index, 0]
        graded = next(graded_curves(matches, index, [matches.found.grade], ones, tolerance))[0, 0]

        def draw(axes: Axes) -> None:
            axes.step(RECALLS, plain, label=f"AP50 {100 * plain.mean():.1f}")
            if not np.isnan(graded).any():
                axes.step(RECALLS, graded, "--", label=f"gAP50 {100 * graded.mean():.1f}")
            axes.set(xlim=_UNIT, ylim=_UNIT, xlabel="recall", ylabel="precision")
            axes.set_title(shorten(name, 28))
            axes.legend()

        return chart(draw, f"Precision against recall for {name}", (3.2, 2.6))

    return [plot(index) for index in ids]


def sweep_chart(sweep: Mapping[str, Any], threshold: float) -> Markup:
    """Plot precision, recall and F1 against the score threshold."""

    def draw(axes: Axes) -> None:
        thresholds = _column(sweep["points"], "threshold")
        for name, style in (("precision", "-"), ("recall", "--"), ("F1", "-.")):
            axes.plot(thresholds, _column(sweep["points"], name), style, label=name)
        axes.axvline(threshold, color=MUTED, linestyle=":", label="this report")
        if best := sweep["recommended"]:
            axes.plot(best["threshold"], best["F1"], "o", color="black", label="recommended")
        axes.set(xlim=(0, 1), ylim=_UNIT, xlabel="score threshold")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    return chart(draw, "Precision, recall and F1 by score threshold", (5.4, 3.2))


def reliability_chart(bins: Sequence[Mapping[str, float]]) -> Markup:
    """Plot how often the likeliest grade is right against its probability."""

    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], ":", color=MUTED)
        axes.plot(_column(bins, "confidence"), _column(bins, "accuracy"), "o-", clip_on=False)
        for row in bins:
            place = (row["confidence"], row["accuracy"])
            axes.annotate(
                f"{row['count']:,}", place, (-4, 6), textcoords="offset points", ha="right", size=8
            )
        axes.set(xlim=_UNIT, ylim=(-0.01, 1.1), ylabel="share that is right")
        axes.set_xlabel("probability of the likeliest grade")

    return chart(draw, "Reliability diagram, with the number of boxes in each bin", (4, 3.4))


def robustness_chart(robustness: Mapping[str, Any], name: str) -> Markup:
    """Plot one figure against the strength of each corruption."""

    def draw(axes: Axes) -> None:
        lines = zip(robustness["corruptions"].items(), "os^Dv", COLORS, strict=False)
        for (label, rows), marker, color in lines:
            values = _column([robustness["clean"], *rows], name)
            axes.plot(values, marker=marker, color=color, label=label, clip_on=False)
        axes.set_xticks(range(4), ["none", "mild", "medium", "severe"])
        axes.set(ylabel=name, ylim=(0, None))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    return chart(draw, f"{name} as photos get worse", (4.8, 3.2))


def _column(rows: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    return np.array([row[name] for row in rows], float)
