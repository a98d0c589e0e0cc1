"""Rentals: which is a vehicle's latest, and whether it came back dirtier than it left."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from ..structures.grades import decode, level_names
from ..structures.photo_prediction import PhotoPrediction
from ..structures.tables import fold
from .policy import Policy
from .rules import grades_photos, grades_regions
from .usable import faults_of, photo_fault

PHASES = ("start", "end")


@dataclass
class Rental:
    """The photos from the two ends of one rental of a vehicle."""

    name: str
    start: list[PhotoPrediction] = field(default_factory=list)
    end: list[PhotoPrediction] = field(default_factory=list)
    latest: bool = True
    """No other rental of the vehicle is known to have followed it."""


class RentalChange(BaseModel, frozen=True):
    """A rental's end, compared with its start."""

    change: Literal["dirtier", "same", "cleaner", "unknown"]
    words: str
    """For people, such as `Came back dirtier: clean, then heavy (97% sure)`."""
    probability: float | None = None
    """That the end's level is above the start's."""
    start_grade: str | None = None
    end_grade: str | None = None
    start_photo: str | None = None
    end_photo: str | None = None


class _State(NamedTuple):
    probs: np.ndarray
    """(K + 1,) probabilities of the vehicle's level."""
    photo: str
    """The dirtiest."""


def phase_of(photo: PhotoPrediction) -> str | None:
    """Return which end of a rental a photo shows, if its columns say."""
    phase = fold(photo.columns.get("phase", ""))
    return phase if phase in PHASES and photo.columns.get("rental") else None


def find_rentals(
    photos: Sequence[PhotoPrediction], rows: Mapping[str, int]
) -> tuple[list[Rental], Literal["time", "number", "unknown"]]:
    """Return a vehicle's rentals, earliest first, and what their order rests on.

    Args:
        rows: the line of each photo in the manifest, if that is at hand. Names that differ only
            in their numbers are taken for serial numbers, unless the lines have another order.
    """
    named: dict[str, Rental] = {}
    for photo in photos:
        if phase := phase_of(photo):
            name = photo.columns["rental"]
            getattr(named.setdefault(fold(name), Rental(name)), phase).append(photo)
    rentals = list(named.values())
    if len(rentals) < 2:
        return rentals, "time"

    def ranked(places: Sequence[tuple[float, ...]]) -> list[Rental]:
        last = max(places)
        for rental, place in zip(rentals, places, strict=True):
            rental.latest = place == last
        return [rentals[index] for index in sorted(range(len(places)), key=places.__getitem__)]

    times = [[time_of(photo) for photo in each.end or each.start] for each in rentals]
    if all(map(all, times)):
        return ranked([(max(x.timestamp() for x in each if x),) for each in times]), "time"
    if any(photo.columns.get("time") for photo in photos):
        return rentals, "unknown"
    numbers = [tuple(map(int, re.findall(r"\d{1,30}", name))) for name in named]
    lines = [max(rows.get(p.file_name, 0) for p in each.end or each.start) for each in rentals]
    serial = len({re.sub(r"\d+", "0", name) for name in named}) == 1
    if serial and lines[numbers.index(max(numbers))] == max(lines):
        return ranked(numbers), "number"
    return rentals, "unknown"


def time_of(photo: PhotoPrediction) -> datetime | None:
    """Return a photo's `time`, if it has one with the year first. 01/02 could be either month."""
    text = re.sub(
        r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T](\d\d?)(?=:))?",
        lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}" + (f"T{m[4]:0>2}" if m[4] else ""),
        photo.columns.get("time", ""),
    )
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        return None


def compare_rental(
    start: Sequence[PhotoPrediction], end: Sequence[PhotoPrediction], policy: Policy
) -> RentalChange:
    """Compare the vehicle's level in the photos of a rental's two ends.

    A start photo that cannot be used may hide dirt that was there already, so it leaves the change
    unknown. So does such an end photo, unless the others show that the vehicle came back dirtier.
    """

    def unknown(phase: str, photos: Sequence[PhotoPrediction]) -> RentalChange:
        why = faults_of(photos, policy)[0].words.lower() if photos else "no photos"
        return RentalChange(change="unknown", words=f"Cannot compare: at the {phase}, {why}")

    if not (grades_regions(policy.model) or grades_photos(policy.model)):
        return RentalChange(change="unknown", words="Cannot compare: the model gives no grades")
    usable = [photo for photo in end if not photo_fault(photo, policy)]
    if faults_of(start, policy):
        return unknown("start", start)
    if not usable:
        return unknown("end", end)
    before, after = _state(start, policy), _state(usable, policy)
    joint = np.outer(before.probs, after.probs)
    up, down = float(np.triu(joint, 1).sum()), float(np.tril(joint, -1).sum())
    if up <= 0.5 and faults_of(end, policy):
        return unknown("end", end)

    first, last = (level_names(policy.grades)[decode(each.probs)] for each in (before, after))
    change: Literal["dirtier", "same", "cleaner"]
    if max(up, down) > 0.5:
        change = "dirtier" if up > down else "cleaner"
        words = f"Came back {change}: {first}, then {last} ({min(max(up, down), 0.99):.0%} sure)"
    else:
        change, words = "same", f"No clear change ({max(up, 0.01):.0%} chance that it is dirtier)"
    return RentalChange(
        change=change,
        words=words,
        probability=round(up, 4),
        start_grade=first,
        end_grade=last,
        start_photo=before.photo,
        end_photo=after.photo,
    )


def _state(photos: Sequence[PhotoPrediction], policy: Policy) -> _State:
    """A vehicle reaches a level as surely as its likeliest photo does."""
    probs = np.array([each.probs for photo in photos if (each := policy.model.overall_of(photo))])
    at_least = (probs / probs.sum(1, keepdims=True))[:, ::-1].cumsum(1)[:, ::-1]
    levels = -np.diff(at_least.max(0), append=0)
    return _State(levels, photos[at_least.sum(1).argmax()].file_name)
