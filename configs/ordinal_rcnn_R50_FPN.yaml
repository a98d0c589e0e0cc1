# Detectron2's standard Faster R-CNN R50-FPN with a grade branch, for a GPU. It starts from that
# model's COCO weights; any checkpoint of the same network can take their place.
_BASE_: Base-Ordinal-RCNN.yaml
MODEL:
  WEIGHTS: detectron2://COCO-Detection/faster_rcnn_R_50_FPN_3x/137849458/model_final_280758.pkl
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 1000
  ROI_HEADS:
    IN_FEATURES: [p2, p3, p4, p5]
INPUT:
  MIN_SIZE_TRAIN: (640, 672, 704, 736, 768, 800)
  MAX_SIZE_TRAIN: 1333
  WINDOW:
    SIZE: -1  # only with tiles
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.01
  MAX_EPOCHS: 24.0
