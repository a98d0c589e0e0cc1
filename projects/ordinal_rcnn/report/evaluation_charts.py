"""The charts of an evaluation report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from ..evaluation.gap import RECALLS
from .charts import MUTED, chart, shorten

_UNIT = (-0.01, 1.02)


def precision_chart(name: str, curves: Mapping[str, np.ndarray]) -> Markup:
    """Plot a class's precision against recall and graded recall."""

    def draw(axes: Axes) -> None:
        for (figure, curve), style in zip(curves.items(), ("-", "--"), strict=True):
            if not np.isnan(curve).any():
                axes.step(RECALLS, curve, style, label=figure)
        axes.set(xlim=_UNIT, ylim=_UNIT, xlabel="recall", ylabel="precision")
        axes.set_title(shorten(name, 28))
        axes.legend()

    return chart(draw, f"Precision against recall for {name}", (3.2, 2.6))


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

    return chart(draw, "Reliability diagram, with the count of each bin", (4, 3.4))


def _column(rows: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    return np.array([row[name] for row in rows], float)
