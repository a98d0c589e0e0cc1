"""What `dataset check` finds: faults in photos and labels, and leaks between splits."""

from .auditor import audit
from .findings import KINDS, Audit, Case, Finding, Shot

__all__ = ["KINDS", "Audit", "Case", "Finding", "Shot", "audit"]
