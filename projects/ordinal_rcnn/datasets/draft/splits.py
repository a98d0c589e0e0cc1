"""Dividing an export's labels into the sources of each split, and finding each source's photos.

The splits come from the first of these that applies:

1. the photo folders that Ultralytics' YAML names;
2. the subsets that the labels state;
3. lists of each split's photos;
4. a split's name in the path of the labels;
5. folders of photos that are named after splits.
"""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...structures.errors import OrdinalRCNNError
from ...structures.folders import files_below
from ...structures.storage import read_text
from ...structures.wording import counted
from ..labels import Labels
from ..photo_folder import PhotoFolder, are_nested
from ..readers import read_source, yolo
from ..readers.subsets import NO_SUBSET, listed_photos, select, split_folder, split_in, subset_of
from ..spec import GradeFrom, Source, swap_last_folder
from .discovery import Export

_LIST_NAME = re.compile(r"(?:autosplit_)?[a-z]+\d*(?:[_-](?:list|files|images|ids|split))?\.txt")


@dataclass(frozen=True)
class DraftSource:
    """One source of a split, with its labels and the files of those photos that were found."""

    split: str
    source: Source
    labels: Labels
    files: set[Path]


class _SplitList(NamedTuple):
    """A list, table or folder of one split's photos, as a source's `only` and `subset`."""

    split: str
    only: Path
    subset: str | None = None


def relative(path: Path, start: Path) -> str:
    """Return a path as a spec gives it."""
    return Path(os.path.relpath(path, start)).as_posix()


class SplitFinder:
    """Divides the labels of one export.

    Args:
        folders: those that may hold the photos, with the most photos first.
        names: the YAML of a YOLO export, if the user named it.

    Attributes:
        findings: what was left out or decided on the way, for the user.
    """

    def __init__(
        self, export: Export, folders: list[PhotoFolder], encoding: str, names: Path | None
    ) -> None:
        self.findings: list[str] = []
        self._root, self._split_table = export.root, export.tables.splits
        self._photo_columns = export.tables.photo_columns
        self._folders, self._encoding, self._names = folders, encoding, names

    def divide(self, format_: str, paths: list[Path]) -> list[DraftSource]:
        """Return the sources that some label files or folders make."""
        sources = [self._source(format_, path) for path in paths]
        drafts, lists = self._from_yaml(sources) if format_ == "yolo" else ([], [])
        lists = lists or self._darknet_lists() or self._text_lists() or self._table_lists()
        in_yaml = [draft.source.annotations for draft in drafts]
        for source in sources:
            if any(are_nested(source.annotations, folder) for folder in in_yaml):
                self._count_left_out(source.annotations, in_yaml)
            else:
                drafts += self._divide_source(source, lists)
        return drafts

    def _source(self, format_: str, path: Path) -> Source:
        """Return a source that can be read before its photos are found."""
        # Label Studio's reader may need a photo's size. CVAT's would take the root's name for a
        # subset.
        images = path if format_ == "cvat" else self._root
        source = Source(format_, path, images, self._root, encoding=self._encoding)
        if path in self._photo_columns:
            return replace(source, columns={"file_name": self._photo_columns[path]})
        if format_ != "yolo":
            return source
        source = replace(source, names=self._names, background=False)
        try:
            yolo.find_config(source)
        except OrdinalRCNNError:  # the export's one YAML need not lie above the labels
            files = [self._root / name for name in files_below(self._root, yolo.YAML_SUFFIXES)]
            yamls = list(filter(yolo.is_ultralytics_yaml, files))
            if len(yamls) != 1:
                raise
            return replace(source, names=yamls[0])
        return source

    def _from_yaml(self, sources: list[Source]) -> tuple[list[DraftSource], list[_SplitList]]:
        """Return the sources of the photo folders that Ultralytics' YAML names, and its lists."""
        configs = {}
        for source in sources:
            config, _ = yolo.find_config(source)
            configs[config.path] = config, source
        drafts, lists = [], []
        first_split: dict[Path, str] = {}
        for config, source in configs.values():
            entries = [(split, path) for split, paths in config.splits.items() for path in paths]
            for split, path in entries:
                first = first_split.setdefault(path, split)
                if first != split:
                    self.findings.append(
                        f"{config.path.name} gives {relative(path, self._root)} as both {first} "
                        f"and {split}, so it is in {first} alone"
                    )
                elif folders := _yolo_labels_and_images(path):
                    own = replace(source, annotations=folders[0], images=folders[1])
                    drafts.append(_with_files(split, own, read_source(own)))
                else:
                    lists.append(_SplitList(split, path))
        return drafts, lists

    def _count_left_out(self, folder: Path, in_yaml: list[Path]) -> None:
        files = [folder / name for name in files_below(folder, {".txt"}) if name != "classes.txt"]
        if count := sum(not any(map(file.is_relative_to, in_yaml)) for file in files):
            self.findings.append(
                f"{count:,} label files in {relative(folder, self._root)} are in no split of the "
                "YAML, and are left out"
            )

    def _darknet_lists(self) -> list[_SplitList]:
        """Return the lists that Darknet's `obj.data` names."""
        for name in files_below(self._root, {".data"}):
            path = self._root / name
            lines = re.findall(r"^(\w+) *= *(\S.*)", read_text(path, self._encoding), re.MULTILINE)
            # In reverse, so that a split's first line wins, and a file given twice goes to train.
            files = {
                split_in(key): yolo.locate(file, "", [path.parent]) for key, file in lines[::-1]
            }
            splits = {file: split for split, file in files.items() if split and file}
            if splits:
                return [_SplitList(split, file) for file, split in splits.items()]
        return []

    def _text_lists(self) -> list[_SplitList]:
        """Return the text files that are named after splits, such as VOC's `ImageSets/Main`."""
        files = [self._root / name for name in files_below(self._root, {".txt"})]
        files = [file for file in files if _LIST_NAME.fullmatch(file.name.lower())]
        files = [
            file for file in files if file.parent.name == "Main" and split_in(file.stem)
        ] or files
        lists = [_SplitList(split, file) for file in files if (split := split_in(file.stem))]
        # VOC's `trainval` is used only where `train` or `val` is missing, and then replaces both.
        trainval = [each for each in lists if each.only.stem == "trainval"]
        others = [each for each in lists if each not in trainval]
        if not trainval or {"train", "val"} <= {each.split for each in others}:
            return others
        return [each for each in lists if each in trainval or each.split == "test"]

    def _table_lists(self) -> list[_SplitList]:
        if self._split_table is None:
            return []
        subsets = dict.fromkeys(map(subset_of, listed_photos(self._split_table, self._encoding)))
        return [_SplitList(_split_name(subset), self._split_table, subset) for subset in subsets]

    def _divide_source(self, source: Source, lists: list[_SplitList]) -> list[DraftSource]:
        split = split_in(relative(source.annotations, self._root))
        if source.format == "folders":
            labels = _read_grade_folders(source)
            files = {source.annotations / photo.name for photo in labels.photos}
            source = replace(source, images=source.annotations)
            whole = DraftSource(split or "train", source, labels, files)
        else:
            labels = read_source(source)
            if subsets := _stated_subsets(source, labels, split):
                parts = []
                for subset in subsets:
                    own = replace(source, subset=subset)
                    parts.append(
                        self._find_photos(_split_name(subset, split), own, select(labels, own))
                    )
                return parts
            stated = {photo.subset for photo in labels.photos}
            if len(stated) == 1:
                split = split_in(stated.pop()) or split
            whole = self._find_photos(split, source, labels)
        parts = self._divide_by_lists(whole, lists)
        if not parts and split is None:
            parts = self._divide_by_lists(whole, _split_folders(whole))
        return parts or [whole]

    def _divide_by_lists(self, whole: DraftSource, lists: list[_SplitList]) -> list[DraftSource]:
        """Return a source for each list, or none if they put no photo in another split."""
        parts = []
        for split, only, subset in lists:
            if not listed_photos(only, self._encoding):
                continue
            source = replace(whole.source, only=only, subset=subset)
            labels = select(whole.labels, source)
            if not labels.photos:
                continue
            # A narrower `images` folder is taken only if it leaves the same photos.
            narrow = self._find_photos(split, source, labels)
            same_photos = select(whole.labels, narrow.source).photos == labels.photos
            if same_photos and narrow.files <= whole.files and source.format != "folders":
                parts.append(narrow)
            else:
                parts.append(_with_files(split, source, labels))
        if all(part.split == whole.split for part in parts):
            return []
        listed = {id(photo) for part in parts for photo in part.labels.photos}
        if left_out := len(whole.labels.photos) - len(listed):
            self.findings.append(
                f"Left out {counted(left_out, 'photo')} of "
                f"{relative(whole.source.annotations, self._root)} that no split's list or folder "
                "holds"
            )
        return parts

    def _find_photos(self, split: str | None, source: Source, labels: Labels) -> DraftSource:
        """Set a source's `images` to the folder that holds most of its photos.

        Among equals it is the one named after the same split or subset, then the nearest to the
        labels, then the deepest.
        """
        name = source.subset if source.subset and not source.only else split
        found: set[Path] = set()
        images, best_rank = self._root, (0, False, False, 0, 0)
        for folder in self._folders:
            if len(folder.files) < len(found):
                break
            files = _files_in(folder, labels)
            rank = (
                len(files),
                split_in(relative(folder.path, self._root)) == split_in(name or ""),
                folder.path.name == name,
                len(Path(os.path.commonpath([folder.path, source.annotations])).parts),
                len(folder.path.parts),
            )
            if files and rank > best_rank:
                images, found, best_rank = folder.path, files, rank
        return DraftSource(split or "train", replace(source, images=images), labels, found)


def _with_files(split: str, source: Source, labels: Labels) -> DraftSource:
    return DraftSource(split, source, labels, _files_in(PhotoFolder(source.images), labels))


def _files_in(folder: PhotoFolder, labels: Labels) -> set[Path]:
    """Return the labelled photos in a folder, or none if a name fits several of its photos."""
    try:
        return {file for file in map(folder.find_file, labels.photos) if file}
    except OrdinalRCNNError:
        return set()


def _yolo_labels_and_images(path: Path) -> tuple[Path, Path] | None:
    """Return the label folder that Ultralytics reads for a path in its YAML, and the photos'."""
    if not path.is_dir():
        return None
    if (path / "labels").is_dir() and (path / "images").is_dir():
        return path / "labels", path / "images"
    for labels in (swap_last_folder(path, "images", "labels"), path):
        if labels and any(files_below(labels, {".txt"})):
            return labels, path
    return None


def _stated_subsets(source: Source, labels: Labels, split: str | None) -> list[str]:
    """Return the subsets that the labels state, if there are several and they are splits."""
    if split and not any(photo.subset for photo in labels.photos):
        return []  # folders in its photos' names may be left from an earlier division
    spellings: dict[str, str] = {}
    for subset in map(subset_of, labels.photos):
        spellings.setdefault(subset.casefold(), subset)
    subsets = sorted(spellings.values())
    are_splits = source.format == "cvat" or any(map(split_in, subsets))
    return subsets if are_splits and len(subsets) > 1 else []


def _split_name(subset: str, default: str | None = None) -> str:
    if subset.casefold() == NO_SUBSET:
        return default or "train"
    return split_in(subset) or re.sub(r"\W+", "_", subset.lower()).strip("_") or "other"


def _split_folders(whole: DraftSource) -> list[_SplitList]:
    """Return the folders named after a split in which a source's photos lie."""
    folders = set()
    for file in whole.files:
        if name := split_folder(file.relative_to(whole.source.images).as_posix()):
            folders.add(next(folder for folder in file.parents if folder.name == name))
    return [_SplitList(split_in(folder.name) or "", folder) for folder in sorted(folders)]


def _read_grade_folders(source: Source) -> Labels:
    """Read folders of photos two levels deep if they are `class/grade`, and otherwise one."""
    nested = read_source(replace(source, grade_from=GradeFrom(class_name="{class}/{grade}")))
    pairs = {tuple(photo.name.split("/")[:2]) for photo in nested.photos}
    # Classes and grades recur under each other; folders for each vehicle inside a grade do not.
    recurs = len(pairs) >= 1.5 * len({inner for _, inner in pairs})
    return nested if pairs and recurs and not nested.notes.cases else read_source(source)
