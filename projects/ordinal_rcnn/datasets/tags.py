"""A whole photo's own grade, wherever a labelling tool keeps it beside the boxes.

A *tag* is any label on a whole photo: CVAT's tag, Label Studio's choice, LabelMe's flags, or the
fields of a photo's record. Tags are also about other things, such as the weather, so the scale
decides which of them are grades.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations

from ..structures.errors import OrdinalRCNNError
from ..structures.grades import UNGRADED
from ..structures.tables import fold
from .labels import BLANK_VALUES, FLAGS, Labels, Shape
from .spec import value_key

GRADE_NAME = re.compile(r"grad|sever|level|degree|rating|stage|overall|심각|등급|정도")
"""Found in the name of an attribute or a column that says that it holds grades."""

DIRT_WORD = re.compile(r"dirt|soil|filth|mud|dust|wash|damage|오염|더러")
_FREE_TEXT_NAME = re.compile(r"descri|comment|note|remark|caption|text")


def is_grade_name(name: str) -> bool:
    """Tell whether an attribute's name says that it is about grades or dirt."""
    return bool(GRADE_NAME.search(fold(name)) or DIRT_WORD.match(fold(name)))


def tag_names(tag: Shape) -> list[str]:
    """Return what a tag says by name alone: its label, and its flags or checkboxes that are set."""
    ticked = [name for name in tag.attribute_names() if _answer(tag, name) == ["true"]]
    return [name for name in (tag.label, *tag.values(FLAGS), *ticked) if name]


class TagGrades:
    """Finds the grades among one source's tags.

    Args:
        scale: the grade of each `value_key`; a clean value has a negative one, but not UNGRADED.
        attribute: the boxes' attribute of grades, which the tags may have too.
        chosen: the spec's `photo_grade_from`.
        ignored: the spec's `ignore_classes`, which also lists tags about other things.

    Attributes:
        attribute: the attribute that holds the photos' grades, if one does.
    """

    def __init__(
        self,
        labels: Labels,
        scale: Mapping[str, int],
        attribute: str | None,
        chosen: str | None,
        ignored: Iterable[str] = (),
    ) -> None:
        self._labels, self._scale = labels, scale
        self._is_chosen, self._ignored = bool(chosen), set(map(fold, ignored))
        tags = [tag for photo in labels.photos for tag in photo.tags()]
        if attribute and not chosen and any(_answer(tag, attribute) for tag in tags):
            chosen = attribute
        self.attribute = chosen or self._find_attribute(tags)
        self._partly_graded = {
            name
            for tag in tags
            for name in tag.attribute_names()
            if name != FLAGS and self._has_grade_word(_answer(tag, name))
        }
        # A photo has one grade, so the names that stand beside one are about something else.
        self._beside_grades: set[str] = set()
        for photo in labels.photos:
            if any(self.grade(tag) != UNGRADED for tag in photo.tags()):
                self._beside_grades.update(name for tag in photo.tags() for name in tag_names(tag))

    def grade(self, tag: Shape) -> int:
        """Return the worst grade among a tag's name, its ticked flags and its answer."""
        values = [*tag_names(tag), *tag.values(self.attribute)]
        return max(self._grades(values), default=UNGRADED)

    def has_only_ignored_flags(self, tag: Shape) -> bool:
        """Tell whether a tag is nothing but flags that the spec lists as about other things."""
        flags = set(map(fold, tag.values(FLAGS)))
        return not tag.label and tag.attribute_names() == [FLAGS] and flags <= self._ignored

    def may_mean_dirt(self, tag: Shape) -> bool:
        """Tell whether a tag that gives no grade could be one that is blank or off the scale."""
        if self.attribute and tag.attribute(self.attribute) is not None:
            return True
        names = [name for name in tag_names(tag) if fold(name) not in self._ignored]
        if any(DIRT_WORD.search(fold(name)) for name in names):
            return True
        # No list of words covers every language, so any name that a labeller chose may be a grade.
        # A field that is merely true, such as `verified`, needs some further sign.
        picked = {tag.label, *tag.values(FLAGS)}
        for name in set(names) - self._beside_grades:
            if name in picked or self._beside_grades or self._mentions_dirt(name):
                return True
        if self._is_chosen:
            return False
        # A record has many other fields, so one counts only if its name or its text suggests it.
        for name in tag.attribute_names():
            answer = set(_answer(tag, name)) - {"0", "no", "none", *self._ignored}
            is_suspect = is_grade_name(name) or (name in self._partly_graded and not self.attribute)
            if answer and is_suspect:
                return True
            if _FREE_TEXT_NAME.search(fold(name)) and any(map(self._mentions_dirt, answer)):
                return True
        return False

    def _mentions_dirt(self, text: str) -> bool:
        """Tell whether a text holds a word for dirt, or a grade."""
        words = [text, *re.split(r"[\W_]+", text)]
        return self._has_grade_word(words) or any(DIRT_WORD.match(fold(word)) for word in words)

    def _has_grade_word(self, values: Iterable[str]) -> bool:
        """Tell whether a value is a dirty grade. A number could be anything, so it never is."""
        words = (value for value in values if not value.isdecimal())
        return max(self._grades(words), default=UNGRADED) >= 0

    def _grades(self, values: Iterable[str]) -> list[int]:
        grades = (self._scale.get(value_key(value), UNGRADED) for value in values)
        return [grade for grade in grades if grade != UNGRADED]

    def _find_attribute(self, tags: list[Shape]) -> str | None:
        """Return the one attribute most of whose answers are on the scale."""
        known: dict[str, set[str]] = defaultdict(set)
        unknown: dict[str, set[str]] = defaultdict(set)
        for tag in tags:
            for name in tag.attribute_names():
                answer = _answer(tag, name)
                if on_scale := self._scale.keys() & answer:
                    known[name] |= on_scale
                else:
                    unknown[name].update(answer[:1])
        boxless = (shape for shape in self._labels.shapes() if not shape.bbox)
        asked = {name for tag in boxless for name in tag.attribute_names()}
        fitting = [
            name
            for name, values in known.items()
            if name != FLAGS and len(values) > len(unknown[name])
            # A record has many numbers that nobody chose, such as its camera's.
            if name in asked or GRADE_NAME.search(fold(name)) or not "".join(values).isdecimal()
        ]
        fitting = [name for name in fitting if len(known[name]) > 1] or fitting
        for one, other in combinations(fitting, 2):
            for photo in self._labels.photos:
                first, second = (
                    self._grades(value for tag in photo.tags() for value in tag.values(name))
                    for name in (one, other)
                )
                if first != second:
                    raise OrdinalRCNNError(
                        f"{photo.origin}: both {one!r} and {other!r} could be a whole photo's "
                        f"grade, and they differ on {photo.name}. Name the right one as the "
                        "spec's `photo_grade_from`, or with --grade-from."
                    )
        return fitting[0] if fitting else None


def _answer(tag: Shape, attribute: str | None) -> list[str]:
    """Return an attribute's values as `value_key`s, without blanks and boxes left unticked."""
    keys = map(value_key, tag.values(attribute))
    return [key for key in keys if key not in (*BLANK_VALUES, "false")]
