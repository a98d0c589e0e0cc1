"""`dataset split`: pool a dataset's photos, split them, and write the result as a dataset."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ...datasets import Dataset, load_dataset
from ...datasets.copies import find_matches
from ...datasets.splitting.assign import Item, assign
from ...datasets.splitting.pool import Outcome, Pooled, pool, read_pool, usable_unlabelled
from ...datasets.splitting.split_folder import (
    RECORD_NAME,
    Placement,
    Record,
    open_folder,
    write_folder,
)
from ...datasets.writers.dataset_files import Contents
from ...structures.errors import OrdinalRCNNError, first_few, suggest
from ...structures.grades import CLEAN
from ...structures.records import Sample
from ...structures.storage import PathLike
from ...structures.tables import fold
from ...structures.wording import counted

DEFAULT_SHARES = {"train": 70.0, "val": 15.0, "test": 15.0}
HELD_OUT_SPLIT = "test"


def split_dataset(
    dataset: PathLike | Dataset,
    output: PathLike | None = None,
    *,
    shares: Mapping[str, float] | None = None,
    hold_out: Sequence[tuple[str, str]] | None = None,
    keep: Sequence[str] = (),
    seed: int = 0,
) -> Outcome:
    """Split all of a dataset's photos anew, or place those that an earlier run did not see.

    Args:
        output: a new folder, or an earlier run's, whose photos stay in their splits.
        shares: each split's relative size. The default is the earlier run's, or `DEFAULT_SHARES`.
        hold_out: (column, value) pairs of the manifest. Their vehicles alone make up
            `HELD_OUT_SPLIT`. The default is the earlier run's.
        keep: splits of `dataset` whose photos stay in the split of that name.
        seed: chooses among equally balanced splits.
    """
    dataset, outcome = load_dataset(dataset), Outcome()
    output = Path(output or Path("output", f"{dataset.name}_split"))
    record = open_folder(output, dataset)
    record.shares = dict(shares or record.shares or DEFAULT_SHARES)
    record.hold_out = list(hold_out or record.hold_out)
    open_shares = _open_shares(record)
    for name in keep:
        dataset.split(name)
    if seed < 0:
        raise OrdinalRCNNError(f"The seed is {seed}. Give 0 or more.")

    samples = pool(dataset, outcome)
    _check_hold_out([sample for _, sample in samples.values()], record.hold_out)
    photos = read_pool(samples, outcome)
    if not photos:
        raise OrdinalRCNNError(
            f"There is no readable, labelled photo to split. {''.join(outcome.problems):.300}\n"
            "Check `annotations` and `images` in the spec."
        )
    items = _items(photos, record, keep)
    matches = find_matches([photo.print for photo in photos], [item.vehicle for item in items])
    copies = [(match.first, match.second) for match in matches if match.is_copy]
    vehicle_splits: dict[Hashable, set[str]] = {}
    for placement in record.photos:
        vehicle_splits.setdefault(fold(placement.vehicle or ""), set()).add(placement.split)
    result = assign(items, copies, *_counts(photos, dataset), open_shares, vehicle_splits, seed)

    splits: dict[str, list[Sample]] = {name: [] for name in record.shares if name in open_shares}
    placements = {(old.path, old.pixels): old for old in record.photos}
    for photo, split in zip(photos, result.splits, strict=True):
        if split:
            splits.setdefault(split, []).append(photo.sample)
            pixels, vehicle = photo.print.digest.hex(), photo.sample.vehicle
            placement = Placement(path=photo.path, pixels=pixels, vehicle=vehicle, split=split)
            placements[photo.path, pixels] = placement
    record.photos = sorted(placements.values(), key=lambda placement: placement.path)
    if empty := [name for name, members in splits.items() if not members]:
        lack = (
            f"No vehicle is left for {first_few(empty)}: the {counted(len(photos), 'photo')} form "
        )
        lack += f"{counted(result.groups, 'group')} of vehicles and copies."
        if not any(item.placed for item in items):
            raise OrdinalRCNNError(f"{lack} Give fewer --shares, or check `group` in the spec.")
        outcome.problems.append(f"{lack} Old photos never move; a new folder starts afresh.")

    unlabelled = usable_unlabelled(dataset, photos, result.splits, outcome)
    contents = Contents(dataset.classes, splits, unlabelled)
    outcome.spec = write_folder(output, dataset, contents, record)
    outcome.problems += [_torn(group, photos, items, result.splits) for group in result.torn]
    kept = sum(item.placed is not None for item in items)
    added = sum(split is not None for split in result.splits) - kept
    outcome.notes.append(
        f"Placed {counted(added, 'new photo')} and kept {kept:,} where they were. Vehicles and "
        f"{counted(len(copies), 'pair')} of copies join them into "
        f"{counted(result.groups, 'group')}."
    )
    followers = sum(
        split == HELD_OUT_SPLIT and not item.reserved
        for item, split in zip(items, result.splits, strict=True)
    )
    if record.hold_out and followers:
        outcome.notes.append(
            f"{HELD_OUT_SPLIT} also has {counted(followers, 'photo')} not held out, because "
            "their vehicles or copies are there."
        )
    return outcome


def _open_shares(record: Record) -> dict[str, float]:
    """Return the shares of the splits that any vehicle may go to."""
    for name, share in record.shares.items():
        is_plain = re.fullmatch(r"\w+", name) and f"{name.lower()}.json" != RECORD_NAME
        if not (is_plain and 0 < share < math.inf):
            raise OrdinalRCNNError(
                f"Cannot use the share {name}={share:g}. Give a plain word other than `split` "
                "and a number above 0, such as train=70."
            )
    shares = {k: v for k, v in record.shares.items() if not record.hold_out or k != HELD_OUT_SPLIT}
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


def _items(photos: Sequence[Pooled], record: Record, keep: Sequence[str]) -> list[Item]:
    by_both = {(old.path, old.pixels): old.split for old in record.photos}
    by_pixels = {old.pixels: old.split for old in record.photos}
    by_path = {old.path: old.split for old in record.photos}
    items = []
    for index, (path, source, sample, fingerprint) in enumerate(photos):
        pixels = fingerprint.digest.hex()
        placed = by_both.get((path, pixels)) or by_pixels.get(pixels) or by_path.get(path)
        placed = placed or (source if source in keep else None)
        is_held = any(fold(sample.columns.get(fold(c), "")) == fold(v) for c, v in record.hold_out)
        if is_held and placed not in (None, HELD_OUT_SPLIT):
            raise OrdinalRCNNError(
                f"Cannot hold out {path}: it is in {placed} already, and old photos never move. "
                "Start afresh, with a new --output folder and no --keep."
            )
        reserved = HELD_OUT_SPLIT if is_held else None
        items.append(Item(fold(sample.vehicle or "") or index, placed, reserved))
    return items


def _counts(photos: Sequence[Pooled], dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return what to balance, and how much each matters: photos, levels, grades and cells."""
    classes, grades = len(dataset.classes), len(dataset.grades) + 1
    samples = [photo.sample for photo in photos]
    cells = np.zeros((len(photos), classes, grades), dtype=np.float32)
    for index, sample in enumerate(samples):
        for region in sample.regions:
            cells[index, region.class_id, region.grade] += not region.crowd
        for class_id, grade in sample.class_grades:
            cells[index, class_id, grade] += 1
    levels = np.array([sample.level for sample in samples])[:, None] == np.arange(grades)
    # Where the cells give every level, of the levels only clean is news.
    is_mixed = any(one.stated_level > CLEAN and not one.class_grades for one in samples)
    columns = [np.ones(len(photos)), levels, cells.sum(axis=1), cells.reshape(len(photos), -1)]
    weights = [grades, *([2] * grades if is_mixed else [0.5] + [0] * (grades - 1))]
    weights += [*[1] * grades, *[0.5 / classes] * (classes * grades)]
    return np.column_stack(columns), np.array(weights)


def _torn(
    group: Sequence[int], photos: Sequence[Pooled], items: Sequence[Item], splits: list[str | None]
) -> str:
    sides = {
        items[index].placed or "held out": photos[index].path
        for index in group
        if items[index].placed or items[index].reserved
    }
    shown = " and ".join(f"{path} ({side})" for side, path in sides.items())
    text = (
        f"Vehicles or copies tie photos to more than one split: {shown or photos[group[0]].path}."
    )
    text += " No old photo was moved, so a leak may remain; a new --output folder starts afresh."
    if left_out := [photos[index].path for index in group if splits[index] is None]:
        text += (
            f" Left out {counted(len(left_out), 'new photo')} that would leak: "
            f"{first_few(left_out, 20)}."
        )
    return text
