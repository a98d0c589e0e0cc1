"""The files of a comparison: its JSON and its page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes

from ..core.storage import PathLike, write_json
from ..evaluation.bootstrap import LOWER_IS_BETTER
from ..evaluation.comparison import GRADERS, cost_table, figure_table, headline, judged_figures
from .charts import COLORS, MUTED, chart, interval_chart, shorten
from .page import write_page


def write_comparison(output: PathLike, comparison: Mapping[str, Any]) -> list[Path]:
    """Write `comparison.json` and `comparison.html`, and return their paths."""
    paths = [Path(output, "comparison.json"), Path(output, "comparison.html")]
    write_json(paths[0], comparison)
    judged = judged_figures(comparison)
    write_page(
        paths[1],
        "comparison.html",
        comparison=comparison,
        headline=headline(comparison),
        judged=judged,
        figures=figure_table(comparison),
        costs=cost_table(comparison),
        seed_chart=_seed_chart(comparison, judged[0]),
        difference_charts=[
            drawn for name in judged if (drawn := _difference_chart(comparison, name))
        ],
    )
    return paths


def _direction(name: str) -> str:
    return "lower is better" if name in LOWER_IS_BETTER else "higher is better"


def _seed_chart(comparison: Mapping[str, Any], name: str) -> Markup:
    rows = comparison["rows"]

    def draw(axes: Axes) -> None:
        for place, row in enumerate(rows):
            figure = row["figures"][name]
            if figure["value"] is not None:
                color = MUTED if row["name"] in GRADERS else COLORS[0]
                color = COLORS[1] if row["name"] == comparison["baseline"] else color
                seeds = figure["by_seed"]
                axes.plot(seeds, [place] * len(seeds), "o", color=color, alpha=0.55, markersize=5)
                axes.plot(figure["value"], place, "|", color=color, markersize=14, mew=2)
        axes.set_yticks(range(len(rows)), [shorten(row["name"]) for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set_xlabel(f"{name} ({_direction(name)})")

    return chart(draw, f"{name} of each seed, and its mean", (6.4, 0.7 + 0.3 * len(rows)))


def _difference_chart(comparison: Mapping[str, Any], name: str) -> Markup | None:
    # The graders lie so far off that they would squeeze the models' intervals into dots.
    rows = {
        row["name"]: row["difference"][name]
        for row in comparison["rows"]
        if row["difference"] and row["name"] not in GRADERS
    }
    if all(row["value"] is None for row in rows.values()):
        return None
    label = f"{name} less that of {shorten(comparison['baseline'])} ({_direction(name)})"
    return interval_chart(rows, label, reference=0)
