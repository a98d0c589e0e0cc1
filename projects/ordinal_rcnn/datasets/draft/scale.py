"""Choosing each source's `grade_from`, and drafting the spec's `grades`, `clean` and `aliases`.

The order of the grades is only ever proposed. The user gives or confirms it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.grades import CLEAN_NAME
from ...structures.tables import fold
from ..interpret import refuse_lookalikes
from ..labels import BLANK_VALUES, Labels, Shape
from ..photo_folder import PhotoFolder
from ..spec import GradeFrom, value_key
from ..tags import GRADE_NAME, TagGrades, tag_names
from .grade_fields import (
    CLEAN_WORD,
    MAYBE_CLEAN_WORDS,
    GradeField,
    Scale,
    chosen_field,
    has_grade_words,
    merge_spellings,
    only_fit,
    possible_fields,
    read_field,
)
from .splits import DraftSource

UNKNOWN = "?"
"""The alias of a value for which no grade can be proposed."""


@dataclass(frozen=True)
class Grading:
    """A draft's sources, each with its `grade_from`, and the scale and classes that they give."""

    sources: list[DraftSource]
    scale: Scale
    classes: list[str]
    photo_grade_from: str | None
    findings: list[str]


def draft_grading(
    labels: list[DraftSource], tables: list[DraftSource], grade_from: str | None, given: Scale
) -> Grading:
    """Find the grades of an export's labels, and of the tables that grade its whole photos.

    Args:
        grade_from, given: what the user said on the command line.
    """
    # The labels share one `grade_from`, and so do tables with the same columns.
    by_columns = defaultdict(list)
    for table in tables:
        rows = table.labels.shapes()
        by_columns[frozenset(rows[0].attributes if rows else ())].append(table)
    groups = [labels, *by_columns.values()]
    shapes = [_graded_shapes(labels, given), *map(_shapes, groups[1:])]
    tags = [tag for one in labels for photo in one.labels.photos for tag in photo.tags()]
    chosen = [chosen_field(own, grade_from or "none", given) for own in shapes]
    is_on_tags = bool(chosen_field(tags, grade_from or "none", given).values)
    if grade_from not in (None, "none") and not (is_on_tags or any(one.values for one in chosen)):
        raise _no_grade(labels, shapes[0], given)
    photo_grade_from = grade_from if is_on_tags and not chosen[0].values else None

    candidates = []
    for group, own, field in zip(groups, shapes, chosen, strict=True):
        found = [field] if grade_from and field.values else possible_fields(own, given)
        fit = only_fit(found, given, _files(group))
        candidates.append([fit] if fit else found)
    # Beside grades of whole photos, the boxes may well have none.
    first = next(iter(candidates[0]), None)
    tag_field = _tag_field(labels, tags, first, photo_grade_from, given)
    boxes_have_grades = first and (
        first is chosen[0] or first.fits(given) or first.is_named or has_grade_words(first)
    )
    if grade_from == "none" or (not boxes_have_grades and (tables or tag_field.values)):
        candidates[0].insert(0, read_field(shapes[0], GradeFrom(), given))
    for group, own, found in zip(groups, shapes, candidates, strict=True):
        if not found:
            raise _no_grade(group, own, given)
    fields = [found[0] for found in candidates]

    options = {name: values for one in labels for name, values in one.labels.options.items()}
    scale = _complete_scale(given, [*fields, tag_field], options)
    if scale.unmapped:
        proposed = _propose_aliases(scale.unmapped, labels, tables, fields, given)
        scale = replace(scale, aliases={**scale.aliases, **proposed})
    classes = sorted(_without(fields[0].classes, scale.clean))
    if given.grades:
        refuse_lookalikes(classes, _files(labels))
    if tag_field.values:
        candidates.append([tag_field])
    findings = _findings(candidates, scale, classes, grade_from)

    sources = []
    for group, field in zip(groups, fields, strict=True):
        for one in group:
            is_table = one.source.format == "csv" and not field.on_boxes
            if is_table and not read_field(_shapes([one]), field.grade_from, given).values:
                findings.append(f"Passed over: {one.source.annotations.name} has no grade in it.")
            else:
                sources.append(
                    replace(one, source=replace(one.source, grade_from=field.grade_from))
                )
    if not sources:
        raise _no_grade(labels, shapes[0], given)
    return Grading(sources, scale, classes, photo_grade_from, findings)


def _graded_shapes(labels: list[DraftSource], given: Scale) -> list[Shape]:
    """Return the boxes or, with none, the tags. A tag that stands beside a grade is left out."""
    if boxes := [shape for shape in _shapes(labels) if shape.bbox]:
        return boxes
    others = set()
    for one in labels:
        for photo in one.labels.photos if one.source.format != "csv" else ():
            names = {shape.label or "" for shape in photo.shapes}
            if known := set(filter(given.knows, names)):
                others |= names - known
    return [shape for shape in _shapes(labels) if shape.label not in others]


def _tag_field(
    labels: list[DraftSource],
    tags: list[Shape],
    main: GradeField | None,
    chosen: str | None,
    given: Scale,
) -> GradeField:
    """Return the grades of whole photos that an export keeps beside its boxes."""
    if main and not main.on_boxes:  # the tags are its labels
        tags = []
    answers = {
        value for tag in tags for name in tag.attribute_names() for value in tag.values(name)
    }
    known = {key: rank for rank, key in enumerate(_keys(filter(given.knows, answers)))}
    whole = Labels([photo for one in labels for photo in one.labels.photos if tags])
    attribute = TagGrades(
        whole, known, main.grade_from.attribute if main else None, chosen
    ).attribute
    by_name = Counter(name for tag in tags for name in tag_names(tag) if given.knows(name))
    if not (attribute or by_name):  # it may be on another scale, which then needs aliases
        asked = (name for tag in whole.shapes() if not tag.bbox for name in tag.attribute_names())
        attribute = next((name for name in asked if GRADE_NAME.search(fold(name))), None)
    field = read_field(tags, GradeFrom(attribute=attribute), given)
    return replace(field, classes=Counter(), values=merge_spellings(field.values + by_name))


def _files(sources: list[DraftSource]) -> str:
    return first_few(list(dict.fromkeys(one.source.annotations for one in sources)), 2)


def _no_grade(sources: list[DraftSource], shapes: list[Shape], given: Scale) -> OrdinalRCNNError:
    known = first_few([repr(field.name) for field in possible_fields(shapes, given)])
    fix = f"Try --grade-from with {known}." if known else "Grade some, and export again."
    return OrdinalRCNNError(
        f"No grade was found among the {len(shapes):,} labels of {_files(sources)}. {fix}"
    )


def _complete_scale(
    given: Scale, fields: Sequence[GradeField], options: Mapping[str, list[str]]
) -> Scale:
    """Add the clean values, and the grades if the user gave none."""
    values = _distinct(value for field in fields for value in field.values)
    clean = [*given.clean, *_guess_clean(given, fields, values)]
    not_grades = [*clean, *given.aliases]
    grades, order = given.grades, ""
    if not grades:
        graded = [field for field in fields if field.values]
        found = _grade_values(graded, not_grades)
        found += _without(given.aliases.values(), [*not_grades, CLEAN_NAME])
        grades, order = _sort_values(_distinct(found))
        for attribute, offered in options.items():
            offered = _without(offered, [*BLANK_VALUES, *not_grades])
            if graded and fold(attribute) == fold(graded[0].name) and not _without(found, offered):
                grades, order = offered, "in the order that the export lists them"
                break
    unmapped, _ = _sort_values(_without(values, [*not_grades, *grades]))
    return Scale(grades, clean, given.aliases, order, unmapped)


def _guess_clean(given: Scale, fields: Sequence[GradeField], values: list[str]) -> list[str]:
    """Return the values and class names that seem to mean clean, unless they must be grades."""
    if CLEAN_NAME in _keys(given.grades):
        return []
    on_boxes: set[str] = set()
    for field in fields:
        if field.on_boxes:
            on_boxes |= _keys([*field.values, *field.classes])
    names = _distinct([*values, *(name for field in fields for name in field.classes)])
    clean = []
    for name in _without(names, [*given.grades, *given.clean, *given.aliases]):
        key = value_key(name)
        if CLEAN_WORD.fullmatch(key) or (key in MAYBE_CLEAN_WORDS and key not in on_boxes):
            clean.append(name)
    # A scale needs two grades, so of "clean" and "dirty" alone both stay grades.
    return clean if given.grades or len(_without(values, clean)) >= 2 else []


def _grade_values(fields: Sequence[GradeField], not_grades: Sequence[str]) -> list[str]:
    """Return the first field's values, and those of later fields that are on the same scale."""
    grades: list[str] = []
    for field in fields:
        values = _without(field.values, not_grades)
        shares_some = bool(_keys(grades) & _keys(values))
        completes_it = len(grades) == 1 and _are_numbers(grades) == _are_numbers(values)
        if not grades or shares_some or completes_it:
            grades += values
    return grades


def _propose_aliases(
    values: Sequence[str],
    labels: list[DraftSource],
    tables: list[DraftSource],
    fields: Sequence[GradeField],
    given: Scale,
) -> dict[str, str]:
    """Map each whole-photo value to the grade that the boxes of its photos most often have."""
    boxes, rows = _shapes_by_file(labels), _shapes_by_file(tables)
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for file in sorted(boxes.keys() & rows.keys()):
        grades = [CLEAN_NAME]
        if boxes[file]:
            grades = list(read_field(boxes[file], fields[0].grade_from, given).values)
        if len(grades) == 1:
            stated = (
                read_field(rows[file], field.grade_from, given).values for field in fields[1:]
            )
            for value in set().union(*stated):
                votes[value_key(value)].update(grades)
    winners = {key: counts.most_common(1)[0][0] for key, counts in votes.items()}
    return {value: winners.get(value_key(value), UNKNOWN) for value in values}


def _findings(
    candidates: list[list[GradeField]], scale: Scale, classes: list[str], grade_from: str | None
) -> list[str]:
    """Say what was chosen, and what else could have been."""
    main = candidates[0][0]
    in_order = [*scale.clean, *scale.grades, *scale.aliases]
    ranks = {value_key(value): rank for rank, value in enumerate(in_order)}
    lines = [f"Classes: {_with_counts(classes, main.classes) or 'one, unnamed'}"]
    for field, *others in candidates:
        values = sorted(field.values, key=lambda value: ranks.get(value_key(value), -1))
        title = "Grades" if field is main else "Whole photos' grades"
        place = "tags" if field is not main and field.name == "none" else repr(field.name)
        lines.append(f"{title}, from {place}: {_with_counts(values, field.values) or 'none'}")
        for other in others[:3]:
            gives = first_few(sorted(other.values))
            lines.append(f"  If those are not grades, --grade-from {other.name!r} gives {gives}")
    if main.name == "{grade}" and main.on_boxes and not grade_from:
        lines.append(
            "  These are the class names. If they are not grades, the export has lost its grades, "
            "as Label Studio's COCO, VOC and YOLO exports do."
        )
    if scale.clean:
        lines.append(f"Clean, with nothing to find: {first_few(scale.clean)}")
    return lines


def _with_counts(names: list[str], counts: Mapping[str, int]) -> str:
    return first_few([f"{name} ({counts[name]:,})" for name in names], 30)


def _shapes(sources: list[DraftSource]) -> list[Shape]:
    return [shape for one in sources for shape in one.labels.shapes()]


def _shapes_by_file(sources: list[DraftSource]) -> dict[Path, list[Shape]]:
    shapes = {}
    for one in sources:
        if not one.files:  # no folder with its photos was found
            continue
        folder = PhotoFolder(one.source.images)
        for photo in one.labels.photos:
            if file := folder.find_file(photo):
                shapes[file] = photo.shapes
    return shapes


def _sort_values(values: list[str]) -> tuple[list[str], str]:
    if _are_numbers(values):
        return sorted(values, key=int), "in numerical order"
    return sorted(values), "only in alphabetical order"


def _are_numbers(values: Iterable[str]) -> bool:
    return all(value.isdecimal() for value in values)


def _keys(values: Iterable[str]) -> set[str]:
    return set(map(value_key, values))


def _without(values: Iterable[str], unwanted: Iterable[str]) -> list[str]:
    keys = _keys(unwanted)
    return [value for value in values if value_key(value) not in keys]


def _distinct(values: Iterable[str]) -> list[str]:
    spellings: dict[str, str] = {}
    for value in values:
        spellings.setdefault(value_key(value), value)
    return list(spellings.values())
