from .dataset_dicts import training_hash  # noqa: F401  # MOVED
from .tracking import guard_record, write_record  # noqa: F401  # MOVED
