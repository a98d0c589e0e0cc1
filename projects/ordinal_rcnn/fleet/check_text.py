"""A policy's check against labels, as one recommendation, tables and a chart."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from ..structures.calibration import DEFAULT_TARGET_RECALL
from ..structures.display import Table
from ..structures.wording import format_share
from .policy import Policy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COST_OPTIONS = {
    "policy": "this policy",
    "cheapest": "cheapest thresholds",
    "wash_all": "wash all",
    "wash_none": "wash none",
}


def recommend(check: Mapping[str, Any], policy: Policy) -> str:
    """Say what to do with the policy. With prices, that is whatever costs least."""
    if not check["dirty"]:
        return "No labelled vehicle is dirty by these rules, so label some before you change them."
    if check.get("costs"):
        return _recommend_by_cost(check["costs"], policy)
    suggested, now = check["suggested"], f"{check['missed']} of {check['dirty']} dirty vehicles"
    target = suggested["target_recall"]
    if check["recall"] >= target - 1e-9:
        if not check["clean"]:
            return f"This policy misses {now}. Label clean ones too, to see if it washes them."
        return f"Keep this policy: it misses {now}, which meets the target recall of {target:g}."
    if suggested["missed"] >= check["missed"]:
        return f"Improve the model: this policy misses {now}, and no min_score misses fewer."
    return (
        f"Set {_describe_scores(suggested['min_scores'], policy)}. That misses "
        f"{suggested['missed']} in place of {now}, and washes {suggested['needless']} in place of "
        f"{check['needless']} clean ones."
    )


def _recommend_by_cost(costs: Mapping[str, Any], policy: Policy) -> str:
    expected = {name: costs[name]["cost"]["value"] for name in _COST_OPTIONS}
    # The cheapest thresholds flatter the vehicles that they were fitted to.
    expected["cheapest"] = max(expected["cheapest"], costs["cheapest"]["unseen_cost"])
    best = min(expected, key=lambda name: round(expected[name], 2))  # a tie keeps the policy
    cost, now = expected[best], expected["policy"]
    saving = f"{now - cost:,.2f} a vehicle ({cost:,.2f} in place of this policy's {now:,.2f})"
    if best == "policy":
        return (
            f"Keep this policy: at {now:,.2f} a vehicle, it saves "
            f"{expected['wash_all'] - now:,.2f} against washing all, and no other min_score is "
            "cheaper on new vehicles."
        )
    if best == "wash_all":
        return f"Washing all vehicles is cheaper than using this model. It saves {saving}."
    if best == "wash_none":
        return (
            f"At these prices, washing no vehicle is cheapest. It saves {saving}. Check that "
            "`missed` is what a dirty vehicle really costs you."
        )
    new, old = costs["cheapest"], costs["policy"]
    scores = [each["value"] for each in new["min_scores"]]
    return (
        f"Set {_describe_scores(scores, policy)}. On new vehicles that saves about {saving}. Here "
        f"it misses {new['missed']} (now {old['missed']}), and leaves {new['looked_at']} for staff "
        f"to check (now {old['looked_at']})."
    )


def _describe_scores(scores: Sequence[float], policy: Policy) -> str:
    return ", and ".join(
        f"min_score to {score:g} for {rule.describe(policy.grades)}"
        for rule, score in zip(policy.rules, scores, strict=True)
        if score != rule.min_score
    )


def tabulate_check(check: Mapping[str, Any], policy: Policy) -> list[tuple[Table, str]]:
    """Lay out the metrics as tables, each with a remark, for the terminal and the page."""
    counts = Table(
        [f"Labels of {check['split']}", *check["table"]["dirty"]],
        [[status, *row.values()] for status, row in check["table"].items()],
    )
    rules = [f"min_score: {rule.describe(policy.grades)}" for rule in policy.rules]
    tables = [(counts, f"\n{check['recommendation']}")]
    costs = check.get("costs")
    if costs:
        tables += _tabulate_costs(costs, rules)
    # Thresholds for a recall may cost more, so beside prices they are shown only on request.
    if not costs or check["suggested"]["target_recall"] != DEFAULT_TARGET_RECALL:
        tables.append(_tabulate_suggestion(check, rules))
    return tables


def _tabulate_suggestion(check: Mapping[str, Any], rules: Sequence[str]) -> tuple[Table, str]:
    suggested = check["suggested"]
    target = suggested["target_recall"]
    columns = [
        [
            f"{each['missed']} of {each['dirty']}",
            format_share(each["recall"], 1),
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
            "Label more vehicles, and train again."
        )
    names = ["dirty vehicles missed", "recall", "needless washes", "sent to review", *rules]
    header = ["", "this policy", f"for a recall of {target:g}"]
    return Table(header, list(zip(names, *columns, strict=True))), remark


def _tabulate_costs(costs: Mapping[str, Any], rules: Sequence[str]) -> list[tuple[Table, str]]:
    def with_interval(estimate: Mapping[str, float]) -> str:
        # Resamples of vehicles that all cost the same say nothing of other vehicles.
        interval = " ({low:,.2f} to {high:,.2f})" if estimate["low"] < estimate["high"] else ""
        return ("{value:,.2f}" + interval).format_map(estimate)

    counts = ("missed", "needless", "looked_at")
    rows = [
        [label, with_interval(costs[name]["cost"]), *(costs[name][key] for key in counts)]
        for name, label in _COST_OPTIONS.items()
    ]
    header = ["", "cost a vehicle (95% interval)", "missed", "needless", "looked at"]
    prices = "A wash costs {wash:,g}, a missed vehicle {missed:,g} and a look {review:,g}."

    remark = (
        "The cheapest thresholds are fitted to these vehicles. On vehicles left out of the fit, "
        f"they cost {costs['cheapest']['unseen_cost']:,.2f} each."
    )
    thresholds = list(zip(rules, map(with_interval, costs["cheapest"]["min_scores"]), strict=True))
    return [
        (Table(header, rows), prices.format_map(costs["prices"])),
        (Table(["", "cheapest (95% interval)"], thresholds), remark),
    ]


def plot_costs(costs: Mapping[str, Any]) -> Markup:
    """Plot missed vehicles against needless washes as the threshold moves."""
    from ..report.charts import COLORS, MUTED, chart  # matplotlib is slow to load

    def draw(axes: "Axes") -> None:
        needless = [point["needless"] for point in costs["curve"]]
        missed = [point["missed"] for point in costs["curve"]]
        axes.plot(needless, missed, color=MUTED, label="one min_score for all rules")
        for (name, label), color, marker in zip(
            _COST_OPTIONS.items(), COLORS, "o*s^", strict=False
        ):
            option = costs[name]
            label = f"{label}: {option['cost']['value']:,.2f} a vehicle"
            point = option["needless"], option["missed"]
            axes.plot(*point, marker, color=color, markersize=9, label=label)
        axes.set(xlabel="needless washes", ylabel="dirty vehicles missed")
        axes.locator_params(integer=True)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2)

    return chart(draw, "Dirty vehicles missed against needless washes", (6.4, 4.4))
