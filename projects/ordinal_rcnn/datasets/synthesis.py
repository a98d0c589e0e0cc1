"""A synthetic dataset: graded dirt on drawn cars or on clean photos, written as COCO."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import Image, ImageOps
from tqdm import tqdm

from ..structures import masks
from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.folders import files_below
from ..structures.grades import CLEAN, CLEAN_NAME, level_names
from ..structures.names import photo_name
from ..structures.outputs import guard_outputs, require_new
from ..structures.photos import PHOTO_SUFFIXES, photo_size, read_photo
from ..structures.storage import PathLike, atomic_path, locked, write_csv, write_json, write_text
from ..structures.vehicles import vehicle_of
from .coco_writer import Record, coco_categories, coco_records
from .rendering import CLASSES, MIN_VISIBLE_ALPHA, VIEWS, Car, Rng, draw_car, draw_mark
from .spec import SPEC_NAME

GRADES = ("light", "moderate", "heavy")
DEFAULT_COUNTS = {"train": 200, "val": 50}
MIN_SIDE, MAX_SIDE = 96, 8000

_HEADER = "# Synthetic dirt from `ordinal-rcnn dataset synthesize`, which may replace this file.\n"
_CLEAN_SHARE = 0.1
_MAX_MARKS = 4
_UNLABELLED = "unlabelled"


class _Background(NamedTuple):
    """A clean picture, the mask of where marks may go, and its columns in the manifest."""

    image: Image.Image
    surface: Image.Image
    columns: dict[str, str]


class _WrittenPhoto(NamedTuple):
    """A photo on disk, with the COCO annotations of its marks and of its car's bodywork."""

    file_name: str
    size: tuple[int, int]
    columns: dict[str, str]
    marks: list[Record]
    bodywork: list[Record]


def synthesize(
    output: PathLike,
    *,
    counts: Mapping[str, int] = DEFAULT_COUNTS,
    size: tuple[int, int] = (320, 240),
    seed: int = 0,
    classes: Sequence[str] = CLASSES,
    mark_size: float = 0.2,
    photos: PathLike | None = None,
    name: str = "synthetic",
    boxed_share: float | None = None,
    unlabelled: int = 0,
    outlines: bool = False,
    clean_vehicles: float = 0.0,
) -> Path:
    """Write a dataset called `name`, and return the path of its spec.

    `clean_vehicles` is the share of vehicles with no mark in any photo. The other arguments are
    the flags of `dataset synthesize`. The same arguments give the same files, and a split of drawn
    cars does not depend on the counts of the others.
    """
    output, classes = Path(output), list(dict.fromkeys(classes))
    _check_options(counts, size, classes, mark_size)
    folders = dict(counts)
    if unlabelled:
        if _UNLABELLED in counts:
            raise OrdinalRCNNError(f"--unlabelled writes to {_UNLABELLED}/. Rename that split.")
        folders[_UNLABELLED] = unlabelled
    clean_photos = None if photos is None else _split_photos(Path(photos), output, folders, seed)
    with_subject = outlines and photos is None

    spec_path = output / SPEC_NAME
    if spec_path.is_file() and spec_path.stat().st_size:
        guard_outputs(spec_path, kind="dataset synthesize")
    else:
        require_new(output)
    with locked(output):
        # An interrupted run leaves a spec that does not load, in a folder that the next may reuse.
        write_text(spec_path, f"{_HEADER}# Unfinished: run the command again.\n")
        for old in output.glob("*/synthetic_*.jpg"):
            old.unlink()

        splits: dict[str, list[_WrittenPhoto]] = {split: [] for split in counts}
        for number, (split, count) in enumerate(folders.items()):
            rng = np.random.default_rng([seed, number])
            if clean_photos:
                backgrounds = _photo_backgrounds(clean_photos[split], size)
            else:
                backgrounds = _car_backgrounds(split, size, rng)
            for index in tqdm(range(1, count + 1), f"Drawing {split}", leave=False, disable=None):
                image, surface, columns = next(backgrounds)
                level = None if boxed_share is None else int(rng.integers(len(GRADES) + 1))
                vehicle_rng = np.random.default_rng([seed, *os.fsencode(columns["vehicle"])])
                if vehicle_rng.random() < clean_vehicles:
                    level = CLEAN
                marks = _add_marks(image, surface, classes, mark_size, level, rng, outlines)
                file_name = f"synthetic_{split}_{index:05d}.jpg"
                with atomic_path(output / split / file_name) as temporary:
                    image.save(temporary, "JPEG", quality=92)
                if split in counts:
                    body = [_bodywork_annotation(surface)] if with_subject else []
                    splits[split].append(_WrittenPhoto(file_name, image.size, columns, marks, body))

        spec: dict[str, Any] = {"name": name, "format": "coco", "grades": list(GRADES)}
        if boxed_share is None:
            spec |= _write_box_labels(output, splits, classes)
        else:
            spec |= _write_mixed_labels(output, splits, classes, boxed_share)
        if unlabelled:
            spec["unlabelled"] = [_UNLABELLED]
        if with_subject:
            spec["subject"] = [_write_subjects(output, *each) for each in splits.items()]
        text = yaml.safe_dump(spec, sort_keys=False, default_flow_style=None)
        write_text(spec_path, _HEADER + text)
    return spec_path


def _check_options(
    counts: Mapping[str, int], size: tuple[int, int], classes: Sequence[str], mark_size: float
) -> None:
    if not counts or not classes:
        raise OrdinalRCNNError("There is nothing to draw. Give at least one split and one class.")
    for split, count in counts.items():
        if not re.fullmatch(r"\w+", split) or count < 1:
            raise OrdinalRCNNError(
                f"Cannot draw {split}={count}. Give a plain word and a count, such as train=200."
            )
    for label in classes:
        if label not in CLASSES:
            raise OrdinalRCNNError(f"Cannot draw the class {label!r}. {suggest(label, CLASSES)}")
    if not MIN_SIDE <= min(size) <= max(size) <= MAX_SIDE:
        raise OrdinalRCNNError(
            f"Cannot draw {size[0]}x{size[1]} photos. Give sides of {MIN_SIDE} to {MAX_SIDE} px."
        )
    if not 0 < mark_size <= 0.4:
        raise OrdinalRCNNError(f"The mark size is {mark_size}. Give a share above 0 and up to 0.4.")


def _car_backgrounds(split: str, size: tuple[int, int], rng: Rng) -> Iterator[_Background]:
    for number in itertools.count(1):
        car = Car.random(rng)
        for view in VIEWS:
            columns = {"vehicle": f"{split}-car{number:04d}", "site": car.site, "view": view}
            yield _Background(*draw_car(car, view, size, rng), columns)


def _split_photos(
    folder: Path, output: Path, counts: Mapping[str, int], seed: int
) -> dict[str, list[tuple[str, Path]]]:
    """Give each split its own vehicles, in proportion to its count, as (vehicle, photo) pairs."""
    if output.resolve().is_relative_to(folder.resolve()):
        raise OrdinalRCNNError(f"{output} is inside {folder}. Write to another folder.")
    vehicles: dict[str, list[Path]] = {}
    for path in sorted(folder / name for name in files_below(folder, PHOTO_SUFFIXES)):
        photo_size(path)  # refuses a broken photo before anything is written
        vehicles.setdefault(vehicle_of(photo_name(path.relative_to(folder))), []).append(path)
    if len(vehicles) < len(counts):
        raise OrdinalRCNNError(
            f"{folder} has photos of {len(vehicles)} vehicle(s) for {len(counts)} split(s). Give a "
            "folder with at least one photo, or one subfolder of photos, for each split."
        )
    assigned: dict[str, list[str]] = {split: [] for split in counts}
    for vehicle in np.random.default_rng(seed).permutation(list(vehicles)).tolist():
        emptiest = min(counts, key=lambda split: len(assigned[split]) / counts[split])
        assigned[emptiest].append(vehicle)
    return {
        split: [(vehicle, path) for vehicle in members for path in vehicles[vehicle]]
        for split, members in assigned.items()
    }


def _photo_backgrounds(
    photos: Sequence[tuple[str, Path]], size: tuple[int, int]
) -> Iterator[_Background]:
    def shrunk(width: int, height: int) -> tuple[int, int]:
        scale = min(1, max(size) / max(width, height))
        return max(1, round(width * scale)), max(1, round(height * scale))

    for vehicle, path in itertools.cycle(photos):
        image = read_photo(path, shrunk).image
        # The vehicle's position is unknown, and the middle of the photo is the best guess.
        x, y = image.width // 8, image.height // 8
        middle = Image.new("L", (image.width - 2 * x, image.height - 2 * y), 255)
        yield _Background(image, ImageOps.expand(middle, (x, y)), {"vehicle": vehicle})


def _add_marks(
    image: Image.Image,
    surface: Image.Image,
    classes: Sequence[str],
    mark_size: float,
    level: int | None,
    rng: Rng,
    outlines: bool,
) -> list[Record]:
    """Paint marks that do not touch onto `image`, and return their COCO annotations.

    With a `level`, the first mark has that level's grade, and no other is worse.
    """
    if level == CLEAN or (level is None and rng.random() < _CLEAN_SHARE):
        return []
    free = np.array(surface) > 0
    marks: list[Record] = []
    for _ in range(rng.integers(2, _MAX_MARKS + 1)):
        side = mark_size * min(image.size) * rng.uniform(0.8, 1.2)
        stretch = rng.uniform(0.9, 1.25)
        width, height = max(8, round(side * stretch)), max(8, round(side / stretch))
        corner = _place_box(free, width, height, rng)
        if corner is None:
            continue
        # Sampled after the box is fixed, so that its size gives away neither class nor grade.
        class_id, grade = int(rng.integers(len(classes))), int(rng.integers(len(GRADES)))
        if level is not None:
            grade = int(rng.integers(level)) if marks else level - 1
        patch = draw_mark(classes[class_id], grade / (len(GRADES) - 1), (width, height), rng)
        image.paste(patch, corner, patch)
        mark = {
            "category_id": class_id + 1,
            "bbox": [*corner, width, height],
            "area": width * height,
            "iscrowd": 0,
            "attributes": {"grade": GRADES[grade]},
        }
        if outlines:
            visible = np.array(patch.getchannel("A")) >= MIN_VISIBLE_ALPHA
            mark["segmentation"] = masks.from_patch(visible, *corner, image.size)
        marks.append(mark)
    return marks


def _place_box(free: np.ndarray, width: int, height: int, rng: Rng) -> tuple[int, int] | None:
    """Return a corner at which a box fits in the (H, W) mask `free`, and clear the mask there."""
    limits = (free.shape[1] - width, free.shape[0] - height)
    if min(limits) <= 0:
        return None
    corners = rng.integers(0, limits, (300, 2))
    across, down = (np.linspace(0, side - 1, 7).astype(int) for side in (width, height))
    probes = free[corners[:, 1, None, None] + down[:, None], corners[:, 0, None, None] + across]
    fitting = corners[probes.all(axis=(1, 2))]
    if not len(fitting):
        return None
    x, y = fitting[0].tolist()
    gap = max(2, min(width, height) // 6)
    free[max(0, y - gap) : y + height + gap, max(0, x - gap) : x + width + gap] = False
    return x, y


def _bodywork_annotation(surface: Image.Image) -> Record:
    mask = masks.from_patch(np.array(surface) > 0, 0, 0, surface.size)
    return {"category_id": 1, "bbox": masks.box_around(mask), "segmentation": mask}


def _write_box_labels(
    output: Path, splits: Mapping[str, list[_WrittenPhoto]], classes: list[str]
) -> dict[str, Any]:
    """Write every box and a manifest, and return the spec's keys for them."""
    for split, photos in splits.items():
        _write_coco(output / split / "annotations.json", photos, classes)
    rows = [{"file_name": p.file_name, **p.columns} for photos in splits.values() for p in photos]
    write_csv(output / "photos.csv", list(rows[0]), [list(row.values()) for row in rows])
    return {
        "classes": classes,
        "grade_from": {"attribute": "grade"},
        "manifest": "photos.csv",
        "splits": {s: {"annotations": f"{s}/annotations.json", "images": s} for s in splits},
    }


def _write_mixed_labels(
    output: Path, splits: Mapping[str, list[_WrittenPhoto]], classes: list[str], boxed_share: float
) -> dict[str, Any]:
    """Write every photo's grade and some photos' boxes, and return the spec's keys for them."""
    names, sources = level_names(GRADES), {}
    for split, photos in splits.items():
        rows = []
        for photo in photos:
            level = max((names.index(m["attributes"]["grade"]) for m in photo.marks), default=CLEAN)
            rows.append([photo.file_name, names[level], *photo.columns.values()])
        write_csv(output / f"{split}_photos.csv", ["file_name", "grade", *photos[0].columns], rows)
        sources[split] = [{"format": "csv", "annotations": f"{split}_photos.csv", "images": split}]
        if boxed_share:
            dirty = [photo for photo in photos if photo.marks]
            boxed = dirty[: math.ceil(boxed_share * len(dirty))]
            boxed += [photo for photo in photos if not photo.marks]
            _write_coco(output / f"{split}_boxes.json", boxed, classes)
            sources[split].insert(0, {"annotations": f"{split}_boxes.json", "images": split})
    listed = {"classes": classes} if boxed_share else {}
    return {"clean": [CLEAN_NAME], **listed, "splits": sources}


def _write_subjects(output: Path, split: str, photos: Sequence[_WrittenPhoto]) -> dict[str, str]:
    """Write the masks of a split's cars, and return their entry in the spec."""
    outlined = [photo._replace(marks=photo.bodywork) for photo in photos]
    _write_coco(output / f"{split}_subject.json", outlined, ["car"])
    return {"annotations": f"{split}_subject.json", "images": split}


def _write_coco(path: Path, photos: Sequence[_WrittenPhoto], classes: Sequence[str]) -> None:
    records = coco_records(
        ({"file_name": name, "width": width, "height": height}, marks)
        for name, (width, height), _, marks, _ in photos
    )
    write_json(path, records | {"categories": coco_categories(classes)}, indent=None)
