"""report.html, with its charts."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from ..evaluation.box_metrics import RECALLS, pr_curves, unit_weights
from ..evaluation.matching import Matches
from ..evaluation.model_checks import CORRUPTIONS
from . import evaluation_text, metric_text, wash_text
from .charts import MUTED, chart, shorten
from .galleries import COLORS, Pictures, make_galleries
from .metric_text import Scores
from .page import write_page

logger = logging.getLogger(__name__)

_MAX_PR_CHARTS = 12
_UNIT_RANGE = (-0.01, 1.02)


def write_report(
    path: Path, scores: Scores, matches: Matches, other: Matches | None, pictures: Pictures
) -> None:
    """Write the page for a model's `matches`, and perhaps those of an `other` model."""
    counts = matches.split.boxed().counts().sum(1)
    commonest = [n for n in np.argsort(-counts)[:_MAX_PR_CHARTS] if counts[n]]
    write_page(
        path,
        "evaluation.html",
        s=scores,
        other=other,
        galleries=make_galleries(matches, scores["score_threshold"]),
        pictures=pictures,
        text=evaluation_text,
        wash_text=wash_text,
        tables=metric_text,
        pr_charts=(_pr_chart(matches, class_id) for class_id in sorted(commonest)),
        sweep_chart=_sweep_chart,
        reliability_chart=_reliability_chart,
        COLORS=COLORS,
        CORRUPTIONS=CORRUPTIONS,
    )
    if pictures.unreadable:
        logger.warning(
            "The report leaves out the pictures of %d photos that could not be read. Pass --images "
            "with their folder.",
            len(pictures.unreadable),
        )


def _pr_chart(matches: Matches, class_id: int) -> Markup:
    """Plot a class's precision at IoU 0.5, against recall and against graded recall."""
    name, weights = matches.split.classes[class_id], unit_weights(matches)
    (plain,) = next(pr_curves(matches, "all", class_id, weights))
    (graded,) = next(pr_curves(matches, "graded", class_id, weights))

    def draw(axes: Axes) -> None:
        axes.step(RECALLS, plain, "-", label="AP50")
        if not np.isnan(graded).any():
            axes.step(RECALLS, graded, "--", label="gAP50")
        axes.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE, xlabel="recall", ylabel="precision")
        axes.set_title(shorten(name, 28))
        axes.legend()

    return chart(draw, f"Precision against recall for {name}", (3.2, 2.6))


def _sweep_chart(sweep: Scores, threshold: float) -> Markup:
    def draw(axes: Axes) -> None:
        thresholds = _column(sweep["points"], "threshold")
        for name, style in (("precision", "-"), ("recall", "--"), ("F1", "-.")):
            axes.plot(thresholds, _column(sweep["points"], name), style, label=name)
        axes.axvline(threshold, color=MUTED, linestyle=":", label="this report")
        if best := sweep["recommended"]:
            axes.plot(best["threshold"], best["F1"], "o", color="black", label="recommended")
        axes.set(xlim=(0, 1), ylim=_UNIT_RANGE, xlabel="score threshold")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    return chart(draw, "Precision, recall and F1 by score threshold", (5.4, 3.2))


def _reliability_chart(bins: Sequence[Scores]) -> Markup:
    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], ":", color=MUTED)
        axes.plot(_column(bins, "confidence"), _column(bins, "accuracy"), "o-", clip_on=False)
        for row in bins:
            point = (row["confidence"], row["accuracy"])
            axes.annotate(
                f"{row['count']:,}", point, (-4, 6), textcoords="offset points", ha="right", size=8
            )
        axes.set(xlim=_UNIT_RANGE, ylim=(-0.01, 1.1), ylabel="share that is right")
        axes.set_xlabel("probability of the likeliest grade")

    return chart(draw, "Reliability diagram, with the count of each bin", (4, 3.4))


def _column(rows: Sequence[Scores], name: str) -> np.ndarray:
    return np.array([row[name] for row in rows], float)
