"""Predictions as pre-annotations, for people to correct, least certain photo first."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ...core.errors import OrdinalRCNNError
from ...core.predictions import Detection, Predictions

DEFAULT_SCORE_THRESHOLD = 0.3
LOCAL_FILES_URL = "/data/local-files/?d="
_ATTRIBUTE = "grade"
_CVAT_BLANK = "__undefined__"


@dataclass(frozen=True)
class Task:
    """One photo to review, with the detections to draw on it."""

    file_name: str
    width: int
    height: int
    detections: list[Detection]
    certainty: float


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
    draw is rightly absent with one minus its score. A photo is as certain as the least of these.
    Without `score_threshold`, a calibrated model's class thresholds apply.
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
        drawn, certainty = [], 1.0
        for found in photo.detections:
            if found.score >= by_class.get(found.class_name, threshold):
                drawn.append(found)
                grade_probability = found.grade_probs[found.grade] if found.grade_probs else 1
                certainty = min(certainty, found.score * grade_probability)
            else:
                certainty = min(certainty, 1 - found.score)
        tasks.append(Task(photo.file_name, photo.width, photo.height, drawn, certainty))
    return sorted(tasks, key=lambda task: (task.certainty, task.file_name))


def cvat_files(path: Path, tasks: list[Task], predictions: Predictions) -> list[File]:
    """Return "CVAT for images 1.1" and its side files."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    for frame, task in enumerate(tasks):
        size = {"width": str(task.width), "height": str(task.height)}
        image = SubElement(root, "image", {"id": str(frame), "name": task.file_name, **size})
        for found in task.detections:
            x, y, width, height = found.bbox
            corners = {"xtl": x, "ytl": y, "xbr": x + width, "ybr": y + height}
            box = SubElement(image, "box", label=found.class_name, source="auto", occluded="0")
            box.attrib |= {name: str(round(value, 4)) for name, value in corners.items()}
            SubElement(box, "attribute", name=_ATTRIBUTE).text = predictions.grades[found.grade]
    # The default is blank, so that a box which nobody grades comes back ungraded.
    attribute = {
        "name": _ATTRIBUTE,
        "input_type": "select",
        "mutable": False,
        "values": [_CVAT_BLANK, *predictions.grades],
        "default_value": _CVAT_BLANK,
    }
    labels = [
        {"name": name, "type": "any", "attributes": [attribute]} for name in predictions.classes
    ]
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


def label_studio_files(
    path: Path, tasks: list[Task], predictions: Predictions, url_prefix: str | None = None
) -> list[File]:
    """Return Label Studio tasks and their labelling config."""
    url_prefix = LOCAL_FILES_URL if url_prefix is None else url_prefix
    version = (predictions.model and (predictions.model.sha256 or "")[:12]) or "ordinal-rcnn"
    is_bucket = "://" in url_prefix and not url_prefix.startswith("http")
    records = [
        {
            "data": {
                "image": url_prefix + (task.file_name if is_bucket else quote(task.file_name))
            },
            "predictions": [
                {
                    "model_version": version,
                    "score": task.certainty,
                    "result": _results(task, predictions.grades),
                }
            ],
        }
        for task in tasks
    ]
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    boxes = SubElement(view, "RectangleLabels", name="label", toName="image")
    choices = SubElement(view, "Choices", name=_ATTRIBUTE, toName="image", perRegion="true")
    for name in predictions.classes:
        SubElement(boxes, "Label", value=name)
    for name in predictions.grades:
        SubElement(choices, "Choice", value=name)
    return [
        File(
            path,
            json.dumps(records, ensure_ascii=False) + "\n",
            "import it into the project",
            r'\A\[(\]|\{"data": \{"image": "[^"]*"\}, "predictions": )',
        ),
        File(
            path.with_suffix(".config.xml"),
            _as_text(view),
            "the project's labelling config",
            r'\A<View>\s*<Image name="image" value="\$image" />',
        ),
    ]


def _results(task: Task, grades: list[str]) -> list[dict[str, Any]]:
    results = []
    for number, found in enumerate(task.detections):
        x, y, width, height = found.bbox
        across, down = 100 / task.width, 100 / task.height
        box = {"x": x * across, "y": y * down, "width": width * across, "height": height * down}
        for control, kind, answer in (
            ("label", "rectanglelabels", found.class_name),
            (_ATTRIBUTE, "choices", grades[found.grade]),
        ):
            results.append(
                {
                    "id": f"region{number}",
                    "from_name": control,
                    "to_name": "image",
                    "type": kind,
                    "original_width": task.width,
                    "original_height": task.height,
                    "image_rotation": 0,
                    "score": found.score,
                    "value": {**box, "rotation": 0, kind: [answer]},
                }
            )
    return results


def _as_text(root: Element) -> str:
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
