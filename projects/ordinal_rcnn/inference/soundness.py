from .backends import check_weights  # noqa: F401, I001  # fmt: skip  # MOVED
from .backends import check_backend as try_out  # noqa: F401  # fmt: skip  # MOVED
