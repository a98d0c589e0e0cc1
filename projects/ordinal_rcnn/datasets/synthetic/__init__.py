from ..synthesis import synthesize  # noqa: F401  # MOVED
