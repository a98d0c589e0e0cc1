"""Rentals: whether a vehicle came back dirtier than it left."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from ..core.grades import decode, level_names
from ..core.predictions import PhotoPrediction
from .policy import Policy
from .usable import faults_of, photo_fault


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
