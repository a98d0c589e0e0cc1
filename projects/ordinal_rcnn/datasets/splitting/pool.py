"""A dataset's photos taken together, each once, to be given their splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.photos import PhotoError
from ...structures.records import Sample
from ...structures.wording import counted
from ..audit.findings import UNLABELLED, Shot
from ..audit.leaks import check_unlabelled
from ..copies import Fingerprint, read_fingerprints
from ..dataset import Dataset

_LABELS = ("regions", "level", "class_grades")


@dataclass
class Outcome:
    """What a run that writes a dataset did."""

    spec: Path = field(default_factory=Path)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Photos that were left out, and leaks that no choice for the new photos could avoid."""


class Pooled(NamedTuple):
    """A photo that has been read."""

    path: str
    """From the dataset's root."""
    source: str
    """The split that it came from."""
    sample: Sample
    print: Fingerprint


def pool(dataset: Dataset, outcome: Outcome) -> dict[str, tuple[str, Sample]]:
    """Return every labelled photo once, under its path from the root, with its split."""
    photos: dict[str, tuple[str, Sample]] = {}
    repeated = []
    for name in dataset.split_names:
        split = dataset.split(name)
        outcome.notes += [f"{name}: {note}" for note in split.notes]
        for sample in split.every_photo():
            path = dataset.name_of(sample.path)
            source, first = photos.setdefault(path, (name, sample))
            if any(getattr(first, key) != getattr(sample, key) for key in _LABELS):
                raise OrdinalRCNNError(
                    f"{sample.path} has other labels in {source} than in {name}. Keep one set."
                )
            if first is not sample:
                repeated.append(path)
    if repeated:
        outcome.notes.append(
            f"Photos in several splits, taken once: {len(repeated):,} ({first_few(repeated, 3)})"
        )
    return dict(sorted(photos.items()))


def read_pool(samples: Mapping[str, tuple[str, Sample]], outcome: Outcome) -> list[Pooled]:
    """Return the photos that can be read. The others are one of the outcome's problems."""
    photos, faults = [], []
    results = read_fingerprints([sample.path for _, sample in samples.values()])
    for (path, (source, sample)), result in zip(samples.items(), results, strict=True):
        if isinstance(result, PhotoError):
            faults.append(f"{path} ({result.reason})")
        else:
            photos.append(Pooled(path, source, sample, result))
    if faults:
        outcome.problems.append(
            f"Left out {counted(len(faults), 'missing or broken photo')}: {first_few(faults, 20)}."
        )
    return photos


def usable_unlabelled(
    dataset: Dataset, photos: Sequence[Pooled], splits: Sequence[str | None], outcome: Outcome
) -> set[Path]:
    """Return the unlabelled photos that give away no held-out photo, once `photos` are placed."""
    labelled = {photo.sample.path for photo in photos}
    spare = (one for one in dataset.unlabelled_samples if one.path not in labelled)
    unlabelled = read_pool({one.file_name: (UNLABELLED, one) for one in spare}, outcome)
    cases = check_unlabelled(
        [(Shot(to, one.sample), one.print) for one, to in zip(photos, splits, strict=True) if to],
        [(Shot(UNLABELLED, one.sample), one.print) for one in unlabelled],
    )
    if leaks := {case.shots[-1].sample.path: case.shots[-1].sample.file_name for case in cases}:
        outcome.notes.append(
            "Unlabelled photos left out because they copy a held-out photo or show its vehicle: "
            f"{len(leaks):,} ({first_few(list(leaks.values()), 3)})"
        )
    return {one.sample.path for one in unlabelled} - leaks.keys()
