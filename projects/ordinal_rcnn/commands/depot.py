"""`depot load` and `depot export`: add a run to the service's store, and export staff's grades."""

import hashlib
import logging
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import yaml
from PIL import Image
from tqdm import tqdm

from ..fleet.vehicles import time_of
from ..fleet.wash_list import warn_of_missing_pictures
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN_NAME, level_names
from ..structures.outputs import guard_outputs
from ..structures.storage import PathLike, atomic_path, write_csv, write_text
from ..structures.wording import warnings_of
from .arguments import Group, PredictionsLike, local_path, open_predictions
from .decide import decide, summarize_verdicts
from .serve import Database, open_store

if TYPE_CHECKING:
    from ..fleet.service.store import Store

logger = logging.getLogger(__name__)

_SPEC_HEADER = "# Staff's grades from `ordinal-rcnn depot export`, which may replace this file.\n"
_COLUMNS = ("file_name", "grade", "vehicle", "site")


@dataclass
class LoadResult:
    """What became of a run's vehicles."""

    added: Counter[str]
    """The number that were added, by verdict."""
    skipped: int
    """The number that the store had already, with the same photos and the same verdict."""

    def __str__(self) -> str:
        return f"Added {summarize_verdicts(self.added)}. {self.skipped} were there already."


def load(
    *,
    predictions: PredictionsLike,
    policy: PathLike,
    data: PathLike,
    database: Database = None,
    manifest: PathLike | None = None,
    group: Group = (),
    images: PathLike | None = None,
    site: str | None = None,
) -> LoadResult:
    """Put the vehicles of a `predict` run on the depot's list, with the verdicts of `decide`.

    Their photos are copied into the store. Loading a run again adds only what is missing, and a
    run never displaces newer uploads.

    Args:
        predictions: A predictions.json, its folder, or all the parts of a sharded run.
        policy: The rules, as a YAML file.
        data: The service's `--data` folder.
        manifest: A CSV of the photos expected, as for `decide`. Its `time` column dates them;
            without one, their files do.
        images: The photos' folder, if it has moved.
        site: The site of the vehicles that the manifest gives none.
    """
    run = open_predictions(predictions, images)
    result = decide(run, policy, manifest=manifest, group=group)
    added, unreadable, outdated = Counter[str](), [], []
    with open_store(data, database) as store:
        from ..fleet.service.recorder import Recorder

        recorder = Recorder(store, result.policy, policy)
        for decision in tqdm(result.decisions, unit="vehicle", leave=False, disable=None):
            inspection = recorder.load_vehicle(decision, run, site)
            if inspection is None:
                continue
            added[inspection.verdict] += 1
            for photo in inspection.photos:
                if photo.width and not photo.sha256:
                    unreadable.append(photo.entry["file_name"])
            if store.history(inspection.vehicle, 1)[0].id != inspection.id:
                outdated.append(inspection.vehicle)

    warn_of_missing_pictures(unreadable, run)
    photos = [photo for each in result.decisions for photo in each.vehicle.photos]
    listed = {
        "The list has newer photos of these vehicles, and keeps to them": outdated,
        "Photos whose `time` is not like 2026-05-31T18:30 are dated by their files": [
            photo.file_name for photo in photos if photo.columns.get("time") and not time_of(photo)
        ],
    }
    for note in warnings_of(listed):
        logger.warning(note)
    return LoadResult(added, len(result.decisions) - added.total())


@dataclass
class ExportResult:
    """An exported dataset's spec file, and the number of photos in each split."""

    spec: Path
    counts: dict[str, int]

    def __str__(self) -> str:
        counts = " and ".join(f"{count} in {split}" for split, count in self.counts.items())
        return f"Wrote {self.spec}. Photos: {counts}."


def export(
    *, data: PathLike, output: PathLike, database: Database = None, val_share: float = 0.2
) -> ExportResult:
    """Write the photos that staff graded as a dataset that `train` reads.

    Only staff's grades become labels: no verdict does, and no wash. Exporting to the same
    folder again keeps the photos that the store has since deleted.

    Args:
        data: The service's `--data` folder.
        output: The folder for dataset.yaml, a table for each split, and the photos.
        val_share: The share of the vehicles that goes to `val`. A vehicle's name alone settles its
            split, so it stays there as the dataset grows.
    """
    if not 0 <= val_share < 1:
        raise OrdinalRCNNError(f"--val-share is {val_share:g}. Give a share from 0 to below 1.")
    if not local_path("--data", data).is_dir():
        raise OrdinalRCNNError(f"--data is {data}, which is no folder. Give that of `serve`.")
    folder = local_path("--output", output)
    spec_path = folder / "dataset.yaml"
    guard_outputs(spec_path, kind="depot export")
    guard_outputs(folder / "train.csv", folder / "val.csv")

    with open_store(data, database) as store:
        grades, rows = _copy_graded_photos(store, folder / "photos", val_share)
    if not rows["train"]:
        rows = {"train": rows["val"], "val": []}
    splits = {}
    for split, table in rows.items():
        write_csv(folder / f"{split}.csv", _COLUMNS, table)
        if table:
            splits[split] = {"annotations": f"{split}.csv", "images": "photos"}
    clean = [] if CLEAN_NAME in grades else [CLEAN_NAME]
    spec = {"name": "depot", "format": "csv", "grades": grades, "clean": clean, "splits": splits}
    text = yaml.safe_dump(spec, allow_unicode=True, sort_keys=False, default_flow_style=None)
    write_text(spec_path, _SPEC_HEADER + text)
    return ExportResult(spec_path, {split: len(table) for split, table in rows.items()})


def _copy_graded_photos(
    store: "Store", folder: Path, val_share: float
) -> tuple[list[str], dict[str, list[list[str]]]]:
    """Return the scale that staff last graded on, and each split's rows of `_COLUMNS`."""
    graded = store.graded_photos()
    if not graded:
        raise OrdinalRCNNError(
            "Staff have graded no photo yet. Open a vehicle on the depot's list, and choose a "
            "grade below a photo."
        )
    grades = graded[-1][0].setup.grades
    exported = {path.stem: path.name for path in folder.glob("*")}
    last_graded = {photo.sha256: (inspection, photo) for inspection, photo in graded}
    rows: dict[str, list[list[str]]] = {"train": [], "val": []}
    expired = other_scale = 0
    for sha256, (inspection, photo) in last_graded.items():
        stem, source = str(sha256)[:24], store.photo_path(inspection, photo.number)
        if inspection.setup.grades != grades:
            other_scale += 1
        elif stem in exported or source.exists():
            name = exported.get(stem) or _copy_photo(source, folder, stem)
            level = level_names(grades)[photo.staff_level or 0]
            split = "val" if _hash_to_unit(inspection.vehicle_key) < val_share else "train"
            rows[split].append([name, level, inspection.vehicle, inspection.site or ""])
        else:
            expired += 1

    if not any(rows.values()):
        raise OrdinalRCNNError(
            f"All {expired} graded photos have been deleted. Export more often than --keep-days."
        )
    if expired:
        logger.warning(
            "Graded photos that were deleted before they were exported: %d. "
            "Export more often than --keep-days.",
            expired,
        )
    if other_scale:
        logger.warning("Left out for an earlier model's other grades: %d.", other_scale)
    return grades, rows


def _hash_to_unit(key: str) -> float:
    """Map a name to a number from 0 to 1 that is the same in every run."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:4]) / 2**32


def _copy_photo(source: Path, folder: Path, stem: str) -> str:
    """Copy a stored photo, which has no extension, to a name with that of its format."""
    with Image.open(source) as image:
        name = f"{stem}.{str(image.format).lower()}"
    with atomic_path(folder / name) as temporary:
        shutil.copyfile(source, temporary)
    return name
