# Detectron2 and PyTorch for NVIDIA GPUs: `make env ENV_FILE=environment-gpu.yml`, on a machine
# with the driver installed. This list is untested; docs/training.md says what has been run.
name: ordinal_rcnn
channels: [conda-forge, nodefaults]
dependencies:
  - python 3.12.*
  - detectron2 0.6.* cuda*
  - pytorch 2.10.* cuda*  # ONNX export needs this release's TorchScript exporter
  - torchvision * cuda*
  - pycocotools>=2.0.11
  - setuptools<82  # the TensorBoard viewer imports pkg_resources
  - pip
