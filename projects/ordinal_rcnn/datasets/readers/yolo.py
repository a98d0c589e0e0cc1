"""YOLO: a text file for each photo, with a row for each box or polygon."""

from pathlib import Path
from typing import NamedTuple

from ...structures.errors import OrdinalRCNNError
from ...structures.photos import is_photo
from ...structures.storage import read_text
from ..photo_folder import PhotoFolder
from ..raw import LabelledPhoto, Labels, Shape
from ..spec import Source
from .geometry import polygons, sized_box
from .label_files import MALFORMED, add_spellings, label_files, malformed, stem_below
from .yolo_config import YoloConfig, find_config

NOT_LABELS = {"classes.txt", "readme.txt", "readme.dataset.txt", "readme.roboflow.txt"}
_LARGEST_FRACTION = 2  # a box may overhang its photo, but numbers past this are pixels
_LIKE_KEYPOINTS = 0.9
"""The share of rows that must read as a box and its keypoints before polygons are doubted."""


class _Row(NamedTuple):
    photo: LabelledPhoto
    line: int
    class_id: float
    values: list[float]
    ends_in_id: bool


def class_names(source: Source) -> tuple[Path, dict[int, str]]:
    """Return the file that names a source's classes, and the names by their numbers."""
    config, _ = find_config(source)
    return config.path, config.names


def read(source: Source) -> Labels:
    """Read a source. An empty file is a clean photo; for a photo with none, see `background`."""
    config, overruled = find_config(source)
    labels, rows = Labels(), []
    if overruled:
        labels.notes.add(
            f"Lists of other class names, which {config.path.name} beats", str(overruled)
        )
    for path in label_files(source, ".txt"):
        if path.name.lower() in NOT_LABELS or path in (config.path, source.only):
            continue
        lines = read_text(path, source.encoding).splitlines()
        if lines and is_photo(Path(lines[0].strip())):  # a split's list of photos
            continue
        photo = LabelledPhoto(stem_below(source, path), path, fractional=True)
        labels.photos.append(photo)
        for number, line in enumerate(lines, 1):
            if fields := line.partition("#")[0].split():
                try:
                    class_id, *values = map(float, fields)
                except ValueError as error:
                    raise malformed(path, f"line {number}", "YOLO", error) from None
                rows.append(_Row(photo, number, class_id, values, fields[-1].isdecimal()))
    if not (config.keypoint_values or config.has_polygons):
        _refuse_false_polygons(rows, config)
    for row in rows:
        try:
            row.photo.shapes.append(_shape(row, config, labels))
        except MALFORMED as error:
            raise malformed(row.photo.origin, f"line {row.line}", "YOLO", error) from None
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
    if len(values) - 1 in lengths and row.ends_in_id:
        labels.notes.add("Rows that end in a track's number, which is not used", row.photo.name)
        values = values[:-1]
    outline = None
    if len(values) in lengths:
        x, y, width, height = values = values[:4]
        box = sized_box(x - width / 2, y - height / 2, width, height)
    elif len(values) >= 6 and len(values) % 2 == 0 and not config.keypoint_values:
        box, outline = polygons(values)
    else:
        raise ValueError(
            f"it has {len(values)} numbers after the class. A box has 4, a polygon has pairs, "
            "keypoints need the YAML's kpt_shape, and a model's confidence is no label"
        )
    if max(values) >= _LARGEST_FRACTION:
        raise ValueError(f"{max(values):g} is not a fraction of the photo's size")
    return Shape(names[int(row.class_id)], box, {}, False, outline)


def _refuse_false_polygons(rows: list[_Row], config: YoloConfig) -> None:
    """Refuse rows that would pass for polygons, but seem to be boxes with more columns."""
    long = [row for row in rows if len(row.values) >= 6 and len(row.values) % 2 == 0]
    lengths = {len(row.values) for row in long}
    if lengths == {6} and all(row.ends_in_id and row.values[-1] >= 1 for row in long):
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
    if len(rows[0]) % 3 == 1 and all(set(row[6::3]) <= {0, 1, 2} for row in rows):
        return True  # each third number says whether a point is visible

    def inside(row: list[float], x: float, y: float) -> bool:
        return abs(x - row[0]) <= 0.55 * row[2] and abs(y - row[1]) <= 0.55 * row[3]

    fitting = [
        row
        for row in rows
        if all(row[2 + axis] / 2 <= min(row[axis], 1 - row[axis]) + 0.01 for axis in (0, 1))
        and all(inside(row, *p) or p == (0, 0) for p in zip(row[4::2], row[5::2], strict=True))
    ]
    # A small polygon fits too, but then its second corner lies with the others.
    apart = any(not inside(row, row[2], row[3]) for row in fitting)
    return apart and len(fitting) >= _LIKE_KEYPOINTS * len(rows)


def _add_background(source: Source, labels: Labels) -> None:
    """Take photos with no label file as clean, as Ultralytics does."""
    folder = PhotoFolder(source.images)
    found = [folder.find(add_spellings(photo)) for photo in labels.photos]
    unlabelled = sorted(folder.files.keys() - set(found))
    if source.background is None:
        unlabelled = [name for name in unlabelled if _belongs(folder.path / name, source)]
        if unlabelled and None in found:  # its photo may be among them, under another name
            orphan = labels.photos[found.index(None)].origin.name
            reason = "Label files with no photo, so that photos with no file are not taken as clean"
            labels.notes.add(reason, orphan)
            return
    for name in unlabelled:
        labels.photos.append(LabelledPhoto(name, source.annotations))
        labels.notes.add("Photos with no label file, taken as clean (see `background`)", name)


def _belongs(photo: Path, source: Source) -> bool:
    """Tell whether Ultralytics would look for a photo's labels among this source's."""
    before, images, after = photo.as_posix().rpartition("/images/")
    beside = Path(f"{before}/labels/{after}") if images else photo
    return source.annotations in (*beside.parents, *photo.parents)
