"""Photos with graded synthetic dirt, for trying the pipeline without any labelled data."""

from .dataset import GRADES, synthesize
from .marks import CLASSES

__all__ = ["CLASSES", "GRADES", "synthesize"]
