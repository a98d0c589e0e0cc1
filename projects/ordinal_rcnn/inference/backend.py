from .backends import Backend  # noqa: F401  # fmt: skip  # MOVED
