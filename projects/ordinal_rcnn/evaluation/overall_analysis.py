from .baselines import level_baselines  # noqa: F401  # MOVED
