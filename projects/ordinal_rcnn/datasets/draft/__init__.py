"""Drafting a spec for an export: its format, splits, photos and the place of its grades."""
