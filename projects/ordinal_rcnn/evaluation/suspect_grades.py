from .label_noise import PhotoFeatures as Described  # noqa: F401  # MOVED
from .label_noise import rank_box_grades, rank_photo_grades  # noqa: F401  # MOVED
