# Runs in seconds and downloads nothing. It tests the plumbing and learns next to nothing.
_BASE_: ordinal_rcnn_R18_cpu.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 0
  TIMM:
    NAME: test_resnet.r160_in1k
    PRETRAINED: False
  FPN:
    OUT_CHANNELS: 16
  ROI_HEADS:
    JITTERED_BOXES: 2
  ROI_BOX_HEAD:
    IOU_TARGETS: True
    FC_DIM: 32
  ORDINAL_HEAD:
    FC_DIM: 32
INPUT:
  LIGHT_JITTER: 0.25
  MIN_SIZE_TEST: 96
SOLVER:
  IMS_PER_BATCH: 2
  MAX_ITER: 10
  CHECKPOINT_PERIOD: 5
  AMP:
    ENABLED: False
TEST:
  EVAL_PERIOD: 0
  DETECTIONS_PER_IMAGE: 20
