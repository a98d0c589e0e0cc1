# The small, fast model that `distill` trains: the heads of the recipe for vehicles on a MobileNetV3.
_BASE_: ordinal_rcnn_vehicles.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_map_backbone
    FREEZE_AT: 3
  TIMM:
    NAME: mobilenetv3_large_100.ra_in1k
    WEIGHTS: ""
    COARSE_BLOCKS: 1  # of 4
  VIT:
    BLOCKS: []
    NECK_DIM: 0
    DROPOUT: 0.0
  TEACHER:
    KEEP: 0.8
    UNLABELLED: 4.0
    MAP_WEIGHT: 4.0
  RPN:
    PRE_NMS_TOPK_TEST: 50
    POST_NMS_TOPK_TEST: 24
INPUT:
  VIEWS: 0
  MAP_CROP: 1.0
  LIGHT_JITTER: 0.15
  WINDOW:
    SIZE: 224
    SCALE: (0.85, 1.2)
SOLVER:
  BASE_LR: 0.002
  BACKBONE_MULTIPLIER: 0.5
  MAX_EPOCHS: 60.0
  MAX_MEGAPIXELS: 2850.0
  AMP:
    ENABLED: False  # on a CPU, depthwise layers learn more slowly in bf16
