from .torch_backend import network_cost  # noqa: F401  # MOVED
