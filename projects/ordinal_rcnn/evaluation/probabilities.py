from .calibration import interval_metrics as interval_figures  # noqa: F401  # MOVED
