"""From a raw label's name and attributes to its class and grade, by the spec's rules."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from ..structures.errors import OrdinalRCNNError, first_few, suggest
from ..structures.grades import CLEAN_NAME, UNGRADED
from ..structures.tables import fold, tidy
from .labels import BLANK_VALUES, Labels, PhotoLabels, Shape
from .spec import Source, Spec, value_key
from .tags import TagGrades, is_grade_name

DEFAULT_CLASS = "object"

PHOTO_GRADE = "photo_grade"
"""The attribute that holds a whole photo's level in pre-annotations, whatever the spec says."""

MARKED_CLEAN = -2
"""In place of a grade: the label is one of the spec's `clean` values."""


class Annotation(NamedTuple):
    """A shape with its class and grade."""

    shape: Shape
    class_name: str
    """Empty for a shape that has no class."""
    grade: int
    """An index into the spec's grades, UNGRADED or MARKED_CLEAN."""


@dataclass(frozen=True)
class InterpretedSource:
    """One source's labels, with a list of annotations for each of `labels.photos`."""

    spec: Source
    labels: Labels
    annotations: list[list[Annotation]]
    default_grade: int | None
    """The grade that the labelling tool fills in by itself, if the export says."""
    has_grades: bool
    """Whether `grade_from` finds a grade or a clean value, or the boxes have none to find."""

    def all_annotations(self) -> Iterator[Annotation]:
        """Yield the annotations of all the photos."""
        return (annotation for of_photo in self.annotations for annotation in of_photo)

    @cached_property
    def has_boxes(self) -> bool:
        """Whether any annotation is a box."""
        return self.labels.has_boxes

    @cached_property
    def is_photo_level(self) -> bool:
        """Whether it labels only whole photos, so that a photo with no box need not be clean."""
        return not self.has_boxes and any(self.annotations)


def interpret(spec: Spec, source: Source, labels: Labels) -> InterpretedSource:
    """Give every shape of a source its class and grade. A value that the spec lacks is refused."""
    rules = _Interpreter(spec, source, labels)
    annotations = [rules.annotations(photo) for photo in labels.photos]
    rules.refuse_unconfirmed_rating(annotations)
    graded = [one for own in annotations for one in own if one.grade != UNGRADED]
    has_grades = any(one.shape.bbox for one in graded) or (
        bool(graded) and not rules.misses_grades()
    )
    return InterpretedSource(source, labels, annotations, rules.default_grade(), has_grades)


def refuse_lookalikes(classes: Iterable[str], source: object) -> None:
    """Refuse two classes that differ only in punctuation, since one is surely a slip."""
    seen: dict[str, str] = {}
    for name in classes:
        first = seen.setdefault(re.sub(r"""[\s_.,;:!?*'"`]|\b-\b""", "", fold(name)), name)
        if first != name:
            raise OrdinalRCNNError(
                f"{source} has the classes {first!r} and {name!r}. Correct the one that is "
                "mistyped, or, if they do differ, list both in the spec's `classes`."
            )


def template_pattern(template: str, grade: str) -> re.Pattern[str]:
    """Turn a template such as `{grade}-{class}` into a pattern with the groups grade and name."""
    fields = {"{grade}": f"(?P<grade>{grade})", "{class}": r"(?P<name>\S(?:.*\S)?)"}
    parts = filter(None, re.split(r"(\{grade\}|\{class\})", template))
    return re.compile(" ?".join(fields.get(part, re.escape(part)) for part in parts), re.IGNORECASE)


class _UnknownValueError(Exception):
    """A value has no meaning under the spec. The arguments are the fault and its fix."""


class _Interpreter:
    """A spec's rules, applied to the labels of one source."""

    def __init__(self, spec: Spec, source: Source, labels: Labels) -> None:
        self._spec, self._grade_from, self._labels = spec, source.grade_from, labels
        grades = dict.fromkeys(BLANK_VALUES, UNGRADED)
        grades |= {value_key(name): grade for grade, name in enumerate(spec.grades)}
        grades |= {value_key(name): MARKED_CLEAN for name in spec.clean}
        # The spec has checked that an alias stands for a grade or else for clean.
        grades |= {
            value_key(alias): grades.get(value_key(target), MARKED_CLEAN)
            for alias, target in spec.aliases.items()
        }
        grades |= {value_key(name): UNGRADED for name in spec.ungraded}
        self._grades = grades
        self._default_class = spec.classes[0] if spec.classes else DEFAULT_CLASS
        self._cached_class_and_grade = cache(self._class_and_grade)
        self._has_boxes = labels.has_boxes
        self._tags = None
        if self._has_boxes or source.format not in ("csv", "folders"):
            scale = {CLEAN_NAME: MARKED_CLEAN} | grades
            self._tags = TagGrades(
                labels,
                scale,
                source.grade_from.attribute,
                spec.photo_grade_from,
                spec.ignore_classes,
            )

    def annotations(self, photo: PhotoLabels) -> list[Annotation]:
        """Interpret a photo's shapes."""
        annotations = []
        for number, shape in enumerate(photo.shapes, 1):
            try:
                if shape.bbox or self._tags is None:
                    annotations.append(self._annotation(shape))
                elif annotation := self._tag_annotation(shape, self._tags):
                    annotations.append(annotation)
            except _UnknownValueError as error:
                fault, fix = error.args
                raise OrdinalRCNNError(
                    f"{photo.origin}: label {number} of {photo.name} {fault}.\n"
                    f"Values seen: {self._values_seen()}.\n{fix}"
                ) from None
        if photo.fields and self._tags:
            record = Shape(None, None, photo.fields)
            if (grade := self._tags.grade(record)) != UNGRADED:
                annotations.append(Annotation(record, self._default_class, grade))
            elif self._tags.may_mean_dirt(record) and not annotations:
                annotations.append(Annotation(record, "", UNGRADED))
        return annotations

    def refuse_unconfirmed_rating(self, annotations: list[list[Annotation]]) -> None:
        """Refuse numbers on whole photos that fit the scale, but may rate something else.

        They are taken as grades if they equal their photos' worst boxes more often than they lie
        below them. Where the boxes do not tell, the attribute's name must.
        """
        name = self._tags.attribute if self._tags and self._has_boxes else None
        is_stated = self._spec.photo_grade_from or name in (self._grade_from.attribute, PHOTO_GRADE)
        if not name or is_stated:
            return
        tags = (tag for photo in self._labels.photos for tag in photo.tags())
        answers = {value_key(value) for tag in tags for value in tag.values(name)}
        if not all(map(str.isdecimal, answers.difference(BLANK_VALUES))):
            return
        equal = below = 0
        for of_photo in annotations:
            graded = [one for one in of_photo if one.grade != UNGRADED]
            boxes = [one.grade for one in graded if one.shape.bbox]
            stated = [one.grade for one in graded if not one.shape.bbox]
            if boxes and stated:
                equal += max(stated) == max(boxes)
                below += max(stated) < max(boxes)
        if below > equal or (below == equal and not is_grade_name(name)):
            raise OrdinalRCNNError(
                f"{self._labels.photos[0].origin}: the numbers in {name!r} could be whole photos' "
                "grades, but the boxes do not confirm that. If they are, give --grade-from "
                f"{name!r} or set `photo_grade_from` to it in the spec; if not, set that to `none`."
            )

    def misses_grades(self) -> bool:
        """Tell whether boxes that got no grade have one in some other attribute."""
        boxes = [shape for shape in self._labels.shapes() if shape.bbox][:1000]
        values = {x for box in boxes for name in box.attribute_names() for x in box.values(name)}
        return any(self._grades.get(value_key(x), -1) >= 0 and not x.isdecimal() for x in values)

    def _tag_annotation(self, tag: Shape, tags: TagGrades) -> Annotation | None:
        """Interpret a label on a whole photo. With no class, its photo cannot be clean."""
        grade = tags.grade(tag)
        if grade == UNGRADED and tags.has_only_ignored_flags(tag):
            return None
        try:
            plain = self._annotation(tag)
        except _UnknownValueError:
            # With no box, the tags are all that there is, so a grade that is unknown is refused.
            if not self._has_boxes and tag.values(self._grade_from.attribute):
                raise
            if not self._has_boxes and grade == UNGRADED:
                if tags.may_mean_dirt(tag):
                    raise
                return None
            plain = Annotation(tag, tag.label or "", UNGRADED)
        is_named_for_grade = self._grades.get(value_key(tag.label or ""), UNGRADED) >= 0
        is_overruled = is_named_for_grade or self._spec.photo_grade_from
        if grade != UNGRADED and (plain.grade == UNGRADED or is_overruled):
            name = self._default_class if is_named_for_grade else plain.class_name
            return Annotation(tag, name or self._default_class, grade)
        is_ignored = fold(plain.class_name) in map(fold, self._spec.ignore_classes)
        if (
            plain.grade == UNGRADED
            and self._has_boxes
            and not is_ignored
            and tags.may_mean_dirt(tag)
        ):
            return Annotation(tag, "", UNGRADED)
        return plain

    def default_grade(self) -> int | None:
        """Return the grade that the default value of the grade's attribute stands for."""
        for attribute, value in self._labels.defaults.items():
            if fold(attribute) == fold(self._grade_from.attribute or ""):
                grade = self._grades.get(value_key(value), UNGRADED)
                return grade if grade >= 0 else None
        return None

    def _annotation(self, shape: Shape) -> Annotation:
        if shape.bbox is None and shape.attribute(PHOTO_GRADE) is not None:
            values = shape.values(PHOTO_GRADE)
            is_clean = values == (CLEAN_NAME,) and CLEAN_NAME not in self._grades
            grade = MARKED_CLEAN if is_clean else self._grade(values)
            return Annotation(shape, self._default_class, grade)
        values = shape.values(self._grade_from.attribute)
        return Annotation(shape, *self._cached_class_and_grade(self._label(shape), values))

    def _label(self, shape: Shape) -> str:
        if self._spec.class_from:
            return next(iter(shape.values(self._spec.class_from)), "")
        return self._default_class if shape.label is None else shape.label

    def _class_and_grade(self, label: str, values: tuple[str, ...]) -> tuple[str, int]:
        label = tidy(label)
        if fold(label) in map(fold, self._spec.ignore_classes):
            return label, UNGRADED
        if self._grades.get(value_key(label)) == MARKED_CLEAN and not any(values):
            return self._default_class, MARKED_CLEAN
        if self._grade_from.class_name and label:
            return self._split_label(label, self._grade_from.class_name)
        return label, self._grade(values)

    def _grade(self, values: tuple[str, ...]) -> int:
        """Return the one grade among an attribute's values, which may include other flags."""
        known = {self._grades[key] for key in map(value_key, values) if key in self._grades}
        if values and not known:
            fault = f"has the unknown grade {values[0]!r:.60}"
            raise _UnknownValueError(fault, self._fix(values[0]))
        known.discard(UNGRADED)
        if len(known) > 1:
            fault = f"has several grades, {first_few(values)}"
            raise _UnknownValueError(fault, "Keep one of them.")
        return known.pop() if known else UNGRADED

    def _split_label(self, label: str, template: str) -> tuple[str, int]:
        """Split a label such as `heavy-mud`. One that holds no grade is an ungraded class."""
        # The longest name first, so that "very heavy mud" is not heavy "very ... mud".
        names = sorted(filter(None, self._grades), key=len, reverse=True)
        for name in names:
            grade = rf"0*{name}(?:\.0+)?" if name.isdecimal() else re.escape(name)
            if match := template_pattern(template, grade).fullmatch(label):
                return match.groupdict().get("name", self._default_class), self._grades[name]
        if fold(label) in map(fold, self._spec.classes):
            return label, UNGRADED
        ungraded_fix = f" If {label!r:.60} is a class with no grades, list it in `classes`."
        if match := template_pattern(template, ".+?").fullmatch(label):
            key = value_key(match["grade"])
            if key in self._grades:  # equal only under Unicode folding, which `re` does not do
                return match.groupdict().get("name", self._default_class), self._grades[key]
            raise _UnknownValueError(
                f"is {label!r:.60}, with the unknown grade {match['grade']!r:.60}",
                self._fix(match["grade"]) + ungraded_fix,
            )
        if any(word in names for word in re.split(r"[\W_]+", fold(label))):
            raise _UnknownValueError(
                f"is {label!r:.60}, which does not fit the pattern {template!r}",
                "Correct the label, or `grade_from` in the spec." + ungraded_fix,
            )
        return label, UNGRADED

    def _fix(self, value: str) -> str:
        return (
            f"{suggest(value, self._spec.grades)} Correct the label, or add the value to "
            "`grades`, `clean`, `aliases` or `ungraded` in the spec."
        )

    def _values_seen(self) -> str:
        seen: Counter[str] = Counter()
        for shape in self._labels.shapes():
            if self._grade_from.class_name:
                seen[self._label(shape)] += 1
            else:
                seen.update(shape.values(self._grade_from.attribute))
        return first_few([f"{value!r:.60} ({count})" for value, count in seen.most_common()], 12)
