"""A `predict` run's vehicles as records, and their verdicts."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ..structures.photo_prediction import PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.vehicles import Manifest
from ..structures.wording import warnings_of
from .policy import Policy, find_blind_spots
from .reasons import Reason
from .record import Inspection, Photo, Record, Standard, judge, marked_level
from .state import VehicleState, faults_of_visits, vehicle_state
from .vehicles import Vehicle, group_vehicles, phase_of
from .verdicts import Decision, decide_photo


class Part(NamedTuple):
    """A vehicle's photos of one end of a rental, or of no rental. Each becomes an inspection."""

    photos: Sequence[PhotoPrediction]
    rental: str | None = None
    phase: str | None = None
    is_history: bool = False


def decide_batch(
    predictions: Predictions,
    policy: Policy,
    manifest: Manifest | None = None,
    patterns: Sequence[str] = (),
) -> tuple[list[Decision], list[str]]:
    """Return every vehicle's decision, the most urgent first, and warnings."""
    vehicles, notes = group_vehicles(predictions, manifest, patterns)
    decisions = [decide_vehicle(vehicle, policy) for vehicle in vehicles]
    decisions.sort(key=lambda decision: decision.sort_key)
    cleared = [each.vehicle.name for each in decisions if each.verdict == "ok" and each.reasons]
    heading = "These are `ok` only because what was found lies off the vehicle's outline"
    notes += warnings_of({heading: cleared})
    photos = (photo for vehicle in vehicles for photo in vehicle.photos)
    if policy.views and not any(photo.columns.get("view") for photo in photos):
        notes.append(
            f"{policy.source} names `views`, but no photo has one, so no vehicle can be `ok`. "
            "Give a manifest with a `view` column."
        )
    return decisions, notes + find_blind_spots(policy, predictions.images)


def decide_vehicle(vehicle: Vehicle, policy: Policy) -> Decision:
    """Return the verdict on one vehicle of a run."""
    outcome = state_of(vehicle, policy).outcome
    if (shown := outcome.shown).inspection.is_history:
        earlier = split_vehicle(vehicle)[int(shown.inspection.id)].photos[shown.number]
        vehicle = replace(vehicle, photos=[*vehicle.photos, earlier])
    return Decision(vehicle, outcome.verdict, outcome.reasons, outcome.tolerated)


def vehicle_faults(vehicle: Vehicle, policy: Policy) -> list[Reason]:
    """Return what keeps a vehicle of a run from `ok` even if no dirt is found."""
    return [fault for _, fault in faults_of_visits(state_of(vehicle, policy).latest)]


def state_of(vehicle: Vehicle, policy: Policy) -> VehicleState:
    """Return the state of a vehicle whose record holds nothing but this run."""
    now, standard = datetime.now(UTC), Standard.of(policy)
    inspections = [
        Inspection(
            id=str(number),
            arrival=1,
            received_at=now,
            standard=standard,
            photos=[record_photo(x, policy, vehicle.times.get(x.file_name)) for x in part.photos],
            rental=part.rental,
            phase=part.phase,
            from_run=True,
            is_history=part.is_history,
        )
        for number, part in enumerate(split_vehicle(vehicle))
    ]
    return vehicle_state(Record(inspections))


def split_vehicle(vehicle: Vehicle) -> list[Part]:
    """Return a vehicle's parts, the earliest first. There is at least one."""
    parts = [
        Part(photos, rental.name, phase, not (rental.is_latest and photos is rental.last_photos))
        for rental in vehicle.rentals
        for phase, photos in (("start", rental.start), ("end", rental.end))
        if photos
    ]
    others = [photo for photo in vehicle.photos if not (vehicle.rentals and phase_of(photo))]
    return [*parts, Part(others)] if others or not parts else parts


def record_photo(photo: PhotoPrediction, policy: Policy, time: datetime | None = None) -> Photo:
    """Return a prediction as a photo of a record. `time` is its manifest's."""
    level = 0
    if phase_of(photo):
        decision, pixels = decide_photo(photo, policy), (photo.width or 0) * (photo.height or 0)
        level = marked_level(decision.boxes, decision.areas_on(photo), pixels)
    return Photo(
        photo.file_name,
        judge(photo, policy),
        digest=photo.sha256 if photo.error is None else None,
        fingerprint=photo.fingerprint,
        view=photo.columns.get("view", ""),
        taken_after=time,
        taken_before=end_of(time) if time else None,
        marked_level=level,
    )


def end_of(time: datetime) -> datetime:
    """Return the last moment of the day, minute or second that a rounded time stands for."""
    if time.microsecond:
        return time
    seconds = 1 if time.second else 60 if time.hour or time.minute else 24 * 3600
    return time + timedelta(seconds=seconds, microseconds=-1)
