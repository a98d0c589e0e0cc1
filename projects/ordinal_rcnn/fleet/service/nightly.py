"""`depot load`: puts the vehicles of a `predict` run on the depot's list."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from tqdm import tqdm

from ...commands.decide import decide, open_predictions
from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.photo_prediction import PhotoPrediction
from ...structures.photos import MAX_PHOTO_BYTES, locate_photo
from ...structures.predictions import Predictions
from ...structures.storage import PathLike, read_bytes
from ...structures.wording import warnings_of
from ..policy import Policy
from ..rentals import phase_of, time_of
from ..verdicts import Decision
from .intake import Occasion, describe_setup, digest, new_inspection, relate_to_rental
from .photo_files import Receipt
from .schema import Inspection, Setup
from .store import Store


@dataclass
class Loaded:
    """What became of a run's vehicles."""

    verdicts: Counter[str] = field(default_factory=Counter)
    """Of those that were added."""
    known: int = 0
    """Vehicles that the store had already, with the same photos and the same verdict."""
    notes: list[str] = field(default_factory=list)
    """Warnings besides those of `decide`."""


def load_run(
    store: Store,
    predictions: Sequence[PathLike],
    policy: PathLike,
    *,
    manifest: PathLike | None = None,
    patterns: Sequence[str] = (),
    images: PathLike | None = None,
    site: str | None = None,
) -> Loaded:
    """Decide as `decide` does, and store each vehicle as an inspection with a copy of its photos.

    Loading a run again, whole or after an interruption, adds only what is missing.

    Args:
        site: for the vehicles that the manifest gives none.
    """
    run, _ = open_predictions(predictions, images)
    decided = decide(run, policy, manifest=manifest, group=patterns)
    setup = describe_setup(decided.policy, policy)
    store.register(setup)
    loaded, lost, outdated = Loaded(), [], []
    for decision in tqdm(decided.decisions, unit="vehicle", leave=False, disable=None):
        added = _load(store, run, decision, decided.policy, setup, site)
        if added is None:
            loaded.known += 1
            continue
        loaded.verdicts[added.verdict] += 1
        lost += [each.entry["file_name"] for each in added.photos if each.width and not each.sha256]
        if store.history(added.vehicle, 1)[0].id != added.id:
            outdated.append(added.vehicle)
    if lost:
        loaded.notes.append(
            f"The list has no picture of photos that cannot be read under {run.root} "
            f"({len(lost)}): {first_few(lost)}. If they have moved, pass --images."
        )
    photos = (photo for each in decided.decisions for photo in each.vehicle.photos)
    notes = {
        "The list has newer photos of these vehicles, and keeps to them": outdated,
        "Photos whose `time` is not like 2026-05-31T18:30 are dated by their files": [
            each.file_name for each in photos if each.columns.get("time") and not time_of(each)
        ],
    }
    loaded.notes += warnings_of(notes)
    return loaded


def _load(
    store: Store,
    run: Predictions,
    decision: Decision,
    policy: Policy,
    setup: Setup,
    site: str | None,
) -> Inspection | None:
    """Store one vehicle, unless that was done before."""
    receipt, vehicle = Receipt(), decision.vehicle
    files = [_copy(store, receipt, number, run, each) for number, each in enumerate(vehicle.photos)]
    hashes = [file and file[0] for file in files]
    columns = vehicle.columns
    occasion = Occasion.model_construct(  # a run's names are taken as `decide` takes them
        vehicle=vehicle.name,
        site=columns.get("site", site),
        rental=columns.get("rental"),
        phase=phase_of(vehicle.photos[0]) if {"rental", "phase"} <= {*columns} else None,
    )
    new = new_inspection(receipt, occasion, decision, hashes, policy, setup)
    predicted_at = min(run.predicted_at or receipt.received_at, receipt.received_at)
    # A run's time is rounded down to the second, so its photos may be that much later.
    latest = min(predicted_at + timedelta(seconds=1), receipt.received_at)
    new.taken_at = min(latest, max((file[1] for file in files if file), default=predicted_at))
    # A vehicle whose photos are out of reach is known by its entries, also once they are found.
    by_entries = digest(str(run.predicted_at), [each.entry for each in new.photos])
    if not any(files):
        new.photos_sha256 = by_entries
    same = store.with_photos(vehicle.name, new.photos_sha256)
    if earlier := same or store.with_photos(vehicle.name, by_entries):
        if same and (same.setup_id, same.reason) == (setup.id, new.reason):
            store.files.delete(receipt)
            return None
        _inherit(new, earlier, setup)
    new.idempotency_key = digest(new.vehicle_key, new.photos_sha256, earlier and earlier.id)
    if store.add(new, partial(relate_to_rental, new, policy=policy)) is new:
        return new
    store.files.delete(receipt)
    return None


def _copy(
    store: Store, receipt: Receipt, number: int, run: Predictions, photo: PhotoPrediction
) -> tuple[str, datetime] | None:
    """Keep a photo that was predicted and is still there; return its hash and when it was taken."""
    if not run.root or photo.error is not None:
        return None
    path = locate_photo(run.root, photo.file_name)
    try:
        content = read_bytes(path, MAX_PHOTO_BYTES)
    except OrdinalRCNNError:
        return None
    taken_at = time_of(photo) or datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return store.files.keep(receipt, number, content), taken_at


def _inherit(new: Inspection, earlier: Inspection, setup: Setup) -> None:
    """The same photos under another model or policy are no new dirt, so staff's marks hold."""
    new.taken_at, new.washed_at = earlier.taken_at, earlier.washed_at
    graded = {photo.sha256: photo for photo in earlier.photos if photo.graded_at}
    for photo in new.photos:
        if (twin := graded.get(photo.sha256)) and earlier.setup.grades == setup.grades:
            photo.staff_level, photo.graded_at = twin.staff_level, twin.graded_at
