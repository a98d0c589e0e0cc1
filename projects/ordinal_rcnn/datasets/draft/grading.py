"""Choosing where each source of a draft keeps its grades, and saying what that gives."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...structures.errors import OrdinalRCNNError, first_few
from ..photo_folder import PhotoFolder
from ..raw import Shape
from ..spec import GradeFrom, value_key
from .grade_places import Place, chosen_place, likely_places, read_place
from .scale import Scale, draft_scale, guess_aliases
from .stated_splits import Portion

_SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}


@dataclass(frozen=True)
class Reading:
    """A draft's sources, each with its `grade_from`, and the scale and classes that they give."""

    portions: list[Portion]
    scale: Scale
    classes: list[str]
    findings: list[str]


def read_grades(
    labels: list[Portion],
    tables: list[Portion],
    grade_from: str | None,
    grades: Sequence[str],
    clean: Sequence[str],
    aliases: Mapping[str, str],
) -> Reading:
    """Find the grades of an export's labels, and of the tables that grade its whole photos."""
    shapes = _shapes(labels)
    boxes = [shape for shape in shapes if shape.bbox]
    by_header = defaultdict(list)
    for table in tables:
        by_header[
            frozenset(name for one in _shapes([table])[:1] for name in one.attributes)
        ].append(table)
    groups = [labels, *by_header.values()]
    choices = [_places(boxes or shapes, grade_from)]
    choices += [_places(_shapes(group), grade_from) for group in groups[1:]]
    if grade_from and not any(chosen_place(_shapes(group), grade_from).values for group in groups):
        raise _no_grade(labels, boxes or shapes)
    if tables and not (choices[0] and choices[0][0].is_plausible):
        choices[0].insert(0, read_place(boxes or shapes, GradeFrom()))
    for group, found in zip(groups, choices, strict=True):
        if not found:
            raise _no_grade(group, _shapes(group))
    places = [found[0] for found in choices]
    tags = read_place([shape for shape in shapes if boxes and not shape.bbox], places[0].grade_from)
    options = {name: values for one in labels for name, values in one.labels.options.items()}
    # A tag may be about anything, so only a value that means clean is taken from it.
    named = replace(tags, classes=tags.classes + tags.values, values=Counter())
    scale = draft_scale([*places, named], options, grades, clean, aliases)
    guesses = guess_aliases(
        scale.unmapped, _in_both(labels, tables) if scale.unmapped else [], places
    )
    scale = replace(scale, aliases=scale.aliases | guesses)
    classes = sorted(
        c for c in places[0].classes if value_key(c) not in map(value_key, scale.clean)
    )

    findings = [f"Classes: {_counted(places[0].classes, classes) or 'one, unnamed'}"]
    for number, (place, *others) in enumerate(choices):
        in_order = [*scale.clean, *scale.grades, *scale.aliases]
        ranks = {value_key(value): rank for rank, value in enumerate(in_order)}
        values = sorted(place.values, key=lambda value: ranks.get(value_key(value), -1))
        title = "Whole photos' grades" if number else "Grades"
        findings.append(
            f"{title}, from {place.describe()!r}: {_counted(place.values, values) or 'none'}"
        )
        findings += [
            f"  If those are not grades, --grade-from {other.describe()!r} gives "
            + first_few(sorted(other.values))
            for other in others
        ]
    if places[0].describe() == "{grade}" and boxes and not grade_from:
        findings.append(
            "  These are the class names. If they are not grades, the export has lost its grades, "
            "as Label Studio's COCO, VOC and YOLO exports do."
        )
    if scale.clean:
        findings.append(f"Clean, with nothing to find: {first_few(scale.clean)}")
    portions = [
        replace(one, source=replace(one.source, grade_from=place.grade_from))
        for group, place in zip(groups, places, strict=True)
        for one in group
    ]
    portions.sort(key=lambda one: _SPLIT_ORDER.get(one.split, len(_SPLIT_ORDER)))
    return Reading(portions, scale, classes, findings)


def _shapes(portions: list[Portion]) -> list[Shape]:
    return [shape for one in portions for photo in one.labels.photos for shape in photo.shapes]


def _places(shapes: list[Shape], grade_from: str | None) -> list[Place]:
    if grade_from and (place := chosen_place(shapes, grade_from)).values:
        return [replace(place, is_plausible=True)]
    return [place for place in likely_places(shapes) if place.values]


def _no_grade(portions: list[Portion], shapes: list[Shape]) -> OrdinalRCNNError:
    known = first_few([repr(place.describe()) for place in likely_places(shapes)])
    files = first_few(list(dict.fromkeys(one.source.annotations for one in portions)), 2)
    return OrdinalRCNNError(
        f"No grade was found among the {len(shapes):,} labels of {files}. "
        + (f"Try --grade-from with {known}." if known else "Grade some, and export again.")
    )


def _in_both(labels: list[Portion], tables: list[Portion]) -> list[tuple[list[Shape], list[Shape]]]:
    boxes, marks = _by_file(labels), _by_file(tables)
    return [(boxes[file], marks[file]) for file in sorted(boxes.keys() & marks.keys())]


def _by_file(portions: list[Portion]) -> dict[Path, list[Shape]]:
    shapes = {}
    for portion in portions:
        folder = PhotoFolder(portion.source.images)
        for photo in portion.labels.photos if portion.files else ():
            if key := folder.find(photo):
                shapes[folder.path / key] = photo.shapes
    return shapes


def _counted(counts: Mapping[str, int], names: list[str]) -> str:
    return first_few([f"{name} ({counts[name]:,})" for name in names], 30)
