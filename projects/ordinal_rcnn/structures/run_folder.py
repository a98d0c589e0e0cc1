from .predictions import FILE_NAME  # noqa: F401  # fmt: skip  # MOVED
from .predictions import unfinished_marker as unfinished_note  # noqa: F401  # fmt: skip  # MOVED
