from .backbone_features import PhotoEncoder as BackboneMaps  # noqa: F401  # MOVED
from .backbone_features import fit_outlier_model as fit_familiar  # noqa: F401  # MOVED
