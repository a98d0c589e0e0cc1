"""The network. Importing this package adds its modules to Detectron2's registries."""

from . import backbone, flat, mask_head, meta_arch, proposals, roi_heads, simple_pyramid  # noqa: F401
