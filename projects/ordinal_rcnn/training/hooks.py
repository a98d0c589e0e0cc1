from .tracking import DeferredWriter as Metrics  # noqa: F401  # MOVED
from .tracking import ProgressLogger as Progress  # noqa: F401  # MOVED
from .validation import Results  # noqa: F401  # MOVED
from .validation import ValidationHook as Validation  # noqa: F401  # MOVED
