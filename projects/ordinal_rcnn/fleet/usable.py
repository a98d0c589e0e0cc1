from .policy import Policy  # MOVED
from .verdicts import photo_fault  # noqa: F401  # MOVED


def measured(photo, policy: Policy):  # type: ignore[no-untyped-def]  # noqa  # MOVED
    return policy.measurements(photo)  # MOVED
