"""Labels and predictions in other programs' formats."""

from .graded_coco import coco_document

__all__ = ["coco_document"]
