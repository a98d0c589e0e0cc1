"""YOLO: a text file for each photo, with a row for each box or polygon, and a file of names."""

import os
import re
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from ...structures.errors import OrdinalRCNNError, first_few, validating
from ...structures.names import is_outside, path_endings, photo_name
from ...structures.photos import is_photo
from ...structures.storage import MAX_YAML_BYTES, read_text, read_yaml
from ..labels import Labels, PhotoLabels, Shape
from ..photo_folder import PhotoFolder, are_nested
from ..spec import Source, swap_last_folder, without_nulls
from .files import PARSE_ERRORS, label_files, parse_error, stem_below
from .geometry import polygons, sized_box

YAML_SUFFIXES = (".yaml", ".yml")
NOT_LABELS = {"classes.txt", "readme.txt", "readme.dataset.txt", "readme.roboflow.txt"}
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_NAMES_KEY = re.compile(rb"^\W{0,4}names\W?\s*:", re.MULTILINE)
_MAX_COORDINATE = 2  # a box may overhang its photo, but numbers past this are pixels
_MIN_KEYPOINT_SHARE = 0.9
"""The share of rows that must read as a box and its keypoints before polygons are doubted."""


@dataclass(frozen=True)
class YoloConfig:
    """Ultralytics' dataset YAML, of any name, or a file with a class name on each line."""

    path: Path
    names: dict[int, str]
    splits: dict[str, list[Path]] = field(default_factory=dict)
    """Each split's photo folders and list files, as far as they are on disk."""
    keypoint_values: int = 0
    """How many numbers follow the box in a row of a pose dataset."""
    has_polygons: bool = False

    def covers(self, images: Path) -> bool:
        """Tell whether a folder's photos may be in one of the splits."""
        paths = (path for paths in self.splits.values() for path in paths)
        return any(path.is_file() or are_nested(path, images) for path in paths)


class _Row(NamedTuple):
    """One line of a label file. `values` are the numbers after the class."""

    photo: PhotoLabels
    line: int
    class_id: float
    values: list[float]
    ends_in_integer: bool


def read(source: Source) -> Labels:
    """Read a source. An empty file is a clean photo; for a photo with none, see `background`."""
    config, overruled = find_config(source)
    labels, rows = Labels(), []
    if overruled:
        reason = f"Lists of other class names, which {config.path.name} beats"
        labels.notes.add(reason, str(overruled))
    for path in label_files(source, ".txt"):
        if path.name.lower() in NOT_LABELS or path in (config.path, source.only):
            continue
        lines = read_text(path, source.encoding).splitlines()
        if lines and is_photo(Path(lines[0].strip())):  # a split's list of photos
            continue
        photo = PhotoLabels(stem_below(source, path), path, normalized=True)
        labels.photos.append(photo)
        for number, line in enumerate(lines, 1):
            if fields := line.partition("#")[0].split():
                try:
                    class_id, *values = map(float, fields)
                except ValueError as error:
                    raise parse_error(path, f"line {number}", "YOLO", error) from None
                rows.append(_Row(photo, number, class_id, values, fields[-1].isdecimal()))
    if not (config.keypoint_values or config.has_polygons):
        _refuse_false_polygons(rows, config)
    for row in rows:
        try:
            row.photo.shapes.append(_shape(row, config, labels))
        except PARSE_ERRORS as error:
            raise parse_error(row.photo.origin, f"line {row.line}", "YOLO", error) from None
    if source.background or (source.background is None and config.covers(source.images)):
        _add_background(source, labels)
    return labels


def _shape(row: _Row, config: YoloConfig, labels: Labels) -> Shape:
    names, values = config.names, row.values
    if row.class_id not in names:
        raise ValueError(
            f"the class {row.class_id:g} is not among the {len(names)} of {config.path}"
        )
    lengths = {4, 4 + config.keypoint_values}
    if len(values) - 1 in lengths and row.ends_in_integer:
        labels.notes.add("Rows that end in a track's number, which is not used", row.photo.name)
        values = values[:-1]
    outline = None
    if len(values) in lengths:
        values = values[:4]
        x, y, width, height = values
        box = sized_box(x - width / 2, y - height / 2, width, height)
    elif len(values) >= 6 and len(values) % 2 == 0 and not config.keypoint_values:
        box, outline = polygons(values)
    else:
        raise ValueError(
            f"it has {len(values)} numbers after the class. A box has 4, a polygon has pairs, "
            "keypoints need the YAML's kpt_shape, and a model's confidence is no label"
        )
    if max(values) >= _MAX_COORDINATE:
        raise ValueError(f"{max(values):g} is not a fraction of the photo's size")
    return Shape(names[int(row.class_id)], box, {}, False, outline)


def _refuse_false_polygons(rows: list[_Row], config: YoloConfig) -> None:
    """Refuse rows that would pass for polygons, but seem to be boxes with more columns."""
    long = [row for row in rows if len(row.values) >= 6 and len(row.values) % 2 == 0]
    lengths = {len(row.values) for row in long}
    if lengths == {6} and all(row.ends_in_integer and row.values[-1] >= 1 for row in long):
        seem, fix = "a tracker's confidence and id", "Remove those two columns"
    elif len(lengths) == 1 and _seem_keypoints([row.values for row in long]):
        seem, fix = "keypoints", "Give their `kpt_shape` in the export's YAML"
    else:
        return
    raise OrdinalRCNNError(
        f"{long[0].photo.origin}: line {long[0].line} and the rows like it seem to be boxes "
        f"followed by {seem}. {fix}. If they are polygons, put `task: segment` in a YAML beside "
        f"the `names` of {config.path}."
    )


def _seem_keypoints(rows: list[list[float]]) -> bool:
    """Tell whether rows of one length are each a box followed by keypoints."""
    if len(rows[0]) % 3 == 1 and all(set(row[6::3]) <= {0, 1, 2} for row in rows):
        return True  # each third number says whether a point is visible

    def is_in_box(row: list[float], x: float, y: float) -> bool:
        return abs(x - row[0]) <= 0.55 * row[2] and abs(y - row[1]) <= 0.55 * row[3]

    fitting = []
    for row in rows:
        cx, cy, width, height = row[:4]
        is_in_photo = width / 2 <= min(cx, 1 - cx) + 0.01 and height / 2 <= min(cy, 1 - cy) + 0.01
        points = [point for point in zip(row[4::2], row[5::2], strict=True) if point != (0, 0)]
        if is_in_photo and all(is_in_box(row, *point) for point in points):
            fitting.append(row)
    # A small polygon fits too, but then its second vertex, read as the size, is in the box as well.
    has_true_size = any(not is_in_box(row, row[2], row[3]) for row in fitting)
    return has_true_size and len(fitting) >= _MIN_KEYPOINT_SHARE * len(rows)


def _add_background(source: Source, labels: Labels) -> None:
    """Take photos with no label file as clean, as Ultralytics does."""
    folder = PhotoFolder(source.images)
    found = [folder.find(photo) for photo in labels.photos]
    unlabelled = sorted(folder.files.keys() - set(found))
    if source.background is None:
        unlabelled = [name for name in unlabelled if _belongs(folder.path / name, source)]
        if unlabelled and None in found:  # its photo may be among them, under another name
            orphan = labels.photos[found.index(None)].origin.name
            reason = "Label files with no photo, so that photos with no file are not taken as clean"
            labels.notes.add(reason, orphan)
            return
    for name in unlabelled:
        labels.photos.append(PhotoLabels(name, source.annotations))
        labels.notes.add("Photos with no label file, taken as clean (see `background`)", name)


def _belongs(photo: Path, source: Source) -> bool:
    """Tell whether Ultralytics would look for a photo's labels among this source's."""
    label_path = swap_last_folder(photo, "images", "labels") or photo
    return source.annotations in (*label_path.parents, *photo.parents)


def class_names(source: Source) -> tuple[Path, dict[int, str]]:
    """Return the file that names a source's classes, and the names by their numbers."""
    config, _ = find_config(source)
    return config.path, config.names


def find_config(source: Source) -> tuple[YoloConfig, Path | None]:
    """Return a source's class names, and the path of any list of other names that they overrule.

    The nearest file above the labels is taken, so that joined exports keep their own. A YAML beats
    a nearer list, which labelling tools rewrite, unless the YAML's splits lie elsewhere.
    """
    if source.names:
        return _read_config(source.names, source), None
    folders = [source.annotations, *source.annotations.parents]
    inside = [folder for folder in folders if folder.is_relative_to(source.root)]
    listed = None
    for folder in inside or [*folders[:3], source.root]:
        lists = [folder / name for name in _NAME_LISTS if (folder / name).is_file()]
        if lists and listed is None:
            listed = _read_config(lists[0], source)
        config = _yaml_in(folder, source)
        if config is None:
            continue
        if listed is None:
            return config, None
        if not config.splits or config.covers(source.images):
            agree = [name.strip() for name in listed.names.values()] == list(config.names.values())
            return config, None if agree else listed.path
    if listed:
        return listed, None
    raise OrdinalRCNNError(
        f"The class names of {source.annotations} were not found. Put the export's YAML or "
        f"classes.txt in {source.root}, or give its path as the source's `names`."
    )


def _yaml_in(folder: Path, source: Source) -> YoloConfig | None:
    """Of several YAMLs, prefer one whose splits hold the source's photos, then `data.yaml`."""
    paths = sorted(path for path in folder.glob("*.[yY]*[lL]") if is_ultralytics_yaml(path))
    configs = [_read_config(path, source) for path in paths]
    configs = [config for config in configs if config.covers(source.images)] or configs
    configs = [config for config in configs if config.path.stem == "data"] or configs
    if any(config.names != configs[0].names for config in configs):
        raise OrdinalRCNNError(
            f"{folder} holds {first_few([config.path.name for config in configs])}, whose class "
            "names differ. Give the right one to `dataset init`, or as the source's `names`."
        )
    return configs[0] if configs else None


def is_ultralytics_yaml(path: Path) -> bool:
    """Tell a dataset's YAML from a spec or from training's settings, without parsing it."""
    if path.suffix.lower() not in YAML_SUFFIXES or path.name.startswith(".") or not path.is_file():
        return False
    with path.open("rb") as file:
        text = file.read(MAX_YAML_BYTES)
    return bool(_NAMES_KEY.search(text)) or (path.stem == "data" and b"names" in text)


class _Yaml(BaseModel):
    """The keys of Ultralytics' YAML that are read."""

    names: list[str] | dict[int, str]
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = ""
    validation: str | list[str] = ""
    valid: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: list[int] = []
    task: str = ""


def _read_config(path: Path, source: Source) -> YoloConfig:
    if path.suffix.lower() not in YAML_SUFFIXES:
        lines = read_text(path, source.encoding).strip().splitlines()
        return YoloConfig(path, dict(enumerate(lines)))
    entries = read_yaml(path)
    with validating(path):
        given = _Yaml.model_validate(
            without_nulls(entries) if isinstance(entries, dict) else entries
        )
    val = given.val or given.validation or given.valid
    splits: dict[str, list[Path]] = {}
    for split, value in {"train": given.train, "val": val, "test": given.test}.items():
        for entry in [value] if isinstance(value, str) else value:
            if entry and (found := locate(entry, given.path, [path.parent, source.root])):
                splits.setdefault(split, []).append(found)
    return YoloConfig(
        path,
        names=given.names if isinstance(given.names, dict) else dict(enumerate(given.names)),
        splits=splits,
        keypoint_values=prod(given.kpt_shape) if given.kpt_shape else 0,
        has_polygons=given.task in ("segment", "obb"),
    )


def dataset_folder(yaml: Path) -> Path:
    """Return the folder that holds the dataset of a YAML, which may be kept elsewhere."""
    config = _read_config(yaml, Source("yolo", yaml, yaml, yaml.parent.parent))
    paths = [path for paths in config.splits.values() for path in paths]
    if all(path.is_relative_to(yaml.parent) for path in paths):
        return yaml.parent
    above_images = (f"{path.parent.as_posix()}/".rsplit("/images/", 1)[0] for path in paths)
    return Path(os.path.commonpath(above_images))


def locate(entry: str, base: str, folders: list[Path]) -> Path | None:
    """Find a path that was written for another machine, or with Roboflow's `../` before it.

    Args:
        base: the YAML's `path`, to which `entry` is relative.
        folders: where to look, for ever shorter endings of the two.
    """
    entry = photo_name(entry)
    inner = re.sub(r"^(\.\./)+", "", entry)
    if is_outside(inner) or inner.endswith(".txt"):
        tails = [tail for tail in path_endings(inner) if not is_outside(tail)]
    else:
        tails = [f"{head}/{inner}" for head in path_endings(photo_name(base)) if head] + [inner]
    for folder in folders:
        for tail in (*tails, entry):
            if os.path.exists(folder / tail):  # noqa: PTH110 - it never raises
                return (folder / tail).resolve()
    return None
