"""Sorting the values that labels hold into grades, clean values and the steps of a staff scale."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...structures.grades import CLEAN_NAME
from ...structures.tables import fold
from ..interpret import BLANK_VALUES
from ..raw import Shape
from ..spec import value_key
from .grade_places import Place, read_place

UNKNOWN = "?"
_CLEAN_WORD = re.compile(r"clean|spotless|(no|not)[ _-]?(dirty?|damage)|깨끗함?")
_CLEAN_PHOTO_WORDS = ("ok", "none", "정상")
"""On a box, one of these may as well mean that nobody graded it."""


@dataclass(frozen=True)
class Scale:
    """The spec's `grades`, `clean` and `aliases`."""

    grades: list[str]
    clean: list[str]
    aliases: dict[str, str]
    order: str
    """How the grades are ordered, if the user has not given them."""
    unmapped: list[str]
    """The values in the labels that none of the three lists."""


def draft_scale(
    places: Sequence[Place],
    options: Mapping[str, list[str]],
    grades: Sequence[str],
    clean: Sequence[str],
    aliases: Mapping[str, str],
) -> Scale:
    """Complete what the user gave. The first place that has values gives the grades.

    A later place that shares none of them, or has numbers beside words, is on a scale of its own.
    """
    given = _keys([*grades, *clean, *aliases])
    found = _distinct(value for place in places for value in place.values)
    on_boxes = _keys(v for p in places if p.of_boxes for v in (*p.values, *p.classes))
    seem_clean = [
        value
        for value in _distinct([*found, *(name for place in places for name in place.classes)])
        if (key := value_key(value)) not in given
        and (_CLEAN_WORD.fullmatch(key) or (key in _CLEAN_PHOTO_WORDS and key not in on_boxes))
    ]
    keeps_two = grades or len(_keys(found) - _keys(seem_clean)) >= 2
    clean = [*clean, *(seem_clean if keeps_two and CLEAN_NAME not in _keys(grades) else [])]
    spoken_for = _keys([*clean, *aliases])
    order = ""
    if not grades:
        first, *others = [place for place in places if place.values]
        own = [value for value in first.values if value_key(value) not in spoken_for]
        for place in others:
            more = [value for value in place.values if value_key(value) not in spoken_for]
            kinds = [all(map(str.isdecimal, values)) for values in (own, more)]
            if not own or _keys(own) & _keys(more) or (len(own) < 2 and kinds[0] == kinds[1]):
                own += more
        own += [to for to in aliases.values() if value_key(to) not in {*spoken_for, CLEAN_NAME}]
        grades, order = _ordered(_distinct(own), first, options, spoken_for)
    unmapped = [value for value in found if value_key(value) not in spoken_for | _keys(grades)]
    return Scale(
        list(grades), clean, dict(aliases), order, _ordered(unmapped, places[0], {}, set())[0]
    )


def guess_aliases(
    values: Sequence[str], pairs: Iterable[tuple[list[Shape], list[Shape]]], places: Sequence[Place]
) -> dict[str, str]:
    """Return the box grade that each value of a staff scale most often comes with.

    Args:
        pairs: the boxes and the whole-photo labels of each photo that has both kinds of source.
        places: that of the boxes' grades, and then those of the photos'.
    """
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for boxes, marks in pairs:
        grades = list(read_place(boxes, places[0].grade_from).values) if boxes else [CLEAN_NAME]
        for value in {
            v for place in places[1:] for v in read_place(marks, place.grade_from).values
        }:
            votes[value_key(value)].update(grades if len(grades) == 1 else [])
    return {
        value: max(
            votes[value_key(value)], key=votes[value_key(value)].__getitem__, default=UNKNOWN
        )
        for value in values
    }


def _ordered(
    values: list[str], place: Place, options: Mapping[str, list[str]], left_out: set[str]
) -> tuple[list[str], str]:
    for attribute, offered in options.items():
        offered = [one for one in offered if value_key(one) not in {*BLANK_VALUES, *left_out}]
        if fold(attribute) == fold(place.describe()) and _keys(values) <= _keys(offered):
            return offered, "in the order that the export lists them"
    if all(value.isdecimal() for value in values):
        return sorted(values, key=int), "in numerical order"
    return sorted(values), "only in alphabetical order"


def _keys(values: Iterable[str]) -> set[str]:
    return set(map(value_key, values))


def _distinct(values: Iterable[str]) -> list[str]:
    spellings: dict[str, str] = {}
    for value in values:
        spellings.setdefault(value_key(value), value)
    return list(spellings.values())
