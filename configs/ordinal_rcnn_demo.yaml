# The CPU recipe, cut short for `make demo`.
_BASE_: ordinal_rcnn_R18_cpu.yaml
MODEL:
  ROI_HEADS:
    JITTERED_BOXES: 2
  ROI_BOX_HEAD:
    IOU_TARGETS: True
INPUT:
  LIGHT_JITTER: 0.25
  WINDOW:
    SIZE: 128
SOLVER:
  MAX_ITER: 200
TEST:
  EVAL_PERIOD: 0
