"""Photos and vehicles judged by their worst grade, with clean as a level below the lowest."""

from typing import Any

import numpy as np

from .matching import IGNORED, Matches
from .ordinal import confusion_table, grade_figures, number, ratio


def worst_grade_figures(matches: Matches, threshold: float) -> dict[str, dict[str, Any]]:
    """Return the figures for `photo` and `vehicle`."""
    vehicles = np.unique([sample.group for sample in matches.split.samples], return_inverse=True)[1]
    return {
        "photo": _figures(matches, threshold, np.arange(len(vehicles))),
        "vehicle": _figures(matches, threshold, vehicles),
    }


def _figures(matches: Matches, threshold: float, owner: np.ndarray) -> dict[str, Any]:
    true, found, grades = matches.true, matches.found, matches.split.grades
    worst, predicted = np.zeros((2, owner.max() + 1), int)
    np.maximum.at(worst, owner[true.photo[true.graded]], true.grade[true.graded] + 1)
    counted = (found.score >= threshold) & (matches.partner != IGNORED)
    np.maximum.at(predicted, owner[found.photo[counted]], found.grade[counted] + 1)

    # An ungraded box could be the worst, unless another already has the top grade.
    unknown = np.isin(np.arange(len(worst)), owner[true.photo[~true.graded & ~true.crowd]])
    unknown &= worst < len(grades)
    table = confusion_table(worst[~unknown], predicted[~unknown], len(grades) + 1)
    figures = grade_figures(table)
    return {
        "count": int(table.sum()),
        "left_out": int(unknown.sum()),
        **{name: figures[name] for name in ("QWK", "MAE", "accuracy")},
        "confusion": table.tolist(),
        "at_least": {
            name: {
                "count": int(table[level:].sum()),
                "recall": number(ratio(table[level:, level:].sum(), table[level:].sum())),
                "precision": number(ratio(table[level:, level:].sum(), table[:, level:].sum())),
            }
            for level, name in enumerate(grades, 1)
        },
    }
