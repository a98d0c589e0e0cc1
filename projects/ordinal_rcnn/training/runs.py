"""One run of the `train` command: its config, its log, and training or scoring."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.utils import comm

from ..config import load_config, parse_config
from ..datasets import load_dataset
from ..datasets.catalogue import BUILT_IN
from ..inference import Predictor
from ..register import choose_splits
from ..structures.errors import OrdinalRCNNError
from ..structures.storage import PathLike, locked
from ..trainer import OrdinalTrainer
from .checkpoint import load_model, require_scale
from .checks import check_config, check_data
from .dataset_dicts import add_to_catalog, scale_of
from .torch_backend import TorchBackend

logger = logging.getLogger(__name__)


def set_up(config_file: PathLike, dataset: PathLike | None, overrides: Sequence[str]) -> CfgNode:
    """Read and check a config, and register its dataset. Derived values are still open."""
    cfg = load_config(config_file, overrides)
    check_config(cfg)
    unscored = "DATASETS.TEST" in overrides[::2] and not cfg.DATASETS.TEST
    if dataset:
        _register(cfg, dataset)
    for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
        source = name.rpartition("_")[0]
        if name not in DatasetCatalog and (not dataset or source in BUILT_IN):
            _register(cfg, source)
    if unscored:
        cfg.DATASETS.TEST = ()
    scale_of(cfg)
    return cfg


def _register(cfg: CfgNode, source: PathLike) -> None:
    loaded = load_dataset(source)
    add_to_catalog(loaded)
    choose_splits(cfg, loaded)


def train(cfg: CfgNode, resume: bool) -> None:
    """Train, and score the final model."""
    with _logging_to(cfg.OUTPUT_DIR):
        trainer = OrdinalTrainer(cfg)
        trainer.resume_or_load(resume)
        trainer.train()


def score_checkpoint(cfg: CfgNode, overrides: Sequence[str]) -> None:
    """Score MODEL.WEIGHTS, or else the output folder's final model, on DATASETS.TEST.

    The network and its input come from the checkpoint's own config, with `overrides` applied.
    """
    weights = cfg.MODEL.WEIGHTS or Path(cfg.OUTPUT_DIR, "model_final.pth")
    if not cfg.DATASETS.TEST:
        raise OrdinalRCNNError(
            "The dataset has no `val` split. Name another with DATASETS.TEST, as in "
            "`DATASETS.TEST '(\"fleet_test\",)'`."
        )
    model, card = load_model(weights, cfg.MODEL.DEVICE, overrides)
    fix = (
        "Score it on the dataset that it was trained for, or leave out --eval-only to train "
        "from it."
    )
    require_scale(card, weights, cfg, fix)
    own = parse_config(card.config)
    own.DATASETS, own.DATALOADER, own.OUTPUT_DIR = cfg.DATASETS, cfg.DATALOADER, cfg.OUTPUT_DIR
    with _logging_to(cfg.OUTPUT_DIR):
        check_data(cfg.DATASETS.TEST)
        logger.info("Scoring %s, with the config that it holds.", weights)
        threshold = own.MODEL.ROI_HEADS.SCORE_THRESH_TEST
        OrdinalTrainer._test(own, Predictor(TorchBackend(model, card, weights), threshold))


@contextmanager
def _logging_to(folder: PathLike) -> Iterator[None]:
    """Hold the folder and copy the log to `log.txt`. Other processes report only errors."""
    package = logging.getLogger("ordinal_rcnn")
    if not comm.is_main_process():
        package.setLevel(logging.ERROR)
        yield
        return
    # Detectron2's warnings tell of NaN figures, which the scores show as undefined, and its
    # tracebacks repeat the error that is raised.
    for name in ("detectron2.evaluation", "detectron2.engine.train_loop"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.basicConfig(format="%(message)s")
    package.setLevel(logging.INFO)
    handler = logging.FileHandler(Path(folder, "log.txt"), encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(message)s"))
    package.addHandler(handler)
    try:
        with locked(folder):
            yield
    finally:
        package.removeHandler(handler)
        handler.close()
