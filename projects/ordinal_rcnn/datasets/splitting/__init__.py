"""Splitting a dataset so that no vehicle or copy is on two sides, and no old photo moves."""
