# The CPU recipe with timm's ResNet-50. A step costs about three times as much.
_BASE_: ordinal_rcnn_R18_cpu_v1.yaml
MODEL:
  TIMM:
    NAME: resnet50.a1_in1k
