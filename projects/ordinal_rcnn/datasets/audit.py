"""The checks of `dataset check`: on photos, on labels, and for leaks between splits."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pycocotools import mask as coco_mask
from scipy.cluster.hierarchy import DisjointSet

from ..structures.annotations import Box, Region, Sample, Split
from ..structures.grades import CLEAN, UNGRADED, level_names
from ..structures.photos import PhotoError
from ..structures.vehicles import name_key
from ..structures.wording import counted
from .dataset import Dataset
from .duplicates import Fingerprint, Match, find_duplicates, find_matches, read_fingerprints
from .findings import (
    FINDING_KINDS,
    MIN_NOTICEABLE_ANGLE,
    UNLABELLED,
    Audit,
    Case,
    CasePhoto,
    Finding,
)
from .overview import has_own_levels, label_counts

RARE_BELOW = 10

_DOUBLED_BOX_IOU = 0.9
_SAME_REGION_IOU = 0.5
_OUTSIDE_TOLERANCE = 1.0  # pixels; exports round their coordinates

# A grade looks like the labelling tool's default if it has this share of enough labels.
_MIN_LABELS = 20
_SHARE_OF_SPLIT, _SHARE_OF_SPLIT_IF_DECLARED, _SHARE_OF_CLASS = 0.85, 0.6, 0.95


class DecodedPhoto(NamedTuple):
    """A dataset's photo that could be read."""

    split: str
    sample: Sample
    fingerprint: Fingerprint


def audit(dataset: Dataset, output_parent: Path = Path("output")) -> Audit:
    """Decode every photo, and run every check.

    Args:
        output_parent: the folder below which the commands in the advice would write.
    """
    splits = {name: dataset.split(name) for name in dataset.split_names}
    photos = [CasePhoto(name, x) for name, split in splits.items() for x in split.every_photo()]

    cases = [*_check_vehicles(photos), *_check_rare_labels(splits)]
    for name, split in splits.items():
        cases += _check_boxes(name, split)
        # Only an attribute has a default; a class name must always be chosen.
        if any(source.grade_from.attribute for source in dataset.sources[name]):
            cases += check_default_grade(name, split, dataset.tool_default(name))

    labelled = _decode(photos, cases)
    unlabelled = _decode([CasePhoto(UNLABELLED, x) for x in dataset.unlabelled_samples], cases)
    cases += _check_sizes(labelled)
    cases += _check_duplicates(labelled, dataset)
    cases += check_unlabelled(labelled, unlabelled)

    commands = _advised_commands(dataset, splits, output_parent)
    findings = []
    for name, kind in FINDING_KINDS.items():
        kind = kind._replace(advice=kind.advice.format_map(commands))
        findings.append(Finding(name, kind, [case for case in cases if case.kind == name]))
    num_unlabelled = len(dataset.unlabelled_samples)
    return Audit(dataset.name, splits, findings, len(photos) + num_unlabelled, num_unlabelled)


def unused_folder(folder: Path) -> Path:
    """Return a folder's absolute path, with a number after it if something is there already."""
    folders = (Path(f"{folder.resolve()}{number if number > 1 else ''}") for number in count(1))
    return next(each for each in folders if not each.exists())


def _advised_commands(
    dataset: Dataset, splits: Mapping[str, Split], parent: Path
) -> dict[str, str]:
    """Return `dataset split` commands that run from any folder and keep the splits' sizes."""
    output = unused_folder(parent / f"{dataset.name}_split")
    spec = dataset.path.resolve() if dataset.path else dataset.name
    names = [name for name, split in splits.items() if split.samples]
    shares = [f"{name}={len(splits[name].samples)}" for name in names]
    words = ["ordinal-rcnn", "dataset", "split", str(spec), "--output", str(output)]
    if shares:
        words += ["--shares", *shares]
    return {"split": shlex.join(words), "split_and_keep": shlex.join([*words, "--keep", *names])}


def _decode(photos: Sequence[CasePhoto], cases: list[Case]) -> list[DecodedPhoto]:
    """Return the photos that can be read, and append a case for each of the others."""
    decoded = []
    results = read_fingerprints([photo.sample.path for photo in photos])
    for photo, result in zip(photos, results, strict=True):
        if not isinstance(result, PhotoError):
            decoded.append(DecodedPhoto(photo.split, photo.sample, result))
        elif photo.sample.path.exists() or photo.split == UNLABELLED:
            cases.append(Case("broken_photo", result.reason, (photo,)))
        else:
            cases.append(Case("missing_photo", f"not in {photo.sample.path.parent}", (photo,)))
    return decoded


def _check_sizes(photos: Sequence[DecodedPhoto]) -> Iterator[Case]:
    for split, sample, fingerprint in photos:
        width, height = fingerprint.size
        if (width, height) == (sample.width, sample.height):
            continue
        detail = f"it is {width}x{height} and its labels say {sample.width}x{sample.height}"
        if (height, width) == (sample.width, sample.height):
            detail += "; the labels probably ignore its EXIF rotation, or it has lost it"
        yield Case("size_mismatch", detail, (CasePhoto(split, sample, sample.regions),))


def _check_boxes(name: str, split: Split) -> Iterator[Case]:
    """Find empty, outside and doubled boxes, and those that contradict their photo's grade."""
    for sample in split.samples:
        if sample.is_contradictory:
            worst = max(sample.regions, key=lambda region: region.grade)
            stated = level_names(split.grades)[sample.stated_level]
            detail = f"graded {stated}, and its worst box is {_describe_box(worst, split)}"
            yield Case("contradictory_grade", detail, (CasePhoto(name, sample, sample.regions),))
        for region in sample.regions:
            x, y, width, height = region.bbox
            overhang = max(-x, -y, x + width - sample.width, y + height - sample.height)
            photos = (CasePhoto(name, sample, (region,)),)
            if min(width, height) < 1:
                yield Case("empty_box", _describe_box(region, split), photos)
            elif overhang > _OUTSIDE_TOLERANCE or x >= sample.width or y >= sample.height:
                detail = f"{_describe_box(region, split)} in a {sample.width}x{sample.height} photo"
                yield Case("outside_box", detail, photos)

        regions = [region for region in sample.regions if not region.crowd]
        if len(regions) < 2:
            continue
        boxes, classes = [r.bbox for r in regions], np.array([r.class_id for r in regions])
        doubled = (box_iou(boxes, boxes) >= _DOUBLED_BOX_IOU) & (classes[:, None] == classes)
        doubled = np.tril(doubled, -1)
        for later in np.flatnonzero(doubled.any(axis=1)):
            pair = regions[doubled[later].argmax()], regions[later]
            detail = " and ".join(_describe_box(region, split) for region in pair)
            yield Case("doubled_box", detail, (CasePhoto(name, sample, pair),))
            if _grades_differ(*pair):
                yield Case("conflicting_grades", detail, (CasePhoto(name, sample, pair),))


def graded_classes(splits: Mapping[str, Split]) -> np.ndarray:
    """Return a (C,) mask of the classes that have a graded label in any split."""
    return np.any([label_counts(split)[:, :-1].any(axis=1) for split in splits.values()], axis=0)


def _check_rare_labels(splits: Mapping[str, Split]) -> Iterator[Case]:
    """Find the photo levels, and the pairs of class and grade, that have few labels."""
    is_graded = graded_classes(splits)
    has_levels = any(map(has_own_levels, splits.values()))
    for name, split in splits.items():
        if not split.samples:
            yield Case("empty_split", name)
            continue
        for level, total in zip(level_names(split.grades), split.level_counts(), strict=False):
            if has_levels and total < RARE_BELOW:
                yield Case("rare_cell", f"{name}: {counted(total, f'{level} photo')}")
        for label, graded, row in zip(split.classes, is_graded, label_counts(split), strict=True):
            cells = zip(split.grades, row[:-1], strict=True) if graded else [("ungraded", row[-1])]
            for grade, total in cells:
                if total < RARE_BELOW:
                    yield Case("rare_cell", f"{name}: {total} of {grade} {label}")


def check_default_grade(name: str, split: Split, declared: int | None) -> list[Case]:
    """Find a grade so common, in the split or else in a class, that the tool may have filled it in.

    Args:
        declared: the labelling tool's default grade, if the export states one.
    """

    def check(label: str, counts: np.ndarray, min_share: float) -> list[Case]:
        grade, total = int(counts.argmax()), int(counts.sum())
        if total < _MIN_LABELS or counts[grade] < min_share * total:
            return []
        noun = "boxes" if split.has_boxes else "labels"
        detail = (
            f"{counts[grade] / total:.0%} of {total:,} {label} {noun} are {split.grades[grade]}"
        )
        if grade == declared:
            detail += ", the export's default"
        return [Case("default_grade", f"{name}: {detail}")]

    by_class = label_counts(split)[:, :-1]
    totals = by_class.sum(axis=0)
    min_share = _SHARE_OF_SPLIT_IF_DECLARED if totals.argmax() == declared else _SHARE_OF_SPLIT
    if cases := check("graded", totals, min_share):
        return cases
    for label, counts in zip(split.classes, by_class, strict=True):
        cases += check(label, counts, _SHARE_OF_CLASS)
    return cases


def _check_vehicles(photos: Sequence[CasePhoto]) -> Iterator[Case]:
    """Find vehicles with photos in several splits."""
    by_vehicle: dict[str, dict[str, list[CasePhoto]]] = defaultdict(lambda: defaultdict(list))
    for photo in photos:
        if photo.sample.vehicle:
            by_vehicle[name_key(photo.sample.vehicle)][photo.split].append(photo)
    for by_split in by_vehicle.values():
        if len(by_split) > 1:
            counts = ", ".join(f"{len(members)} in {name}" for name, members in by_split.items())
            examples = tuple(members[0] for members in by_split.values())
            vehicle = examples[0].sample.vehicle
            yield Case("vehicle_leak", f"photos of the vehicle {vehicle!r}: {counts}", examples)


def _check_duplicates(photos: Sequence[DecodedPhoto], dataset: Dataset) -> Iterator[Case]:
    """Find duplicates and look-alikes, the most similar first."""
    matches = find_matches([x.fingerprint for x in photos], [x.split for x in photos])
    reported = set()
    for match in sorted(matches, key=lambda match: -round(match.agreement, 2)):
        pair = first, second = _case_photos(photos[match.first], photos[match.second], match)
        across_splits = first.split != second.split
        same_vehicle = first.sample.vehicle and first.sample.vehicle == second.sample.vehicle
        if match.is_duplicate:
            yield from _check_duplicate_grades(first, second, match, dataset)

        if match.is_duplicate and across_splits:
            yield Case("copy_leak", _describe_match(match), pair)
        elif not same_vehicle and (match.is_duplicate or across_splits):
            # One case for each pair of vehicles: augmented copies would repeat it many times.
            kind = "copy_of_other_vehicle" if match.is_duplicate else "look_alike"
            key = kind, frozenset((photo.split, photo.sample.group) for photo in pair)
            if key not in reported:
                reported.add(key)
                yield Case(kind, _describe_match(match), pair)


def _check_duplicate_grades(
    first: CasePhoto, second: CasePhoto, match: Match, dataset: Dataset
) -> Iterator[Case]:
    """Compare the levels of two duplicates and, unless those conflict, their boxes' grades."""
    a, b = first.sample, second.sample
    regions_a, regions_b = (tuple(r for r in x.regions if not r.crowd) for x in (a, b))
    if _levels_conflict(a, b):
        names = [*level_names(dataset.grades), "ungraded"]  # the last is for UNGRADED
        detail = f"one is labelled {names[a.level]} and the other is {names[b.level]}"
        photos = first._replace(regions=regions_a), second._replace(regions=regions_b)
        yield Case("conflicting_grades", detail, photos)
        return
    transformed = [_transform_box(region.bbox, a, b, match) for region in regions_a]
    ious = box_iou(transformed, [region.bbox for region in regions_b])
    for region, row in zip(regions_a, ious, strict=True):
        same = [
            candidate
            for candidate, iou in zip(regions_b, row, strict=True)
            if iou >= _SAME_REGION_IOU and candidate.class_id == region.class_id
        ]
        if same and all(_grades_differ(region, each) for each in same):
            detail = f"{_describe_box(region, dataset)} against {_describe_box(same[0], dataset)}"
            photos = first._replace(regions=(region,)), second._replace(regions=(same[0],))
            yield Case("conflicting_grades", detail, photos)


def _levels_conflict(a: Sample, b: Sample) -> bool:
    if a.level == b.level:
        return False
    if CLEAN in (a.level, b.level):
        return True
    if UNGRADED in (a.level, b.level):
        return False
    # Where a level only follows from boxes and both photos have some, the boxes are compared.
    return UNGRADED not in (a.stated_level, b.stated_level) or not (a.regions and b.regions)


def check_unlabelled(
    labelled: Sequence[DecodedPhoto], unlabelled: Sequence[DecodedPhoto]
) -> Iterator[Case]:
    """Find the unlabelled photos that duplicate a held-out photo or show its vehicle.

    If some split's name starts with `train`, all the others count as held out. Each case has the
    held-out photo first and the unlabelled one second.
    """
    held_out = [photo for photo in labelled if not photo.split.startswith("train")]
    if not unlabelled or len(held_out) in (0, len(labelled)):
        return
    photos = [*held_out, *unlabelled]
    is_held_out = [index < len(held_out) for index in range(len(photos))]
    duplicate_sets, direct_matches = DisjointSet(range(len(photos))), {}
    for match in find_duplicates([photo.fingerprint for photo in photos], is_held_out):
        duplicate_sets.merge(match.first, match.second)
        if is_held_out[match.first]:
            direct_matches[match.second] = match
    by_set = {duplicate_sets[index]: photo for index, photo in enumerate(held_out)}
    by_vehicle = {name_key(x.sample.vehicle): x for x in held_out if x.sample.vehicle}
    for index, photo in enumerate(unlabelled, len(held_out)):
        if direct := direct_matches.get(index):
            pair = _case_photos(photos[direct.first], photo, direct)
            yield Case("unlabelled_leak", _describe_match(direct), pair)
        elif other := by_set.get(duplicate_sets[index]):
            yield Case("unlabelled_leak", "a copy of its copy", _case_photos(other, photo))
        elif other := by_vehicle.get(name_key(photo.sample.vehicle or "")):
            detail = f"photos of the vehicle {other.sample.vehicle!r}"
            yield Case("unlabelled_leak", detail, _case_photos(other, photo))


def _case_photos(
    first: DecodedPhoto, second: DecodedPhoto, match: Match | None = None
) -> tuple[CasePhoto, CasePhoto]:
    angle, mirrored = (match.angle, match.mirrored) if match else (0.0, False)
    return (
        CasePhoto(first.split, first.sample),
        CasePhoto(second.split, second.sample, angle=angle, mirrored=mirrored),
    )


def _describe_match(match: Match) -> str:
    words = ["mirrored"] if match.mirrored else []
    if abs(match.angle) > MIN_NOTICEABLE_ANGLE:
        words.append(f"turned about {abs(match.angle):.0f} degrees")
    return ", ".join([*words, f"agreement {match.agreement:.2f}"])


def _describe_box(region: Region, dataset: Dataset | Split) -> str:
    grade = "ungraded" if region.grade == UNGRADED else dataset.grades[region.grade]
    x, y, width, height = (f"{round(value, 1):g}" for value in region.bbox)
    return f"{grade} {dataset.classes[region.class_id]} ({width}x{height} at {x}, {y})"


def _grades_differ(first: Region, second: Region) -> bool:
    return first.grade != second.grade and UNGRADED not in (first.grade, second.grade)


def box_iou(first: Sequence[Box], second: Sequence[Box]) -> np.ndarray:
    """Return the (len(first), len(second)) pairwise IoU. Either side may be empty."""
    boxes = (np.array(side, dtype=float).reshape(-1, 4) for side in (first, second))
    return np.reshape(coco_mask.iou(*boxes, [0] * len(second)), (len(first), len(second)))


def _transform_box(box: Box, source: Sample, target: Sample, match: Match) -> Box:
    """Return where a box of one photo lies in its duplicate."""
    x, y, width, height = box
    corners = np.array([(x, y), (x + width, y), (x, y + height), (x + width, y + height)])
    corners = match.transform(corners / (source.width, source.height)).clip(0, 1)
    corners *= (target.width, target.height)
    (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0)
    return left, top, right - left, bottom - top
