"""Judging predictions against the truth. docs/metrics.md defines every figure."""

from .matching import Matches, match
from .overall import overall_figures
from .scores import score, score_matches

__all__ = ["Matches", "match", "overall_figures", "score", "score_matches"]
