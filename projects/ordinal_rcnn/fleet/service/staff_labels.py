"""`depot export`: the photos that staff graded, as a dataset that `train` reads."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from PIL import Image

from ...structures.errors import OrdinalRCNNError
from ...structures.grades import CLEAN_NAME, level_names
from ...structures.storage import PathLike, atomic_path, guard_output, write_csv, write_text
from .store import Store

_HEADER = "# Staff's grades from `ordinal-rcnn depot export`, which may replace this file.\n"
_COLUMNS = ("file_name", "grade", "vehicle", "site")


@dataclass(frozen=True)
class Exported:
    """What an export holds, and what it lacks."""

    spec: Path
    counts: dict[str, int]
    """The photos in each split."""
    expired: int
    """Graded photos that were deleted before any export to this folder."""
    other_scale: int
    """Photos that were graded on an earlier model's other grades."""


def export_labels(store: Store, output: PathLike, val_share: float) -> Exported:
    """Write a spec, a table for each split, and the photos. Only a grade is a label, not a wash.

    An export to the same folder keeps the photos that the store has since deleted. A vehicle's
    split follows from its name alone, so it stays there as the dataset grows.
    """
    if not 0 <= val_share < 1:
        raise OrdinalRCNNError(f"--val-share is {val_share:g}. Give a share from 0 to below 1.")
    output = Path(output)
    spec, folder = output / "dataset.yaml", output / "photos"
    guard_output(spec, signature=f"^{_HEADER}")
    for split in ("train", "val"):
        guard_output(output / f"{split}.csv", signature=f"^{','.join(_COLUMNS)}\\b")

    pairs = [(photo, each) for each in store.graded() for photo in each.photos if photo.graded_at]
    pairs.sort(key=lambda pair: str(pair[0].graded_at))
    if not pairs:
        raise OrdinalRCNNError(
            "Staff have graded no photo yet. Open a vehicle on the depot's list, and choose a "
            "grade below a photo."
        )
    grades = pairs[-1][1].setup.grades
    names = {path.stem: path.name for path in folder.glob("*")}
    latest = {photo.sha256: (photo, each) for photo, each in pairs}
    rows: dict[str, list[list[str]]] = {"train": [], "val": []}
    expired = other_scale = 0
    for sha256, (photo, inspection) in latest.items():
        stem, source = str(sha256)[:24], store.files.path(inspection, photo.number)
        if inspection.setup.grades != grades:
            other_scale += 1
        elif stem in names or source.exists():
            name = names.get(stem) or _copy(source, folder, stem)
            level = level_names(grades)[photo.staff_level or 0]
            split = "val" if _lot(inspection.vehicle_key) < val_share else "train"
            rows[split].append([name, level, inspection.vehicle, inspection.site or ""])
        else:
            expired += 1
    if not rows["train"]:
        rows = {"train": rows["val"], "val": []}
    if not rows["train"]:
        raise OrdinalRCNNError(
            f"All {expired} graded photos have been deleted. Export more often than --keep-days."
        )

    for split, table in rows.items():
        write_csv(output / f"{split}.csv", _COLUMNS, table)
    content: dict[str, Any] = {"name": "depot", "format": "csv", "grades": grades}
    content["clean"] = [] if CLEAN_NAME in grades else [CLEAN_NAME]
    content["splits"] = {
        split: {"annotations": f"{split}.csv", "images": folder.name}
        for split, table in rows.items()
        if table
    }
    text = yaml.safe_dump(content, allow_unicode=True, sort_keys=False, default_flow_style=None)
    write_text(spec, _HEADER + text)
    return Exported(
        spec, {split: len(table) for split, table in rows.items()}, expired, other_scale
    )


def _lot(key: str) -> float:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:4]) / 2**32


def _copy(source: Path, folder: Path, stem: str) -> str:
    with Image.open(source) as image:
        name = f"{stem}.{str(image.format).lower()}"
    with atomic_path(folder / name) as temporary:
        shutil.copyfile(source, temporary)
    return name
