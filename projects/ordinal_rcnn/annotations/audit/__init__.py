"""What `dataset check` finds: faults in photos and labels, and leaks between splits."""

from .findings import KINDS, Audit, Case, Finding, Shot
from .run import audit

__all__ = ["KINDS", "Audit", "Case", "Finding", "Shot", "audit"]
