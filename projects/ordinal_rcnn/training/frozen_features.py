from .backbone_features import FrozenFeatures, _moments  # noqa: F401  # MOVED
