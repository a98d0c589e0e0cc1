"""Guessing where an export keeps its grades: in which attribute, or part of the class name."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from ...structures.errors import validating
from ...structures.tables import column_key, fold, tidy
from ..interpret import template_pattern
from ..labels import BLANK_VALUES, Shape
from ..spec import GradeFrom, value_key

_MAX_GRADES = 20
_SEPARATORS = ("/", "-", "_", ":", " ")
_SHAPES_SAMPLED = 5000
_GRADE_NAME = re.compile(r"grad|sever|level|degree|rating|stage|심각|등급|정도")
_MAYBE_GRADE_NAME = re.compile(r"score|dirt|clean|soil|condition|rank|오염")
_GRADE_VALUE = re.compile(
    r"\d+|.*\b(minor|major|moderate|severe|light|slight|mild|medium|heavy|low|high)\b.*"
    r"|.*(ripe|dirty|clean).*"
)
_CONFIDENCE = re.compile(r"0[.,]\d+")
_NEVER_GRADES = {
    *("occluded", "rotation", "trackid", "keyframe", "pose", "truncated", "difficult"),
    *("filename", "class", "vehicle", "width", "height", "split", "subset", "ignore"),
}


@dataclass(frozen=True)
class GradeField:
    """One possible `grade_from`, with the counts of the classes and grade values that it gives."""

    grade_from: GradeFrom
    classes: Counter[str]
    values: Counter[str]
    on_boxes: bool
    is_plausible: bool = False
    """Its name or its values sound like grades, or the user chose it."""

    @property
    def name(self) -> str:
        """The value of `--grade-from` that chooses it."""
        return self.grade_from.attribute or self.grade_from.class_name or "none"


def read_field(shapes: list[Shape], grade_from: GradeFrom) -> GradeField:
    """Count the classes and grade values that a `grade_from` gives."""
    classes: Counter[str] = Counter()
    values = Counter(value for shape in shapes for value in shape.values(grade_from.attribute))
    pattern = template_pattern(grade_from.class_name or "{grade}", ".+?")
    for label, count in Counter(tidy(shape.label or "") for shape in shapes).items():
        if grade_from.class_name and (match := pattern.fullmatch(label)):
            values[match["grade"]] += count
            label = match.groupdict().get("name", "")
        classes[label] += count
    on_boxes = any(shape.bbox for shape in shapes)
    return GradeField(grade_from, _merge_spellings(classes), _merge_spellings(values), on_boxes)


def chosen_field(shapes: list[Shape], grade_from: str) -> GradeField:
    """Return the field that `--grade-from` names: an attribute, or a template of class names."""
    with validating("--grade-from"):
        chosen = GradeFrom(**{"class_name" if "{" in grade_from else "attribute": grade_from})
    return replace(read_field(shapes, chosen), is_plausible=True)


def likely_fields(shapes: list[Shape]) -> list[GradeField]:
    """Return the plausible fields, likeliest first; if there is none, the merely possible ones."""
    sampled = shapes[:: len(shapes) // _SHAPES_SAMPLED + 1]
    named, maybe_named, others = [], [], []  # by how much the attribute's name says
    for name in dict.fromkeys(name for shape in sampled for name in shape.attribute_names()):
        if not name.strip() or column_key(name) in _NEVER_GRADES:
            continue
        field = read_field(shapes, GradeFrom(attribute=name))
        is_confidence = any(map(_CONFIDENCE.fullmatch, field.values))
        if field.values and _GRADE_NAME.search(fold(name)):
            named.append(field)
        elif is_confidence or not 2 <= len(field.values) <= _MAX_GRADES:
            continue
        elif _MAYBE_GRADE_NAME.search(fold(name)):
            maybe_named.append(field)
        else:
            others.append(field)
    possible = maybe_named + others + _class_name_fields(shapes)
    plausible = named + [field for field in possible if _has_grade_values(field)]
    return [replace(field, is_plausible=True) for field in plausible] or possible


def _class_name_fields(shapes: list[Shape]) -> list[GradeField]:
    """Return the ways to split the labels into a grade and a class, and last the whole label."""
    labels = {tidy(shape.label) for shape in shapes if shape.label}
    if not labels:
        return []
    fields = []
    for separator in _SEPARATORS:
        if sum(separator in label for label in labels) < 2 / 3 * len(labels):
            continue
        for template in ("{grade}" + separator + "{class}", "{class}" + separator + "{grade}"):
            field = read_field(shapes, GradeFrom(class_name=template))
            if len(field.values) >= 2 and len(field.classes) < len(labels):
                fields.append(field)
    return [*fields, read_field(shapes, GradeFrom(class_name="{grade}"))]


def has_grades(shapes: list[Shape], grade_from: str | None) -> bool:
    """Tell a table of grades from a manifest, whose numbers may be cameras or sites."""
    if grade_from and chosen_field(shapes, grade_from).values:
        return True
    for field in likely_fields(shapes):
        name = fold(field.grade_from.attribute or "")
        if _GRADE_NAME.search(name) or _MAYBE_GRADE_NAME.search(name):
            return True
        is_column_of_numbers = bool(name) and all(map(str.isdecimal, field.values))
        if field.is_plausible and not is_column_of_numbers:
            return True
    return False


def _has_grade_values(field: GradeField) -> bool:
    known = sum(bool(_GRADE_VALUE.fullmatch(value_key(value))) for value in field.values)
    return known > len(field.values) / 2


def _merge_spellings(counts: Counter[str]) -> Counter[str]:
    """Join values that match each other under their commonest spelling, and drop blanks."""
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for value, count in counts.most_common():
        key = value_key(value)
        if key not in BLANK_VALUES:
            merged[spellings.setdefault(key, key if key.isdecimal() else tidy(value))] += count
    return merged
