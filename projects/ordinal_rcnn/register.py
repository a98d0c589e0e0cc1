"""Registers a graded dataset in Detectron2's `DatasetCatalog` and `MetadataCatalog`."""

from detectron2.config import CfgNode

from .datasets import Dataset, load_dataset
from .structures.storage import PathLike
from .training.dataset_dicts import add_to_catalog
from .training.recipe import fit_config

VALIDATION_SPLITS = ("val", "valid", "validation")


def register_dataset(dataset: PathLike, cfg: CfgNode | None = None) -> list[str]:
    """Register each split of a dataset as `<name>_<split>`. Registering again replaces them.

    The dataset dicts are Detectron2's, with these additions:

    * each annotation has a `grade`: 0 to K - 1, or -1 for a box that trains detection only;
    * each image has a `level`, its own grade: 0 is clean, k + 1 is grade k, and -1 is unknown;
    * each image has `boxed`, which is False if it shows dirt that has no box.

    The metadata has `grade_names`, from low to high, beside `thing_classes`.

    Args:
        dataset: a spec file or a built-in name.
        cfg: if given, it is made ready to train on the dataset. DATASETS.TRAIN and
            DATASETS.TEST, where empty, become the `train` and `val` splits, and the numbers of
            classes and grades and every derived value are filled in.

    Returns:
        The registered names.
    """
    loaded = load_dataset(dataset)
    names = add_to_catalog(loaded)
    if cfg is not None:
        choose_splits(cfg, loaded)
        fit_config(cfg)
    return names


def has_validation(dataset: Dataset) -> bool:
    """Tell whether a dataset has a validation split that holds a photo."""
    names = [name for name in VALIDATION_SPLITS if name in dataset.split_names]
    return bool(names and dataset.split(names[0]).every_photo())


def choose_splits(cfg: CfgNode, dataset: Dataset) -> None:
    """Fill in an empty DATASETS.TRAIN and DATASETS.TEST, and `{dataset}` in OUTPUT_DIR.

    A test split is never chosen by default, nor a validation split with no photo.
    """
    for key, wanted in (("TRAIN", ("train",)), ("TEST", VALIDATION_SPLITS)):
        found = [split for split in wanted if split in dataset.split_names]
        if not cfg.DATASETS[key] and found and (key == "TRAIN" or has_validation(dataset)):
            cfg.DATASETS[key] = (f"{dataset.name}_{found[0]}",)
    cfg.OUTPUT_DIR = cfg.OUTPUT_DIR.replace("{dataset}", dataset.name)
