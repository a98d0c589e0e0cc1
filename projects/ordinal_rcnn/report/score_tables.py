"""The tables of an evaluation, for the terminal and the page."""

from collections.abc import Sequence

from ..evaluation.overall import PREFIX
from ..evaluation.scores import GRADE_METRICS
from .metric_text import PHOTO_METRICS, Scores, Table, metric_table
from .metric_text import format_estimate as estimate
from .sentences import baseline_name, wash_grade


def washes(scores: Scores) -> Table:
    """What washing from each grade up would do to the vehicles."""
    vehicles = scores["overall_vehicles"]
    rows = [
        [
            f"{grade} or worse",
            f"{row['missed']:,} of {row['dirty']:,}",
            f"{row['clean_washed']:,} of {vehicles['clean']:,}",
            f"{row['lighter_washed']:,} of {row['lighter']:,}" if row["lighter"] else "-",
        ]
        for grade, row in vehicles["washed_from"].items()
    ]
    header = ["if you wash", "dirty ones missed", "clean ones washed", "less dirty ones washed"]
    return Table(header, rows)


def photo_graders(scores: Scores) -> Table:
    """The model's grades of whole photos beside the simple graders', and its lead over each."""
    names = [PREFIX + name for name in _photo_metrics(scores)]
    return _in_words(scores, _beside(scores, scores["overall_baselines"], names))


def photo_levels(scores: Scores) -> Table:
    """For each grade, the photos at least that dirty that are found, and clean ones called so."""
    rows = [
        [grade, *(estimate(name, scores["intervals"][name]) for name in names)]
        for grade in scores["grades"]
        if (names := (f"{PREFIX}found_{grade}", f"{PREFIX}clean_called_{grade}"))
    ]
    return Table(["photos at least", "found", "clean ones called so"], rows)


def photo_slices(scores: Scores) -> list[Table]:
    """The photo figures by each manifest column."""
    names = ("photos", "dirty", *_photo_metrics(scores))
    slices = scores["overall_slices"].items()
    return [_in_words(scores, metric_table(column, rows, names)) for column, rows in slices]


def graders(scores: Scores) -> Table:
    """The model's grades of boxes beside the simple graders', and its lead over each."""
    return _beside(scores, scores["baselines"], ("gAP", "gAP50", "MAE", "QWK"))


def against(scores: Scores) -> Table:
    """This model beside the other."""
    both = scores["against"]
    rows = [
        [
            name,
            *(estimate(name, both[side][name]) for side in ("own_figures", "figures")),
            *metric_table("", {"": both["difference"]}, [name]).rows[0][1:],
        ]
        for name, row in both["difference"].items()
        if row["value"] is not None
    ]
    return Table(["figure", "this model", "the other", "difference"], rows)


def true_box_grades(scores: Scores) -> Table:
    """How well the model grades the labelled boxes."""
    return metric_table("", {"true boxes": scores["true_box_grades"]}, ("boxes", *GRADE_METRICS))


def robustness(scores: Scores) -> Table:
    """The main figures on spoilt photos."""
    checked = scores["robustness"]
    rows = {"none": checked["clean"]} | {
        f"{change} {step['setting']:g}": step
        for change, steps in checked["corruptions"].items()
        for step in steps
    }
    names = [name for name, value in checked["clean"].items() if value is not None]
    return metric_table(f"change, on {checked['photos']} photos", rows, names)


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
    photos = [washes(scores), photo_levels(scores)] * bool(scores["overall"]["photos"])
    for column, rows in scores["overall_slices"].items():
        photos.append(metric_table(column, rows, ("photos", "dirty", "QWK", "dirty_QWK")))
    parts = {
        "against": against,
        "true_box_grades": true_box_grades,
        "robustness": robustness,
        "cost": cost,
    }
    return [str(each) for each in (*photos, *(parts[key](scores) for key in parts if scores[key]))]


def _beside(scores: Scores, baselines: Scores, names: Sequence[str]) -> Table:
    rows = {"this model": scores["intervals"]}
    rows |= {baseline_name(key): each["figures"] for key, each in baselines.items()}
    rows |= {
        f"lead over {baseline_name(key)}": each["difference"] for key, each in baselines.items()
    }
    return metric_table("grader", rows, names)


def _photo_metrics(scores: Scores) -> tuple[str, ...]:
    return (*PHOTO_METRICS, f"found_{wash_grade(scores)}", f"clean_called_{wash_grade(scores)}")


def _in_words(scores: Scores, table: Table) -> Table:
    """Head a table that ends with `_photo_metrics` with words."""
    found = f"{wash_grade(scores)} or worse found"
    words = ["QWK", "MAE", "QWK among dirty", "MAE among dirty", found, "clean called so"]
    return table._replace(header=[*table.header[: -len(words)], *words])
