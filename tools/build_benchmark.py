#!/usr/bin/env python
"""Build a benchmark's splits from its public downloads.

The lists in datasets/splits/ say what each split holds, and its README.md says what to download.
"""

import argparse
import csv
import hashlib
import io
import math
import os
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from benchmark_downloads import Downloads, checkout_hint
from PIL import Image

from ordinal_rcnn.datasets.builtin import datasets_folder
from ordinal_rcnn.datasets.readers.files import parsing
from ordinal_rcnn.datasets.readers.geometry import enclosing_box
from ordinal_rcnn.structures.errors import OrdinalRCNNError, first_few
from ordinal_rcnn.structures.photos import read_photo
from ordinal_rcnn.structures.storage import (
    reaching,
    read_bytes,
    read_text,
    write_json,
    write_text,
)

LISTS = Path(__file__).resolve().parents[1] / "datasets/splits"
SPLITS = ("train", "val")

DIRT_SIDE, PALM_SIZE, JPEG_QUALITY = 512, (320, 320), 85
DIRT_CLASSES = ("droppings", "dust", "mud")
DIRTY = 1  # in dirt-car's label files, where 0 outlines a clean car
NO_DIRT = "none"
# For each `top_was`: how the photo turns, and where that takes a point given in fractions.
TURNS: dict[str, tuple[Image.Transpose | None, Callable[[float, float], tuple[float, float]]]] = {
    "top": (None, lambda x, y: (x, y)),
    "left": (Image.Transpose.ROTATE_270, lambda x, y: (1 - y, x)),
    "bottom": (Image.Transpose.ROTATE_180, lambda x, y: (1 - x, 1 - y)),
    "right": (Image.Transpose.ROTATE_90, lambda x, y: (y, 1 - x)),
}

LEAF_SIDE, LEAF_JPEG_QUALITY, LEAF_SEED = 512, 88, 150
LEAF_LEVELS = {"0": "healthy", "1": "very_low", "2": "low", "3": "high", "4": "very_high"}

Row = dict[str, str]
"""A line of a list: one photo, or in leaf_severity's, one split."""


def checksum(data: bytes) -> str:
    """Return the lists' `photo_crc` of a file's bytes."""
    return f"{zlib.crc32(data):08x}"


def labels_checksum(boxes: Iterable[Sequence[float]]) -> str:
    """Return the lists' `labels_crc` of a photo's boxes, each its class and then its numbers."""
    return checksum(repr([list(map(float, box)) for box in boxes]).encode())


@dataclass
class Output:
    """A benchmark as it is written, and the files that differ from the published version.

    Attributes:
        unit: what one row of the list covers, and so what `other_bytes` names.
        compared: how many of those have been compared with their checksums.
    """

    folder: Path
    photos: int = 0
    boxes: int = 0
    unit: str = "photos"
    compared: int = 0
    other_bytes: list[str] = field(default_factory=list)
    other_labels: list[str] = field(default_factory=list)

    def add(self, name: str, row: Row, photo: bytes, boxes: Sequence[Sequence[float]]) -> None:
        """Write a photo, and compare it and its boxes with the list's checksums."""
        self._write(name, photo)
        self._compare(name, row, photo)
        self.boxes += len(boxes)
        if labels_checksum(boxes) != row["labels_crc"]:
            self.other_labels.append(name)

    def add_split(self, row: Row, photos: dict[str, bytes]) -> None:
        """Write a split's photos, and compare them all with the list's one checksum."""
        self.unit = "splits"
        for name, photo in photos.items():
            self._write(f"{row['split']}/{name}", photo)
        self._compare(row["split"], row, b"".join(photos.values()))

    def _write(self, name: str, photo: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(photo)
        self.photos += 1

    def _compare(self, name: str, row: Row, data: bytes) -> None:
        self.compared += 1
        if checksum(data) != row["photo_crc"]:
            self.other_bytes.append(name)


def _require_boxes(source: str, labels: Path, photo: Path, found: int, listed: int) -> None:
    if found != listed:
        raise OrdinalRCNNError(
            f"{labels}: the number of boxes for {photo.name} is {found}, but the benchmark has "
            f"{listed}, so this is another version of the download. {checkout_hint(source)}."
        )


def _yolo_labels(source: str, photo: Path) -> tuple[Path, list[list[float]]]:
    """Return a photo's label file, and its rows."""
    path = photo.parents[1] / "labels" / f"{photo.stem}.txt"
    if not path.is_file():
        raise OrdinalRCNNError(f"There is no {path}. {checkout_hint(source)}.")
    with parsing(path, "the file", "YOLO"):
        rows = [list(map(float, line.split())) for line in read_text(path).splitlines()]
        if any(row and (len(row) < 5 or len(row) % 2 == 0) for row in rows):
            raise ValueError("a row is neither a box nor a polygon")
    return path, [row for row in rows if row]


def _jpeg(image: Image.Image, quality: int = JPEG_QUALITY) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    writer = csv.DictWriter(text := io.StringIO(), columns, "", "ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def car_damage(rows: list[Row], downloads: Downloads, output: Output) -> None:
    """Copy the photos and their annotations, and renumber both."""
    found = downloads.coco_photos("fleet", (row["name"] for row in rows))
    for split in SPLITS:
        images, annotations = [], []
        for row in (row for row in rows if row["split"] == split):
            photo = found[row["name"]]
            count = len(photo.annotations)
            _require_boxes("fleet", photo.labels, photo.path, count, int(row["boxes"]))
            read_photo(photo.path)  # refuses a broken file, which copying would pass on
            with parsing(photo.labels, row["name"], "COCO"):
                boxes = [[one["category_id"], *one["bbox"]] for one in photo.annotations]
            output.add(f"{split}/{row['name']}", row, read_bytes(photo.path), boxes)
            for one in photo.annotations:
                annotations.append(one | {"id": len(annotations), "image_id": len(images)})
            images.append(photo.image | {"id": len(images)})
        document = found[rows[0]["name"]].header | {"images": images, "annotations": annotations}
        write_json(output.folder / split / "_annotations.coco.json", document, indent=None)


def palm_ripeness(rows: list[Row], downloads: Downloads, output: Output) -> None:
    """Resize the photos, and copy their label files, whose numbers are fractions."""
    found = downloads.files("palms", (f"images/{row['name']}" for row in rows))
    for row in rows:
        photo, folder = found[f"images/{row['name']}"], row["split"].replace("val", "valid")
        labels, boxes = _yolo_labels("palms", photo)
        _require_boxes("palms", labels, photo, len(boxes), int(row["boxes"]))
        image = read_photo(photo).image.resize(PALM_SIZE, Image.Resampling.LANCZOS)
        output.add(f"{folder}/images/{photo.name}", row, _jpeg(image), boxes)
        write_text(output.folder / folder / "labels" / labels.name, read_text(labels))
    export = next(iter(found.values())).parents[2]
    write_text(output.folder / "data.yaml", read_text(export / "data.yaml"))


def car_dirt(rows: list[Row], downloads: Downloads, output: Output) -> None:
    """Turn and shrink the photos, and join the publisher's boxes to the list's grades."""
    found: dict[str, Path] = {}
    for source in ("dirt-car", "dirt-finding"):
        found |= downloads.files(source, (row["path"] for row in rows if row["source"] == source))
    fleet = {row["path"]: row["path"].partition("/")[2] for row in rows if row["source"] == "fleet"}
    in_export = downloads.coco_photos("fleet", fleet.values())
    found |= {path: in_export[name].path for path, name in fleet.items()}

    rows = [row | {"file_name": dirt_name(row["path"])} for row in rows]
    columns = ("file_name", "split", "source", "path", "top_was")
    _write_table(output.folder / "sources.csv", columns, rows)
    write_text(output.folder / "dataset.yaml", read_text(LISTS / "car_dirt.yaml"))
    rows.sort(key=lambda row: row["file_name"])
    for split in SPLITS:
        _dirt_split(split, [row for row in rows if row["split"] == split], found, output)


def dirt_name(path: str) -> str:
    """Return a photo's name in car_dirt, from its path in its source."""
    return f"{hashlib.sha256(path.encode()).hexdigest()[:10]}.jpg"


def _dirt_split(split: str, rows: list[Row], found: dict[str, Path], output: Output) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for row in rows:
        photo, name = found[row["path"]], row["file_name"]
        image = read_photo(photo).image
        if (turn := TURNS[row["top_was"]][0]) is not None:
            image = image.transpose(turn)
        image.thumbnail((DIRT_SIDE, DIRT_SIDE), Image.Resampling.LANCZOS, reducing_gap=None)
        if row["boxes"]:
            size = {"width": image.width, "height": image.height}
            images.append({"id": len(images) + 1, "file_name": name} | size)
        boxes = _dirt_boxes(row, photo, image.size)
        output.add(f"{split}/{name}", row, _jpeg(image), [[id_, *box] for id_, _, box in boxes])
        for category, grade, box in boxes:
            ids = {"id": len(annotations) + 1, "image_id": len(images), "category_id": category}
            shape = {"bbox": box, "area": round(box[2] * box[3]), "iscrowd": 0}
            annotations.append(ids | shape | {"attributes": {"grade": grade}})
    categories = [{"id": id_, "name": name} for id_, name in enumerate(DIRT_CLASSES, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    write_json(output.folder / f"{split}_boxes.json", document, indent=None)
    columns = ("file_name", "grade", "vehicle", "source")
    _write_table(output.folder / f"{split}_photos.csv", columns, rows)


def _dirt_boxes(row: Row, photo: Path, size: tuple[int, int]) -> list[tuple[int, str, list[float]]]:
    """Return each box's category, grade and bbox in the upright photo of this size."""
    if row["boxes"] in ("", NO_DIRT):
        return []
    labels, shapes = _yolo_labels(row["source"], photo)
    shapes = [numbers for class_id, *numbers in shapes if class_id == DIRTY]
    named = [box.split(":") for box in row["boxes"].split()]
    _require_boxes(row["source"], labels, photo, len(shapes), len(named))
    boxes = []
    for (class_name, grade), numbers in zip(named, shapes, strict=True):
        if len(numbers) == 4:
            x, y, width, height = numbers
            numbers = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        points = map(TURNS[row["top_was"]][1], numbers[0::2], numbers[1::2])
        pixels = [min(max(point[axis], 0), 1) * size[axis] for point in points for axis in (0, 1)]
        box = [round(number, 1) for number in enclosing_box(pixels)]
        boxes.append((DIRT_CLASSES.index(class_name) + 1, grade, box))
    return boxes


def leaf_severity(rows: list[Row], downloads: Downloads, output: Output) -> None:
    """Split the authors' table as their code does, and shrink the photos."""
    (table,) = downloads.files("leaves", ["classification/dataset/dataset.csv"], "table").values()
    leaves, expected = _read_leaves(table), sum(int(row["photos"]) for row in rows)
    hint = f"so this is another version of the download. {checkout_hint('leaves')}."
    if len(leaves) != expected:
        raise OrdinalRCNNError(
            f"{table} has {len(leaves):,} rows, but the benchmark has {expected:,}, {hint}"
        )
    splits = split_leaves(leaves)
    for row in rows:
        labels = output.folder / f"{row['split']}_photos.csv"
        _write_table(labels, ("file_name", "grade"), splits[row["split"]])
        if checksum(read_text(labels).encode()) != row["labels_crc"]:
            raise OrdinalRCNNError(f"{table} gives {row['split']} other photos or grades, {hint}")

    # Only beside the table: the repository's other sets have numbered photos too.
    folder = table.with_name("leaf")
    if missing := [one["file_name"] for one in leaves if not (folder / one["file_name"]).is_file()]:
        raise OrdinalRCNNError(
            f"{folder} lacks photos {first_few(missing, 2)}. {checkout_hint('leaves')}."
        )
    for row in rows:
        names = [leaf["file_name"] for leaf in splits[row["split"]]]
        output.add_split(row, {name: _shrunk_leaf(folder / name) for name in names})
    write_text(output.folder / "dataset.yaml", read_text(LISTS / "leaf_severity.yaml"))


def split_leaves(leaves: Sequence[Row]) -> dict[str, list[Row]]:
    """Return the first fold of Esgario et al. (2020), with each split in the table's order."""
    # Not default_rng: the authors seed NumPy's legacy generator, which shuffles differently.
    order = np.random.RandomState(LEAF_SEED).permutation(len(leaves))
    parts = np.split(order, [math.ceil(share * len(leaves)) for share in (0.7, 0.85)])
    return {
        split: [leaves[index] for index in sorted(part)]
        for split, part in zip((*SPLITS, "test"), parts, strict=True)
    }


def _read_leaves(path: Path) -> list[Row]:
    """Return each leaf's `file_name` and `grade`, from the authors' table."""
    leaves = []
    with parsing(path, "the file", "BRACOL"):
        for line, row in enumerate(csv.DictReader(io.StringIO(read_text(path))), 2):
            if (severity := row["severity"]) not in LEAF_LEVELS:
                raise OrdinalRCNNError(
                    f"{path}, line {line}: severity is {severity!r}, not 0 to 4. "
                    f"{checkout_hint('leaves')}."
                )
            leaves.append({"file_name": f"{row['id']}.jpg", "grade": LEAF_LEVELS[severity]})
    return leaves


def _shrunk_leaf(path: Path) -> bytes:
    image = read_photo(path).image
    image.thumbnail((LEAF_SIDE, LEAF_SIDE), Image.Resampling.LANCZOS, reducing_gap=None)
    return _jpeg(image, LEAF_JPEG_QUALITY)


BENCHMARKS = {
    recipe.__name__: recipe for recipe in (car_dirt, car_damage, palm_ripeness, leaf_severity)
}


def listed(name: str) -> list[Row]:
    """Return the rows of a benchmark's list."""
    return list(csv.DictReader(io.StringIO(read_text(LISTS / f"{name}.csv"))))


def build(name: str, downloads: Downloads, datasets: Path) -> Output:
    """Write `datasets/name` whole or not at all."""
    with reaching(datasets / name, "write"):
        datasets.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{name}.", dir=datasets) as temporary:
            output = Output(Path(temporary, name))
            BENCHMARKS[name](listed(name), downloads, output)
            output.folder = output.folder.rename(datasets / name)
    return output


def summary(output: Output) -> str:
    """Say what was built, and how it compares with the data behind the published results."""
    boxes = f", {output.boxes:,} boxes" if output.boxes else ""
    lines = [f"{output.folder}: {output.photos:,} photos{boxes}."]
    if output.other_labels:
        lines.append(
            f"  Warning: the boxes of {first_few(output.other_labels, 2)} are not those behind the "
            "published results. Check the download's commit."
        )
    else:
        lines.append("  Every label is as in the published results.")
    same = output.compared - len(output.other_bytes)
    lines.append(f"  {same:,} of {output.compared:,} {output.unit} are the same byte for byte.")
    if output.other_bytes:
        lines.append(
            "  These differ, as another JPEG library or another download would make them: "
            f"{first_few(output.other_bytes, 2)}."
        )
    return "\n".join(lines)


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS, help="the benchmarks to build")
    parser.add_argument(
        "--downloads",
        nargs="+",
        type=Path,
        required=True,
        metavar="DIR",
        help="the checkouts, or a folder that holds them",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=datasets_folder(),
        metavar="DIR",
        help="gets a folder for each benchmark (default: DETECTRON2_DATASETS, or ./datasets)",
    )
    args = parser.parse_args(words)
    try:
        for name in args.names:
            if os.path.lexists(folder := args.output / name):
                raise OrdinalRCNNError(f"{folder} exists. Move it away, or change --output.")
        downloads = Downloads(args.downloads)
        for name in dict.fromkeys(args.names):
            print(summary(build(name, downloads, args.output)), flush=True)
    except OrdinalRCNNError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
