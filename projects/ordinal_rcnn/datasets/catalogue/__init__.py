"""Public datasets: what each one is, and how those with a built-in name are read."""

from .built_in import BUILT_IN

__all__ = ["BUILT_IN"]
