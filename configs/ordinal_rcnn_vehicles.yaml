# The recipe for vehicles: small heads on a frozen DINOv2, whose features are computed once.
_BASE_: ordinal_rcnn_R18_cpu.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_vit_backbone
    FREEZE_AT: 11  # the embeddings and all 10 blocks that are used
  TIMM:
    NAME: vit_base_patch14_dinov2.lvd142m
    WEIGHTS: hf-hub:facebook/dinov2-base
  VIT:
    BLOCKS: [6, 10]
    NECK_DIM: 128
    DROPOUT: 0.3
  GRADE_MAP:
    ENABLED: True
  PHOTO_HEAD:
    TOP_SHARE: 0.04
    BOX_SHARE: 0.1  # above 0, so that stray boxes on a clean photo get low scores
  FPN:
    NORM: GN
  RPN:
    PRE_NMS_TOPK_TRAIN: 50
    POST_NMS_TOPK_TRAIN: 32
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 24
    JITTERED_BOXES: 2
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 5
    IOU_TARGETS: True
  ORDINAL_HEAD:
    METHOD: ornn
    POOLER_RESOLUTION: 4
    FC_DIM: 128
INPUT:
  VIEWS: -1
  VIEW_KINDS: [far, cast, crop]
  MAP_CROP: 0.7
  LIGHT_JITTER: 0.25
SOLVER:
  BASE_LR: 0.001
  BACKBONE_MULTIPLIER: 0.02  # for blocks that are not frozen
  MAX_EPOCHS: 20.0
  MAX_MEGAPIXELS: 1800.0
