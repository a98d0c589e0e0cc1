from ..rendering import draw_mark  # noqa: F401  # MOVED
