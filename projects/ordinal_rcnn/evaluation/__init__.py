"""Judging predictions against the truth. docs/metrics.md defines every figure."""

from .matching import Matches, match
from .overall import overall_metrics
from .overall import overall_metrics as overall_figures  # noqa: F401  # MOVED
from .scores import score, score_matches

__all__ = ["Matches", "match", "overall_metrics", "score", "score_matches"]
