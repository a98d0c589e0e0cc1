"""Predictions as pre-annotations, for people to correct."""

import json
import os
import shlex
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ...structures.errors import OrdinalRCNNError
from ...structures.grades import CLEAN_NAME, level_names
from ...structures.masks import one_polygon
from ...structures.names import is_outside, photo_name
from ...structures.photo_prediction import Detection
from ...structures.predictions import Predictions
from ...structures.storage import is_remote
from ..interpret import PHOTO_GRADE

DEFAULT_SCORE_THRESHOLD = 0.3
LOCAL_FILES_URL = "/data/local-files/?d="
GRADE = "grade"
CONFIRMED = "confirmed"
"""A checkbox of CVAT's tag. CVAT exports every frame, whether or not anybody looked at it."""

_CVAT_BLANK = "__undefined__"
_CVAT_TAG = "whole photo"
# Where a name matches no frame, CVAT takes the id as a frame number. No task has these frames.
_NO_FRAME = 10**9


@dataclass(frozen=True)
class Task:
    """One photo to review, with the detections to draw on it."""

    file_name: str
    width: int
    height: int
    detections: list[Detection]
    certainty: float
    level: str | None = None
    """The grade to confirm for the whole photo, where the predictions state one."""


class File(NamedTuple):
    """A file to write."""

    path: Path
    text: str
    purpose: str
    signature: str = ""
    """What marks a file of this kind, but not the tool's export of the corrections."""


def review_queue(predictions: Predictions, score_threshold: float | None = None) -> list[Task]:
    """Return a task for each photo that was read, least certain first.

    A drawn detection is right with its score times its grade's probability, and one too weak to
    draw is rightly absent with one minus its score. A photo is as certain as the least of these
    and of its own grade. Without `score_threshold`, a calibrated model's class thresholds apply,
    and a photo's most doubtful detection is drawn however weak it is.
    """
    by_class = (score_threshold is None and predictions.class_thresholds) or {}
    threshold = DEFAULT_SCORE_THRESHOLD if score_threshold is None else score_threshold
    tasks = []
    for photo in predictions.images:
        if photo.error is not None:
            continue
        if not (photo.width and photo.height):
            raise OrdinalRCNNError(
                f"The predictions give no width and height for {photo.file_name}, which "
                "pre-annotations need. Add them, or run `predict` again."
            )
        drawn, doubts = [], []
        for found in photo.detections:
            if found.score >= by_class.get(found.class_name, threshold):
                drawn.append(found)
                probs, grade = found.grade_probs, found.grade
                doubts.append(found.score * (probs[grade] if probs and grade is not None else 1))
            else:
                doubts.append(1 - found.score)
        if doubts and score_threshold is None:
            doubtful = photo.detections[doubts.index(min(doubts))]
            drawn += [] if doubtful in drawn else [doubtful]
        level = None
        if photo.overall and (overall := predictions.overall_of(photo)):
            level = overall.grade_name
            doubts.append(overall.probs[overall.level or 0])
        certainty = min(doubts, default=1.0)
        tasks.append(Task(photo.file_name, photo.width, photo.height, drawn, certainty, level))
    return sorted(tasks, key=lambda task: (task.certainty, task.file_name))


def cvat_files(path: Path, tasks: list[Task], predictions: Predictions) -> list[File]:
    """Return "CVAT for images 1.1" and its side files."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    for rank, task in enumerate(tasks):
        size = {"width": str(task.width), "height": str(task.height)}
        image = SubElement(
            root, "image", {"id": str(_NO_FRAME + rank), "name": task.file_name, **size}
        )
        for found in task.detections:
            grade = _CVAT_BLANK if found.grade is None else predictions.grades[found.grade]
            SubElement(_cvat_shape(image, found), "attribute", name=GRADE).text = grade
        if task.level:
            # Clean is never filled in, so that only a person can call a photo so.
            tag = SubElement(image, "tag", label=_CVAT_TAG, source="auto")
            level = _CVAT_BLANK if task.level == CLEAN_NAME else task.level
            SubElement(tag, "attribute", name=PHOTO_GRADE).text = level
            SubElement(tag, "attribute", name=CONFIRMED).text = "false"
    # The default is blank, so that a box which nobody grades comes back ungraded.
    on_box = [_attribute(GRADE, "select", [_CVAT_BLANK, *predictions.grades])]
    labels = [{"name": name, "type": "any", "attributes": on_box} for name in predictions.classes]
    if any(task.level for task in tasks):
        level_list = _attribute(PHOTO_GRADE, "select", [_CVAT_BLANK, *_levels(predictions)])
        on_photo = [level_list, _attribute(CONFIRMED, "checkbox", ["false"])]
        labels.append({"name": _CVAT_TAG, "type": "tag", "attributes": on_photo})
    return [
        File(
            path,
            '<?xml version="1.0" encoding="utf-8"?>\n' + _as_text(root),
            'upload it to the task as "CVAT 1.1"',
            r"</version>\s*(<image |</annotations>)",
        ),
        File(
            path.with_suffix(".labels.json"),
            json.dumps(labels, ensure_ascii=False, indent=2) + "\n",
            "paste it into the Raw tab of the task's labels",
            f'"default_value": "{_CVAT_BLANK}"',
        ),
        File(
            path.with_suffix(".order.txt"),
            "".join(f"{task.file_name}\n" for task in tasks),
            'the photos in order, for a task with the sorting method "predefined"',
        ),
    ]


def _cvat_shape(image: Element, found: Detection) -> Element:
    common = {"label": found.class_name, "source": "auto", "occluded": "0"}
    if corners := _outline(found):
        points = ";".join(f"{x:g},{y:g}" for x, y in corners)
        return SubElement(image, "polygon", common, points=points)
    x, y, width, height = found.bbox
    edges = {"xtl": x, "ytl": y, "xbr": x + width, "ybr": y + height}
    return SubElement(image, "box", common | {k: str(round(v, 4)) for k, v in edges.items()})


def _outline(found: Detection) -> list[list[float]]:
    """Return the corners of a detection's mask: one shape, so that it has one grade to correct."""
    return one_polygon(found.segmentation).tolist() if found.segmentation else []


def _attribute(name: str, kind: str, values: list[str]) -> dict[str, Any]:
    return {
        "name": name,
        "input_type": kind,
        "mutable": False,
        "values": values,
        "default_value": values[0],
    }


def _levels(predictions: Predictions) -> list[str]:
    return list(dict.fromkeys(level_names(predictions.grades)))


def label_studio_files(
    path: Path, tasks: list[Task], predictions: Predictions, url_prefix: str | None = None
) -> list[File]:
    """Return Label Studio tasks and their labelling config."""
    names, purpose = [task.file_name for task in tasks], "import it into the project"
    if url_prefix is None and is_remote(predictions.root or ""):
        url_prefix = f"{str(predictions.root).rstrip('/')}/"
    if url_prefix is None:
        url_prefix, (names, folder) = LOCAL_FILES_URL, _local_names(names, predictions.root)
        purpose += _serving(folder)
    version = (predictions.model and (predictions.model.sha256 or "")[:12]) or "ordinal-rcnn"
    is_bucket = "://" in url_prefix and not url_prefix.startswith("http")
    records = [
        {
            "data": {"image": url_prefix + (name if is_bucket else quote(name))},
            "predictions": [
                {
                    "model_version": version,
                    "score": task.certainty,
                    "result": _results(task, predictions.grades),
                }
            ],
        }
        for task, name in zip(tasks, names, strict=True)
    ]
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    tools = [SubElement(view, "RectangleLabels", name="label", toName="image")]
    if any(found.segmentation for task in tasks for found in task.detections):
        tools.append(SubElement(view, "PolygonLabels", name="outline", toName="image"))
    choices = SubElement(view, "Choices", name=GRADE, toName="image", perRegion="true")
    for tool, name in product(tools, predictions.classes):
        SubElement(tool, "Label", value=name)
    for name in predictions.grades:
        SubElement(choices, "Choice", value=name)
    if any(task.level for task in tasks):
        SubElement(view, "Header", value="The whole photo")
        choices = SubElement(view, "Choices", name=PHOTO_GRADE, toName="image", showInline="true")
        for name in _levels(predictions):
            SubElement(choices, "Choice", value=name)
    return [
        File(
            path,
            json.dumps(records, ensure_ascii=False) + "\n",
            purpose,
            r'\A\[(\]|\{"data": \{"image": "[^"]*"\}, "predictions": )',
        ),
        File(
            path.with_suffix(".config.xml"),
            _as_text(view),
            "the project's labelling config",
            r'\A<View>\s*<Image name="image" value="\$image" />',
        ),
    ]


def _local_names(names: list[str], root: Path | None) -> tuple[list[str], Path | None]:
    """Return the photos' paths from above their folder, and that folder.

    Label Studio serves only the files of a storage, which must lie below its document root.
    """
    if root is None:
        return names, None
    paths = [os.path.normpath(root / name) for name in names]
    outside = (
        Path(path).parent for path, name in zip(paths, names, strict=True) if is_outside(name)
    )
    folder = Path(os.path.commonpath([root, *outside]))
    return [photo_name(os.path.relpath(path, folder.parent)) for path in paths], folder


def _serving(folder: Path | None) -> str:
    if folder is None:
        return f". The photos' folder is not known; give --url-prefix '{LOCAL_FILES_URL}FOLDER/'"
    return (
        f", after adding {folder} as its local source storage (do not sync it). Start the tool with"
        "\n    LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
        f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={shlex.quote(str(folder.parent))} label-studio"
    )


def _results(task: Task, grades: list[str]) -> list[dict[str, Any]]:
    results = []
    for number, found in enumerate(task.detections):
        shape: dict[str, Any]
        if corners := _outline(found):
            points = [[_percent(x, task.width), _percent(y, task.height)] for x, y in corners]
            shape = {"points": points, "closed": True}
            answers = [("outline", "polygonlabels", found.class_name)]
        else:
            left, top, width, height = found.bbox
            x, y = _percent(left, task.width), _percent(top, task.height)
            right, bottom = _percent(left + width, task.width), _percent(top + height, task.height)
            shape = {"x": x, "y": y, "width": right - x, "height": bottom - y, "rotation": 0}
            answers = [("label", "rectanglelabels", found.class_name)]
        answers += [] if found.grade is None else [(GRADE, "choices", grades[found.grade])]
        results += [
            {
                "id": f"region{number}",
                "from_name": control,
                "to_name": "image",
                "type": kind,
                "original_width": task.width,
                "original_height": task.height,
                "image_rotation": 0,
                "score": found.score,
                "value": {**shape, kind: [answer]},
            }
            for control, kind, answer in answers
        ]
    if task.level:
        choice = {"type": "choices", "value": {"choices": [task.level]}}
        results.append({"id": "photo", "from_name": PHOTO_GRADE, "to_name": "image", **choice})
    return results


def _percent(edge: float, side: int) -> float:
    """Return a place within the photo. Label Studio refuses a box that ends a hair past 100."""
    # Multiples of a power of two add up exactly.
    return round(min(max(100 * edge / side, 0.0), 100.0) * 2**24) / 2**24


def _as_text(root: Element) -> str:
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
