"""Label Studio's tasks: where they are stored, which annotation counts, and their photos."""

import re
from base64 import urlsafe_b64decode
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from ...structures.errors import OrdinalRCNNError
from ...structures.folders import list_folder
from ...structures.photos import is_photo
from ...structures.storage import read_json
from ...structures.tables import column_key
from ..raw import LabelledPhoto
from ..spec import Source
from .label_files import label_files, reading
from .label_studio_shapes import GEOMETRY_KEYS, Record
from .subsets import stated_subset

_UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)")
_WORDS_FOR_PHOTO = re.compile(r"image|img|photo|picture|url|path")


@dataclass
class Task:
    """One task, with every annotation of it that was not skipped."""

    path: Path
    id: object
    data: Record
    annotations: list[Record]

    def reading(self) -> Any:
        """Return a context that refuses this task by name, if it is malformed."""
        return reading(self.path, f"task {self.id}", "Label Studio JSON")

    def results(self) -> list[Record]:
        """Return those of the annotation marked as ground truth, or else of the latest."""
        chosen: Record = max(self.annotations, key=_standing, default={"result": []})
        return [result for result in chosen["result"] if result.get("type") != "relation"]

    def photos(self) -> dict[str, list[LabelledPhoto]]:
        """Return the photos under each key of the data: one, or a list's."""
        drawn_on = {r.get("to_name") for r in self.results() if GEOMETRY_KEYS & r["value"].keys()}
        names = {
            key: [_path_in(url) for url in urls]
            for key, value in self.data.items()
            if (urls := value if isinstance(value, list) else [value])
            and all(isinstance(url, str) and url for url in urls)
        }
        keys = [key for key in names if key in drawn_on or is_photo(Path(names[key][0]))]
        if not keys and "image" not in names:
            raise ValueError("its data names no photo; call that key `image`")
        return {key: [self._photo(name) for name in names[key]] for key in keys or ["image"]}

    def _photo(self, name: str) -> LabelledPhoto:
        photo = LabelledPhoto(name, self.path, subset=stated_subset(self.data))
        if upload := _UPLOAD.fullmatch(name):
            photo.name, photo.other_names, photo.uploaded = upload[1], (name,), True
        return photo


def read_tasks(source: Source) -> list[Task]:
    """Read an export, or the files of a target storage, each of which holds one annotation."""
    tasks: list[Task] = []
    stored: dict[str, Task] = {}
    for path in _files(source):
        document = read_json(path, source.encoding)
        for number, record in enumerate(document if isinstance(document, list) else [document], 1):
            match record:
                case {"data": _}:
                    given = record.get("annotations") or record.get("completions") or []
                    tasks.append(task := Task(path, record.get("id", number), record["data"], []))
                case {"task": {"data": data} as inner, "result": _}:
                    given, task = [record], Task(path, inner.get("id", number), data, [])
                    task = stored.setdefault(repr((inner.get("id"), data)), task)
                case _:
                    raise OrdinalRCNNError(
                        f"{path}: task {number} has no `data`. Export the project as JSON; "
                        "JSON-MIN and COCO lose the link between a box and its grade."
                    )
            with task.reading():
                task.annotations += [
                    one for one in given if not (one.get("was_cancelled") or one.get("skipped"))
                ]
    return [*tasks, *stored.values()]


def key_of(tag: str, keys: list[str]) -> str | None:
    """Return the key of the data that a tag shows. An export does not say, but names tell."""
    if len(keys) == 1 or tag in keys:
        return tag if tag in keys else keys[0]
    alike = [key for key in keys if _gist(key) == _gist(tag)]
    return alike[0] if len(alike) == 1 else None


def _gist(name: str) -> str:
    return _WORDS_FOR_PHOTO.sub("", column_key(name))


def _files(source: Source) -> list[Path]:
    """A target storage names each file for its annotation's id, with or without `.json`."""
    folder = source.annotations
    names = [one.name for one in list_folder(folder) if not one.skipped] if folder.is_dir() else []
    if not any(Path(name).name.isdecimal() for name in names):
        return label_files(source, ".json")
    return [folder / name for name in names if re.search(r"(^|/)\d+$|\.json$", name)]


def _standing(annotation: Record) -> tuple[bool, str, int]:
    time, id_ = annotation.get("updated_at") or annotation.get("created_at"), annotation.get("id")
    return bool(annotation.get("ground_truth")), str(time or ""), int(id_ or 0)


def _path_in(url: str) -> str:
    if "/data/local-files/?d=" in url:
        return unquote(url.partition("?d=")[2])
    if "?fileuri=" in url:  # a bucket's photo, served through Label Studio
        url = urlsafe_b64decode(parse_qs(urlsplit(url).query)["fileuri"][0] + "==").decode()
    if url.startswith(("http://", "https://", "/data/")):
        return unquote(urlsplit(url).path)
    _, scheme, key = url.partition("://")  # a bucket's keys are not percent-encoded
    return f"/{key}" if scheme else url
