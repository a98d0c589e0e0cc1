# The CPU recipe with timm's ResNet-50. An iteration costs about three times as much.
_BASE_: ordinal_rcnn_R18_cpu.yaml
MODEL:
  TIMM:
    NAME: resnet50.a1_in1k
  ROI_HEADS:
    JITTERED_BOXES: 2
  ROI_BOX_HEAD:
    IOU_TARGETS: True
INPUT:
  LIGHT_JITTER: 0.25
