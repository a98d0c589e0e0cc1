"""From what the user typed after `--dataset` to a dataset."""

from pathlib import Path

from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.records import Split
from ..structures.storage import PathLike
from .catalogue import BUILT_IN
from .dataset import Dataset
from .spec import read_spec

SPEC_NAME = "dataset.yaml"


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
