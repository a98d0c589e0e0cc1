"""A split as COCO with grades, which the COCO reader reads back unchanged."""

from typing import Any

from ...core.records import Split

FORMAT_VERSION = 1
SIGNATURE = r'\A\{"format_version": \d+, "info": \{"description": '
"""How such a file starts."""


def coco_document(split: Split) -> dict[str, Any]:
    """Return a split as COCO. Each `grade` indexes the top-level `grades`; -1 is ungraded.

    All ids start at 1, because pycocotools never credits a match to the annotation 0.
    """
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, sample in enumerate(split.samples, 1):
        image: dict[str, Any] = {"id": image_id, "file_name": sample.file_name}
        image |= {"width": sample.width, "height": sample.height}
        if sample.group != sample.file_name:
            image["vehicle"] = sample.group
        if sample.columns:
            image["columns"] = dict(sample.columns)
        images.append(image)
        for region in sample.regions:
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": region.class_id + 1,
                "bbox": list(region.bbox),
                "area": region.bbox[2] * region.bbox[3],
                "iscrowd": int(region.crowd),
                "grade": region.grade,
            }
            if region.segmentation:
                annotation["segmentation"] = region.segmentation
            annotations.append(annotation)
    return {
        "format_version": FORMAT_VERSION,
        "info": {"description": split.name},
        "grades": list(split.grades),
        "whole_photo": split.whole_photo,
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(split.classes, 1)],
        "images": images,
        "annotations": annotations,
    }
