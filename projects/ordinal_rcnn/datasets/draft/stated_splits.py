"""Dividing an export into sources, by the splits that it states in any way."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ...structures.errors import OrdinalRCNNError
from ...structures.folders import files_below
from ...structures.storage import read_text
from ...structures.wording import counted
from ..photo_folder import PhotoFolder
from ..raw import Labels
from ..readers import read_source
from ..readers.subsets import NO_SUBSET, listed_photos, select, split_folder, split_in, subset_of
from ..readers.yolo_config import YAML_SUFFIXES, find_config, is_ultralytics_yaml, locate
from ..spec import GradeFrom, Source
from .discovery import Export
from .photo_places import find_photos

_LIST_NAME = re.compile(r"(?:autosplit_)?[a-z]+\d*(?:[_-](?:list|files|images|ids|split))?\.txt")

Listing = tuple[str, Path, str | None]
"""A split, and the `only` and `subset` of a source that holds its photos."""


@dataclass(frozen=True)
class Portion:
    """One source of a split, with its labels and the files of those photos that were found."""

    split: str
    source: Source
    labels: Labels
    files: set[Path]


class Divider:
    """Divides the labels of one export.

    Args:
        folders: those that may hold the photos.
        names: the YAML of a YOLO export, if the user named it.
    """

    def __init__(
        self, export: Export, folders: list[PhotoFolder], encoding: str, names: Path | None
    ) -> None:
        self.findings: list[str] = []
        self._export, self._root, self._folders = export, export.root, folders
        self._encoding, self._names = encoding, names

    def portions(self, format_: str, paths: list[Path]) -> list[Portion]:
        """Return the sources of some label files or folders."""
        sources = [self._source(format_, path) for path in paths]
        portions, listings = self._by_yaml(sources) if format_ == "yolo" else ([], [])
        listings = listings or self._listings()
        taken = [portion.source.annotations for portion in portions]
        for source in sources:
            path = source.annotations
            if not any(path.is_relative_to(one) or one.is_relative_to(path) for one in taken):
                portions += self._divided(source, listings)
            elif left := sum(
                not any(one in (path / name).parents for one in taken)
                for name in files_below(path, {".txt"})
                if name != "classes.txt"
            ):
                self.findings.append(
                    f"{left:,} label files in {self._below(path)} are in no split of the YAML, "
                    "and are left out"
                )
        return portions

    def _source(self, format_: str, path: Path) -> Source:
        # Label Studio's reader may need a photo's size; CVAT's would take a subset by this name.
        images = path if format_ == "cvat" else self._root
        source = Source(format_, path, images, self._root, GradeFrom(), self._encoding)
        if format_ != "yolo":
            return source
        source = replace(source, names=self._names, background=False)
        try:
            find_config(source)
        except OrdinalRCNNError:
            files = [self._root / name for name in files_below(self._root, YAML_SUFFIXES)]
            if len(yamls := list(filter(is_ultralytics_yaml, files))) != 1:
                raise
            return replace(source, names=yamls[0])
        return source

    def _by_yaml(self, sources: list[Source]) -> tuple[list[Portion], list[Listing]]:
        """Return the sources of the photo folders that Ultralytics' YAML names, and its lists."""
        portions: list[Portion] = []
        listings: list[Listing] = []
        seen: dict[Path, str] = {}
        configs = {(config := find_config(one)[0]).path: (config, one) for one in sources}
        for config, source in configs.values():
            for split, place in ((s, p) for s, places in config.splits.items() for p in places):
                if (first := seen.setdefault(place, split)) != split:
                    self.findings.append(
                        f"{config.path.name} gives {self._below(place)} as both {first} and "
                        f"{split}, so it is in {first} alone"
                    )
                elif folders := _labels_and_images(place):
                    own = replace(source, annotations=folders[0], images=folders[1])
                    labels = read_source(own)
                    near = [PhotoFolder(folders[1])]
                    files = find_photos(labels.photos, place, split, near, self._root)[1]
                    portions.append(Portion(split, own, labels, files))
                else:
                    listings.append((split, place, None))
        return portions, listings

    def _listings(self) -> list[Listing]:
        """Return the lists of each split's photos: Darknet's, VOC's, any so named, or a table."""
        for name in files_below(self._root, {".data"}):
            path = self._root / name
            lines = re.findall(r"^(\w+) *= *(\S.*)", read_text(path, self._encoding), re.MULTILINE)
            places = {split_in(key): locate(value, "", [path.parent]) for key, value in lines[::-1]}
            lists = {place: split for split, place in places.items() if split and place}
            if lists:
                return [(split, place, None) for place, split in lists.items()]
        files = [
            self._root / name
            for name in files_below(self._root, {".txt"})
            if _LIST_NAME.fullmatch(base := name.rpartition("/")[2].lower()) and split_in(base)
        ]
        files = [file for file in files if file.parent.name == "Main"] or files
        if len({split_in(file.stem) for file in files if file.stem != "trainval"} - {"test"}) == 2:
            files = [file for file in files if file.stem != "trainval"]
        elif any(file.stem == "trainval" for file in files):
            files = [
                file for file in files if file.stem == "trainval" or split_in(file.stem) == "test"
            ]
        if files or not (table := self._export.split_table):
            return [(split_in(file.stem) or "", file, None) for file in files]
        subsets = dict.fromkeys(map(subset_of, listed_photos(table, self._encoding)))
        return [(_split_for(subset, "train"), table, subset) for subset in subsets]

    def _divided(self, source: Source, listings: list[Listing]) -> list[Portion]:
        labels = _read(source)
        named = split_in(self._below(source.annotations))
        if source.format == "folders":
            files = {source.annotations / photo.name for photo in labels.photos}
            source = replace(source, images=source.annotations)
            whole = Portion(named or "train", source, labels, files)
        elif subsets := _subsets(source, labels, named):
            sources = [replace(source, subset=subset) for subset in subsets]
            return [
                self._placed(_split_for(one.subset or "", named), one, select(labels, one))
                for one in sources
            ]
        else:
            stated = {photo.subset for photo in labels.photos}
            named = (split_in(stated.pop()) if len(stated) == 1 else None) or named
            whole = self._placed(named, source, labels)
        for candidates in (listings, [] if named else _split_folders(whole)):
            parts = list(self._listed(whole, candidates))
            if any(part.split != whole.split for part in parts):
                if left := len(labels.photos) - len(
                    {id(x) for p in parts for x in p.labels.photos}
                ):
                    self.findings.append(
                        f"Left out {counted(left, 'photo')} of {self._below(source.annotations)} "
                        "that no split's list or folder holds"
                    )
                return parts
        return [whole]

    def _listed(self, whole: Portion, listings: list[Listing]) -> Iterator[Portion]:
        for split, only, subset in listings:
            if not listed_photos(only, self._encoding):
                continue
            source = replace(whole.source, only=only, subset=subset)
            labels = select(whole.labels, source)
            if not labels.photos:
                continue
            narrow = self._placed(split, source, labels)
            keeps_them = select(whole.labels, narrow.source).photos == labels.photos
            if narrow.files <= whole.files and keeps_them and source.format != "folders":
                yield narrow
            else:
                own = [PhotoFolder(source.images)]
                files = find_photos(labels.photos, only, split, own, self._root)[1]
                yield Portion(split, source, labels, files)

    def _placed(self, split: str | None, source: Source, labels: Labels) -> Portion:
        name = source.subset if source.subset and not source.only else split
        images, files = find_photos(
            labels.photos, source.annotations, name, self._folders, self._root
        )
        return Portion(split or "train", replace(source, images=images), labels, files)

    def _below(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._root)).as_posix()


def _labels_and_images(place: Path) -> tuple[Path, Path] | None:
    """Return the label folder that Ultralytics reads for a folder of photos, and that folder."""
    if (place / "labels").is_dir() and (place / "images").is_dir():
        return place / "labels", place / "images"
    before, images, after = f"{place.as_posix()}/".rpartition("/images/")
    for labels in ([Path(f"{before}/labels/{after}")] if images else []) + [place]:
        if place.is_dir() and next(files_below(labels, {".txt"}), None):
            return labels, place
    return None


def _subsets(source: Source, labels: Labels, named: str | None) -> list[str]:
    """Return the subsets that the labels state, if there are several and they are splits."""
    if named and not any(photo.subset for photo in labels.photos):
        return []  # folders in its photos' names may be left from an earlier division
    subsets = list({subset_of(x).casefold(): subset_of(x) for x in labels.photos[::-1]}.values())
    are_splits = source.format == "cvat" or any(map(split_in, subsets))
    return sorted(subsets) if are_splits and len(subsets) > 1 else []


def _split_for(subset: str, otherwise: str | None) -> str:
    if subset.casefold() == NO_SUBSET:
        return otherwise or "train"
    return split_in(subset) or re.sub(r"\W+", "_", subset.lower()).strip("_") or "other"


def _split_folders(whole: Portion) -> list[Listing]:
    """Return the folders named for a split in which a source's photos lie."""
    folders, images = set(), whole.source.images
    for file in whole.files:
        if name := split_folder(file.relative_to(images).as_posix()):
            folders.add(next(folder for folder in file.parents if folder.name == name))
    return [(split_in(folder.name) or "", folder, None) for folder in sorted(folders)]


def _read(source: Source) -> Labels:
    """Read a source without knowing where its grades are."""
    if source.format != "folders":
        return read_source(source)
    nested = read_source(replace(source, grade_from=GradeFrom(class_name="{class}/{grade}")))
    pairs = {tuple(photo.name.split("/")[:2]) for photo in nested.photos}
    # Classes and grades recur under each other; folders for each vehicle inside a grade do not.
    recurs = len(pairs) >= 1.5 * len({inner for _, inner in pairs})
    return nested if pairs and recurs and not nested.notes.cases else read_source(source)
