"""Finding where an export keeps its grades: in which attribute, or part of the class name.

It is the field whose values are on the scale that the user gave. Only where none is, or no scale
was given, do a field's name and common words for grades count, for a draft or a refusal.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from ...structures.errors import OrdinalRCNNError, first_few, validating
from ...structures.tables import column_key, fold, tidy
from ..interpret import template_pattern
from ..labels import BLANK_VALUES, FLAGS, Shape
from ..spec import GradeFrom, value_key
from ..tags import GRADE_NAME

CLEAN_WORD = re.compile(r"clean|spotless|(no|not)[ _-]?(dirty?|damage)|깨끗함?")
MAYBE_CLEAN_WORDS = ("ok", "none", "정상")
"""On a box, one of these may as well mean that nobody graded it."""

_COMMON_GRADE = re.compile(
    r"\d+|(very.)?(minor|major|moderate|severe|light|slight|mild|medium|heavy|low|high)"
    r"|.*(ripe|dirty)"
)
_MAYBE_GRADE_NAME = re.compile(r"score|dirt|clean|soil|condition|rank|오염")
_NEVER_GRADES = {
    *("occluded", "rotation", "trackid", "keyframe", "pose", "truncated", "difficult"),
    *("filename", "class", "vehicle", "width", "height", "split", "subset", "ignore"),
}
_MAX_GRADES = 20
_SHAPES_SAMPLED = 5000


@dataclass(frozen=True)
class Scale:
    """The spec's `grades`, `clean` and `aliases`."""

    grades: Sequence[str]
    clean: Sequence[str]
    aliases: Mapping[str, str]
    order: str = ""
    """How the grades were ordered, in words, if the user did not give them."""
    unmapped: Sequence[str] = ()
    """Values in the labels that are neither grades nor clean. Their aliases are only proposed."""

    @cached_property
    def keys(self) -> set[str]:
        """The `value_key` of each value that it names."""
        return set(map(value_key, (*self.grades, *self.clean, *self.aliases)))

    def names(self, value: str) -> bool:
        """Tell whether it names a value. With no grades, common words for grades stand in."""
        key = value_key(value)
        return key in self.keys or bool(not self.grades and _COMMON_GRADE.fullmatch(key))

    def knows(self, value: str) -> bool:
        """Tell whether it names a value, or the value is a word for clean."""
        key = value_key(value)
        return self.names(value) or bool(CLEAN_WORD.fullmatch(key)) or key in MAYBE_CLEAN_WORDS


_NO_SCALE = Scale((), (), {})


@dataclass(frozen=True)
class GradeField:
    """One possible `grade_from`, with the counts of the classes and grade values that it gives."""

    grade_from: GradeFrom
    classes: Counter[str]
    values: Counter[str]
    on_boxes: bool
    by_shape: Sequence[tuple[str, ...]] = ()
    """Each shape's own values."""

    @property
    def name(self) -> str:
        """The value of `--grade-from` that chooses it."""
        return self.grade_from.attribute or self.grade_from.class_name or "none"

    @property
    def is_named(self) -> bool:
        """Whether it is an attribute whose name says that it holds grades."""
        return bool(GRADE_NAME.search(fold(self.grade_from.attribute or "")))

    @property
    def is_maybe_named(self) -> bool:
        """Whether it is an attribute whose name at least hints at grades."""
        name = fold(self.grade_from.attribute or "")
        return self.is_named or bool(_MAYBE_GRADE_NAME.search(name))

    @property
    def is_bare_numbers(self) -> bool:
        """Whether it is an attribute of numbers, which could as well count cameras or folds."""
        is_plain = self.grade_from.attribute not in (None, FLAGS) and not self.is_maybe_named
        return is_plain and all(map(str.isdecimal, self.values))

    @property
    def is_switch_or_counter(self) -> bool:
        """Whether it is bare numbers that only tell two things apart, or that count the rows."""
        if not self.is_bare_numbers:
            return False
        numbers = sorted(map(int, self.values.elements()))
        is_counter = all(after == before + 1 for before, after in pairwise(numbers))
        return is_counter or set(numbers) in ({0}, {1}, {0, 1}, {1, 2})

    def fits(self, scale: Scale) -> bool:
        """Tell whether a scale names most of its values, mere words for clean aside."""
        named = sum(count for value, count in self.values.items() if scale.names(value))
        return named > sum(count for value, count in self.values.items() if not scale.knows(value))

    def is_mostly_on(self, scale: Scale) -> bool:
        """Tell whether it fits, by distinct values too: `light` and `dark` are no grades."""
        return self.fits(scale) and sum(map(scale.knows, self.values)) > len(self.values) / 2

    def is_exactly(self, scale: Scale) -> bool:
        """Tell whether it has every one of a scale's grades, and nothing that is off the scale."""
        given = {value_key(scale.aliases.get(value, value)) for value in self.values}
        return given >= set(map(value_key, scale.grades)) and all(map(scale.knows, self.values))


def read_field(shapes: list[Shape], grade_from: GradeFrom, scale: Scale) -> GradeField:
    """Count the classes and grade values that a `grade_from` gives."""
    classes: Counter[str] = Counter()
    by_shape = []
    # The scale's own names first, so that "very heavy mud" is not very "heavy mud".
    grades = [*map(re.escape, sorted(scale.keys, key=len, reverse=True)), ".+?"]
    patterns = [template_pattern(grade_from.class_name or "{grade}", grade) for grade in grades]
    for shape in shapes:
        values = list(shape.values(grade_from.attribute))
        is_one_hot = grade_from.class_name and shape.label is None
        for label in map(tidy, shape.values(FLAGS) if is_one_hot else [shape.label or ""]):
            matches = (pattern.fullmatch(label) for pattern in patterns if grade_from.class_name)
            if match := next(filter(None, matches), None):
                values.append(match["grade"])
                label = match.groupdict().get("name", "")
            classes[label] += 1
        if len(values) > 1:  # other flags may be ticked beside the grade
            values = list(filter(scale.knows, values)) or values
        by_shape.append(tuple(values))
    counts = Counter(value for values in by_shape for value in values)
    on_boxes = any(shape.bbox for shape in shapes)
    return GradeField(
        grade_from, merge_spellings(classes), merge_spellings(counts), on_boxes, by_shape
    )


def chosen_field(shapes: list[Shape], grade_from: str, scale: Scale) -> GradeField:
    """Return the field that `--grade-from` names: an attribute, or a template of class names."""
    with validating("--grade-from"):
        chosen = GradeFrom(**{"class_name" if "{" in grade_from else "attribute": grade_from})
    return read_field(shapes, chosen, scale)


def possible_fields(shapes: list[Shape], scale: Scale) -> list[GradeField]:
    """Return the fields that could hold grades, the likeliest first."""
    sampled = shapes[:: len(shapes) // _SHAPES_SAMPLED + 1]
    names = dict.fromkeys(name for shape in sampled for name in shape.attribute_names())
    # A column of a one-hot table is no field: its 1 and 0 say whether its name applies.
    flags = {flag for shape in sampled for flag in _flag_names(shape)}
    fields = []
    for name in names:
        is_one_hot = name in flags and (scale.knows(name) or len(flags) > 1)
        if name.strip() and column_key(name) not in _NEVER_GRADES:
            field = read_field(shapes, GradeFrom(attribute=name), scale)
            is_confidence = any(re.fullmatch(r"0[.,]\d+", value) for value in field.values)
            is_few = 2 <= len(field.values) <= _MAX_GRADES and not is_confidence
            if _is_default(field) or (
                not is_one_hot and (field.is_named or field.fits(scale) or is_few)
            ):
                fields.append(field)

    labels = {shape.label for shape in shapes if shape.label} or flags
    for separator in "/-_: ":
        if any(separator in label for label in labels):
            for parts in (("{grade}", "{class}"), ("{class}", "{grade}")):
                field = read_field(shapes, GradeFrom(class_name=separator.join(parts)), scale)
                recur = len(field.values) >= 2 and len(field.classes) < len(labels)
                is_usual = sum(separator in label for label in labels) >= 2 / 3 * len(labels)
                if (recur and is_usual) or (scale.grades and field.fits(scale)):
                    fields.append(field)
    if any(shape.label for shape in shapes):
        fields.append(read_field(shapes, GradeFrom(class_name="{grade}"), scale))

    def likelihood(field: GradeField) -> tuple[bool, ...]:
        is_on_scale = bool(scale.grades) and any(map(scale.knows, field.values))
        return field.is_named, is_on_scale, field.fits(_NO_SCALE), field.is_maybe_named

    return sorted((field for field in fields if field.values), key=likelihood, reverse=True)


def only_fit(fields: list[GradeField], scale: Scale, source: object) -> GradeField | None:
    """Return the field that fits the user's scale, if one does. Two readings are refused."""
    fitting = [field for field in fields if scale.grades and field.fits(scale)]
    if fitting and all(field.is_bare_numbers for field in fitting):
        fitting += [field for field in fields if field.is_named or has_grade_words(field)]
    complete = [field for field in fitting if field.is_exactly(scale)]
    # A count of doors can have every number of the scale while the real grades lack one.
    if complete and all(field.is_bare_numbers for field in complete):
        complete = [one for one in fitting if one in complete or not one.is_switch_or_counter]
    best = list(filter(_is_default, fitting)) or complete or fitting
    if any(field.by_shape != best[0].by_shape for field in best):
        raise OrdinalRCNNError(
            f"The grades of {source} could be in {first_few([repr(one.name) for one in best])}. "
            "Choose with --grade-from."
        )
    return best[0] if best else None


def has_grade_words(field: GradeField) -> bool:
    """Tell whether a field's values are common words for grades, of whatever scale."""
    return field.is_mostly_on(_NO_SCALE) and not field.is_bare_numbers


def _is_default(field: GradeField) -> bool:
    return fold(field.name) in ("grade", "severity")


def _flag_names(shape: Shape) -> list[str]:
    flags = shape.attribute(FLAGS)
    return list(flags) if isinstance(flags, dict) else []


def merge_spellings(counts: Counter[str]) -> Counter[str]:
    """Join values that match each other under their commonest spelling, and drop blanks."""
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for value, count in counts.most_common():
        key = value_key(value)
        if key not in BLANK_VALUES:
            merged[spellings.setdefault(key, key if key.isdecimal() else tidy(value))] += count
    return merged
