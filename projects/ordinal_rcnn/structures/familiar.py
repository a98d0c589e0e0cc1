from .calibration import OutlierModel as Familiar  # noqa: F401  # MOVED
from .calibration import distance_quantiles as distance_scale  # noqa: F401  # MOVED
