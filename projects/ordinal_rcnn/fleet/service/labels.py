"""Staff's grades as a dataset that `train` reads. Rows are streamed, so memory stays flat."""

import hashlib
import logging
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from PIL import Image
from sqlalchemy import func, select
from sqlalchemy.orm import aliased

from ...structures.errors import OrdinalRCNNError
from ...structures.grades import CLEAN_NAME, level_names
from ...structures.photos import PHOTO_SUFFIXES, read_photo
from ...structures.storage import atomic_path, write_csv, write_text
from ...structures.tables import fold
from .database import Inspection, Setup, StoredPhoto
from .store import Store

logger = logging.getLogger(__name__)

SPEC_NAME = "dataset.yaml"

_SPEC_HEADER = "# Staff's grades from `ordinal-rcnn depot export`, which may replace this file.\n"
_COLUMNS = ("file_name", "grade", "vehicle", "site")
_BATCH = 500
_SUFFIXES = (".jpeg", *sorted(PHOTO_SUFFIXES - {".jpeg"}))
_HARMLESS_INFO = re.compile(r"jfif.*|adobe.*|progressi.*|dpi|gamma|srgb|icc_profile|transparency")
"""The keys of Pillow's `info` that cannot say where a photo was taken."""

_STEM = func.substr(StoredPhoto.sha256, 1, 24)
_IS_GRADED = StoredPhoto.graded_at.is_not(None) & (StoredPhoto.file != "deleted")


def export_labels(store: Store, folder: Path, val_share: float) -> dict[str, int]:
    """Write the spec, a table for each split and the photos. Return the size of each split."""
    photos = folder / "photos"
    scales = select(Setup.grades).select_from(StoredPhoto).join(Inspection).join(Setup)
    with store.sessions() as session:
        last = scales.where(_IS_GRADED).order_by(StoredPhoto.graded_at.desc()).limit(1)
        grades = session.scalar(last) or []
    sizes = _copy_photos(store, photos, grades, val_share)
    if not sizes["train"]:
        sizes, val_share = Counter(train=sizes["val"]), 0

    def rows(split: str) -> Iterator[list[str]]:
        for photo in _graded_photos(store):
            wanted = photo.grades == grades and _split_of(photo, val_share) == split
            if wanted and (path := _find_copy(photos, photo.stem)):
                grade = level_names(grades)[photo.staff_level]
                yield [path.name, grade, photo.vehicle, photo.site or ""]

    # Even with nothing left to write, an earlier export must lose its deleted vehicles.
    if sizes.total() or (folder / SPEC_NAME).exists():
        for split in ("train", "val"):
            write_csv(folder / f"{split}.csv", _COLUMNS, rows(split))
        _delete_ungraded_copies(store, photos)
    if not sizes.total():
        raise OrdinalRCNNError(
            "The store has no photo that staff graded. Open a vehicle on the depot's list, and "
            "choose a grade below a photo."
        )

    counts = {split: sizes[split] for split in ("train", "val")}
    splits = {x: {"annotations": f"{x}.csv", "images": "photos"} for x in counts if counts[x]}
    clean = [] if CLEAN_NAME in grades else [CLEAN_NAME]
    spec = {"name": "depot", "format": "csv", "grades": grades, "clean": clean, "splits": splits}
    text = yaml.safe_dump(spec, allow_unicode=True, sort_keys=False, default_flow_style=None)
    write_text(folder / SPEC_NAME, _SPEC_HEADER + text)
    return counts


def _graded_photos(store: Store) -> Iterator[Any]:
    """Yield each graded photo once, with its last grade, in the order in which staff gave them."""
    first = aliased(Inspection)
    first_name = select(first.vehicle).where(first.vehicle_key == Inspection.vehicle_key)
    newest_first = StoredPhoto.graded_at.desc(), Inspection.received_at.desc()
    graded = (
        select(
            _STEM.label("stem"),
            func.row_number().over(partition_by=_STEM, order_by=newest_first).label("age"),
            first_name.order_by(first.received_at).limit(1).scalar_subquery().label("first_name"),
            *(StoredPhoto.number, StoredPhoto.staff_level, StoredPhoto.graded_at),
            *(Inspection.id, Inspection.received_at, Inspection.vehicle, Inspection.site),
            Setup.grades,
        )
        .select_from(StoredPhoto)
        .join(Inspection)
        .join(Setup)
        .where(_IS_GRADED)
        .subquery()
    )
    query = select(graded).where(graded.c.age == 1)
    query = query.order_by(graded.c.graded_at, graded.c.received_at, graded.c.number)
    with store.sessions() as session:
        yield from session.execute(query.execution_options(yield_per=_BATCH))


def _split_of(photo: Any, val_share: float) -> str:
    """Choose by the vehicle's first name alone, so that it keeps its split in every export."""
    digest = hashlib.sha256(fold(photo.first_name).encode()).digest()
    return "val" if int.from_bytes(digest[:4]) / 2**32 < val_share else "train"


def _copy_photos(store: Store, folder: Path, grades: list[str], val_share: float) -> Counter[str]:
    """Copy the graded photos that an earlier export lacks, and count them all by split."""
    sizes, left_out = Counter[str](), Counter[str]()
    for photo in _graded_photos(store):
        source = _find_copy(folder, photo.stem) or store.photo_path(photo, photo.number)
        if photo.grades != grades:
            left_out["they have an earlier model's other grades"] += 1
        elif source.exists():
            _copy_without_metadata(source, folder, photo.stem)
            sizes[_split_of(photo, val_share)] += 1
        else:
            left_out["their files are gone"] += 1
    for why, count in left_out.items():
        logger.warning("Graded photos that are left out, as %s: %d.", why, count)
    return sizes


def _find_copy(folder: Path, stem: str) -> Path | None:
    return next((path for each in _SUFFIXES if (path := folder / f"{stem}{each}").exists()), None)


def _copy_without_metadata(source: Path, folder: Path, stem: str) -> None:
    """Copy a photo from the store, or clean an earlier export's. One with metadata is re-saved."""
    with Image.open(source) as image:
        is_png = image.format == "PNG"
        has_exif = bool(image.getexif())  # this also finds a PNG's metadata behind its pixels
        is_bare = not has_exif and all(_HARMLESS_INFO.fullmatch(str(key)) for key in image.info)
        is_bare = is_bare and image.format in ("JPEG", "PNG")
    target = folder / f"{stem}.{'png' if is_png else 'jpeg'}"
    if is_bare and source == target:
        return
    with atomic_path(target) as temporary:
        if is_bare:
            shutil.copyfile(source, temporary)
        elif is_png:
            read_photo(source).image.save(temporary, "PNG")
        else:
            read_photo(source).image.save(temporary, "JPEG", quality=95, subsampling=0)
    if source.parent == folder and source != target:
        source.unlink()


def _delete_ungraded_copies(store: Store, folder: Path) -> None:
    """Delete an earlier export's photos whose grade was taken back, or whose vehicle is deleted."""
    if not folder.is_dir():
        return
    with os.scandir(folder) as files, store.sessions() as session:
        names = (file.name for file in files if re.fullmatch(r"[0-9a-f]{24}\.\w+", file.name))
        while batch := [Path(name) for name in islice(names, _BATCH)]:
            stems = [name.stem for name in batch]
            graded = set(session.scalars(select(_STEM).where(_IS_GRADED, _STEM.in_(stems))))
            for name in batch:
                if name.stem not in graded:
                    (folder / name).unlink()
