from ..coco_writer import coco_document  # noqa: F401  # MOVED
