"""The draft spec that `dataset init` writes."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from ...core.errors import OrdinalRCNNError, first_few, validating
from ...core.tables import fold
from ..interpret import BLANK_VALUES
from ..loading import SPEC_NAME
from ..photo_folder import PhotoFolder
from ..raw import Labels
from ..readers import read_source
from ..spec import DEFAULT_ENCODING, FORMAT_VERSION, GradeFrom, Source, value_key
from .discovery import find_labels, find_photos, photo_folders
from .grade_places import Place, likely_places, read_place

_NO_GRADES = GradeFrom()


@dataclass(frozen=True)
class Draft:
    """A spec's text, and what the user should know of how it was arrived at."""

    text: str
    findings: list[str]
    unlisted: list[str]
    """Grade values in the labels that the spec's `grades` lacks."""


def draft_spec(
    path: Path,
    output: Path,
    *,
    format_: str | None = None,
    images: Path | None = None,
    grade_from: str | None = None,
    grades: Sequence[str] = (),
    encoding: str = DEFAULT_ENCODING,
) -> Draft:
    """Draft the spec of an export. Without `grades` it is marked as a draft, and will not load.

    Args:
        path: the export's folder, or its one label file.
        output: where the spec will be saved, which gives its `name` and the start of its `root`.
        format_, images: what to use instead of searching.
        grade_from: an attribute's name, or a template of class names that holds `{grade}`.
        grades: the user's own order, lowest first.
        encoding: that of the label files.
    """
    path = path.resolve()
    root = path if path.is_dir() else path.parent
    format_, splits, manifest = find_labels(path, format_, encoding)
    folders = [PhotoFolder(images.resolve())] if images else photo_folders(root)
    findings, sources, everything = [f"Format: {format_}"], {}, Labels()
    for split in sorted(splits, key=["train", "val", "test"].index):
        entries = []
        for annotations in splits[split]:
            source = Source(format_, annotations, annotations, root, _NO_GRADES, encoding)
            labels = _read(source)
            if format_ == "folders":
                folder, count = annotations, len(labels.photos)
            else:
                folder, count = find_photos(annotations, labels, folders, root)
            places = {
                "annotations": _relative(annotations, root),
                "images": _relative(folder, root),
            }
            entries.append(_flow(places))
            findings.append(
                f"{split}: {len(labels.photos):,} photos in {places['annotations']}, {count:,} of "
                f"them found in {places['images']}"
                + ("" if count == len(labels.photos) else "; correct `images` in the spec")
            )
            everything.photos += labels.photos
            everything.options |= labels.options
        sources[split] = entries
    place, *others = _places(path, everything, grade_from)
    values, order = _values(place, everything)
    findings.append(f"Classes: {_counted(place.classes, sorted(place.classes)) or 'one, unnamed'}")
    findings.append(f"Grades, from {place.describe()!r}: {_counted(place.values, values)}")
    for other in others:
        seen = first_few(sorted(other.values))
        findings.append(
            f"  If those are not grades, --grade-from {other.describe()!r} gives {seen}"
        )
    if place.describe() == "{grade}" and format_ != "folders" and not grade_from:
        findings.append(
            "  These are the class names. If they are not grades, the export has lost its grades, "
            "as Label Studio's COCO, VOC and YOLO exports do."
        )

    name = root.name if output.name == SPEC_NAME else output.stem
    name = re.sub(r"\W+", "_", name).strip("_") or "dataset"
    lines = [f"format_version: {FORMAT_VERSION}", f"name: {_flow(name)}", f"format: {format_}"]
    lines.append(f"root: {_flow(_relative(root, output.resolve().parent))}")
    if encoding != DEFAULT_ENCODING:
        lines.append(f"encoding: {_flow(encoding)}")
    if not grades:
        lines += [
            f"# The grades below are {order}. Put them lowest first, move any value that",
            "# is off the scale to `ungraded: [...]`, and then delete the line `draft: true`.",
            "draft: true",
        ]
    lines.append(f"grades: {_flow(list(grades) or values)}")
    if place.classes:
        lines.append(f"classes: {_flow(sorted(place.classes))}")
    lines.append(f"grade_from: {_flow(place.grade_from.model_dump(exclude_none=True))}")
    if manifest:
        lines.append(f"manifest: {_flow(_relative(manifest, root))}")
    else:
        lines.append("# Say which photos show one vehicle, by a pattern in their names or a table:")
        lines += ["# group: '^([^_]+)_'", "# manifest: photos.csv"]
    lines.append("splits:")
    for split, entries in sources.items():
        several = [f"  {split}:", *(f"    - {entry}" for entry in entries)]
        lines += several if len(entries) > 1 else [f"  {split}: {entries[0]}"]
    listed = set(map(value_key, grades or values))
    unlisted = [value for value in place.values if value_key(value) not in listed]
    return Draft("\n".join(lines) + "\n", findings, unlisted)


def _read(source: Source) -> Labels:
    """Read a source without knowing where its grades are."""
    if source.format != "folders":
        return read_source(source)
    nested = read_source(replace(source, grade_from=GradeFrom(class_name="{class}/{grade}")))
    pairs = {tuple(photo.name.split("/")[:2]) for photo in nested.photos}
    # Classes and grades recur under each other; folders for each vehicle inside a grade do not.
    recurs = len(pairs) >= 1.5 * len({inner for _, inner in pairs})
    return nested if pairs and recurs and not nested.notes.cases else read_source(source)


def _places(path: Path, labels: Labels, grade_from: str | None) -> list[Place]:
    shapes = [shape for photo in labels.photos for shape in photo.shapes]
    shapes = [shape for shape in shapes if shape.bbox] or shapes
    if grade_from:
        with validating("--grade-from"):
            chosen = GradeFrom(**{"class_name" if "{" in grade_from else "attribute": grade_from})
        places = [read_place(shapes, chosen)]
    else:
        places = likely_places(shapes)
    if not (places and places[0].values):
        known = first_few([repr(place.describe()) for place in likely_places(shapes)])
        raise OrdinalRCNNError(
            f"No grade was found among the {len(shapes):,} labels of {path}. "
            + (f"Try --grade-from with {known}." if known else "Grade some, and export again.")
        )
    return places


def _values(place: Place, labels: Labels) -> tuple[list[str], str]:
    """Return the grade values, and the order that they are in."""
    for attribute, options in labels.options.items():
        options = [option for option in options if value_key(option) not in BLANK_VALUES]
        covers_all = set(map(value_key, place.values)) <= set(map(value_key, options))
        if fold(attribute) == fold(place.describe()) and covers_all:
            return options, "in the order that the export lists them"
    if all(value.isdecimal() for value in place.values):
        return sorted(place.values, key=int), "in numerical order"
    return sorted(place.values), "only in alphabetical order"


def _counted(counts: dict[str, int], names: list[str]) -> str:
    return first_few([f"{name} ({counts.get(name, 0):,})" for name in names], 30)


def _relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


def _flow(value: str | list[str] | dict[str, str]) -> str:
    """Write a value on one line of YAML, with quotes only where any parser needs them."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    is_plain = re.fullmatch(r"[\w.][\w./ -]*", value) and yaml.safe_load(value) == value
    return value if is_plain else json.dumps(value, ensure_ascii=False)
