from .files import label_files  # noqa: F401  # MOVED
from .files import parsing as reading  # noqa: F401  # MOVED
