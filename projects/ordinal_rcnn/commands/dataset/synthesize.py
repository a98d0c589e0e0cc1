"""`dataset synthesize`: make photos with graded synthetic dirt."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...datasets import Dataset, load_dataset
from ...datasets.synthetic import CLASSES, synthesize


def synthesize_dataset(
    output: Path,
    counts: Mapping[str, int],
    size: tuple[int, int],
    *,
    seed: int = 0,
    classes: Sequence[str] = CLASSES,
    mark_size: float = 0.2,
    photos: Path | None = None,
    boxed_share: float | None = None,
    unlabelled: int = 0,
    outlines: bool = False,
) -> Dataset:
    """Write a dataset, as `synthesize` describes, and return it as any command will read it."""
    spec = synthesize(
        output,
        counts=counts,
        size=size,
        seed=seed,
        classes=classes,
        mark_size=mark_size,
        photos=photos,
        boxed_share=boxed_share,
        unlabelled=unlabelled,
        outlines=outlines,
    )
    return load_dataset(spec)
