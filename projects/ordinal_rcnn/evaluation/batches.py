from .drift import Batch, compare_batches  # noqa: F401  # MOVED
