# The CPU recipe, cut short for `make demo`.
_BASE_: ordinal_rcnn_R18_cpu_v1.yaml
INPUT:
  WINDOW:
    SIZE: 128
SOLVER:
  MAX_ITER: 200
TEST:
  EVAL_PERIOD: 0
