"""The plain sentences that open a report: what it means for a depot, then how good and how sure."""

from ..structures.wording import format_share
from .metric_text import Scores, format_estimate, format_metric

BASELINE_NAMES = {"size_only": "grading by box size alone", "constant": "one constant grade"}
_ERROR_PHRASES = {
    "wrong_grade": "giving a found region the wrong grade",
    "missed": "missing a region",
    "poor_box": "drawing a poor box",
    "wrong_class": "naming the wrong class",
    "duplicate": "finding one region twice",
    "background": "marking a place where nothing is labelled",
}


def baseline_name(key: str) -> str:
    """Return the words for a simple grader of boxes or of photos."""
    column = key.removeprefix("constant_level").removeprefix("_by_")
    return BASELINE_NAMES.get(key) or (
        f"one level for each {column}" if column else "one constant level"
    )


def wash_grade(scores: Scores) -> str:
    """Return the grade from which the opening washes: the middle one, if a vehicle reaches it."""
    grades = list(rows := scores["overall_vehicles"]["washed_from"])
    reached = [grade for grade in grades[: (len(grades) + 1) // 2] if rows[grade]["dirty"]]
    return (reached or grades[:1])[-1]


def summarise(scores: Scores) -> list[str]:
    """Return a few short paragraphs. Each claim of a difference rests on a paired interval."""
    paragraphs = [_for_a_depot(scores), _photos(scores)]
    if scores["AP"] is not None:
        paragraphs += [_boxes(scores) + _commonest_mistake(scores["errors"])]
    elif alarms := sum(scores["confusion"]["false_alarms"]) * (not scores["whole_photo"]):
        paragraphs += [[f"The split has no true boxes; the model raises {alarms} false alarms."]]
    return [" ".join(sentences) for sentences in [*paragraphs, _against(scores)] if sentences]


def _for_a_depot(scores: Scores) -> list[str]:
    vehicles, grade = scores["overall_vehicles"], wash_grade(scores)
    if not vehicles["vehicles"]:
        return ["No vehicle has a known grade, so the labels cannot say who would be missed."]
    row, figures = vehicles["washed_from"][grade], vehicles["figures"]
    found, called = figures[f"found_{grade}"], figures[f"clean_called_{grade}"]
    sentences = [f"Say that you wash every vehicle that the model calls {grade} or worse."]
    if row["dirty"]:
        sentences.append(
            f"Of the {row['dirty']:,} that really are, it misses {row['missed']:,}"
            + (f", and calls {row['called_clean']:,} of those clean." if row["missed"] else ".")
        )
    sentences.append(
        f"Of the {vehicles['clean']:,} clean ones, it washes {row['clean_washed']:,} for nothing."
        if vehicles["clean"]
        else "No vehicle here is clean, so needless washes cannot be counted."
    )
    likely = []
    if found["low"] is not None:
        ends = format_share(1 - found["high"]), format_share(1 - found["low"])
        likely.append("miss {} to {} of the dirty ones".format(*ends))
    if called["low"] is not None:
        ends = format_share(called["low"]), format_share(called["high"])
        likely.append("wash {} to {} of the clean ones".format(*ends))
    if likely:
        sentences.append(f"On more vehicles like these, expect to {' and to '.join(likely)}.")
    if vehicles["unread"]:
        sentences.append(
            f"A photo was not read for {vehicles['unread']:,} of the vehicles, which counts "
            "against the model."
        )
    return sentences


def _photos(scores: Scores) -> list[str]:
    present = [any(row) for row in scores["overall"]["confusion"]]
    if sum(present) < 2:  # where the labels all agree, QWK says nothing
        return []
    kappa = format_estimate("QWK", scores["intervals"]["overall_QWK"])
    sentences = [f"Its grades of whole photos agree with the labels with a QWK of {kappa}."]
    sentences += _beside(scores["overall_baselines"], "overall_QWK")
    if sum(present[1:]) > 1:
        kappa = format_estimate("QWK", scores["intervals"]["overall_dirty_QWK"])
        sentences.append(f"Among the {scores['overall']['dirty']:,} dirty photos it is {kappa}.")
    return sentences


def _boxes(scores: Scores) -> list[str]:
    def finds(row: Scores) -> str:
        real = f", and {format_share(row['precision'])} of what it reports is real"
        found = f"finds {format_share(row['recall'])} of the labelled regions"
        return f"{found}{'' if row['precision'] is None else real}."

    sentences = [f"At a score of {scores['score_threshold']:g} or more it {finds(scores)}"]
    if (best := scores["sweep"]["recommended"]) and best["recall"] > 1.5 * scores["recall"]:
        sentences.append(f"At {best['threshold']:g}, which suits it better, it {finds(best)}")
    if scores["gAP"] is None:
        average = format_estimate("AP", scores["intervals"]["AP"])
        return [*sentences, f"No box has a grade. Its AP is {average}."]
    graded = format_estimate("gAP", scores["intervals"]["gAP"])
    lead = format_estimate("gAP", scores["intervals"]["gAP50_over_constant"], signed=True)
    return [
        *sentences,
        f"Its gAP, which scores finding and grading together out of 100, is {graded}.",
        *_beside(scores["baselines"], "gAP"),
        f"Its gAP50 is {scores['gAP50']:.1f}, against {scores['gAP50_constant']:.1f} with the "
        f"best constant grade: {lead}.",
    ]


def _beside(baselines: Scores, name: str) -> list[str]:
    relations = {"better": "clearly better than", "worse": "clearly worse than"}
    clauses: dict[str, list[str]] = {}
    for key, baseline in baselines.items():
        difference, value = baseline["difference"][name], baseline["figures"][name]["value"]
        relation = relations.get(difference["verdict"], "not clearly different from")
        clauses.setdefault(
            "to be set beside" if difference["low"] is None else relation, []
        ).append(f"{baseline_name(key)} ({format_metric(name, value)})")
    parts = (f"{relation} {' and '.join(names)}" for relation, names in clauses.items())
    return [f"That is {', and '.join(parts)}."]


def _commonest_mistake(errors: Scores) -> list[str]:
    kind, total = max(errors, key=errors.__getitem__), sum(errors.values())
    return [f"It errs most by {_ERROR_PHRASES[kind]} ({errors[kind]:,} of {total:,})."] * (
        total > 0
    )


def _against(scores: Scores) -> list[str]:
    differences = scores["against"]["difference"] if scores["against"] else {}
    return [
        f"Against the other model, its {words} differs by {format_estimate(name, row, signed=True)}"
        + ("." if row["low"] is None else f": {row['verdict']}.")
        for name, words in (("overall_QWK", "QWK on whole photos"), ("gAP", "gAP"))
        if (row := differences.get(name)) and row["value"] is not None
    ]
