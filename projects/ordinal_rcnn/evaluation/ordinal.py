from .scores import to_plain as number  # noqa: F401  # MOVED
