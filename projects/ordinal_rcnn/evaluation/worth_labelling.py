from .active_learning import select_photos as choose  # noqa: F401  # MOVED
