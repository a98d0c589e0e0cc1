from .masks import covered_share  # noqa: F401  # fmt: skip  # MOVED
from .photo_prediction import COVERAGE_SCORE  # noqa: F401  # fmt: skip  # MOVED
