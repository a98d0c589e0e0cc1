"""A run of the `train` command: set it up, launch its processes, and train or evaluate."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from detectron2 import engine
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.engine import hooks
from detectron2.utils import comm
from torch import distributed
from torch.multiprocessing import ProcessRaisedException

from ..config import load_config, parse_config
from ..datasets import Dataset, load_dataset
from ..datasets.builtin import BUILT_IN
from ..inference import Predictor
from ..modeling.devices import choose_device
from ..register import choose_splits
from ..structures.errors import OrdinalRCNNError
from ..structures.storage import PathLike
from ..trainer import OrdinalTrainer
from .checkpoint import load_model, require_scale
from .checks import check_config
from .dataset_dicts import add_to_catalog, class_and_grade_names
from .feature_cache import existing_cache
from .torch_backend import TorchBackend

logger = logging.getLogger(__name__)


def set_up(
    config_file: PathLike, dataset: PathLike | Dataset | None, overrides: Sequence[str]
) -> CfgNode:
    """Read and check a config, and register its dataset. Derived values are not filled in yet."""
    cfg = load_config(config_file, overrides)
    check_config(cfg)
    skip_validation = "DATASETS.TEST" in overrides[::2] and not cfg.DATASETS.TEST
    if dataset:
        _register(cfg, dataset)
    for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
        source = name.rpartition("_")[0]  # the config may name a built-in, as in car_dirt_train
        if name not in DatasetCatalog and (not dataset or source in BUILT_IN):
            _register(cfg, source)
    if skip_validation:
        cfg.DATASETS.TEST = ()
    class_and_grade_names(cfg)  # refuses datasets whose classes or grades differ
    return cfg


def _register(cfg: CfgNode, source: PathLike | Dataset) -> None:
    loaded = load_dataset(source)
    add_to_catalog(loaded)
    choose_splits(cfg, loaded)


def launch(
    main: Callable[[], None],
    cfg: CfgNode,
    *,
    num_gpus: int,
    num_machines: int,
    machine_rank: int,
    dist_url: str,
) -> None:
    """Call `main` in each process of the run.

    Under `torchrun` the processes exist already, and join over NCCL on GPUs or gloo on CPUs.
    Otherwise Detectron2 starts one for each GPU.
    """
    on_gpus = choose_device(cfg.MODEL.DEVICE).startswith("cuda")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if on_gpus:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("nccl" if on_gpus else "gloo")
        try:
            main()
        finally:
            distributed.destroy_process_group()
        return
    available = torch.cuda.device_count() if on_gpus else 0
    if num_gpus * num_machines > 1 and num_gpus > available:
        raise OrdinalRCNNError(
            f"--num-gpus is {num_gpus}, but this machine offers {available}. For several CPU "
            "processes use `torchrun --nproc-per-node 2 -m ordinal_rcnn train ...`."
        )
    try:
        engine.launch(main, num_gpus, num_machines, machine_rank, dist_url)
    except ProcessRaisedException as error:  # which holds a spawned process's traceback as text
        prefix = f"\n{OrdinalRCNNError.__module__}.{OrdinalRCNNError.__name__}: "
        if prefix not in str(error):
            raise
        raise OrdinalRCNNError(str(error).rpartition(prefix)[2].strip()) from None


def train(cfg: CfgNode, resume: bool, on_start: Callable[[], None] = lambda: None) -> None:
    """Train, and score the final model. The caller locks the folder.

    Args:
        on_start: called in the main process once any earlier run has been moved aside.
    """
    with logging_to(cfg.OUTPUT_DIR) as log:
        trainer = OrdinalTrainer(cfg)
        trainer.resume_or_load(resume)

        def start(_: OrdinalTrainer) -> None:
            log.start()
            on_start()

        if comm.is_main_process():
            trainer.register_hooks([hooks.CallbackHook(before_train=start)])
        trainer.train()


def evaluate_checkpoint(weights: Path, cfg: CfgNode, overrides: Sequence[str]) -> None:
    """Evaluate a checkpoint on DATASETS.TEST.

    The network and its input come from the checkpoint's own config, with `overrides` applied.
    """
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
    model_cfg = parse_config(card.config)
    for key in ("DATASETS", "DATALOADER", "OUTPUT_DIR"):
        model_cfg[key] = cfg[key]
    with logging_to(cfg.OUTPUT_DIR) as log:
        log.start()
        threshold = model_cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST
        predictor = Predictor(TorchBackend(model, card, weights), threshold)
        with existing_cache(model, model_cfg, exact=True):
            OrdinalTrainer.test_predictor(model_cfg, predictor)


class RunLog(logging.FileHandler):
    """A run's `log.txt`. It holds its lines back until `start`, as the file may be an old run's."""

    def __init__(self, folder: PathLike) -> None:
        super().__init__(Path(folder, "log.txt"), encoding="utf-8", delay=True)
        self.setFormatter(logging.Formatter("[%(asctime)s] %(message)s"))
        self._held: list[logging.LogRecord] | None = []

    def emit(self, record: logging.LogRecord) -> None:
        if self._held is None:
            super().emit(record)
        else:
            self._held.append(record)

    def start(self) -> None:
        held, self._held = self._held or [], None
        for record in held:
            self.emit(record)


@contextmanager
def logging_to(folder: PathLike) -> Iterator[RunLog]:
    """Copy the log to `log.txt`; a nested call shares the file. Other processes log only errors."""
    package = logging.getLogger("ordinal_rcnn")
    if outer := [handler for handler in package.handlers if isinstance(handler, RunLog)]:
        yield outer[0]
        return
    log = RunLog(folder)
    if not comm.is_main_process():
        package.setLevel(logging.ERROR)
        yield log
        return
    # Detectron2's warnings are about NaN metrics, which the scores show as undefined, and its
    # tracebacks repeat the error that is raised.
    for name in ("detectron2.evaluation", "detectron2.engine.train_loop"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.basicConfig(format="%(message)s")
    package.setLevel(logging.INFO)
    package.addHandler(log)
    try:
        yield log
    finally:
        package.removeHandler(log)
        log.close()
