# The CPU recipe on a frozen, self-supervised ViT-S/14.
_BASE_: ordinal_rcnn_R18_cpu.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_vit_backbone
    FREEZE_AT: 13  # the embeddings and all 12 blocks
  TIMM:
    NAME: vit_small_patch14_dinov2.lvd142m
    WEIGHTS: hf-hub:facebook/dinov2-small
  ROI_HEADS:
    JITTERED_BOXES: 2
  ROI_BOX_HEAD:
    IOU_TARGETS: True
INPUT:
  LIGHT_JITTER: 0.25
