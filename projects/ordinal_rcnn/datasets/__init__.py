"""Datasets: from a spec and its label files to a `Split` of `Sample`s.

`Dataset.split` takes each label through these modules, in this order:

1. `spec`: where each source of labels is, and what its values mean;
2. `readers`: one module for each format, which gives raw `labels` and interprets nothing;
3. `interpret`: the class and grade of each raw label, with `tags` for those on whole photos;
4. `assemble`: each photo's file on disk, and one `Sample` from all its labels;
5. `vehicles`: each sample's vehicle and columns.

Whatever is left out on the way is counted, with its reason, in `Split.notes`.
"""

from pathlib import Path

from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.storage import PathLike
from .builtin import BUILT_IN
from .dataset import Dataset
from .overview import count_table, require_photos
from .spec import SPEC_NAME, read_spec

__all__ = ["Dataset", "count_table", "load_dataset", "load_split", "require_photos"]


def load_dataset(dataset: PathLike | Dataset) -> Dataset:
    """Return the dataset of a spec file, a built-in name, or a folder with a `dataset.yaml`."""
    if isinstance(dataset, Dataset):
        return dataset
    path = Path(dataset)
    if not path.is_file() and str(dataset) in BUILT_IN:
        return BUILT_IN[str(dataset)].load()
    if (path / SPEC_NAME).is_file():
        path /= SPEC_NAME
    if path.is_dir():
        raise OrdinalRCNNError(
            f"{path} is a folder with no {SPEC_NAME}. Write one with "
            f"`ordinal-rcnn dataset init {path}`."
        )
    if not path.exists():
        hint = "Check the path." if path.suffix else suggest(str(dataset), BUILT_IN)
        raise OrdinalRCNNError(f"{dataset} is neither a spec file nor a built-in dataset. {hint}")
    return Dataset(read_spec(path), path)


def load_split(dataset: PathLike | Dataset, split: str) -> Split:
    """Return one split of a dataset."""
    return load_dataset(dataset).split(split)
