"""A policy's check against labels, as tables, sentences and a chart for the terminal and page."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

from ..report.figure_text import Table, format_figure
from ..structures.wording import format_share
from .policy import Policy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OPTIONS = {
    "policy": "this policy",
    "cheapest": "cheapest thresholds",
    "wash_all": "wash all",
    "wash_none": "wash none",
}


class Section(NamedTuple):
    """Figures, and what to make of them."""

    table: Table
    remark: str = ""


def check_tables(check: Mapping[str, Any], policy: Policy) -> list[Section]:
    """Lay out the figures of `decision_scores.json`."""
    counts = Table(
        [f"Labels of {check['split']}", *check["table"]["dirty"]],
        [[truth, *row.values()] for truth, row in check["table"].items()],
    )
    rules = [f"min_score: {rule.describe(policy.grades)}" for rule in policy.rules]
    tables = [Section(counts), _suggestion(check, rules)]
    return tables + _costs(check["costs"], rules) if check.get("costs") else tables


def _suggestion(check: Mapping[str, Any], rules: Sequence[str]) -> Section:
    suggested = check["suggested"]
    target = suggested["target_recall"]
    columns = [
        [
            f"{each['missed']} of {each['dirty']}",
            format_figure("recall", each["recall"]),
            f"{each['needless']} of {each['clean']}",
            f"{each['reviewed']} of {each['vehicles']} ({format_share(each['review_share'], 1)})",
            *(f"{score:g}" for score in each["min_scores"]),
        ]
        for each in (check, suggested)
    ]
    remark = "The suggestion is fitted to these vehicles, and will do less well on others."
    if suggested["recall"] is None:
        remark = "No vehicle is dirty by these rules, so no thresholds can be suggested."
    elif suggested["recall"] < target - 1e-9:
        remark = (
            f"No thresholds reach a recall of {target:g}; the suggested ones come closest. "
            "Calibrate with a higher --coverage, or improve the model."
        )
    names = ["dirty vehicles missed", "recall", "needless washes", "sent to review", *rules]
    header = ["", "this policy", f"suggested for recall {target:g}"]
    return Section(Table(header, list(zip(names, *columns, strict=True))), remark)


def _costs(costs: Mapping[str, Any], rules: Sequence[str]) -> list[Section]:
    def estimate(figure: Mapping[str, float]) -> str:
        return "{value:,.2f} ({low:,.2f} to {high:,.2f})".format_map(figure)

    counts = ("missed", "needless", "looked_at")
    rows = [
        [label, estimate(costs[name]["cost"]), *(costs[name][key] for key in counts)]
        for name, label in _OPTIONS.items()
    ]
    prices = "A wash costs {wash:,g}, a missed vehicle {missed:,g} and a look {review:,g}."
    header = ["", "cost a vehicle (95% interval)", "missed", "needless", "looked at"]

    unseen = costs["cheapest"]["unseen_cost"]
    blind = min(("wash_all", "wash_none"), key=lambda name: costs[name]["cost"]["value"])
    saving = costs[blind]["cost"]["value"] - unseen
    remark = f"On vehicles left out of the fit, the cheapest thresholds cost {unseen:,.2f} each: "
    remark += f"{saving:,.2f} less than" if saving > 0 else "no less than"
    scores = list(zip(rules, map(estimate, costs["cheapest"]["min_scores"]), strict=True))
    return [
        Section(Table(header, rows), prices.format_map(costs["prices"])),
        Section(Table(["", "cheapest (95% interval)"], scores), f"{remark} to {_OPTIONS[blind]}."),
    ]


def cost_chart(costs: Mapping[str, Any]) -> Markup:
    """Plot missed vehicles against needless washes as the thresholds move."""
    from ..report.charts import (  # matplotlib is slow to load, and seldom needed
        COLORS,
        MUTED,
        chart,
    )

    def draw(axes: "Axes") -> None:
        x, y = ([point[key] for point in costs["curve"]] for key in ("needless", "missed"))
        axes.plot(x, y, color=MUTED, label="one min_score for all rules")
        for (name, label), color, marker in zip(_OPTIONS.items(), COLORS, "o*s^", strict=False):
            option = costs[name]
            label = f"{label}: {option['cost']['value']:,.2f} a vehicle"
            point = option["needless"], option["missed"]
            axes.plot(*point, marker, color=color, markersize=9, label=label)
        axes.set(xlabel="needless washes", ylabel="dirty vehicles missed")
        axes.locator_params(integer=True)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2)

    return chart(draw, "Dirty vehicles missed against needless washes", (6.4, 4.4))


def check_view(check: Mapping[str, Any], policy: Policy) -> dict[str, Any]:
    """Return what `decisions_check.html` shows."""
    chart = cost_chart(check["costs"]) if check.get("costs") else None
    return {**check, "tables": check_tables(check, policy), "chart": chart}
