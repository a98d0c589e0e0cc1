"""How many cores this process may use."""

import os

import joblib


def usable_cores() -> int:
    """Return `OMP_NUM_THREADS`, or else the cores that CPU affinity and a container's quota allow.

    ONNX Runtime and torch would count the machine's, and the quota would then throttle them.
    """
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit):
        return int(limit)
    return joblib.cpu_count()
