# -1, [] and null mark values that are derived from the training data (training/recipe.py).
VERSION: 2
SEED: 0
OUTPUT_DIR: "output/{dataset}"
MODEL:
  META_ARCHITECTURE: OrdinalRCNN
  DEVICE: auto
  MASK_ON: null
  ANCHOR_GENERATOR:
    SIZES: []
  RPN:
    IN_FEATURES: []
  ROI_HEADS:
    NAME: OrdinalROIHeads
    IN_FEATURES: []
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
  ROI_MASK_HEAD:
    NAME: OptionalMaskHead
INPUT:
  MIN_SIZE_TRAIN: []
  MAX_SIZE_TRAIN: -1
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: False  # clean photos teach the background
SOLVER:
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: -1
  WARMUP_ITERS: -1
  CHECKPOINT_PERIOD: -1
  AMP:
    ENABLED: True
TEST:
  EVAL_PERIOD: -1
