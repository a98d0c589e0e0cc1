"""A comparison's tables and its verdict, for the terminal and the page."""

from collections.abc import Mapping, Sequence
from typing import Any

from .figure_text import Table, figure_table, format_figure, split_title

_COSTS = {  # key: heading, unit, decimals
    "parameters": ("parameters (M)", 1e6, 2),
    "flops": ("GFLOPs a photo", 1e9, 2),
    "milliseconds": ("ms a photo", 1, 0),
    "training_seconds": ("training (s)", 1, 0),
}

Contents = Mapping[str, Any]


def judged_figures(comparison: Contents) -> tuple[str, ...]:
    """Return the figures whose differences are shown; the first ranks the rows."""
    if comparison["whole_photo"]:
        return "overall_QWK", "overall_MAE", "overall_dirty_QWK", "MAE"
    boxes = ("gAP", "AP_strict", "MAE", "far_error_share")
    # On a shared detector only the boxes' grades differ.
    photos = comparison["photo_grades"] and not comparison["shared_detector"]
    return boxes + ("overall_QWK", "overall_dirty_QWK") * photos


def mean_table(comparison: Contents) -> Table:
    """Tabulate the means over the seeds, and their deviations."""
    boxes = () if comparison["whole_photo"] else ("gAP", "gAP50", "AP", "recall")
    names = list(dict.fromkeys((*boxes, *judged_figures(comparison))))

    def cell(name: str, figure: Contents) -> str:
        mean, deviation = format_figure(name, figure.get("value")), figure.get("deviation")
        return mean if deviation is None else f"{mean} ± {format_figure(name, deviation)}"

    rows = [
        [row["name"], *(cell(name, row["figures"].get(name, {})) for name in names)]
        for row in comparison["rows"]
    ]
    return Table(["method", *names], rows)


def difference_table(comparison: Contents, names: Sequence[str]) -> Table:
    """Tabulate each row less the baseline."""
    rows = {
        row["name"]: row["difference"]
        for row in comparison["rows"]
        if any(name in (row["difference"] or ()) for name in names)
    }
    return figure_table(f"less {comparison['baseline']}", rows, names)


def cost_table(comparison: Contents) -> Table:
    """Tabulate what each model costs."""
    rows = [
        [row["name"]]
        + [
            "-" if row["cost"][key] is None else f"{row['cost'][key] / unit:.{decimals}f}"
            for key, (_, unit, decimals) in _COSTS.items()
        ]
        for row in comparison["rows"]
        if row["settings"]
    ]
    return Table(["method", *(heading for heading, _, _ in _COSTS.values())], rows)


def headline(comparison: Contents) -> str:
    """Say which rows beat the baseline on boxes and on whole photos, and which lose to it."""
    sentences = []
    for figure in (name for name in judged_figures(comparison) if name in ("gAP", "overall_QWK")):
        sentences.append(f"{figure} against {comparison['baseline']}.")
        rows = [row for row in comparison["rows"] if figure in (row["difference"] or ())]
        rows = [row for row in rows if row["difference"][figure]["value"] is not None]
        for verdict in ("better", "no clear difference", "worse"):
            if names := [x["name"] for x in rows if x["difference"][figure]["verdict"] == verdict]:
                sentences.append(f"{verdict.capitalize()}: {'; '.join(names)}.")
    return " ".join(sentences)


def format_comparison(comparison: Contents) -> str:
    """Lay out a comparison for a terminal, whose width two differences fill."""
    seeds, judged = comparison["seeds"], judged_figures(comparison)
    shared = comparison["shared_detector"]
    parts = [
        f"{split_title(comparison)}; seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}",
        mean_table(comparison),
        *(difference_table(comparison, judged[n : n + 2]) for n in range(0, len(judged), 2)),
        cost_table(comparison),
        "\n".join(comparison["notes"] + ([shared["note"]] if shared else [])),
        headline(comparison),
    ]
    return "\n\n".join(map(str, parts))
