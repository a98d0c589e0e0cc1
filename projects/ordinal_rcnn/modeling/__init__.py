"""The network. Importing this package adds its modules to Detectron2's registries."""

from . import backbone, flat, proposals, roi_heads, vit  # noqa: F401
