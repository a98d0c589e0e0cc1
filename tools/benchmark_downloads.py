"""Finds the files of the benchmarks' public downloads, for build_benchmark.py."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ordinal_rcnn.datasets.readers.files import parsing
from ordinal_rcnn.structures.errors import OrdinalRCNNError, first_few
from ordinal_rcnn.structures.folders import files_below
from ordinal_rcnn.structures.storage import (
    read_bytes,
    read_json,
)

REPOSITORIES = {
    "dirt-car": ("batyr121/AutoMind-AI-Decentrathon4.0", "b4c60c83"),
    "dirt-finding": ("a1masssss/decentrathon", "19a1914a"),
    "fleet": ("heliyahasani/lensor_case_study", "a7937516"),
    "palms": ("Awaviviana09/Palm-oil-maturity-detection-model-using-YOLOv8", "633cb0db"),
    "leaves": ("esgario/lara2018", "a6c38b69"),
}


class CocoPhoto(NamedTuple):
    """A photo of a COCO export, with the file that labels it."""

    path: Path
    labels: Path
    header: dict[str, Any]
    image: dict[str, Any]
    annotations: list[dict[str, Any]]


class Downloads:
    """The folders that hold the downloads, at any depth and under any names."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._files: dict[str, list[Path]] = defaultdict(list)
        for folder in folders:
            if not folder.is_dir():
                raise OrdinalRCNNError(f"{folder} is not a folder. Check --downloads.")
            for name in files_below(folder, (".jpg", ".json", ".csv")):
                path = folder.resolve() / name
                self._files[path.name].append(path)

    def files(self, source: str, paths: Iterable[str], what: str = "photos") -> dict[str, Path]:
        """Find files by name. Of several copies, take the one with the longest matching path."""
        found = {}
        for path in (paths := list(paths)):
            tail = PurePosixPath(path).parts[::-1]
            if copies := self._files.get(tail[0]):
                similarity = {one: _common_prefix_length(tail, one.parts[::-1]) for one in copies}
                found[path] = _best(similarity)
        self._require(source, what, [path for path in paths if path not in found])
        return found

    def coco_photos(self, source: str, names: Iterable[str]) -> dict[str, CocoPhoto]:
        """Find photos in whichever COCO files list them.

        The copy nearest to the labels is taken: a repository may also hold it with boxes drawn on.
        """
        names, found = set(names), {}
        self._require(source, "photos", sorted(names - self._files.keys()))
        files = [path for paths in self._files.values() for path in paths if path.suffix == ".json"]
        for labels in files:
            listed = re.findall(rb'"file_name":\s*"([^"]+)"', read_bytes(labels))
            if not (wanted := {name.decode(errors="replace") for name in listed} & names):
                continue
            with parsing(labels, "the file", "COCO"):
                header, boxes = read_json(labels), defaultdict(list)
                for annotation in header.pop("annotations"):
                    boxes[annotation["image_id"]].append(annotation)
                for image in header.pop("images"):
                    if (name := image["file_name"]) in wanted and name not in found:
                        path = _best(
                            {one: -_tree_distance(labels, one) for one in self._files[name]}
                        )
                        found[name] = CocoPhoto(path, labels, header, image, boxes[image["id"]])
        self._require(source, "COCO labels for", sorted(names - found.keys()))
        return found

    def _require(self, source: str, what: str, missing: list[str]) -> None:
        if missing:
            raise OrdinalRCNNError(
                f"{first_few(self._folders)} lacks {what} {first_few(missing, 2)}. "
                f"{checkout_hint(source)}, unpack any archive in it, and add it to --downloads."
            )


def _common_prefix_length(one: Sequence[str], other: Sequence[str]) -> int:
    """Count the leading parts that two paths share."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _tree_distance(one: Path, other: Path) -> int:
    """Return the distance between two paths in the folder tree."""
    return len(one.parts) + len(other.parts) - 2 * _common_prefix_length(one.parts, other.parts)


def _best(scores: dict[Path, int]) -> Path:
    first, *ties = (path for path, score in scores.items() if score == max(scores.values()))
    for other in ties:
        if read_bytes(other) != read_bytes(first):
            raise OrdinalRCNNError(
                f"{first} and {other} differ, and either could be the published file. "
                "Give --downloads the checkouts alone."
            )
    return first


def checkout_hint(source: str) -> str:
    """Say which version of a source the benchmarks were built from."""
    return "Check out https://github.com/{} at {}".format(*REPOSITORIES[source])
