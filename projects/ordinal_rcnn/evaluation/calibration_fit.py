from .calibration import DEFAULT_COVERAGE, held_out_intervals, vehicle_folds  # noqa: F401  # MOVED
from .calibration import box_examples as graded_boxes  # noqa: F401  # MOVED
