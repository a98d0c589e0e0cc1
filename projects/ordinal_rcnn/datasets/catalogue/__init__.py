from ..builtin import BUILT_IN  # noqa: F401  # MOVED
