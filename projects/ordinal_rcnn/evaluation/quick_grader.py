from .label_noise import KernelRidgeGrader as QuickGrader  # noqa: F401  # MOVED
