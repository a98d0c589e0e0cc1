"""Judging predictions against the truth. docs/metrics.md defines every figure."""

from .matching import Matches, match
from .scores import score, score_matches
from .text import format_scores

__all__ = ["Matches", "format_scores", "match", "score", "score_matches"]
