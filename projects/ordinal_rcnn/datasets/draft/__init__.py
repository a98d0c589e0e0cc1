"""Drafting the spec of an export that has none.

`draft_spec` finds the label files (`discovery`, `tables`), divides them into splits (`splits`),
and finds where the grades are (`grade_fields`) and what they are (`scale`). It says what it chose
and what it passed over.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml

from ...structures.wording import counted
from ..photo_folder import PhotoFolder
from ..readers.yolo import YAML_SUFFIXES, dataset_folder
from ..spec import DEFAULT_ENCODING, FORMAT_VERSION, SPEC_NAME, GradeFrom, Source
from .discovery import Export, find_export, photo_folders, unlabelled_folders
from .grade_fields import Scale
from .scale import UNKNOWN, Grading, draft_grading
from .splits import DraftSource, SplitFinder, relative

__all__ = ["Draft", "Scale", "draft_spec"]

_SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}
_PASSED_OVER_SHOWN = 5


@dataclass(frozen=True)
class Draft:
    """A spec's YAML, its scale, and lines that tell the user how it was arrived at."""

    text: str
    scale: Scale
    findings: tuple[str, ...]


def draft_spec(
    path: Path,
    output: Path,
    given: Scale,
    *,
    grade_from: str | None = None,
    format_: str | None = None,
    images: Path | None = None,
    encoding: str = DEFAULT_ENCODING,
) -> Draft:
    """Draft the spec that would be written to `output`. The options are `dataset init`'s.

    Args:
        path: the export's folder, its one label file, or Ultralytics' YAML.
        given: what the user knows of the scale. With no grades, the spec is marked `draft: true`.
    """
    path, names = path.resolve(), None
    if path.is_file() and path.suffix.lower() in YAML_SUFFIXES:
        path, names, format_ = dataset_folder(path), path, "yolo"
    root = path if path.is_dir() else path.parent
    folders = [PhotoFolder(images.resolve())] if images else photo_folders(root)
    export = find_export(path, folders[0], given, format_, grade_from, encoding)
    finder = SplitFinder(export, folders, encoding, names)
    labels = finder.divide(export.format, export.labels)
    tables = finder.divide("csv", export.grade_tables)
    grading = draft_grading(labels, tables, grade_from, given)
    sources = sorted(grading.sources, key=lambda one: _SPLIT_ORDER.get(one.split, math.inf))

    unlabelled = []
    # Where the user chose a file or a format, other photos may have labels that were not read.
    if path.is_dir() and not format_:
        used = {one.source.images for one in sources}
        unlabelled = unlabelled_folders(folders, used, export.root)

    findings = [
        f"Format: {export.format}" + (", with tables of whole photos' grades" if tables else ""),
        *map(_describe, sources),
        *finder.findings,
        *_split_warnings(sources),
    ]
    for folder in unlabelled:
        photos = counted(len(folder.files), "photo")
        findings.append(f"unlabelled: {photos} in {relative(folder.path, export.root)}")
    findings += [f"Passed over: {reason}" for reason in export.passed_over[:_PASSED_OVER_SHOWN]]
    text = _spec_text(output, export, sources, grading, unlabelled)
    return Draft(text, grading.scale, (*findings, *grading.findings))


def _describe(draft: DraftSource) -> str:
    source, count = draft.source, len(draft.labels.photos)
    line = (
        f"{draft.split}: {counted(count, 'photo')} in {relative(source.annotations, source.root)}"
    )
    selection = []
    if source.subset:
        selection.append(f"subset {source.subset}")
    if source.only:
        selection.append(f"by {relative(source.only, source.root)}")
    if selection:
        line += f" ({', '.join(selection)})"
    line += f", {len(draft.files):,} of them found in {relative(source.images, source.root)}"
    return line if count == len(draft.files) else f"{line}; correct `images` in the spec"


def _split_warnings(sources: Sequence[DraftSource]) -> list[str]:
    files: dict[str, set[Path]] = defaultdict(set)
    for one in sources:
        files[one.split] |= one.files
    warnings = [
        f"Warning: {len(shared):,} photos are in both {one} and {other}. Keep each in one split, "
        "as by a `split` column, or divide them again with `dataset split`."
        for one, other in combinations(files, 2)
        if (shared := files[one] & files[other])
    ]
    if "train" not in files:
        warnings.append("Warning: no split is named train. Rename the one to train on.")
    return warnings


def _spec_text(
    output: Path,
    export: Export,
    sources: Sequence[DraftSource],
    grading: Grading,
    unlabelled: Sequence[PhotoFolder],
) -> str:
    """Write the YAML line by line, since it holds comments for the user."""
    root = export.root
    main = next(one.source for one in sources if one.source.annotations not in export.grade_tables)
    name = root.name if output.name == SPEC_NAME else output.stem
    lines = [
        _line("format_version", FORMAT_VERSION),
        _line("name", re.sub(r"\W+", "_", name).strip("_") or "dataset"),
        _line("format", main.format),
        _line("root", relative(root, output.resolve().parent)),
    ]
    if main.encoding != DEFAULT_ENCODING:
        lines.append(_line("encoding", main.encoding))
    lines += _scale_lines(grading.scale)
    if grading.classes:
        lines.append(_line("classes", grading.classes))
    lines.append(_line("grade_from", _grade_from(main.grade_from)))
    if grading.photo_grade_from:
        lines.append(_line("photo_grade_from", grading.photo_grade_from))
    if export.tables.manifest:
        lines.append(_line("manifest", relative(export.tables.manifest, root)))
    elif not any(photo.vehicle for one in sources for photo in one.labels.photos):
        lines.append("# Say which photos show one vehicle, by a pattern in their names or a table:")
        lines += ["# group: '^([^_]+)_'", "# manifest: photos.csv"]
    if unlabelled:
        lines.append(_line("unlabelled", [relative(folder.path, root) for folder in unlabelled]))
    lines.append("splits:")
    for split in dict.fromkeys(one.split for one in sources):
        entries = [_source_entry(one.source, main) for one in sources if one.split == split]
        if len(entries) == 1:
            lines.append(f"  {_line(split, entries[0])}")
        else:
            lines += [f"  {_flow(split)}:", *(f"    - {_flow(entry)}" for entry in entries)]
    return "\n".join(lines) + "\n"


def _scale_lines(scale: Scale) -> list[str]:
    lines = []
    if scale.order:
        lines += [
            f"# The grades below are {scale.order}. Put them lowest first. Move any value that",
            "# means nothing to find to `clean: [...]`, and any that is off the scale to",
            "# `ungraded: [...]`. Then delete the line `draft: true`.",
            "draft: true",
        ]
    lines.append(_line("grades", list(scale.grades)))
    if scale.clean:
        lines.append(_line("clean", list(scale.clean)))
    if scale.unmapped:
        lines += [
            "# The whole photos are graded on another scale. Each value stands for the grade that",
            f"# its photos' boxes most often have. Correct them, and replace each {UNKNOWN!r}.",
        ]
    if scale.aliases:
        lines.append(_line("aliases", dict(scale.aliases)))
    return lines


def _source_entry(source: Source, main: Source) -> dict[str, Any]:
    """Return a source's keys, without those that it shares with the spec's top level."""
    entry: dict[str, Any] = {"format": source.format} if source.format != main.format else {}
    for key in ("annotations", "images", "only", "names"):
        if path := getattr(source, key):
            entry[key] = relative(path, source.root)
    if source.subset:
        entry["subset"] = source.subset
    if source.columns:
        entry["columns"] = source.columns
    if source.grade_from != main.grade_from:
        entry["grade_from"] = _grade_from(source.grade_from)
    return entry


def _grade_from(grade_from: GradeFrom) -> dict[str, str] | str:
    return grade_from.model_dump(exclude_none=True) or "none"


def _line(key: str, value: object) -> str:
    return f"{_flow(key)}: {_flow(value)}"


def _flow(value: object) -> str:
    """Write a value as one line of YAML. It is dumped in a list, to get no document markers."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=math.inf
    )
    return text.strip()[1:-1]
