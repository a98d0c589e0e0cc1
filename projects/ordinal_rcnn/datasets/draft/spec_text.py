"""The text of the spec that `dataset init` writes."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from ..loading import SPEC_NAME
from ..spec import DEFAULT_ENCODING, FORMAT_VERSION, GradeFrom, Source
from .discovery import Export
from .scale import UNKNOWN, Scale
from .stated_splits import Portion


def spec_text(
    output: Path,
    export: Export,
    portions: Sequence[Portion],
    scale: Scale,
    classes: Sequence[str],
    unlabelled: Sequence[Path],
) -> str:
    """Write a spec. Unless the user ordered the grades it is a draft, and will not load."""
    root = export.root
    main = next(one.source for one in portions if one.source.annotations not in export.grade_tables)
    name = root.name if output.name == SPEC_NAME else output.stem
    name = re.sub(r"\W+", "_", name).strip("_") or "dataset"
    lines = [f"format_version: {FORMAT_VERSION}", f"name: {_flow(name)}", f"format: {main.format}"]
    lines.append(f"root: {_flow(relative(root, output.resolve().parent))}")
    if main.encoding != DEFAULT_ENCODING:
        lines.append(f"encoding: {_flow(main.encoding)}")
    if scale.order:
        lines += [
            f"# The grades below are {scale.order}. Put them lowest first. Move any value that",
            "# means nothing to find to `clean: [...]`, and any that is off the scale to",
            "# `ungraded: [...]`. Then delete the line `draft: true`.",
            "draft: true",
        ]
    lines.append(f"grades: {_flow(scale.grades)}")
    if scale.clean:
        lines.append(f"clean: {_flow(scale.clean)}")
    if scale.unmapped:
        lines += [
            "# The whole photos are graded on another scale. Each value stands for the grade that",
            f"# its photos' boxes most often have. Correct them, and replace each {UNKNOWN!r}.",
        ]
    if scale.aliases:
        lines.append(f"aliases: {_flow(scale.aliases)}")
    if classes:
        lines.append(f"classes: {_flow(list(classes))}")
    lines.append(f"grade_from: {_flow(_grade_from(main.grade_from))}")
    if export.manifest:
        lines.append(f"manifest: {_flow(relative(export.manifest, root))}")
    elif not any(photo.vehicle for one in portions for photo in one.labels.photos):
        lines.append("# Say which photos show one vehicle, by a pattern in their names or a table:")
        lines += ["# group: '^([^_]+)_'", "# manifest: photos.csv"]
    if unlabelled:
        lines.append(f"unlabelled: {_flow([relative(folder, root) for folder in unlabelled])}")
    lines.append("splits:")
    for split in dict.fromkeys(portion.split for portion in portions):
        entries = [_flow(_entry(one.source, main)) for one in portions if one.split == split]
        head = f"  {_flow(split)}:"
        lines += (
            [head, *(f"    - {entry}" for entry in entries)]
            if entries[1:]
            else [f"{head} {entries[0]}"]
        )
    return "\n".join(lines) + "\n"


def relative(path: Path, start: Path) -> str:
    """Return a path as a spec gives it."""
    return Path(os.path.relpath(path, start)).as_posix()


def _entry(source: Source, main: Source) -> dict[str, Any]:
    entry: dict[str, Any] = {"format": source.format} if source.format != main.format else {}
    for key in ("annotations", "images", "only", "names"):
        if path := getattr(source, key):
            entry[key] = relative(path, source.root)
    if source.subset:
        entry["subset"] = source.subset
    if source.grade_from != main.grade_from:
        entry["grade_from"] = _grade_from(source.grade_from)
    return entry


def _grade_from(grade_from: GradeFrom) -> dict[str, str] | str:
    return grade_from.model_dump(exclude_none=True) or "none"


def _flow(value: str | list[str] | dict[str, Any]) -> str:
    """Write a value on one line of YAML, with quotes only where any parser needs them."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    is_plain = re.fullmatch(r"[\w.][\w./ -]*", value) and _reads_as_itself(value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _reads_as_itself(text: str) -> bool:
    try:
        return bool(yaml.safe_load(text) == text)
    except (ValueError, yaml.YAMLError):  # such as the folder 2024-13-01, which is no date
        return False
