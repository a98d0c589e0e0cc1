"""A split as COCO with grades, which the COCO reader reads back unchanged."""

from collections.abc import Sequence
from typing import Any

from ...structures.grades import CLEAN, CLEAN_NAME, UNGRADED
from ...structures.records import Region, Sample, Split

FORMAT_VERSION = 1
SIGNATURE = r'\A\{"format_version": \d+, "info": \{"description": '
"""How such a file starts."""


def coco_document(split: Split) -> dict[str, Any]:
    """Return a split's boxes as COCO or, if its dataset has none, its labels on whole photos.

    Each `grade` indexes the top-level `grades`; -1 is ungraded. All ids start at 1, because
    pycocotools never credits a match to the annotation 0.
    """
    is_boxless = any(sample.class_grades for sample in split.samples)
    return photo_document(split) if is_boxless else box_document(split)


def box_document(split: Split) -> dict[str, Any]:
    """Return the boxes and the clean photos.

    A dirty photo with no box is not listed, as any program would take it for background.
    """
    samples = [sample for sample in split.samples if sample.boxed or sample.regions]
    document = _document(split, samples, whole_photo=False)
    for image, sample in zip(document["images"], samples, strict=True):
        image |= {"ignored": list(map(list, sample.ignored))} if sample.ignored else {}
        image |= {} if sample.boxed else {"incomplete": True}
        for region in sample.regions:
            _annotate(document, image["id"], region)
    return document


def photo_document(split: Split) -> dict[str, Any]:
    """Return the labels on whole photos, each with its photo's box. A clean one's grade is text."""
    samples = [one for one in split.samples if one.class_grades or one.stated_level != UNGRADED]
    document = _document(split, samples, whole_photo=True)
    for image_id, sample in enumerate(samples, 1):
        for class_id, grade in sample.class_grades or [(0, sample.stated_level - 1)]:
            _annotate(
                document, image_id, Region((0, 0, sample.width, sample.height), class_id, grade)
            )
        if sample.stated_level == CLEAN:
            document["annotations"][-1]["grade"] = CLEAN_NAME
    return document


def _document(split: Split, samples: Sequence[Sample], whole_photo: bool) -> dict[str, Any]:
    images = [
        {"id": id_, "file_name": sample.file_name, "width": sample.width, "height": sample.height}
        | ({"vehicle": sample.vehicle} if sample.vehicle else {})
        | ({"columns": dict(sample.columns)} if sample.columns else {})
        for id_, sample in enumerate(samples, 1)
    ]
    return {
        "format_version": FORMAT_VERSION,
        "info": {"description": split.name},
        "grades": list(split.grades),
        "whole_photo": whole_photo,
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(split.classes, 1)],
        "images": images,
        "annotations": [],
    }


def _annotate(document: dict[str, Any], image_id: int, region: Region) -> None:
    annotation = {
        "id": len(document["annotations"]) + 1,
        "image_id": image_id,
        "category_id": region.class_id + 1,
        "bbox": list(region.bbox),
        "area": region.bbox[2] * region.bbox[3],
        "iscrowd": int(region.crowd),
        "grade": region.grade,
    }
    outline = {"segmentation": region.segmentation} if region.segmentation else {}
    document["annotations"].append(annotation | outline)
