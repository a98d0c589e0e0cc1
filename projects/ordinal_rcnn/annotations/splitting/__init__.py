"""Splitting a dataset so that no vehicle or copy is on two sides, and no old photo moves."""

from .run import DEFAULT_SHARES, HELD_OUT_SPLIT, Outcome, split_dataset

__all__ = ["DEFAULT_SHARES", "HELD_OUT_SPLIT", "Outcome", "split_dataset"]
