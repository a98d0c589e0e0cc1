"""The CPU recipe with the options that docs/results.md measures. results.mk repeats them."""

CONFIG_FILE = "ordinal_rcnn_R18_cpu"
OVERRIDES = [
    *("MODEL.ROI_HEADS.JITTERED_BOXES", 2),
    *("MODEL.ROI_BOX_HEAD.IOU_TARGETS", True),
    *("INPUT.LIGHT_JITTER", 0.25),
]
