"""The result of `compare`, as text for a terminal and as comparison.html."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from ..evaluation.bootstrap import lower_is_better
from ..structures.storage import PathLike
from .charts import interval_chart, shorten
from .metric_text import Table, format_metric, metric_table, split_title
from .page import write_page

Comparison = Mapping[str, Any]
"""The contents of comparison.json."""

_COST_COLUMNS = {  # key: heading, unit, decimals
    "parameters": ("parameters (M)", 1e6, 2),
    "flops": ("GFLOPs a photo", 1e9, 2),
    "milliseconds": ("ms a photo", 1, 0),
    "training_seconds": ("training (s)", 1, 0),
}


def format_comparison(comparison: Comparison) -> str:
    """Lay out a comparison for a terminal."""
    return "\n\n".join(map(str, comparison_parts(comparison)))


def comparison_parts(comparison: Comparison) -> list[object]:
    """Return the tables and sentences of a comparison."""
    seeds, metrics = comparison["seeds"], _compared_metrics(comparison)
    noun = "seed" if len(seeds) == 1 else "seeds"
    # Two metrics with their intervals fill a terminal's width.
    pairs = [metrics[start : start + 2] for start in range(0, len(metrics), 2)]
    return [
        f"{split_title(comparison)}; {noun} {', '.join(map(str, seeds))}",
        _mean_table(comparison),
        *(_difference_table(comparison, pair) for pair in pairs),
        _cost_table(comparison),
        "\n".join(comparison["notes"]),
        _headline(comparison),
    ]


def write_comparison(path: PathLike, comparison: Comparison) -> None:
    """Write a comparison's page."""
    metrics = _compared_metrics(comparison)
    estimates = {row["name"]: row["figures"].get(metrics[0]) for row in comparison["rows"]}
    write_page(
        path,
        "comparison.html",
        comparison=comparison,
        headline=_headline(comparison),
        means=_mean_table(comparison),
        differences=_difference_table(comparison, metrics),
        costs=_cost_table(comparison),
        seed_chart=interval_chart(estimates, f"{metrics[0]} ({_direction(metrics[0])})"),
        difference_charts=[_difference_chart(comparison, metric) for metric in metrics],
    )


def _compared_metrics(comparison: Comparison) -> list[str]:
    """Return the metrics whose differences are shown, the main one first."""
    if comparison["whole_photo"]:
        return ["overall_QWK", "overall_MAE", "overall_dirty_QWK", "MAE"]
    metrics = ["gAP", "AP_strict", "MAE", "far_error_share"]
    if comparison["photo_grades"]:
        metrics += ["overall_QWK", "overall_dirty_QWK"]
    return metrics


def _headline(comparison: Comparison) -> str:
    """Say which rows beat the baseline on boxes and on whole photos, and which lose to it."""
    sentences = []
    for metric in _compared_metrics(comparison):
        if metric not in ("gAP", "overall_QWK"):
            continue
        names: dict[str, list[str]] = {"better": [], "no clear difference": [], "worse": []}
        for row in comparison["rows"]:
            difference = (row["difference"] or {}).get(metric)
            if difference and difference["value"] is not None:
                names[difference["verdict"]].append(row["name"])
        sentences.append(f"{metric} against {comparison['baseline']}.")
        for verdict, rows in names.items():
            if rows:
                sentences.append(f"{verdict.capitalize()}: {'; '.join(rows)}.")
    return " ".join(sentences)


def _mean_table(comparison: Comparison) -> Table:
    """Tabulate the means over the seeds, and their standard deviations."""
    detection = [] if comparison["whole_photo"] else ["gAP", "gAP50", "AP", "recall"]
    metrics = list(dict.fromkeys(detection + _compared_metrics(comparison)))

    def cell(metric: str, estimate: Mapping[str, Any]) -> str:
        mean, deviation = format_metric(metric, estimate.get("value")), estimate.get("deviation")
        return mean if deviation is None else f"{mean} ± {format_metric(metric, deviation)}"

    rows = [
        [row["name"], *(cell(metric, row["figures"].get(metric, {})) for metric in metrics)]
        for row in comparison["rows"]
    ]
    return Table(["method", *metrics], rows)


def _difference_table(comparison: Comparison, metrics: Sequence[str]) -> Table:
    rows = {
        row["name"]: row["difference"]
        for row in comparison["rows"]
        if any(metric in (row["difference"] or {}) for metric in metrics)
    }
    return metric_table(f"minus {comparison['baseline']}", rows, metrics)


def _cost_table(comparison: Comparison) -> Table:
    rows = []
    for row in _trained_rows(comparison):
        cells = [
            "-" if row["cost"][key] is None else f"{row['cost'][key] / unit:.{decimals}f}"
            for key, (_, unit, decimals) in _COST_COLUMNS.items()
        ]
        rows.append([row["name"], *cells])
    return Table(["method", *(heading for heading, _, _ in _COST_COLUMNS.values())], rows)


def _difference_chart(comparison: Comparison, metric: str) -> Markup:
    # The trivial baselines lie so far off that they would squeeze the models' intervals into dots.
    rows = [row for row in _trained_rows(comparison) if row["difference"]]
    label = f"{metric} minus that of {shorten(comparison['baseline'])} ({_direction(metric)})"
    return interval_chart({row["name"]: row["difference"][metric] for row in rows}, label, 0)


def _trained_rows(comparison: Comparison) -> list[dict[str, Any]]:
    """Leave out the size-only and constant baselines, which have no settings."""
    return [row for row in comparison["rows"] if row["settings"]]


def _direction(metric: str) -> str:
    return "lower is better" if lower_is_better(metric) else "higher is better"
