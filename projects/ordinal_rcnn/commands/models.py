from .load_predictor import load_predictor  # noqa: F401  # fmt: skip  # MOVED
