"""Paint graded marks on drawn cars or on clean photos, and write them as a COCO dataset."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import yaml
from PIL import Image, ImageOps
from tqdm import tqdm

from ...structures import masks
from ...structures.errors import OrdinalRCNNError, suggest
from ...structures.folders import files_below
from ...structures.grades import CLEAN, CLEAN_NAME, level_names
from ...structures.names import photo_name
from ...structures.photos import PHOTO_SUFFIXES, photo_size, read_photo
from ...structures.storage import (
    PathLike,
    atomic_path,
    locked,
    read_text,
    write_csv,
    write_json,
    write_text,
)
from ...structures.vehicle_names import vehicle_of
from ..writers.new_folder import require_new_folder
from .cars import VIEWS, Car, draw_car
from .marks import CLASSES, draw_mark

GRADES = ("light", "moderate", "heavy")
MIN_SIDE, MAX_SIDE = 96, 8000

_HEADER = "# Synthetic dirt from `ordinal-rcnn dataset synthesize`, which may replace this file.\n"
_CLEAN_SHARE = 0.1
_MAX_MARKS = 4
_VISIBLE = 20
"""The least opacity, out of 255, of a mask's pixels."""
_UNLABELLED = "unlabelled"


@dataclass(frozen=True)
class _Scene:
    """A clean picture, with a mask of where marks may go and its row of the manifest."""

    image: Image.Image
    surface: Image.Image
    columns: dict[str, str]


@dataclass(frozen=True)
class _Painted:
    """A photo that has been written, with its marks as COCO annotations."""

    file_name: str
    size: tuple[int, int]
    columns: dict[str, str]
    marks: list[dict[str, Any]]
    surface: masks.RunLengths | None = None


def synthesize(
    output: PathLike,
    *,
    counts: Mapping[str, int] = MappingProxyType({"train": 200, "val": 50}),
    size: tuple[int, int] = (320, 240),
    seed: int = 0,
    classes: Sequence[str] = CLASSES,
    mark_size: float = 0.2,
    photos: PathLike | None = None,
    name: str = "synthetic",
    boxed_share: float | None = None,
    unlabelled: int = 0,
    outlines: bool = False,
) -> Path:
    """Write a dataset of photos with graded dirt, and return the path of its spec.

    The same arguments give the same files, and a split of drawn cars does not depend on the
    counts of the others.

    Args:
        output: a new or empty folder, or one that this function wrote before.
        counts: the number of photos in each split.
        size: width and height in pixels. Photos from `photos` shrink to fit, and keep their shape.
        seed: chooses the cars and the dirt.
        classes: the kinds of dirt, from `CLASSES`.
        mark_size: a typical mark's side, as a share of the photo's shorter side.
        photos: a folder of clean photos to paint on, in place of drawn cars. Each subfolder is
            one vehicle, as is each photo outside one. No vehicle serves two splits.
        name: the dataset's name.
        boxed_share: label as a fleet does, with a grade for every photo and boxes on this share
            of the dirty ones. The four levels are then about equally common.
        unlabelled: the number of further photos, with no label, in the folder `unlabelled`.
        outlines: also write each mark's exact mask and, as `subject`, each drawn car's bodywork.
    """
    output, classes = Path(output), list(dict.fromkeys(classes))
    _check_options(counts, size, seed, classes, mark_size)
    if unlabelled < 0 or (unlabelled and _UNLABELLED in counts):
        raise OrdinalRCNNError(
            f"Cannot draw {unlabelled} unlabelled photos. Give 0 or more, and name no split so."
        )
    if not 0 <= (boxed_share or 0) <= 1:
        raise OrdinalRCNNError(f"The boxed share is {boxed_share}. Give 0 to 1.")
    folders = {**counts, _UNLABELLED: unlabelled} if unlabelled else counts
    backgrounds = None if photos is None else _share_out(Path(photos), output, folders, seed)
    with _claimed(output) as spec:
        splits: dict[str, list[_Painted]] = {}
        for number, (split, count) in enumerate(folders.items()):
            rng = np.random.default_rng([seed, number])
            scenes = _photos(backgrounds[split], size) if backgrounds else _cars(split, size, rng)
            for index in tqdm(range(1, count + 1), f"Drawing {split}", leave=False, disable=None):
                scene, file_name = next(scenes), f"synthetic_{split}_{index:05d}.jpg"
                level = None if boxed_share is None else int(rng.integers(len(GRADES) + 1))
                marks = _paint(scene, classes, mark_size, level, rng, outlines)
                with atomic_path(output / split / file_name) as temporary:
                    scene.image.save(temporary, "JPEG", quality=92)
                if split in counts:
                    body = outlines and not backgrounds
                    surface = _mask(scene.surface, (0, 0), scene.image.size) if body else None
                    painted = _Painted(file_name, scene.image.size, scene.columns, marks, surface)
                    splits.setdefault(split, []).append(painted)

        fields: dict[str, Any] = {"name": name, "format": "coco", "grades": list(GRADES)}
        if boxed_share is None:
            fields |= _write_boxes(output, splits, classes)
        else:
            fields |= _write_mixed(output, splits, classes, boxed_share)
        fields |= {"unlabelled": [_UNLABELLED]} if unlabelled else {}
        if outlines and not backgrounds:
            fields["subject"] = [_write_subjects(output, *split) for split in splits.items()]
        write_text(spec, _HEADER + yaml.safe_dump(fields, sort_keys=False, default_flow_style=None))
    return spec


def _write_boxes(
    output: Path, splits: Mapping[str, list[_Painted]], classes: list[str]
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


def _write_mixed(
    output: Path, splits: Mapping[str, list[_Painted]], classes: list[str], boxed_share: float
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


def _write_subjects(output: Path, split: str, photos: Sequence[_Painted]) -> dict[str, str]:
    """Write a split's bodywork, and return its entry in the spec."""
    bodies = [
        {
            "category_id": 1,
            "bbox": masks.box_around(photo.surface or {}),
            "segmentation": photo.surface,
        }
        for photo in photos
    ]
    outlined = [replace(photo, marks=[body]) for photo, body in zip(photos, bodies, strict=True)]
    _write_coco(output / f"{split}_subject.json", outlined, ["car"])
    return {"annotations": f"{split}_subject.json", "images": split}


def _mask(opacity: Image.Image, corner: tuple[int, int], size: masks.Size) -> masks.RunLengths:
    return masks.from_patch(np.array(opacity) >= _VISIBLE, *corner, size)


def _write_coco(path: Path, photos: Sequence[_Painted], classes: Sequence[str]) -> None:
    images = [
        {"id": id_, "file_name": photo.file_name, "width": photo.size[0], "height": photo.size[1]}
        for id_, photo in enumerate(photos, 1)
    ]
    marks = [
        {"image_id": id_, **mark} for id_, photo in enumerate(photos, 1) for mark in photo.marks
    ]
    annotations = [{"id": id_, **mark} for id_, mark in enumerate(marks, 1)]
    categories = [{"id": id_, "name": label} for id_, label in enumerate(classes, 1)]
    write_json(path, {"images": images, "annotations": annotations, "categories": categories}, None)


def _check_options(
    counts: Mapping[str, int],
    size: tuple[int, int],
    seed: int,
    classes: Sequence[str],
    mark_size: float,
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
    if seed < 0:
        raise OrdinalRCNNError(f"The seed is {seed}. Give 0 or more.")


@contextmanager
def _claimed(output: Path) -> Iterator[Path]:
    """Hold `output` as ours, clear an earlier run's photos, and yield the spec's path."""
    spec = output / "dataset.yaml"
    if not (spec.is_file() and read_text(spec).startswith(_HEADER)):
        require_new_folder(output)
    with locked(output):
        # An interrupted run leaves a spec that does not load, in a folder that the next may reuse.
        write_text(spec, f"{_HEADER}# Unfinished: run the command again.\n")
        for old in output.glob("*/synthetic_*.jpg"):
            old.unlink()
        yield spec


def _cars(split: str, size: tuple[int, int], rng: np.random.Generator) -> Iterator[_Scene]:
    for number in itertools.count(1):
        car = Car.random(rng)
        for view in VIEWS:
            columns = {"vehicle": f"{split}-car{number:04d}", "site": car.site, "view": view}
            yield _Scene(*draw_car(car, view, size, rng), columns)


def _share_out(
    folder: Path, output: Path, counts: Mapping[str, int], seed: int
) -> dict[str, list[tuple[str, Path]]]:
    """Give each split its own vehicles, in proportion to its count, as (vehicle, photo) pairs."""
    if output.resolve().is_relative_to(folder.resolve()):
        raise OrdinalRCNNError(f"{output} is inside {folder}. Write to another folder.")
    vehicles: dict[str, list[Path]] = {}
    for path in sorted(folder / name for name in files_below(folder, PHOTO_SUFFIXES)):
        photo_size(path)
        vehicles.setdefault(vehicle_of(photo_name(path.relative_to(folder))), []).append(path)
    if len(vehicles) < len(counts):
        raise OrdinalRCNNError(
            f"{folder} has photos of {len(vehicles)} vehicle(s) for {len(counts)} split(s). Give a "
            "folder with at least one photo, or one subfolder of photos, for each split."
        )
    shares: dict[str, list[str]] = {split: [] for split in counts}
    for vehicle in np.random.default_rng(seed).permutation(list(vehicles)).tolist():
        shares[min(counts, key=lambda split: len(shares[split]) / counts[split])].append(vehicle)
    return {
        split: [(vehicle, path) for vehicle in share for path in vehicles[vehicle]]
        for split, share in shares.items()
    }


def _photos(backgrounds: Sequence[tuple[str, Path]], size: tuple[int, int]) -> Iterator[_Scene]:
    def shrunk(width: int, height: int) -> tuple[int, int]:
        scale = min(1, max(size) / max(width, height))
        return max(1, round(width * scale)), max(1, round(height * scale))

    for vehicle, path in itertools.cycle(backgrounds):
        image = read_photo(path, shrunk).image
        # Nothing here knows where the vehicle is; the middle of the photo is the best guess.
        x, y = image.width // 8, image.height // 8
        middle = Image.new("L", (image.width - 2 * x, image.height - 2 * y), 255)
        yield _Scene(image, ImageOps.expand(middle, (x, y)), {"vehicle": vehicle})


def _paint(
    scene: _Scene,
    classes: Sequence[str],
    mark_size: float,
    level: int | None,
    rng: np.random.Generator,
    outlines: bool,
) -> list[dict[str, Any]]:
    """Paint marks that do not touch, and return their COCO annotations.

    With a `level`, the first mark has that level's grade, and no other is worse.
    """
    if rng.random() < _CLEAN_SHARE if level is None else level == CLEAN:
        return []
    free = np.array(scene.surface) > 0
    marks: list[dict[str, Any]] = []
    for _ in range(rng.integers(2, _MAX_MARKS + 1)):
        side = mark_size * min(scene.image.size) * rng.uniform(0.8, 1.2)
        stretch = rng.uniform(0.9, 1.25)
        width, height = max(8, round(side * stretch)), max(8, round(side / stretch))
        corner = _find_room(free, width, height, rng)
        if corner is None:
            continue
        # Drawn only once the box is fixed, so that its size says nothing of either.
        class_id, grade = int(rng.integers(len(classes))), int(rng.integers(len(GRADES)))
        if level is not None:
            grade = int(rng.integers(level)) if marks else level - 1
        patch = draw_mark(classes[class_id], grade / (len(GRADES) - 1), (width, height), rng)
        scene.image.paste(patch, corner, patch)
        marks.append(
            {
                "category_id": class_id + 1,
                "bbox": [*corner, width, height],
                "area": width * height,
                "iscrowd": 0,
                "attributes": {"grade": GRADES[grade]},
            }
        )
        if outlines:
            marks[-1]["segmentation"] = _mask(patch.getchannel("A"), corner, scene.image.size)
    return marks


def _find_room(
    free: np.ndarray, width: int, height: int, rng: np.random.Generator
) -> tuple[int, int] | None:
    """Find a free place for a box, and take it and a margin out of the (H, W) mask `free`."""
    limits = (free.shape[1] - width, free.shape[0] - height)
    if min(limits) <= 0:
        return None
    corners = rng.integers(0, limits, (300, 2))
    across, down = (np.linspace(0, side - 1, 7).astype(int) for side in (width, height))
    probes = free[corners[:, 1, None, None] + down[:, None], corners[:, 0, None, None] + across]
    fitting = corners[probes.all(axis=(1, 2))]
    if not len(fitting):
        return None
    (x, y), gap = fitting[0].tolist(), max(2, min(width, height) // 6)
    free[max(0, y - gap) : y + height + gap, max(0, x - gap) : x + width + gap] = False
    return x, y
