"""Drafting a spec for an export: its format, splits, photos and the place of its grades."""

from .writing import Draft, draft_spec

__all__ = ["Draft", "draft_spec"]
