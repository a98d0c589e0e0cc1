"""Datasets as Detectron2 sees them: the catalog, the mapper and the loader."""
