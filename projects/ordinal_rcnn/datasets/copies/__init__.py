"""Find photos that are copies of one another, and tell them from photos that only look alike."""

from .fingerprint import Fingerprint, Spool, fingerprint, read_fingerprints
from .search import Match, find_matches

__all__ = ["Fingerprint", "Match", "Spool", "find_matches", "fingerprint", "read_fingerprints"]
