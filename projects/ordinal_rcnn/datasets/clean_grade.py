"""Scales whose lowest grade means clean, as in `--grades clean dirty`."""

from collections.abc import Sequence

from .draft.grade_fields import CLEAN_WORD, MAYBE_CLEAN_WORDS
from .spec import value_key


def lowest_dirty_grade(grades: Sequence[str]) -> int:
    """Return 1 if the lowest grade is a word for clean and others follow it, and otherwise 0."""
    key = value_key(grades[0])
    means_clean = CLEAN_WORD.fullmatch(key) or key in MAYBE_CLEAN_WORDS
    return 1 if means_clean and len(grades) > 1 else 0
