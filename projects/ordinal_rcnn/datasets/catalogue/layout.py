from ..builtin import datasets_folder  # noqa: F401  # MOVED
