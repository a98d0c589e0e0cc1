"""Ordinal methods, one in each file. Importing a method registers it."""

from . import clm, coral, corn, emd, ord2seq, ornn, regression, softmax, sord  # noqa: F401
from .base import OrdinalMethod
from .registry import METHODS, build_ordinal_method, find_method, register_ordinal_method

__all__ = [
    "METHODS",
    "OrdinalMethod",
    "build_ordinal_method",
    "find_method",
    "register_ordinal_method",
]
