"""Moved to core.calibration."""

from ..core.calibration import DEFAULT_TARGET_RECALL, threshold_for_recall

__all__ = ["DEFAULT_TARGET_RECALL", "threshold_for_recall"]
