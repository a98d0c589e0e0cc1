"""Recognise an export, and write a spec for it."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import yaml
from pydantic import TypeAdapter

from ...datasets import Dataset
from ...datasets.draft.discovery import find_export
from ...datasets.draft.grading import Reading, read_grades
from ...datasets.draft.photo_places import photo_folders, unlabelled_folders
from ...datasets.draft.spec_text import relative, spec_text
from ...datasets.draft.stated_splits import Divider, Portion
from ...datasets.loading import SPEC_NAME
from ...datasets.photo_folder import PhotoFolder
from ...datasets.readers.yolo_config import YAML_SUFFIXES, dataset_folder
from ...datasets.spec import DEFAULT_ENCODING, Encoding, parse_spec
from ...structures.errors import OrdinalRCNNError, first_few, validating
from ...structures.records import Split
from ...structures.storage import write_text
from ...structures.wording import counted

_FAULTS_SHOWN = 5


@dataclass(frozen=True)
class DraftedSpec:
    """A spec that was written, and what the user should know of how it was arrived at."""

    path: Path
    findings: tuple[str, ...]
    splits: tuple[Split, ...]
    """Empty for a draft, which does not load until the user has confirmed its grades."""


def init_dataset(
    path: Path,
    output: Path | None = None,
    *,
    grades: Sequence[str] = (),
    clean: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    grade_from: str | None = None,
    format_: str | None = None,
    images: Path | None = None,
    encoding: str = DEFAULT_ENCODING,
) -> DraftedSpec:
    """Write the spec of an export. Without `grades` it is a draft.

    Args:
        path: the export's folder, its one label file, or Ultralytics' YAML.
        output: the spec, which gives its `name`; by default `dataset.yaml` in that folder.
        grades: the user's own order, lowest first.
        clean, aliases: as in the spec.
        grade_from: an attribute's name, or a template of class names that holds `{grade}`.
        format_, images: what to use instead of searching.
        encoding: that of the label files.
    """
    for given in filter(None, (path, images)):
        if not given.exists():
            raise OrdinalRCNNError(f"{given} does not exist. Check the path.")
    output = output or (path if path.is_dir() else path.parent) / SPEC_NAME
    if output.exists():
        raise OrdinalRCNNError(f"{output} exists already. Delete it, or choose another --output.")
    with validating("--encoding"):
        encoding = TypeAdapter(Encoding).validate_python(encoding)
    path, names = path.resolve(), None
    if path.is_file() and path.suffix.lower() in YAML_SUFFIXES:
        path, names, format_ = dataset_folder(path), path, "yolo"

    export = find_export(path, format_, grade_from, encoding)
    folders = [PhotoFolder(images.resolve())] if images else photo_folders(export.root)
    divider = Divider(export, folders, encoding, names)
    labels = divider.portions(export.format, export.labels)
    tables = divider.portions("csv", export.grade_tables)
    reading = read_grades(labels, tables, grade_from, grades, clean, aliases or {})
    portions, scale = reading.portions, reading.scale
    used = {portion.source.images for portion in portions}
    # Beside a label file that the user named, other photos may have labels that were not read.
    spare = unlabelled_folders(folders, used, export.root) if path.is_dir() and not format_ else []
    text = spec_text(output, export, portions, scale, reading.classes, [one.path for one in spare])
    splits = _load(text, output, reading) if grades else ()
    write_text(output, text)
    findings = [
        f"Format: {export.format}" + (", with tables of whole photos' grades" if tables else ""),
        *(_describe(portion) for portion in portions),
        *divider.findings,
        *_split_warnings(portions),
        *(
            f"unlabelled: {counted(len(one.files), 'photo')} in {relative(one.path, export.root)}"
            for one in spare
        ),
        *(f"Passed over: {reason}" for reason in export.passed_over[:_FAULTS_SHOWN]),
        *reading.findings,
    ]
    return DraftedSpec(output, tuple(findings), splits)


def _describe(portion: Portion) -> str:
    source, count = portion.source, len(portion.labels.photos)
    chosen = [f"subset {source.subset}"] if source.subset else []
    chosen += [f"by {relative(source.only, source.root)}"] if source.only else []
    return (
        f"{portion.split}: {counted(count, 'photo')} in {relative(source.annotations, source.root)}"
        + (f" ({', '.join(chosen)})" if chosen else "")
        + f", {len(portion.files):,} of them found in {relative(source.images, source.root)}"
        + ("" if count == len(portion.files) else "; correct `images` in the spec")
    )


def _split_warnings(portions: Sequence[Portion]) -> list[str]:
    files: dict[str, set[Path]] = defaultdict(set)
    for portion in portions:
        files[portion.split] |= portion.files
    warnings = [
        f"Warning: {len(shared):,} photos are in both {one} and {other}. Keep each in one split, "
        "as by a `split` column, or divide them again with `dataset split`."
        for one, other in combinations(files, 2)
        if (shared := files[one] & files[other])
    ]
    if "train" not in files:
        warnings.append("Warning: no split is named train. Rename the one to train on.")
    return warnings


def _load(text: str, output: Path, reading: Reading) -> tuple[Split, ...]:
    try:
        if unmapped := reading.scale.unmapped:
            guesses = (f"{value}={reading.scale.aliases[value]}" for value in unmapped[:12])
            raise OrdinalRCNNError(
                f"--grades lacks {first_few(list(map(repr, unmapped)), 12)}, which the labels "
                "have. Give every grade, with spaces between them, or say what grade each of "
                f"these stands for, or `clean`: --aliases {shlex.join(guesses)}"
            )
        dataset = Dataset(parse_spec(yaml.load(text, Loader=yaml.BaseLoader), output), output)
        return tuple(map(dataset.split, dataset.split_names))
    except OrdinalRCNNError as error:
        raise OrdinalRCNNError(
            f"{error}\n{output} was not written. Leave out --grades to get a draft to edit."
        ) from None
