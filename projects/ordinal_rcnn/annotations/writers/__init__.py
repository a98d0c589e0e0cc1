"""Writing a split as COCO, and predictions as pre-annotations for CVAT and Label Studio."""
