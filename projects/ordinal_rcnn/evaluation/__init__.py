"""Scoring predictions against annotations.

`match` pairs detections with ground-truth boxes once, and every metric reads those `Matches`. A
metric is a function of weighted photos: weights of 1 give its value on the split, and other
weights give a bootstrap resample or a slice.
"""

from .matching import Matches, match
from .photo_metrics import overall_metrics
from .scores import score, score_matches

__all__ = ["Matches", "match", "overall_metrics", "score", "score_matches"]
