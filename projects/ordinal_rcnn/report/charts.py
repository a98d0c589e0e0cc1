"""Charts as inline SVG. Text stays text, so the browser's fonts show any script."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib.rcsetup
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's colours, which stay apart for colour-blind readers."""
MUTED = "#8a929c"

# The browser draws the text; these fonts only let matplotlib leave the right room for Hangul.
_WIDE_FONTS = ("NanumGothic", "Noto Sans CJK JP", "Malgun Gothic", "Apple SD Gothic Neo")
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ordinal-rcnn",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.titlesize": 10,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
}


def chart(
    draw: Callable[[Axes], object], description: str, size: tuple[float, float] = (4.6, 3.2)
) -> Markup:
    """Return what `draw` puts on a pair of axes, as markup for a template.

    Args:
        description: what the chart shows, for screen readers.
        size: width and height in inches. The chart shrinks to fit a narrower page.
    """
    installed = get_font_names()
    fonts = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed), "sans-serif"]
    buffer = io.StringIO()
    with matplotlib.rc_context({**_STYLE, "font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.add_subplot())
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", metadata=metadata)
    svg = buffer.getvalue().partition("<svg ")[2]
    opening = Markup('<svg class="chart" role="img" aria-label="{}" ').format(description)
    return opening + Markup(svg)


def shorten(name: str, limit: int = 36) -> str:
    """Cut a user's name to a length that leaves a chart room for its data."""
    return name if len(name) <= limit else name[: limit - 1] + "…"


def interval_chart(
    estimates: Mapping[str, Any], label: str, reference: float | None = None
) -> Markup:
    """Plot named estimates, top to bottom, with any seeds' values and perhaps a reference line."""
    rows = {name: row for name, row in estimates.items() if row and row["value"] is not None}
    if not rows:
        return Markup()

    def draw(axes: Axes) -> None:
        if reference is not None:
            axes.axvline(reference, color=MUTED, linestyle="--", linewidth=1)
        for y, row in enumerate(rows.values()):
            if row["low"] is not None and row["high"] is not None:
                axes.plot([row["low"], row["high"]], [y, y], color=COLORS[0], linewidth=2)
            axes.plot(row["value"], y, "o", color=COLORS[0])
            seeds = row.get("by_seed", [])
            axes.plot(seeds, [y] * len(seeds), "|", color=COLORS[1], markersize=9)
        axes.set_yticks(range(len(rows)), [shorten(name) for name in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set_xlabel(textwrap.fill(label, 80))

    return chart(draw, label, (6.4, 0.7 + 0.3 * len(rows)))
