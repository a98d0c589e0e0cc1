from .labels import Labels, Shape  # noqa: F401  # MOVED
from .labels import PhotoLabels as LabelledPhoto  # noqa: F401  # MOVED
