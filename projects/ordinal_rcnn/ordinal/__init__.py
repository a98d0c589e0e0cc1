"""Ordinal heads, losses and metrics in plain PyTorch."""
