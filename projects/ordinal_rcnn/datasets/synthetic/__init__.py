"""Photos with graded synthetic dirt, for trying the pipeline without any labelled data."""

from .marks import CLASSES
from .synthesis import GRADES, synthesize

__all__ = ["CLASSES", "GRADES", "synthesize"]
