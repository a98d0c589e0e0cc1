"""What `train` chooses before it starts, in the main process, and each process's part of it."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..config import load_config
from ..structures.storage import PathLike
from ..training import runs
from ..training.checks import check_config, check_data
from ..training.recipe_choice import DEFAULT_RECIPE, choose_recipe, inherited_method
from ..training.run_folder import last_checkpoint
from .run_dataset import ExportOptions, keep_pending, name_of, prepare_dataset
from .run_leaks import refuse_leaks

logger = logging.getLogger(__name__)


class Plan(NamedTuple):
    """The arguments of `runs.set_up`, which the main process chooses for all."""

    config_file: PathLike
    dataset: PathLike | None
    overrides: Sequence[Any]


def read_config(
    config_file: PathLike | None,
    dataset: PathLike | None,
    options: ExportOptions,
    overrides: Sequence[Any],
) -> CfgNode:
    """Return the given config, or else the default one, with the run's folder in OUTPUT_DIR."""
    if not dataset:
        return runs.set_up(config_file or DEFAULT_RECIPE, None, overrides)
    cfg = load_config(config_file or DEFAULT_RECIPE, overrides)
    check_config(cfg)
    cfg.OUTPUT_DIR = cfg.OUTPUT_DIR.replace("{dataset}", name_of(dataset, options))
    return cfg


def make_plan(
    cfg: CfgNode,
    config_file: PathLike | None,
    dataset: PathLike | None,
    options: ExportOptions,
    overrides: Sequence[Any],
    eval_only: bool,
    resume: bool,
) -> tuple[Plan, CfgNode]:
    """Prepare and check the dataset, and choose the recipe. `cfg` is from `read_config`."""
    folder, data = Path(cfg.OUTPUT_DIR), None
    overrides = [*overrides, "OUTPUT_DIR", str(folder)]
    if dataset:
        names_splits = cfg.DATASETS.TRAIN or cfg.DATASETS.TEST or "DATASETS.TEST" in overrides[::2]
        is_trained = eval_only or (resume and bool(last_checkpoint(folder)))
        data = prepare_dataset(
            dataset, options, folder, split=not names_splits, is_trained=is_trained
        )
    cfg = runs.set_up(config_file or DEFAULT_RECIPE, data, overrides)
    if not config_file and not eval_only:
        config_file, keys, reason = choose_recipe(cfg)
        logger.info("Recipe: %s, %s.\n", " ".join([config_file, *keys]), reason)
        overrides = [*keys, *overrides]
        cfg = runs.set_up(config_file, data, overrides)
    if not eval_only:
        refuse_leaks(cfg, data, folder)
        overrides = [*inherited_method(cfg, config_file or DEFAULT_RECIPE, resume), *overrides]
    source = (data.path or data.name) if data else None
    return Plan(config_file or DEFAULT_RECIPE, source, overrides), cfg


def run_plan(weights_to_evaluate: Path | None, resume: bool, plan: Plan | None) -> None:
    """Do one process's part of the run. Only the main one needs to be given the `plan`."""
    shared: Plan = comm.all_gather(plan)[0]
    cfg = runs.set_up(*shared)  # a spawned process has an empty catalog
    if weights_to_evaluate:
        check_data(cfg.DATASETS.TEST)
        logger.info("Scoring %s, with the config that it holds.", weights_to_evaluate)
        runs.evaluate_checkpoint(weights_to_evaluate, cfg, shared.overrides)
    else:
        runs.train(cfg, resume, on_start=partial(keep_pending, Path(cfg.OUTPUT_DIR)))
