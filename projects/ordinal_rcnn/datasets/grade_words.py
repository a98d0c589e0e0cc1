"""What the grades' names give away: a lowest grade that means clean, or a wrong order."""

from collections.abc import Sequence
from itertools import pairwise

from ..structures.errors import OrdinalRCNNError
from .draft.grade_fields import CLEAN_WORD, MAYBE_CLEAN_WORDS
from .spec import value_key

_SEVERITY = {"light": 0, "slight": 0, "mild": 0, "moderate": 1, "heavy": 2, "severe": 2}
"""Grades whose order is beyond doubt. Not `low` and `high`, which may rate cleanliness."""


def lowest_dirty_grade(grades: Sequence[str]) -> int:
    """Return 1 if the lowest grade is a word for clean and others follow it, and otherwise 0."""
    key = value_key(grades[0])
    means_clean = CLEAN_WORD.fullmatch(key) or key in MAYBE_CLEAN_WORDS
    return 1 if means_clean and len(grades) > 1 else 0


def check_grade_order(grades: Sequence[str], source: str, fix: str) -> None:
    """Refuse an order under which the heaviest dirt would be `ok`, naming `source` and `fix`."""
    known = [grade for grade in grades if value_key(grade) in _SEVERITY]
    for lower, higher in pairwise(known):
        if _SEVERITY[value_key(lower)] > _SEVERITY[value_key(higher)]:
            raise OrdinalRCNNError(
                f"{source} puts {lower!r} below {higher!r}, so the dirtiest vehicles could pass as "
                f"`ok`. {fix}"
            )
