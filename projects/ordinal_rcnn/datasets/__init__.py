"""Datasets: a spec, one reader for each format, and the rules that give each box its grade."""

from .dataset import Dataset
from .loading import load_dataset, load_split
from .overview import count_table, require_photos

__all__ = ["Dataset", "count_table", "load_dataset", "load_split", "require_photos"]
