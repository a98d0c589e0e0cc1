"""Where an export may keep its grades. This ranks the places; it never orders the grades."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from ...structures.errors import validating
from ...structures.tables import column_key, fold, tidy
from ..interpret import BLANK_VALUES, raw_values, template_pattern
from ..raw import Shape
from ..spec import GradeFrom, value_key

_MOST_GRADES = 20
_PLAUSIBLE = 3  # ranks up to this one have a name or values that sound like a grade
_SEPARATORS = ("/", "-", "_", ":", " ")
_SHAPES_SEARCHED_FOR_ATTRIBUTES = 5000
_GRADE_ATTRIBUTE = re.compile(r"grad|sever|level|degree|rating|stage|심각|등급|정도")
_MAYBE_GRADE_ATTRIBUTE = re.compile(r"score|dirt|clean|soil|condition|rank|오염")
_GRADE_WORD = re.compile(
    r"\d+|.*\b(minor|major|moderate|severe|light|slight|mild|medium|heavy|low|high)\b.*"
    r"|.*(ripe|dirty|clean).*"
)
_NEVER_GRADES = {
    *("occluded", "rotation", "trackid", "keyframe", "pose", "truncated", "difficult"),
    *("filename", "class", "vehicle", "width", "height", "split", "subset", "ignore"),
}


@dataclass(frozen=True)
class Place:
    """One reading of the labels, with the classes and grade values that it gives."""

    grade_from: GradeFrom
    classes: Counter[str]
    values: Counter[str]
    of_boxes: bool
    is_plausible: bool = False
    """Its name or its values sound like grades."""

    def describe(self) -> str:
        """Return the value of `--grade-from` that chooses this reading."""
        return self.grade_from.attribute or self.grade_from.class_name or "none"


def read_place(shapes: list[Shape], grade_from: GradeFrom) -> Place:
    """Count the classes and grade values of one reading."""
    classes: Counter[str] = Counter()
    values: Counter[str] = Counter()
    pattern = template_pattern(grade_from.class_name or "{grade}", ".+?")
    for label, count in Counter(tidy(shape.label or "") for shape in shapes).items():
        if grade_from.class_name and (match := pattern.fullmatch(label)):
            values[match["grade"]] += count
            label = match.groupdict().get("name", "")
        classes[label] += count
    if name := grade_from.attribute:
        values.update(value for shape in shapes for value in raw_values(shape.attribute(name)))
    return Place(grade_from, _merged(classes), _merged(values), any(s.bbox for s in shapes))


def likely_places(shapes: list[Shape]) -> list[Place]:
    """Return the readings that could give grades, likeliest first."""
    step = len(shapes) // _SHAPES_SEARCHED_FOR_ATTRIBUTES + 1
    names = dict.fromkeys(name for shape in shapes[::step] for name in shape.attribute_names())
    ranked: list[tuple[float, Place]] = []
    for name in names:
        if name.strip() and column_key(name) not in _NEVER_GRADES:
            place = read_place(shapes, GradeFrom(attribute=name))
            if place.values and _GRADE_ATTRIBUTE.search(fold(name)):
                ranked.append((0, place))
            elif any(re.fullmatch(r"0[.,]\d+", value) for value in place.values):
                continue  # a model's confidence
            elif 2 <= len(place.values) <= _MOST_GRADES and _MAYBE_GRADE_ATTRIBUTE.search(
                fold(name)
            ):
                ranked.append((0.5 if _sound_like_grades(place) else 3.5, place))
            elif 2 <= len(place.values) <= _MOST_GRADES:
                ranked.append((1 if _sound_like_grades(place) else 4, place))
    labels = {tidy(shape.label) for shape in shapes if shape.label}
    for gap in _SEPARATORS:
        if not labels or sum(gap in label for label in labels) < 2 / 3 * len(labels):
            continue
        for template in (f"{{grade}}{gap}{{class}}", f"{{class}}{gap}{{grade}}"):
            place = read_place(shapes, GradeFrom(class_name=template))
            if len(place.values) >= 2 and len(place.classes) < len(labels):
                ranked.append((2 if _sound_like_grades(place) else 5, place))
    if labels:
        place = read_place(shapes, GradeFrom(class_name="{grade}"))
        ranked.append((3 if _sound_like_grades(place) else 6, place))
    ranked.sort(key=lambda item: item[0])
    is_plain = bool(ranked) and ranked[0][0] <= _PLAUSIBLE
    return [
        replace(place, is_plausible=is_plain)
        for rank, place in ranked
        if rank <= _PLAUSIBLE or not is_plain
    ]


def chosen_place(shapes: list[Shape], grade_from: str) -> Place:
    """Return the reading that `--grade-from` names: an attribute, or a template of class names."""
    with validating("--grade-from"):
        chosen = GradeFrom(**{"class_name" if "{" in grade_from else "attribute": grade_from})
    return read_place(shapes, chosen)


def gives_grades(shapes: list[Shape], grade_from: str | None) -> bool:
    """Tell a table of grades from a manifest, whose numbers may be cameras or sites."""
    if grade_from and chosen_place(shapes, grade_from).values:
        return True
    for place in likely_places(shapes):
        name = fold(place.grade_from.attribute or "")
        if _GRADE_ATTRIBUTE.search(name) or _MAYBE_GRADE_ATTRIBUTE.search(name):
            return True
        if place.is_plausible and not (name and all(map(str.isdecimal, place.values))):
            return True
    return False


def _sound_like_grades(place: Place) -> bool:
    known = sum(bool(_GRADE_WORD.fullmatch(value_key(value))) for value in place.values)
    return known > len(place.values) / 2


def _merged(counts: Counter[str]) -> Counter[str]:
    """Join values that match each other under their commonest spelling, and drop blanks."""
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for value, count in counts.most_common():
        key = value_key(value)
        if key not in BLANK_VALUES:
            merged[spellings.setdefault(key, key if key.isdecimal() else tidy(value))] += count
    return merged
