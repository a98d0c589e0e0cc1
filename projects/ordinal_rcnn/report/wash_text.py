"""What an evaluation means for a depot: is the model fit to use, and is it the one to use?"""

from ..evaluation.bootstrap import WASH_PREFIX
from ..evaluation.wash import recommend
from ..structures.display import Table
from ..structures.wording import counted, format_share
from .metric_text import Scores, format_cell

_RATINGS = {
    "good": "This model is fit to use on photos like these.",
    "unproven": "This model looks good, but too few dirty vehicles are labelled to be sure.",
    "misses": "This model is not ready: it misses too many dirty vehicles.",
    "washes": "This model is not ready: it washes too many vehicles for nothing.",
    "doubts": "This model is not ready: it leaves too many vehicles for staff to check.",
    "chance": "Do not use this model: on these photos it is little or no better than chance.",
    "unknown": "These labels cannot tell how good the model is: that takes both vehicles that "
    "need a wash and vehicles that do not.",
    "trained_on": "These photos cannot tell how good the model is: it was trained on them.",
}
_ERROR_NAMES = {
    "missed": "dirty ones missed",
    "not_sent": "dirty ones not sent straight to the wash",
    "needless": "clean ones washed",
    "held_up": "clean ones washed or held for a check",
}
_REASONS = {  # what this model does if it is better, and if it is worse
    "missed": ("misses fewer dirty vehicles", "misses more dirty vehicles"),
    "not_sent": ("grades fewer dirty vehicles too low", "grades more dirty vehicles too low"),
    "needless": ("washes fewer clean vehicles", "washes more clean vehicles"),
    "held_up": ("holds up fewer clean vehicles", "holds up more clean vehicles"),
    "overall_QWK": ("grades photos better", ""),
    "gAP": ("finds and grades regions better", ""),
}


def headline(scores: Scores) -> str:
    """Say in one sentence how good the model is."""
    return _RATINGS[scores["rating"]]


def wash_sentences(scores: Scores) -> list[str]:
    """Say what `decide` would do to the vehicles with the default policy."""
    wash, sentences, expected = scores["wash"], [], []
    if wash is None:
        return []
    dirty, clean = wash["table"]["dirty"], wash["table"]["clean"]
    if wash["dirty"]:
        sentences.append(
            f"Of {counted(wash['dirty'], 'vehicle')} in need of a wash, the default policy misses "
            f"{wash['missed']:,}, and leaves {dirty['review'] + dirty['retake']:,} for staff to "
            "check."
        )
    if wash["clean"]:
        sentences.append(
            f"Of {wash['clean']:,} in need of none, it washes {wash['needless']:,} for nothing, "
            f"and leaves {clean['review'] + clean['retake']:,} to check."
        )
    for name, words in (
        ("missed", "miss {} of the dirty ones"),
        ("needless", "wash {} of the rest"),
    ):
        share = wash["figures"][WASH_PREFIX + name]
        if share["low"] is not None:
            expected.append(
                words.format(f"{format_share(share['low'])} to {format_share(share['high'])}")
            )
    if expected:
        sentences.append(f"On more vehicles like these, expect to {' and to '.join(expected)}.")
    if unread := scores["overall_vehicles"]["unread"]:
        sentences.append(
            f"{counted(unread, 'vehicle')} had a photo with no prediction, which never counts as "
            "a wash."
        )
    return sentences


def wash_table(scores: Scores) -> Table:
    """Tabulate the default policy's verdicts by the vehicles' labels."""
    table = scores["wash"]["table"]
    rows = [[label, *row.values()] for label, row in table.items() if any(row.values())]
    return Table(["vehicles labelled", *table["dirty"]], rows)


def wash_comparison_table(scores: Scores) -> Table:
    """Tabulate what this model and the other would do to the same vehicles."""
    wash, rows = scores["against"]["wash"], []
    for name, words in _ERROR_NAMES.items():
        key, columns = WASH_PREFIX + name, ("own_figures", "figures", "difference")
        rows.append([words, *(format_cell(key, wash[column][key]) for column in columns)])
    vehicles = f"of {wash['dirty']:,} dirty and {wash['clean']:,} clean vehicles"
    return Table([vehicles, "this model", "the other", "difference"], rows)


def recommendation_sentence(scores: Scores) -> str:
    """Say in one sentence what to do about the other model, which is the one in service."""
    action, metric = recommend(scores["against"])
    if action == "replace":
        safe = "" if metric == "missed" else ", and misses no more dirty vehicles"
        return f"Replace the model in service: the new one clearly {_REASONS[metric][0]}{safe}."
    if action == "keep":
        reason = f"clearly {_REASONS[metric][1]}" if metric else "gives much the same verdicts"
        return f"Keep the model in service: the new one {reason}."
    if metric:
        return (
            f"Label more vehicles, and change nothing yet: the new model {_REASONS[metric][1]} "
            "here, though that may be chance."
        )
    return "Label more vehicles, dirty and clean: these do not show which model to use."
