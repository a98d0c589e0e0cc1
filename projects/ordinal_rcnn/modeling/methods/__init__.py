"""Ordinal methods, one in each file."""

from . import corn, softmax  # noqa: F401  (importing a method registers it)
from .base import METHODS, OrdinalMethod, build_ordinal_method, register_ordinal_method

__all__ = ["METHODS", "OrdinalMethod", "build_ordinal_method", "register_ordinal_method"]
