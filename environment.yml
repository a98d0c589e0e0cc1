# Detectron2 and PyTorch for a machine with no GPU. `make env` installs this list in .venv and
# then the project with pip; `conda env create -f environment.yml` reads it too.
name: ordinal_rcnn
channels: [conda-forge, nodefaults]
dependencies:
  - python 3.12.*
  - detectron2 0.6.* cpu*
  - pytorch 2.10.* cpu_mkl*  # ONNX export needs this release's TorchScript exporter
  - torchvision * cpu*
  - pycocotools>=2.0.11
  - setuptools<82  # the TensorBoard viewer imports pkg_resources
  - pip
