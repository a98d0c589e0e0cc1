from .verdicts import photo_fault  # noqa: F401  # MOVED
