"""From a shape's raw label and attributes to its class and grade."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from ..structures.errors import OrdinalRCNNError, first_few, suggest
from ..structures.grades import CLEAN_NAME, UNGRADED
from ..structures.tables import fold, tidy
from .raw import LabelledPhoto, Labels, Shape
from .spec import GradeFrom, Spec, value_key

DEFAULT_CLASS = "object"
BLANK_VALUES = ("", "__undefined__")  # the second is CVAT's blank

PHOTO_GRADE = "photo_grade"
"""The attribute that holds a whole photo's level in pre-annotations, whatever the spec says."""

NOTHING = -2
"""In place of a grade: the label is one of the spec's `clean` values."""

Meaning = tuple[str, int]
"""A class name, which is empty for a shape that has none, and a grade, UNGRADED or NOTHING."""


class _UnknownError(Exception):
    """A value has no meaning under the spec. The arguments are the fault and its fix."""


class Interpreter:
    """A spec's rules for the shapes of one source."""

    def __init__(self, spec: Spec, grade_from: GradeFrom) -> None:
        self._spec, self._grade_from = spec, grade_from
        grades = {value_key(name): grade for grade, name in enumerate(spec.grades)}
        grades |= {value_key(name): NOTHING for name in spec.clean}
        # The spec has checked that an alias stands for a grade or else for clean.
        grades |= {
            value_key(a): grades.get(value_key(to), NOTHING) for a, to in spec.aliases.items()
        }
        grades |= {value_key(name): UNGRADED for name in (*spec.ungraded, *BLANK_VALUES)}
        self._grades = grades
        self._listed = {fold(name) for name in (*spec.classes, *spec.ignore_classes)}
        self._only_class = spec.classes[0] if spec.classes else DEFAULT_CLASS
        self._meaning = cache(self._interpret)

    def meanings(self, labels: Labels, photo: LabelledPhoto) -> list[Meaning]:
        """Return the class name and grade of each of a photo's shapes.

        Beside boxes, a tag may be about anything, such as the weather. One that the spec cannot
        explain is not refused, but has neither class nor grade.
        """
        meanings: list[Meaning] = []
        for shape in photo.shapes:
            try:
                meanings.append(self._shape_meaning(shape))
            except _UnknownError as error:
                if shape.bbox is None and labels.has_boxes:
                    meanings.append(("", UNGRADED))
                    continue
                fault, fix = error.args
                raise OrdinalRCNNError(
                    f"{photo.origin}: label {len(meanings) + 1} of {photo.name} {fault}.\n"
                    f"Values seen: {self._seen(labels)}.\n{fix}"
                ) from None
        return meanings

    def known_grade(self, value: str) -> int | None:
        """Return the grade that a value stands for, if it stands for one."""
        grade = self._grades.get(value_key(value), UNGRADED)
        return grade if grade >= 0 else None

    def _shape_meaning(self, shape: Shape) -> Meaning:
        if shape.bbox or (level := shape.attribute(PHOTO_GRADE)) is None:
            return self._meaning(self._label(shape), self._values(shape))
        values = raw_values(level)
        is_clean = values == (CLEAN_NAME,) and CLEAN_NAME not in self._grades
        return self._only_class, NOTHING if is_clean else self._grade(values)

    def _label(self, shape: Shape) -> str:
        if self._spec.class_from:
            return next(iter(raw_values(shape.attribute(self._spec.class_from))), "")
        return self._only_class if shape.label is None else shape.label

    def _values(self, shape: Shape) -> tuple[str, ...]:
        name = self._grade_from.attribute
        return raw_values(shape.attribute(name)) if name else ()

    def _seen(self, labels: Labels) -> str:
        seen = Counter(
            value
            for photo in labels.photos
            for shape in photo.shapes
            for value in (
                (self._label(shape),) if self._grade_from.class_name else self._values(shape)
            )
        )
        return first_few([f"{value!r:.60} ({count})" for value, count in seen.most_common()], 12)

    def _interpret(self, label: str, values: tuple[str, ...]) -> Meaning:
        label = tidy(label)
        if fold(label) in map(fold, self._spec.ignore_classes):
            return label, UNGRADED
        if self._grades.get(value_key(label)) == NOTHING and not any(values):
            return self._only_class, NOTHING
        if self._grade_from.class_name and label:
            return self._split_label(label, self._grade_from.class_name)
        return label, self._grade(values)

    def _grade(self, values: tuple[str, ...]) -> int:
        known = {self._grades[key] for key in map(value_key, values) if key in self._grades}
        if values and not known:
            raise _UnknownError(f"has the unknown grade {values[0]!r:.60}", self._fix(values[0]))
        if len(known - {UNGRADED}) > 1:
            raise _UnknownError(f"has several grades, {first_few(values)}", "Keep one of them.")
        return max(known - {UNGRADED}, default=UNGRADED)

    def _fix(self, value: str) -> str:
        return (
            f"{suggest(value, self._spec.grades)} Correct the label, or add the value to "
            "`grades`, `clean`, `aliases` or `ungraded` in the spec."
        )

    def _split_label(self, label: str, template: str) -> Meaning:
        # The longest name first, so that "very heavy mud" is not heavy "very ... mud".
        names = sorted(filter(None, self._grades), key=len, reverse=True)
        for name in names:
            grade = rf"0*{name}(?:\.0+)?" if name.isdecimal() else re.escape(name)
            if match := template_pattern(template, grade).fullmatch(label):
                return match.groupdict().get("name", self._only_class), self._grades[name]
        if fold(label) in self._listed:
            return label, UNGRADED
        ungraded_fix = f" If {label!r:.60} is a class with no grades, list it in `classes`."
        if match := template_pattern(template, ".+?").fullmatch(label):
            if value_key(match["grade"]) in self._grades:  # equal only once case is folded
                name = match.groupdict().get("name", self._only_class)
                return name, self._grades[value_key(match["grade"])]
            raise _UnknownError(
                f"is {label!r:.60}, with the unknown grade {match['grade']!r:.60}",
                self._fix(match["grade"]) + ungraded_fix,
            )
        if any(word in names for word in re.split(r"[\W_]+", fold(label))):
            raise _UnknownError(
                f"is {label!r:.60}, which does not fit the pattern {template!r}",
                "Correct the label, or `grade_from` in the spec." + ungraded_fix,
            )
        return label, UNGRADED


def template_pattern(template: str, grade: str) -> re.Pattern[str]:
    """Turn a template such as `{grade}-{class}` into a pattern with the groups grade and name."""
    fields = {"{grade}": f"(?P<grade>{grade})", "{class}": r"(?P<name>\S(?:.*\S)?)"}
    parts = filter(None, re.split(r"(\{grade\}|\{class\})", template))
    return re.compile(" ?".join(fields.get(part, re.escape(part)) for part in parts), re.IGNORECASE)


def raw_values(value: Any) -> tuple[str, ...]:
    """Return an attribute's values as text: none, one, or each that is ticked or chosen."""
    if isinstance(value, str):
        return (value,)
    if isinstance(value, dict):
        return tuple(name for name, ticked in value.items() if ticked)
    if isinstance(value, list):
        return tuple(str(item) for item in value)
    return () if value is None else (str(value),)


def class_names(found: Iterable[tuple[str, int]]) -> tuple[str, ...]:
    """Return the sorted classes for names and their counts, each in its commonest spelling."""
    spellings: dict[str, str] = {}
    for name, _ in sorted(found, key=lambda item: (-item[1], item[0].swapcase())):
        spellings.setdefault(fold(name), name)
    return tuple(sorted(spellings.values()))
