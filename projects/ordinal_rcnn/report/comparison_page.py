"""comparison.html."""

from markupsafe import Markup

from ..evaluation.bootstrap import lower_is_better
from ..structures.storage import PathLike
from . import comparison_text as text
from .charts import interval_chart, shorten
from .page import write_page


def write_comparison(path: PathLike, comparison: text.Contents) -> None:
    """Write the page."""
    judged = text.judged_figures(comparison)
    rows = {row["name"]: row["figures"].get(judged[0]) for row in comparison["rows"]}
    write_page(
        path,
        "comparison.html",
        comparison=comparison,
        text=text,
        judged=judged,
        seed_chart=interval_chart(rows, _label(judged[0], "")),
        difference_charts=[_difference_chart(comparison, name) for name in judged],
    )


def _label(name: str, words: str) -> str:
    return f"{name}{words} ({'lower' if lower_is_better(name) else 'higher'} is better)"


def _difference_chart(comparison: text.Contents, name: str) -> Markup:
    # The simple graders lie so far off that they would squeeze the models' intervals into dots.
    models = [row for row in comparison["rows"] if row["difference"] and row["settings"]]
    label = _label(name, f" less that of {shorten(comparison['baseline'])}")
    return interval_chart({row["name"]: row["difference"][name] for row in models}, label, 0)
