"""Splits a dataset so that no vehicle or duplicate is in two splits, and no photo ever moves.

The output folder's split.json records where every photo went, which later runs keep to.
"""

import hashlib
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.cluster.hierarchy import DisjointSet

from ..structures.annotations import Sample
from ..structures.errors import OrdinalRCNNError, first_few, suggest, validating
from ..structures.grades import CLEAN
from ..structures.outputs import require_new
from ..structures.storage import locked, read_json, read_text, write_json, write_text
from ..structures.tables import fold
from ..structures.vehicles import name_key
from ..structures.wording import counted
from .audit import DecodedPhoto
from .coco_writer import dataset_files
from .dataset import Dataset
from .pool import (
    Assignment,
    Constraint,
    NewDatasetResult,
    assign_splits,
    assign_without_leaks,
    decode_samples,
    pool_samples,
    usable_unlabelled,
)
from .spec import SPEC_NAME

RECORD_NAME = "split.json"
DEFAULT_SHARES = {"train": 70.0, "val": 15.0, "test": 15.0}
HELD_OUT_SPLIT = "test"

_AFRESH = "To start afresh, give a new --output folder and no --keep."


class PhotoRecord(BaseModel):
    """Where one photo went. It stays on record even if the photo leaves the dataset."""

    path: str
    """Relative to the dataset's root."""
    pixels: str
    """Its fingerprint's digest, which identifies the photo after a rename."""
    vehicle: str | None
    split: str


class SplitRecord(BaseModel):
    """The contents of split.json."""

    format_version: Literal[1] = 1
    dataset: str
    shares: dict[str, float] = {}
    hold_out: list[tuple[str, str]] = []
    written: dict[str, list[str]] = {}
    """The SHA-256 of each file as it was written, to detect later edits."""
    photos: list[PhotoRecord] = []


def split_dataset(
    dataset: Dataset,
    output: Path,
    shares: Mapping[str, float],
    hold_out: Sequence[tuple[str, str]],
    keep: Sequence[str],
    seed: int,
) -> NewDatasetResult:
    """Assign the photos that no earlier run into `output` has assigned, and write the dataset."""
    result = NewDatasetResult(output / SPEC_NAME)
    record = _read_record(output, dataset)
    record.shares = dict(shares or record.shares or DEFAULT_SHARES)
    record.hold_out = list(hold_out or record.hold_out)
    open_shares = _open_shares(record)
    for name in keep:
        dataset.split(name)  # refuses an unknown name

    samples = pool_samples(dataset, result)
    _check_hold_out([sample for _, sample in samples], record.hold_out)
    photos = decode_samples(dataset, samples, result)
    if not photos:
        raise OrdinalRCNNError(
            f"There is no readable, labelled photo to split. {''.join(result.problems):.300}\n"
            "Check `annotations` and `images` in the spec."
        )
    paths = [dataset.name_of(photo.sample.path) for photo in photos]
    constraints = _constraints(paths, photos, record, keep)
    earlier_splits: dict[Hashable, set[str]] = {}
    for old in record.photos:
        earlier_splits.setdefault(name_key(old.vehicle or ""), set()).add(old.split)
    strata = _strata([photo.sample for photo in photos], dataset)

    def assign(duplicates: list[tuple[int, int]]) -> Assignment:
        leaking = _leaking_old_photos(constraints, duplicates, record.shares)
        assignment = assign_splits(
            [x._replace(current=None) if i in leaking else x for i, x in enumerate(constraints)],
            duplicates,
            open_shares,
            strata=strata,
            earlier_splits=earlier_splits,
            seed=seed,
        )
        for index in leaking:
            assignment.splits[index] = None
        return assignment

    vehicles = [constraint.vehicle for constraint in constraints]
    assigned, conflicts, num_groups = assign_without_leaks(photos, vehicles, assign)

    splits: dict[str, list[Sample]] = {name: [] for name in open_shares}
    recorded = {(old.path, old.pixels): old for old in record.photos}
    for path, (_, sample, fingerprint), split in zip(paths, photos, assigned, strict=True):
        if split:
            splits.setdefault(split, []).append(sample)
            pixels = fingerprint.digest.hex()
            recorded[path, pixels] = PhotoRecord(
                path=path, pixels=pixels, vehicle=sample.vehicle, split=split
            )
    record.photos = sorted(recorded.values(), key=lambda photo: photo.path)
    num_kept = sum(
        bool(x.current and split) for x, split in zip(constraints, assigned, strict=True)
    )
    if empty := [name for name, members in splits.items() if not members]:
        fault = (
            f"No vehicle is left for {first_few(empty)}: the {counted(len(photos), 'photo')} form "
            f"{counted(num_groups, 'group')} of vehicles and copies."
        )
        if not num_kept:
            raise OrdinalRCNNError(
                f"{fault} Label more vehicles, or name fewer splits in --shares. If there are more "
                "vehicles than that, correct `group`, `manifest` or `vehicle_folders` in the spec."
            )
        result.problems.append(f"{fault} Old photos never move. {_AFRESH}")

    texts = dataset_files(
        dataset,
        output,
        splits=splits,
        classes=dataset.classes,
        unlabelled=usable_unlabelled(dataset, photos, assigned, result),
        comment="From `ordinal-rcnn dataset split`. Edit the original dataset.",
    )
    with locked(output):
        _write_files(output, texts, record)

    result.problems += _describe_left_out(conflicts, paths, constraints, assigned)
    num_new = sum(map(len, splits.values())) - num_kept
    result.notes.append(
        f"Placed {counted(num_new, 'new photo')} and kept {num_kept:,} where they were. Vehicles "
        f"and copies join them into {counted(num_groups, 'group')}."
    )
    followers = sum(
        split == HELD_OUT_SPLIT and not constraint.required
        for constraint, split in zip(constraints, assigned, strict=True)
    )
    if record.hold_out and followers:
        result.notes.append(
            f"{HELD_OUT_SPLIT} also has {counted(followers, 'photo')} not held out, because "
            "their vehicles or copies are there."
        )
    return result


def _open_shares(record: SplitRecord) -> dict[str, float]:
    """Check the shares, and return those of the splits that any vehicle may go to."""
    for name, share in record.shares.items():
        is_plain = re.fullmatch(r"\w[\w. -]*", name) and f"{name.lower()}.json" != RECORD_NAME
        if not (is_plain and 0 < share < math.inf):
            raise OrdinalRCNNError(
                f"Cannot use the share {name}={share:g}. Give a plain word other than `split` "
                "and a number above 0, such as train=70."
            )
    shares = dict(record.shares)
    if record.hold_out:
        shares.pop(HELD_OUT_SPLIT, None)
    if not shares:
        raise OrdinalRCNNError(f"{HELD_OUT_SPLIT} is held out. Give --shares for another split.")
    return shares


def _check_hold_out(samples: Sequence[Sample], hold_out: Sequence[tuple[str, str]]) -> None:
    columns = sorted({column for sample in samples for column in sample.columns})
    for column, value in hold_out:
        if fold(column) not in columns:
            fix = suggest(column, columns) if columns else "Add a `manifest` to the spec."
            raise OrdinalRCNNError(f"No photo has the column {column!r} to hold out by. {fix}")
        values = sorted({sample.columns.get(fold(column), "") for sample in samples} - {""})
        if fold(value) not in map(fold, values):
            raise OrdinalRCNNError(f"No photo has {column}={value!r}. {suggest(value, values)}")


def _constraints(
    paths: Sequence[str], photos: Sequence[DecodedPhoto], record: SplitRecord, keep: Sequence[str]
) -> list[Constraint]:
    by_both = {(old.path, old.pixels): old.split for old in record.photos}
    by_pixels = {old.pixels: old.split for old in record.photos}
    by_path = {old.path: old.split for old in record.photos}
    constraints = []
    for index, (path, (split, sample, fingerprint)) in enumerate(zip(paths, photos, strict=True)):
        pixels = fingerprint.digest.hex()
        current = by_both.get((path, pixels)) or by_pixels.get(pixels) or by_path.get(path)
        if not current and split in keep:
            current = split
        is_held_out = any(
            fold(sample.columns.get(fold(column), "")) == fold(value)
            for column, value in record.hold_out
        )
        if is_held_out and current not in (None, HELD_OUT_SPLIT):
            raise OrdinalRCNNError(
                f"Cannot hold out {path}: it is in {current} already, and old photos never move. "
                f"{_AFRESH}"
            )
        vehicle = name_key(sample.vehicle or "") or index
        constraints.append(Constraint(vehicle, current, HELD_OUT_SPLIT if is_held_out else None))
    return constraints


def _leaking_old_photos(
    constraints: Sequence[Constraint],
    duplicates: Sequence[tuple[int, int]],
    shares: Mapping[str, float],
) -> set[int]:
    """Return the photos to leave out, where a vehicle or its duplicates are in two splits already.

    Those in `train` stay, because a model may have seen them. Those in `test` are left out first.
    """
    duplicate_sets = DisjointSet(range(len(constraints)))
    for first, second in duplicates:
        duplicate_sets.merge(first, second)

    def precedence(index: int) -> tuple[bool, bool, float, str]:
        split = constraints[index].current or ""
        return not split.startswith("train"), split == HELD_OUT_SPLIT, -shares.get(split, 0), split

    leaking = set()
    owners: dict[Hashable, str | None] = {}
    for index in sorted((i for i, x in enumerate(constraints) if x.current), key=precedence):
        vehicle, split, _ = constraints[index]
        keys = ("vehicle", vehicle), ("duplicates", duplicate_sets[index])
        if any(owners.get(key, split) != split for key in keys):
            leaking.add(index)
        else:
            owners |= dict.fromkeys(keys, split)
    return leaking


def _strata(samples: Sequence[Sample], dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, F) counts to balance between the splits, and their (F,) weights.

    The columns count photos, photos by level, labels by grade, and labels by class and grade.
    """
    num_classes, width = len(dataset.classes), len(dataset.grades) + 1
    labels = np.zeros((len(samples), num_classes, width), dtype=np.float32)  # ungraded is last
    for index, sample in enumerate(samples):
        boxes = [(region.class_id, region.grade) for region in sample.regions if not region.crowd]
        for class_id, grade in (*boxes, *sample.class_grades):
            labels[index, class_id, grade] += 1
    levels = np.array([sample.level for sample in samples])[:, None] == np.arange(width)
    if any(sample.stated_level > CLEAN and not sample.class_grades for sample in samples):
        level_weights = [2.0] * width
    else:  # the labels imply every dirty level, so only the clean one adds anything
        level_weights = [0.5] + [0.0] * (width - 1)
    counts = [np.ones(len(samples)), levels, labels.sum(axis=1), labels.reshape(len(samples), -1)]
    class_weights = [0.5 / num_classes] * (num_classes * width)
    weights = [width, *level_weights, *[1.0] * width, *class_weights]
    return np.column_stack(counts), np.array(weights)


def _describe_left_out(
    conflicts: Sequence[Sequence[int]],
    paths: Sequence[str],
    constraints: Sequence[Constraint],
    splits: Sequence[str | None],
) -> list[str]:
    problems = []
    old = [
        f"{path} ({constraint.current})"
        for path, constraint, split in zip(paths, constraints, splits, strict=True)
        if constraint.current and not split
    ]
    if old:
        problems.append(
            f"Left out {counted(len(old), 'old photo')} whose vehicles or copies are in another "
            f"split too: {first_few(old, 20)}. No old photo was moved. {_AFRESH}"
        )
    for group in conflicts:
        if new := [paths[i] for i in group if not (splits[i] or constraints[i].current)]:
            examples = {splits[index]: paths[index] for index in group if splits[index]}
            shown = " and ".join(f"{path} ({split})" for split, path in examples.items())
            problems.append(
                f"Left out {counted(len(new), 'new photo')} whose vehicles or copies would tie "
                f"{shown or 'two splits'} together: {first_few(new, 20)}. No old photo was moved. "
                f"{_AFRESH}"
            )
    return problems


def _read_record(output: Path, dataset: Dataset) -> SplitRecord:
    """Return the record of earlier runs. Refuse a folder in which writing would lose anything."""
    for source in (each for sources in dataset.sources.values() for each in sources):
        if source.annotations.is_relative_to(output.resolve()):
            raise OrdinalRCNNError(
                f"{output} holds the labels that are being split ({source.annotations}). Split "
                "the original dataset, and give --output a folder of its own."
            )
    path = output / RECORD_NAME
    if not path.is_file():
        require_new(output)
        return SplitRecord(dataset=dataset.name)
    with validating(path):
        record = SplitRecord.model_validate(read_json(path))
    if record.dataset != dataset.name:
        raise OrdinalRCNNError(
            f"{path} is a split of {record.dataset!r}, not of {dataset.name!r}. Give another "
            "folder, or give the dataset its old name."
        )
    return record


def _write_files(output: Path, texts: Mapping[str, str], record: SplitRecord) -> None:
    """Replace the files of the earlier run, unless somebody has edited one."""
    present = {
        path.name: _sha256(read_text(path))
        for path in output.glob("*")
        if path.name in texts or path.name in record.written
    }
    for name, digest in present.items():
        if digest not in record.written.get(name, ()):
            raise OrdinalRCNNError(
                f"{output / name} was edited after `dataset split` wrote it. Make those changes "
                "in the original dataset, then delete or move this file and run again."
            )
    # The record goes first and lists both old and new digests, so a killed run can be repeated.
    record.written = {name: [digest] for name, digest in present.items()}
    for name, text in texts.items():
        record.written[name] = sorted({*record.written.get(name, ()), _sha256(text)})
    write_json(output / RECORD_NAME, record.model_dump())
    for name, text in texts.items():
        write_text(output / name, text)
    for name in present.keys() - texts.keys():
        (output / name).unlink()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
