"""What `dataset split` and `dataset merge` share: pooling photos, and assigning them to splits."""

import shlex
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..structures.annotations import Sample
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.photos import PhotoError
from ..structures.wording import counted
from . import load_dataset
from .audit import DecodedPhoto, check_unlabelled
from .dataset import Dataset
from .duplicates import find_matches, read_fingerprints
from .findings import UNLABELLED
from .overview import count_table

_MAX_PASSES = 5
_labels = attrgetter("regions", "level", "class_grades")


@dataclass
class NewDatasetResult:
    """A dataset that `dataset split`, `merge` or `synthesize` wrote.

    Attributes:
        notes: what was done.
        problems: the photos that were left out, and the splits that stayed empty.
    """

    spec: Path
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return 1 if self.problems else 0

    def __str__(self) -> str:
        dataset = load_dataset(self.spec)
        blocks = [count_table(dataset.split(name)) for name in dataset.split_names]
        if dataset.unlabelled_folders:
            blocks.append(f"{UNLABELLED}: {counted(len(dataset.unlabelled()), 'photo')}")
        lines = [*self.notes, f"Use it with --dataset {shlex.quote(str(self.spec))}"]
        return "\n\n".join([*blocks, "\n".join(lines)])


def pool_samples(dataset: Dataset, result: NewDatasetResult) -> list[tuple[str, Sample]]:
    """Return every labelled photo once, with its split, sorted by name."""
    pooled: dict[str, tuple[str, Sample]] = {}
    repeated = []
    if dataset.spec.model_labelled:
        result.notes.append(
            "The model labels are left out, since they rest on grades that may now be held out. "
            "Give the new dataset to `label --labels` to make them again."
        )
    for split_name in dataset.split_names:
        split = dataset.split(split_name)
        result.notes += [f"{split_name}: {note}" for note in split.notes]
        for sample in split.every_photo():
            name = dataset.name_of(sample.path)
            first_split, first = pooled.setdefault(name, (split_name, sample))
            if first is sample:
                continue
            if _labels(first) != _labels(sample):
                raise OrdinalRCNNError(
                    f"{sample.path} has other labels in {first_split} than in {split_name}. "
                    "Keep one set."
                )
            repeated.append(name)
    if repeated:
        result.notes.append(
            f"Photos in several splits, taken once: {len(repeated):,} ({first_few(repeated, 3)})"
        )
    return [pooled[name] for name in sorted(pooled)]


def decode_samples(
    dataset: Dataset, samples: Sequence[tuple[str, Sample]], result: NewDatasetResult
) -> list[DecodedPhoto]:
    """Return the photos that can be read, and list the others among the result's problems."""
    photos, unreadable = [], []
    fingerprints = read_fingerprints([sample.path for _, sample in samples])
    for (split, sample), fingerprint in zip(samples, fingerprints, strict=True):
        if isinstance(fingerprint, PhotoError):
            unreadable.append(f"{dataset.name_of(sample.path)} ({fingerprint.reason})")
        else:
            photos.append(DecodedPhoto(split, sample, fingerprint))
    if unreadable:
        number = counted(len(unreadable), "missing or broken photo")
        result.problems.append(f"Left out {number}: {first_few(unreadable, 20)}.")
    return photos


def usable_unlabelled(
    dataset: Dataset,
    photos: Sequence[DecodedPhoto],
    splits: Sequence[str | None],
    result: NewDatasetResult,
) -> set[Path]:
    """Return the unlabelled photos that leak no held-out photo, once `photos` are in `splits`."""
    labelled = {photo.sample.path for photo in photos}
    samples = [(UNLABELLED, x) for x in dataset.unlabelled_samples if x.path not in labelled]
    unlabelled = decode_samples(dataset, samples, result)
    assigned = [x._replace(split=split) for x, split in zip(photos, splits, strict=True) if split]
    leaks: list[Sample] = []
    # The photos that remain have new neighbours, so repeat until `dataset check` would find none.
    while found := [case.photos[1].sample for case in check_unlabelled(assigned, unlabelled)]:
        leaks += found
        paths = {sample.path for sample in found}
        unlabelled = [photo for photo in unlabelled if photo.sample.path not in paths]
    if leaks:
        result.notes.append(
            "Unlabelled photos left out because they copy a held-out photo or show its vehicle: "
            f"{len(leaks):,} ({first_few([sample.file_name for sample in leaks], 3)})"
        )
    return {photo.sample.path for photo in unlabelled}


class Constraint(NamedTuple):
    """What restricts one photo's split.

    Attributes:
        vehicle: photos with the same value stay together.
        current: the split that it is in already, and never leaves.
        required: the only split that it may go to, because it is held out.
    """

    vehicle: Hashable
    current: str | None = None
    required: str | None = None


class Assignment(NamedTuple):
    """The result of `assign_splits`.

    Attributes:
        splits: each photo's split, or None for a new photo that would leak in any split.
        conflicts: the groups, as indices of photos, that are tied to more than one split.
    """

    splits: list[str | None]
    conflicts: list[list[int]]
    num_groups: int


def assign_without_leaks(
    photos: Sequence[DecodedPhoto],
    groups: Sequence[Hashable],
    assign: Callable[[list[tuple[int, int]]], Assignment],
) -> Assignment:
    """Assign photos to splits, until the search of `dataset check` finds no new leak in them.

    What the duplicate search finds depends on the splits. So each assignment is searched exactly
    as `dataset check` will search it, and is made again if that joins photos of two splits.

    Args:
        groups: for the first search, as in `find_matches`.
        assign: makes an assignment from the pairs of duplicates that are known so far.
    """
    scores: dict[tuple[bytes, bytes], float] = {}

    def search(indices: Sequence[int], sides: Sequence[Hashable]) -> set[tuple[int, int]]:
        fingerprints = [photos[index].fingerprint for index in indices]
        matches = find_matches(fingerprints, [sides[index] for index in indices], scores)
        return {(indices[x.first], indices[x.second]) for x in matches if x.is_duplicate}

    known = search(range(len(photos)), groups)
    while True:
        assignment = assign(sorted(known))
        splits = assignment.splits
        new = search([index for index, split in enumerate(splits) if split], splits) - known
        if all(splits[first] == splits[second] for first, second in new):
            return assignment
        known |= new


def assign_splits(
    constraints: Sequence[Constraint],
    duplicates: Iterable[tuple[int, int]],
    shares: Mapping[str, float],
    *,
    strata: tuple[np.ndarray, np.ndarray] | None = None,
    earlier_splits: Mapping[Hashable, set[str]] | None = None,
    seed: int = 0,
) -> Assignment:
    """Make a stratified group split. A group is a set of photos linked by vehicle or duplication.

    Args:
        constraints: one for each of N photos.
        duplicates: pairs of indices into `constraints`.
        shares: the splits that take unconstrained groups, and their relative sizes.
        strata: each photo's (N, F) counts of what is to be balanced, and their (F,) weights. By
            default only the number of photos is balanced.
        earlier_splits: where each vehicle went in earlier runs. It applies to a vehicle whose
            earlier photos are all gone.
    """
    indices = range(len(constraints))
    counts, weights = strata or (np.ones((len(constraints), 1)), np.ones(1))
    duplicate_sets, groups = DisjointSet(indices), DisjointSet(indices)
    for first, second in duplicates:
        duplicate_sets.merge(first, second)
        groups.merge(first, second)
    by_vehicle: dict[Hashable, list[int]] = {}
    for index, constraint in enumerate(constraints):
        by_vehicle.setdefault(constraint.vehicle, []).append(index)
        groups.merge(by_vehicle[constraint.vehicle][0], index)
    splits = [constraint.current for constraint in constraints]
    vehicle_splits = {}
    for vehicle, members in by_vehicle.items():
        current = {split for index in members if (split := splits[index])}
        vehicle_splits[vehicle] = current or (earlier_splits or {}).get(vehicle, set())

    def tied_splits(members: Iterable[int]) -> set[str]:
        tied = set()
        for index in members:
            vehicle, _, required = constraints[index]
            tied |= vehicle_splits[vehicle]
            if required:
                tied.add(required)
        return tied

    free, conflicts = [], []
    for group in sorted(map(sorted, groups.subsets())):
        tied = tied_splits(group)
        new = [index for index in group if splits[index] is None]
        if not tied:
            free.append(group)
        elif len(tied) == 1:
            for index in new:
                splits[index] = min(tied)
        else:
            conflicts.append(group)
            # A new photo may still follow its own vehicle, unless a duplicate is tied elsewhere.
            for index in new:
                own = vehicle_splits[constraints[index].vehicle]
                if len(own) == 1 and tied_splits(duplicate_sets.subset(index)) == own:
                    splits[index] = min(own)

    names = list(shares)
    totals = np.array([counts[[split == name for split in splits]].sum(axis=0) for name in names])
    sizes = np.array([counts[group].sum(axis=0) for group in free]).reshape(-1, counts.shape[1])
    choices = _balance(sizes, totals, weights, np.array(list(shares.values()), dtype=float), seed)
    for group, choice in zip(free, choices, strict=True):
        for index in group:
            splits[index] = names[choice]
    return Assignment(splits, conflicts, groups.n_subsets)


def _balance(
    sizes: np.ndarray, totals: np.ndarray, weights: np.ndarray, shares: np.ndarray, seed: int
) -> np.ndarray:
    """Choose one of S splits for each of G groups, given their (G, F) `sizes` and (S, F) `totals`.

    It minimises the chi-squared distance between each split's fraction of every count and its
    share: greedily, large groups first, and then by moving one group at a time while that helps.
    """
    overall = (sizes.sum(axis=0) + totals.sum(axis=0)).clip(1)
    parts, filled = sizes / overall * np.sqrt(weights), totals / overall * np.sqrt(weights)
    norms = np.linalg.norm(parts, axis=1)
    order = np.argsort(-norms * np.random.default_rng(seed).uniform(0.5, 1, len(parts)))
    choices = np.full(len(parts), -1)
    for _ in range(_MAX_PASSES):
        before = choices.copy()
        for group in order:
            if choices[group] >= 0:
                filled[choices[group]] -= parts[group]
            choices[group] = ((2 * filled + parts[group]) @ parts[group] / shares).argmin()
            filled[choices[group]] += parts[group]
        if (choices == before).all():
            break

    # With few groups, the best fit can leave a split empty. It then gets the smallest spare group.
    members = np.bincount(choices, minlength=len(shares)) + totals.any(axis=1)
    for empty in np.flatnonzero(members == 0):
        spare = np.flatnonzero(members[choices] > 1)
        if len(spare):
            group = spare[norms[spare].argmin()]
            members[choices[group]] -= 1
            choices[group], members[empty] = empty, 1
    return choices
