"""Label Studio's full JSON export, in which a box and its grade are two results with one id."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ...core.errors import OrdinalRCNNError
from ...core.photos import is_photo
from ...core.records import Box
from ...core.storage import read_json
from ...core.tables import fold
from ..raw import LabelledPhoto, Labels, Shape
from ..spec import Source
from .geometry import ellipse_box, enclosing_box, size_of, sized_box, turned_box
from .label_files import label_files, reading

Record = dict[str, Any]

_UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)")
_GEOMETRY_KEYS = frozenset({"x", "points", "rle", "vertices", "imageDataURL"})


def read(source: Source) -> Labels:
    """Read a source. An empty annotation is a clean photo; a task with none is unlabelled."""
    labels = Labels()
    for path in label_files(source, ".json"):
        document = read_json(path, source.encoding)
        for number, task in enumerate(document if isinstance(document, list) else [document], 1):
            if not isinstance(task, dict) or "data" not in task:
                raise OrdinalRCNNError(
                    f"{path}: task {number} has no `data`. Export the project as JSON; "
                    "JSON-MIN and COCO lose the link between a box and its grade."
                )
            with reading(path, f"task {task.get('id', number)}", "Label Studio JSON"):
                _read_task(task, _photo(path, task["data"]), source, labels)
    # In a project that has classes, a box with none is unfinished.
    if any(shape.label for photo in labels.photos for shape in photo.shapes):
        for photo in labels.photos:
            photo.shapes = [shape._replace(label=shape.label or "") for shape in photo.shapes]
    return labels


def _read_task(task: Record, photo: LabelledPhoto, source: Source, labels: Labels) -> None:
    passes = task.get("annotations") or task.get("completions") or []
    passes = [one for one in passes if not (one.get("was_cancelled") or one.get("skipped"))]
    if not passes:
        labels.notes.add("Photos left out because they were skipped or not annotated", photo.name)
        return
    if len(passes) > 1:
        labels.notes.add("Photos with several annotations, of which one was taken", photo.name)
    regions = defaultdict(list)
    for number, result in enumerate(max(passes, key=_standing)["result"]):
        if result.get("type") != "relation":
            regions[result.get("id") or number].append(result)
    on_photo: Record = {}
    for results in regions.values():
        if outlined := [one for one in results if _GEOMETRY_KEYS.intersection(one["value"])]:
            _add_region(photo, outlined[0], results, source, labels)
        else:
            on_photo |= _answers(results)
    if on_photo:
        photo.shapes.append(Shape(None, None, on_photo))
    labels.photos.append(photo)


def _standing(annotation: Record) -> tuple[bool, str, int]:
    """The annotation marked as ground truth wins, and then the latest."""
    time, id_ = annotation.get("updated_at") or annotation.get("created_at"), annotation.get("id")
    return bool(annotation.get("ground_truth")), str(time or ""), int(id_ or 0)


def _add_region(
    photo: LabelledPhoto, outlined: Record, results: list[Record], source: Source, labels: Labels
) -> None:
    sized = next((one for one in results if "original_width" in one), outlined)
    size = size_of(sized["original_width"], sized["original_height"])
    if size is None:
        raise ValueError("its original_width or original_height is 0")
    box, outline = _geometry(outlined, *size)
    if box is None:
        labels.skip(photo, str(outlined.get("type")))
        return
    photo.size = size
    answers = _answers(results)
    grade_control = fold(source.grade_from.attribute or "")
    controls = sorted(
        (one["type"] == "labels", one["from_name"])
        for one in results
        if one["type"].endswith("labels") and fold(one["from_name"]) != grade_control
    )
    names = [str(name) for name in answers.get(controls[0][1]) or [""]] if controls else [None]
    photo.shapes += [Shape(name, box, answers, False, outline) for name in names]


def _answers(results: list[Record]) -> Record:
    """Return what each control holds. Of a taxonomy's paths, that is the last steps."""
    answers = {}
    for result in results:
        kind = "text" if result["type"] == "textarea" else result["type"]
        if (answer := result["value"].get(kind)) is not None:
            answer = [path[-1] for path in answer] if kind == "taxonomy" else answer
            answers[result["from_name"]] = answer
    return answers


def _geometry(result: Record, width: int, height: int) -> tuple[Box | None, Any]:
    """Return a region's box and polygon. Percentages become pixels before anything is turned."""
    value, across, down = result["value"], width / 100, height / 100
    if "points" in value:
        points = [n for x, y in value["points"] for n in (float(x) * across, float(y) * down)]
        return enclosing_box(points), [points]
    if "x" not in value or result["type"].startswith("keypoint"):
        return None, None
    x, y = float(value["x"]) * across, float(value["y"]) * down
    degrees = float(value.get("rotation") or 0)
    if "radiusX" in value:
        radii = float(value["radiusX"]) * across, float(value["radiusY"]) * down
        return ellipse_box(x, y, *radii, degrees), None
    if "height" not in value and "width" in value:  # a keypoint's other results
        return None, None
    box = sized_box(x, y, float(value["width"]) * across, float(value["height"]) * down)
    return turned_box(box, degrees, pivot=(x, y)), None


def _photo(path: Path, data: Record) -> LabelledPhoto:
    names = {key: _path_in(url) for key, url in data.items() if isinstance(url, str)}
    keys = [key for key, name in names.items() if is_photo(Path(name))]
    if "image" not in names and len(keys) != 1:
        raise ValueError(f"its data names {len(keys)} photos; keep one, or call its key `image`")
    name = names["image" if "image" in names and ("image" in keys or not keys) else keys[0]]
    if upload := _UPLOAD.fullmatch(name):
        return LabelledPhoto(upload[1], path, other_names=(name,), uploaded=True)
    return LabelledPhoto(name, path)


def _path_in(url: str) -> str:
    if "/data/local-files/?d=" in url:
        return unquote(url.partition("?d=")[2])
    if url.startswith(("http://", "https://", "/data/")):
        return unquote(urlsplit(url).path)
    _, scheme, key = url.partition("://")  # a bucket's keys are not percent-encoded
    return f"/{key}" if scheme else url
