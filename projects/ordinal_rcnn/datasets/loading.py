from . import load_dataset  # noqa: F401  # MOVED
from .spec import SPEC_NAME  # noqa: F401  # MOVED
