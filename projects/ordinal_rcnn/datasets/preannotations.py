"""Predictions as pre-annotations for CVAT and Label Studio, for people to correct."""

import json
import os
import shlex
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN_NAME, level_names
from ..structures.masks import one_polygon
from ..structures.names import is_outside, photo_name
from ..structures.photo_prediction import Detection, PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.storage import is_remote
from .interpret import PHOTO_GRADE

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
    """One photo to review.

    Attributes:
        detections: those to draw on it.
        certainty: the lowest probability among its detections and its own grade.
        level: the predicted grade of the whole photo, by name, if there is one.
    """

    file_name: str
    width: int
    height: int
    detections: list[Detection]
    certainty: float
    level: str | None = None


class OutputFile(NamedTuple):
    """A file to write, and what the user is to do with it."""

    path: Path
    text: str
    purpose: str
    kind: str | None = None
    """How `guard_outputs` recognises an earlier one. A plain list of names has no kind."""


def review_queue(predictions: Predictions, score_threshold: float | None = None) -> list[Task]:
    """Return a task for each photo that was read, least certain first.

    Args:
        score_threshold: detections below it are not drawn. By default a calibrated model's class
            thresholds apply, and each photo's least certain detection is drawn whatever its score.
    """
    photos = [photo for photo in predictions.images if photo.error is None]
    tasks = [_make_task(photo, predictions, score_threshold) for photo in photos]
    return sorted(tasks, key=lambda task: (task.certainty, task.file_name))


def _make_task(photo: PhotoPrediction, run: Predictions, score_threshold: float | None) -> Task:
    if not (photo.width and photo.height):
        raise OrdinalRCNNError(
            f"The predictions give no width and height for {photo.file_name}, which "
            "pre-annotations need. Add them, or run `predict` again."
        )
    drawn, certainties = [], []
    for detection in photo.detections:
        threshold = score_threshold
        if threshold is None:
            by_class = run.class_thresholds or {}
            threshold = by_class.get(detection.class_name, DEFAULT_SCORE_THRESHOLD)
        if detection.score >= threshold:
            drawn.append(detection)
            certainty = detection.score
            if detection.grade_probs and detection.grade is not None:
                certainty *= detection.grade_probs[detection.grade]
        else:
            certainty = 1 - detection.score  # that it is rightly left out
        certainties.append(certainty)
    if certainties and score_threshold is None:
        least_certain = photo.detections[certainties.index(min(certainties))]
        if least_certain not in drawn:
            drawn.append(least_certain)
    level = None
    if photo.overall and (overall := run.overall_of(photo)):
        level = overall.grade_name
        certainties.append(overall.probs[overall.level or 0])
    certainty = min(certainties, default=1.0)
    return Task(photo.file_name, photo.width, photo.height, drawn, certainty, level)


def cvat_files(path: Path, tasks: list[Task], predictions: Predictions) -> list[OutputFile]:
    """Return "CVAT for images 1.1" and the files that go with it."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    for rank, task in enumerate(tasks):
        size = {"width": str(task.width), "height": str(task.height)}
        image = SubElement(
            root, "image", {"id": str(_NO_FRAME + rank), "name": task.file_name, **size}
        )
        for detection in task.detections:
            grade = _CVAT_BLANK if detection.grade is None else predictions.grades[detection.grade]
            SubElement(_cvat_shape(image, detection), "attribute", name=GRADE).text = grade
        if task.level:
            # Clean is never filled in, so that only a person can call a photo so.
            tag = SubElement(image, "tag", label=_CVAT_TAG, source="auto")
            level = _CVAT_BLANK if task.level == CLEAN_NAME else task.level
            SubElement(tag, "attribute", name=PHOTO_GRADE).text = level
            SubElement(tag, "attribute", name=CONFIRMED).text = "false"
    # The default is blank, so that a box which nobody grades comes back ungraded.
    on_box = [_cvat_attribute(GRADE, "select", [_CVAT_BLANK, *predictions.grades])]
    labels = [{"name": name, "type": "any", "attributes": on_box} for name in predictions.classes]
    if any(task.level for task in tasks):
        level_list = _cvat_attribute(PHOTO_GRADE, "select", [_CVAT_BLANK, *_levels(predictions)])
        on_photo = [level_list, _cvat_attribute(CONFIRMED, "checkbox", ["false"])]
        labels.append({"name": _CVAT_TAG, "type": "tag", "attributes": on_photo})
    return [
        OutputFile(
            path,
            '<?xml version="1.0" encoding="utf-8"?>\n' + _xml_text(root),
            'upload it to the task as "CVAT 1.1"',
            "cvat",
        ),
        OutputFile(
            path.with_suffix(".labels.json"),
            json.dumps(labels, ensure_ascii=False, indent=2) + "\n",
            "paste it into the Raw tab of the task's labels",
            "cvat labels",
        ),
        OutputFile(
            path.with_suffix(".order.txt"),
            "".join(f"{task.file_name}\n" for task in tasks),
            'the photos in order, for a task with the sorting method "predefined"',
        ),
    ]


def _cvat_shape(image: Element, detection: Detection) -> Element:
    common = {"label": detection.class_name, "source": "auto", "occluded": "0"}
    if corners := _polygon(detection):
        points = ";".join(f"{x:g},{y:g}" for x, y in corners)
        return SubElement(image, "polygon", common, points=points)
    x, y, width, height = detection.bbox
    edges = {"xtl": x, "ytl": y, "xbr": x + width, "ybr": y + height}
    return SubElement(image, "box", common | {k: str(round(v, 4)) for k, v in edges.items()})


def _polygon(detection: Detection) -> list[list[float]]:
    """Return a detection's mask as a single polygon, so that it has one grade to correct."""
    return one_polygon(detection.segmentation).tolist() if detection.segmentation else []


def _cvat_attribute(name: str, kind: str, values: list[str]) -> dict[str, Any]:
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
) -> list[OutputFile]:
    """Return Label Studio tasks and their labelling config."""
    names, purpose = [task.file_name for task in tasks], "import it into the project"
    if url_prefix is None and is_remote(predictions.root or ""):
        url_prefix = f"{str(predictions.root).rstrip('/')}/"
    if url_prefix is None:
        url_prefix = LOCAL_FILES_URL
        names, folder = _local_names(names, predictions.root)
        purpose += _serving_instructions(folder)
    model = predictions.model
    version = model.sha256[:12] if model and model.sha256 else "ordinal-rcnn"
    is_bucket = "://" in url_prefix and not url_prefix.startswith("http")
    records = [
        {
            "data": {"image": url_prefix + (name if is_bucket else quote(name))},
            "predictions": [
                {
                    "model_version": version,
                    "score": task.certainty,
                    "result": _label_studio_results(task, predictions.grades),
                }
            ],
        }
        for task, name in zip(tasks, names, strict=True)
    ]
    return [
        OutputFile(path, json.dumps(records, ensure_ascii=False) + "\n", purpose, "label_studio"),
        OutputFile(
            path.with_suffix(".config.xml"),
            _label_studio_config(tasks, predictions),
            "the project's labelling config",
            "label_studio config",
        ),
    ]


def _label_studio_config(tasks: list[Task], predictions: Predictions) -> str:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    tools = [SubElement(view, "RectangleLabels", name="label", toName="image")]
    if any(detection.segmentation for task in tasks for detection in task.detections):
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
    return _xml_text(view)


def _local_names(names: list[str], root: Path | None) -> tuple[list[str], Path | None]:
    """Return the photos' paths relative to their folder's parent, and that folder.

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


def _serving_instructions(folder: Path | None) -> str:
    if folder is None:
        return f". The photos' folder is not known; give --url-prefix '{LOCAL_FILES_URL}FOLDER/'"
    return (
        f", after adding {folder} as its local source storage (do not sync it). Start the tool with"
        "\n    LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
        f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={shlex.quote(str(folder.parent))} label-studio"
    )


def _label_studio_results(task: Task, grades: list[str]) -> list[dict[str, Any]]:
    results = []
    for number, detection in enumerate(task.detections):
        shape: dict[str, Any]
        if corners := _polygon(detection):
            points = [[_percent(x, task.width), _percent(y, task.height)] for x, y in corners]
            shape = {"points": points, "closed": True}
            answers = [("outline", "polygonlabels", detection.class_name)]
        else:
            left, top, width, height = detection.bbox
            x, y = _percent(left, task.width), _percent(top, task.height)
            right, bottom = _percent(left + width, task.width), _percent(top + height, task.height)
            shape = {"x": x, "y": y, "width": right - x, "height": bottom - y, "rotation": 0}
            answers = [("label", "rectanglelabels", detection.class_name)]
        if detection.grade is not None:
            answers.append((GRADE, "choices", grades[detection.grade]))
        results += [
            {
                "id": f"region{number}",
                "from_name": control,
                "to_name": "image",
                "type": kind,
                "original_width": task.width,
                "original_height": task.height,
                "image_rotation": 0,
                "score": detection.score,
                "value": {**shape, kind: [answer]},
            }
            for control, kind, answer in answers
        ]
    if task.level:
        choice = {"type": "choices", "value": {"choices": [task.level]}}
        results.append({"id": "photo", "from_name": PHOTO_GRADE, "to_name": "image", **choice})
    return results


def _percent(edge: float, side: int) -> float:
    """Convert pixels to percent. Label Studio refuses a box whose x + width is just past 100."""
    # Multiples of 2**-24 add up without a rounding error.
    return round(min(max(100 * edge / side, 0.0), 100.0) * 2**24) / 2**24


def _xml_text(root: Element) -> str:
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
