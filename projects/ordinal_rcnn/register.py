"""`register_dataset`: from a spec file to Detectron2's catalog and a config that is ready."""

from detectron2.config import CfgNode

from .datasets import Dataset, load_dataset
from .structures.storage import PathLike
from .training.dataset_dicts import add_to_catalog
from .training.recipe import fit_config

_VALIDATION_SPLITS = ("val", "valid", "validation")


def register_dataset(dataset: PathLike, cfg: CfgNode | None = None) -> list[str]:
    """Register each split of a dataset as `<name>_<split>`. Registering again replaces them.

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


def choose_splits(cfg: CfgNode, dataset: Dataset) -> None:
    """Fill in an empty DATASETS.TRAIN and DATASETS.TEST, and `{dataset}` in OUTPUT_DIR.

    A test split is never chosen unasked.
    """
    for key, wanted in (("TRAIN", ("train",)), ("TEST", _VALIDATION_SPLITS)):
        found = [f"{dataset.name}_{split}" for split in wanted if split in dataset.split_names]
        cfg.DATASETS[key] = cfg.DATASETS[key] or tuple(found[:1])
    cfg.OUTPUT_DIR = cfg.OUTPUT_DIR.replace("{dataset}", dataset.name)
