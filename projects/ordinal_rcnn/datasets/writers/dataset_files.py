"""A whole dataset as a spec and COCO labels, which point at the photos where they are."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from ...structures.grades import CLEAN, CLEAN_NAME, UNGRADED
from ...structures.names import photo_name
from ...structures.records import Sample, Split
from ..dataset import Dataset
from ..loading import SPEC_NAME
from ..photo_folder import PhotoFolder
from .graded_coco import box_document, photo_document

WITHHELD_NAME = "unlabelled_except.txt"


@dataclass(frozen=True)
class Contents:
    """What a new dataset holds. Its name, grades and `unlabelled` folders are an old one's."""

    classes: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]]
    unlabelled: Collection[Path]
    """The photos of those folders that may be used."""
    folders: Collection[Path] = ()
    """Photo folders besides those of the old dataset."""


def dataset_files(old: Dataset, contents: Contents, output: Path, heading: str) -> dict[str, str]:
    """Return the text of each file of the folder `output`, the spec last."""
    known = {*contents.folders, *(source.images for own in old.sources.values() for source in own)}
    output = output.resolve()
    texts: dict[str, str] = {}
    sources: dict[str, list[dict[str, str]]] = {}
    for name, samples in contents.splits.items():
        for number, (folder, photos) in enumerate(_by_folder(known, samples).items(), 1):
            part = Split(name, contents.classes, old.grades, folder, photos)
            documents = [one for one in (box_document(part), photo_document(part)) if one["images"]]
            for suffix, document in zip((".json", ".photos.json"), documents, strict=False):
                file_name = f"{name}{f'.{number}' if number > 1 else ''}{suffix}"
                texts[file_name] = json.dumps(document, ensure_ascii=False) + "\n"
                source = {"annotations": file_name, "images": _relative(folder, output)}
                if {each["grade"] for each in document["annotations"]} == {UNGRADED}:
                    source["grade_from"] = "none"
                sources.setdefault(name, []).append(source)

    samples = [sample for samples in contents.splits.values() for sample in samples]
    spec: dict[str, Any] = {"name": old.name, "format": "coco", "grades": list(old.grades)}
    spec |= {"clean": [CLEAN_NAME]} if any(one.stated_level == CLEAN for one in samples) else {}
    # Every vehicle is written out.
    spec |= {"classes": list(contents.classes), "vehicle_folders": False, "splits": sources}
    for entry in old.spec.subject:  # the outlines stay where they are, and go on being corrected
        resolved, keys = (
            old.spec.resolve(entry),
            entry.model_dump(mode="json", exclude_defaults=True),
        )
        for key in ("annotations", "images", "only", "names"):
            keys |= {key: _relative(path, output)} if (path := getattr(resolved, key)) else {}
        keys |= {"format": resolved.format, "encoding": resolved.encoding}
        spec.setdefault("subject", []).append(keys)
    if folders := old.unlabelled_folders:
        spec["unlabelled"] = [_relative(folder, output) for folder in folders]
        present = {path / name for path in folders for name in PhotoFolder(path).files.values()}
        if withheld := present.difference(contents.unlabelled, (one.path for one in samples)):
            names = sorted(photo_name(_relative(path, output)) for path in withheld)
            texts[WITHHELD_NAME] = "".join(f"{name}\n" for name in names)
            spec["unlabelled_except"] = WITHHELD_NAME
    text = yaml.safe_dump(spec, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return texts | {SPEC_NAME: f"# {heading}\n{text}"}


def _relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


def _by_folder(
    known: Collection[Path], samples: Sequence[Sample]
) -> dict[Path, tuple[Sample, ...]]:
    """Sort photos by the `images` folder that holds them, and name them from there."""
    folders: dict[Path, list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: sample.path):
        folder = next((each for each in sample.path.parents if each in known), sample.path.parent)
        name = photo_name(sample.path.relative_to(folder))
        renamed = replace(sample, file_name=name, group=sample.vehicle or name)
        folders.setdefault(folder, []).append(renamed)
    return {folder: tuple(photos) for folder, photos in folders.items()}
