# A value of -1 is derived from the training data.
VERSION: 2
SEED: 0
OUTPUT_DIR: "output/{dataset}"
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  DEVICE: auto
  ROI_HEADS:
    NAME: OrdinalROIHeads
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
  ROI_MASK_HEAD:
    FROM_LABELS: True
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
