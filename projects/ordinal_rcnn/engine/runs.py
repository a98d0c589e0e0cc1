"""One run of the `train` command: its processes, its log, and training or scoring."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from detectron2 import engine
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.utils import comm
from torch import distributed

from ..annotations import load_dataset
from ..config import load_config, parse_config
from ..core.errors import OrdinalRCNNError
from ..core.storage import PathLike
from ..data.dataset_dicts import add_to_catalog, scale_of
from ..data.registration import choose_splits
from .checkpoint import load_model
from .checks import check_config, check_data
from .trainer import OrdinalTrainer

logger = logging.getLogger(__name__)


def set_up(config_file: PathLike, dataset: PathLike | None, overrides: Sequence[str]) -> CfgNode:
    """Read and check a config, and register its dataset. Derived values are still open."""
    cfg = load_config(config_file, overrides)
    check_config(cfg)
    named = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)
    sources = [name.rpartition("_")[0] for name in named if name not in DatasetCatalog]
    for source in [dataset] if dataset else dict.fromkeys(sources):
        loaded = load_dataset(source)
        add_to_catalog(loaded)
        choose_splits(cfg, loaded)
    scale_of(cfg)
    return cfg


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
    classes, grades = scale_of(cfg)
    if (classes, grades) != (card.classes, card.grades):
        raise OrdinalRCNNError(
            f"{weights} has classes {card.classes} and grades {card.grades}, but "
            f"{cfg.DATASETS.TEST[0]} has {classes} and {grades}. Score it on the dataset that it "
            "was trained for, or leave out --eval-only to train from it."
        )
    own = parse_config(card.config)
    own.DATASETS, own.DATALOADER, own.OUTPUT_DIR = cfg.DATASETS, cfg.DATALOADER, cfg.OUTPUT_DIR
    with _logging_to(cfg.OUTPUT_DIR):
        check_data(cfg.DATASETS.TEST)
        logger.info("Scoring %s, with the config that it holds.", weights)
        OrdinalTrainer._test(own, model, card, weights)


def launch(
    function: Callable[..., None],
    argument: Any,
    *,
    device: str,
    num_gpus: int,
    num_machines: int,
    machine_rank: int,
    dist_url: str,
) -> None:
    """Call `function(argument)` in each process of the run.

    Under `torchrun` the processes exist already, and join over NCCL on GPUs or gloo on CPUs.
    Otherwise Detectron2 starts one for each GPU.
    """
    on_gpus = device.startswith("cuda")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if on_gpus:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("nccl" if on_gpus else "gloo")
        machine_size = int(os.environ["LOCAL_WORLD_SIZE"])
        comm._LOCAL_PROCESS_GROUP, _ = distributed.new_subgroups(machine_size)
        try:
            function(argument)
        finally:
            distributed.destroy_process_group()
        return
    found = torch.cuda.device_count() if on_gpus else 0
    if num_gpus * num_machines > 1 and num_gpus > found:
        raise OrdinalRCNNError(
            f"--num-gpus is {num_gpus}, but this machine offers {found}. For several CPU "
            "processes use `torchrun --nproc-per-node 2 -m ordinal_rcnn train ...`."
        )
    engine.launch(function, num_gpus, num_machines, machine_rank, dist_url, args=(argument,))


@contextmanager
def _logging_to(folder: PathLike) -> Iterator[None]:
    """Copy the log to `log.txt`. Processes other than the main one report only errors."""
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
    Path(folder).mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(Path(folder, "log.txt"), encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(message)s"))
    package.addHandler(handler)
    try:
        yield
    finally:
        package.removeHandler(handler)
        handler.close()
