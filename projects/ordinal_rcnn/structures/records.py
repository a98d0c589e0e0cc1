from .annotations import Box, Region, Sample, Split  # noqa: F401  # fmt: skip  # MOVED
