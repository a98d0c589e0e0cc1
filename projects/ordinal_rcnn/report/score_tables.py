"""The tables of an evaluation, for the terminal and the page."""

from ..evaluation.text import GRADE_FIGURES, Scores, Table, figure_table
from ..evaluation.text import format_estimate as estimate
from .sentences import BASELINE_NAMES


def graders(scores: Scores) -> Table:
    """The model's grades of boxes beside the simple graders', and its lead over each."""
    rows = {"this model": scores["intervals"]}
    for key, baseline in scores["baselines"].items():
        rows[BASELINE_NAMES[key]] = baseline["figures"]
        rows[f"the model's lead over {BASELINE_NAMES[key]}"] = baseline["difference"]
    return figure_table("grader", rows, ("gAP", "gAP50", "MAE", "QWK"))


def against(scores: Scores) -> Table:
    """This model beside the other."""
    both = scores["against"]
    rows = [
        [
            name,
            *(estimate(name, both[side][name]) for side in ("own_figures", "figures")),
            *figure_table("", {"": both["difference"]}, [name]).rows[0][1:],
        ]
        for name, row in both["difference"].items()
        if row["value"] is not None
    ]
    return Table(["figure", "this model", "the other", "difference"], rows)


def true_box_grades(scores: Scores) -> Table:
    """How well the model grades the labelled boxes."""
    return figure_table("", {"true boxes": scores["true_box_grades"]}, ("boxes", *GRADE_FIGURES))


def robustness(scores: Scores) -> Table:
    """The main figures on spoilt photos."""
    checked = scores["robustness"]
    rows = {"none": checked["clean"]} | {
        f"{change} {step['setting']:g}": step
        for change, steps in checked["corruptions"].items()
        for step in steps
    }
    names = [name for name, value in checked["clean"].items() if value is not None]
    return figure_table(f"change, on {checked['photos']} photos", rows, names)


def cost(scores: Scores) -> str:
    """What the model takes to hold and to run."""
    taken = scores["cost"]
    line = f"{taken['latency_ms']:.0f} ms a photo, from file to result."
    if taken["parameters"] is None:
        return line
    return (
        f"{line} {taken['parameters'] / 1e6:.1f} M parameters, {taken['flops'] / 1e9:.1f} GFLOPs."
    )


def for_terminal(scores: Scores) -> list[str]:
    """Return the tables that only `evaluate` has figures for."""
    parts = (against, true_box_grades, robustness, cost)
    return [str(part(scores)) for part in parts if scores[part.__name__]]
