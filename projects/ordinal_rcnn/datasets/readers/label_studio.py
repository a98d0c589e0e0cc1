"""Label Studio's full JSON export, or the files of a target storage.

A task has `data`, which names its photos, and `annotations`, each of which is a list of results. A
box and its grade are two results with one id. Coordinates are in percent of the photo's sides.
"""

import re
from base64 import urlsafe_b64decode
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.folders import list_folder
from ...structures.masks import Size
from ...structures.photos import is_photo, photo_size
from ...structures.storage import read_json
from ...structures.tables import column_key, fold
from ..labels import Labels, PhotoLabels, Shape
from ..photo_folder import PhotoFolder
from ..spec import Source
from . import geometry
from .files import label_files, parsing
from .label_studio_shapes import Record, keypoints_of, outline_of
from .subsets import stated_subset

_GEOMETRY_KEYS = frozenset({"x", "points", "rle", "vertices", "imageDataURL"})
_UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)")
_WORDS_FOR_PHOTO = re.compile(r"image|img|photo|picture|url|path")


def read(source: Source) -> Labels:
    """Read a source. An empty annotation is a clean photo; a task with none is unlabelled."""
    labels, folder, tasks = Labels(), PhotoFolder(source.images), _read_tasks(source)
    image_tags: set[str] = set()
    for task in tasks:
        with task.parsing():
            image_tags.update(map(_image_tag, task.results()))
    for task in tasks:
        with task.parsing():
            for photo, results in _annotated_photos(task, image_tags, labels):
                _add_shapes(photo, results, source, folder, labels)
                labels.photos.append(photo)
    # In a project that has classes, a box with none is unfinished.
    if any(shape.label for shape in labels.shapes()):
        for photo in labels.photos:
            photo.shapes = [shape._replace(label=shape.label or "") for shape in photo.shapes]
    return labels


@dataclass
class _Task:
    """One task, with every annotation of it that was not skipped."""

    path: Path
    id: object
    data: Record
    annotations: list[Record]

    def parsing(self) -> AbstractContextManager[None]:
        """Return a context that refuses this task by name, if it is malformed."""
        return parsing(self.path, f"task {self.id}", "Label Studio JSON")

    def results(self) -> list[Record]:
        """Return the results of the annotation marked as ground truth, or else of the latest."""
        chosen: Record = max(self.annotations, key=_priority, default={"result": []})
        return [result for result in chosen["result"] if result.get("type") != "relation"]

    def photos(self) -> dict[str, list[PhotoLabels]]:
        """Return the photos under each key of the data, which holds one item or a list."""
        names = {}
        for key, value in self.data.items():
            urls = list(map(_url_in, value if isinstance(value, list) else [value]))
            if urls and all(isinstance(url, str) and url for url in urls):
                names[key] = [_path_in(url) for url in urls]
        drawn_on = {result.get("to_name") for result in self.results() if _is_region(result)}
        keys = [key for key in names if key in drawn_on or is_photo(Path(names[key][0]))]
        if not keys and "image" not in names:
            raise ValueError("its data names no photo; call that key `image`")
        return {key: [self._photo(name) for name in names[key]] for key in keys or ["image"]}

    def _photo(self, name: str) -> PhotoLabels:
        photo = PhotoLabels(name, self.path, subset=stated_subset(self.data))
        if upload := _UPLOAD.fullmatch(name):
            photo.name, photo.other_names, photo.uploaded = upload[1], (name,), True
        return photo


def _read_tasks(source: Source) -> list[_Task]:
    """Read an export, or the files of a target storage, each of which holds one annotation."""
    tasks: list[_Task] = []
    stored: dict[str, _Task] = {}
    for path in _task_files(source):
        document = read_json(path, source.encoding)
        for number, record in enumerate(document if isinstance(document, list) else [document], 1):
            match record:
                case {"data": _}:
                    given = record.get("annotations") or record.get("completions") or []
                    task = _Task(path, record.get("id", number), record["data"], [])
                    tasks.append(task)
                case {"task": {"data": data} as inner, "result": _}:
                    given, task = [record], _Task(path, inner.get("id", number), data, [])
                    task = stored.setdefault(repr((inner.get("id"), data)), task)
                case _:
                    raise OrdinalRCNNError(
                        f"{path}: task {number} has no `data`. Export the project as JSON; "
                        "JSON-MIN and COCO lose the link between a box and its grade."
                    )
            with task.parsing():
                task.annotations += [
                    one for one in given if not (one.get("was_cancelled") or one.get("skipped"))
                ]
    return [*tasks, *stored.values()]


def _task_files(source: Source) -> list[Path]:
    """A target storage names each file for its annotation's id, with or without `.json`."""
    folder = source.annotations
    names = [one.name for one in list_folder(folder) if not one.skipped] if folder.is_dir() else []
    if not any(Path(name).name.isdecimal() for name in names):
        return label_files(source, ".json")
    return [folder / name for name in names if re.search(r"(^|/)\d+$|\.json$", name)]


def _priority(annotation: Record) -> tuple[bool, str, int]:
    time, id_ = annotation.get("updated_at") or annotation.get("created_at"), annotation.get("id")
    return bool(annotation.get("ground_truth")), str(time or ""), int(id_ or 0)


def _url_in(item: Any) -> Any:
    """Return an item of a task's data or, of one such as `{"url": ...}`, its only photo."""
    if not isinstance(item, dict):
        return item
    urls = [url for url in item.values() if isinstance(url, str) and is_photo(Path(_path_in(url)))]
    return urls[0] if len(urls) == 1 else None


def _path_in(url: str) -> str:
    """Return the photo's path in a URL of local files, an upload, the web or a bucket."""
    if "/data/local-files/?d=" in url:
        return unquote(url.partition("?d=")[2])
    if "?fileuri=" in url:  # a bucket's photo, served through Label Studio
        url = urlsafe_b64decode(parse_qs(urlsplit(url).query)["fileuri"][0] + "==").decode()
    if url.startswith(("http://", "https://", "/data/")):
        return unquote(urlsplit(url).path)
    _, scheme, key = url.partition("://")  # a bucket's keys are not percent-encoded
    return f"/{key}" if scheme else url


def _is_region(result: Record) -> bool:
    return not _GEOMETRY_KEYS.isdisjoint(result["value"].keys())


def _image_tag(result: Record) -> str:
    """Return the name of the <Image> in the labelling interface that a result belongs to."""
    return str(result.get("to_name", ""))


def _data_key(tag: str, keys: list[str]) -> str | None:
    """Return the key of the data that an <Image> shows. An export does not say, so names decide."""
    if tag in keys:
        return tag
    if len(keys) == 1:
        return keys[0]
    stem = _WORDS_FOR_PHOTO.sub("", column_key(tag))
    alike = [key for key in keys if _WORDS_FOR_PHOTO.sub("", column_key(key)) == stem]
    return alike[0] if len(alike) == 1 else None


def _annotated_photos(
    task: _Task, image_tags: set[str], labels: Labels
) -> Iterator[tuple[PhotoLabels, list[Record]]]:
    """Yield a task's photos with their results, and count those that were not annotated."""
    photos = task.photos()
    keys = {tag: _data_key(tag, list(photos)) for tag in image_tags}
    if len(image_tags) <= 1 and "image" in photos and not any(keys.values()):
        keys = dict.fromkeys(image_tags or [""], "image")
    results, has_task_answer = _results_by_photo(task, photos, keys)
    for key, listed in photos.items():
        for index, photo in enumerate(listed):
            if not task.annotations:
                reason = "they were skipped or not annotated"
            elif len(photos) > 1 and key not in keys.values():
                reason = f"nothing in the export was marked on a task's {key!r}"
            elif has_task_answer and not results[key, index]:
                reason = "their task has one answer for all its photos"
            else:
                if len(task.annotations) > 1:
                    several = "Photos with several annotations, of which one was taken"
                    labels.notes.add(several, photo.name)
                if has_task_answer:
                    labels.notes.add("Answers left out, as they are for a whole task", photo.name)
                yield photo, results[key, index]
                continue
            labels.notes.add(f"Photos left out because {reason}", photo.name)


def _results_by_photo(
    task: _Task, photos: dict[str, list[PhotoLabels]], keys: dict[str, str | None]
) -> tuple[dict[tuple[str, Any], list[Record]], bool]:
    """Return the results by data key and list index, and whether one is for the whole task."""
    results: dict[tuple[str, Any], list[Record]] = defaultdict(list)
    has_task_answer = False
    for result in task.results():
        key, index = keys[_image_tag(result)], result.get("item_index")
        if key and index is None and (number := _repeat_number(task, key, result, keys)):
            index = int(number)
            result = result | {"from_name": re.sub(rf"[_-]?{number}$", "", result["from_name"])}
        if key and len(photos[key]) == 1:
            results[key, 0].append(result)
        elif key and index in range(len(photos[key])):
            results[key, index].append(result)
        elif not _is_region(result):
            has_task_answer = True
        elif key:
            raise ValueError(f"a region's item_index is {index!r}, among {len(photos[key])} photos")
        else:
            raise OrdinalRCNNError(
                f"{task.path}: task {task.id} has a region on {result.get('to_name')!r}, which "
                f"could be any of the photos {first_few(list(photos))}. In the export, give each "
                "key of `data` the name of the <Image> that shows it."
            )
    return results, has_task_answer


def _repeat_number(task: _Task, key: str, result: Record, image_tags: Container[str]) -> str:
    """Return the place in a list of photos that a <Repeater> put after the names of its tags."""
    items, match = task.data[key], re.fullmatch(r"(.*?)(\d+)", _image_tag(result))
    if not (match and isinstance(items, list)):
        return ""
    # A <Repeater> counts from 0, but names that were typed by hand may count from 1.
    return match[2] if f"{match[1]}0" in image_tags or isinstance(items[0], dict) else ""


def _add_shapes(
    photo: PhotoLabels, results: list[Record], source: Source, folder: PhotoFolder, labels: Labels
) -> None:
    by_id = defaultdict(list)
    for number, result in enumerate(results):
        by_id[result.get("id") or number].append(result)
    if any(map(_is_region, results)):
        photo.size = _photo_size(photo, results, folder)
        photo.normalized = photo.size is None
    size = photo.size or (1, 1)
    photo_answers: Record = {}
    boxless = []
    for parts in by_id.values():
        drawn, answers = next(filter(_is_region, parts), None), _answers(parts)
        if drawn is None:
            photo_answers |= answers
        elif outline := outline_of(drawn, size):
            for name in _class_names(parts, answers, source):
                photo.shapes.append(Shape(name, outline[0], answers, segmentation=outline[1]))
        else:
            boxless.append(drawn)
    for result in boxless:
        labels.skip(photo, str(result.get("type")), keypoints_of(result["value"], size))
    if photo_answers:
        photo.shapes.append(Shape(None, None, photo_answers))


def _photo_size(photo: PhotoLabels, results: list[Record], folder: PhotoFolder) -> Size | None:
    """Imported regions may lack the photo's size, or give 1 by 1 if it had not yet loaded."""
    for result in results:
        size = geometry.size_of(result.get("original_width"), result.get("original_height"))
        if size and size != (1, 1):
            return size
    try:
        file = folder.find_file(photo)
        return photo_size(file) if file else None
    except OrdinalRCNNError:  # it is reported when the labels are joined to their photos
        return None


def _class_names(parts: list[Record], answers: Record, source: Source) -> Sequence[str | None]:
    """Return a region's labels. A control such as <RectangleLabels> beats a plain <Labels>."""
    grade_control = fold(source.grade_from.attribute or "")
    controls = [
        (result["type"] == "labels", result["from_name"])
        for result in parts
        if result["type"].endswith("labels") and fold(result["from_name"]) != grade_control
    ]
    if not controls:
        return [None]
    _, control = min(controls)
    return [str(name) for name in answers.get(control) or [""]]


def _answers(results: list[Record]) -> Record:
    """Return the answer of each control by its name. Of a taxonomy's paths, only the leaves."""
    answers = {}
    for result in results:
        kind = "text" if result["type"] == "textarea" else result["type"]
        if (answer := result["value"].get(kind)) is not None:
            answer = [path[-1] for path in answer] if kind == "taxonomy" else answer
            answers[result["from_name"]] = answer
    return answers
