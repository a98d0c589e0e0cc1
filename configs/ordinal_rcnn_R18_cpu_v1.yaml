# The CPU recipe as first released. On the palms, its three more parts gain nothing beyond the noise.
_BASE_: ordinal_rcnn_R18_cpu.yaml
MODEL:
  ROI_HEADS:
    JITTERED_BOXES: 2
  ROI_BOX_HEAD:
    IOU_TARGETS: True
INPUT:
  LIGHT_JITTER: 0.25
