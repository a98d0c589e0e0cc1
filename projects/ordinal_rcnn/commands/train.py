"""`train`: train a model, or score a checkpoint."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..structures.errors import needs_detectron2
from ..structures.storage import PathLike, read_json


class Scored(NamedTuple):
    """A validation dataset's `scores.json`, and what it holds."""

    path: Path
    scores: dict[str, Any]


class _Job(NamedTuple):
    config_file: PathLike
    dataset: PathLike | None
    overrides: Sequence[str]
    eval_only: bool
    resume: bool


def train(
    config_file: PathLike,
    dataset: PathLike | None = None,
    overrides: Sequence[str] = (),
    *,
    eval_only: bool = False,
    resume: bool = False,
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
) -> list[Scored]:
    """Train in every process of the run. The main one gets the final model's scores."""
    with needs_detectron2("Training"):
        from ..modeling.devices import choose_device
        from ..training.processes import launch
        from ..training.runs import set_up

    cfg = set_up(config_file, dataset, overrides)
    launch(
        _run,
        _Job(config_file, dataset, overrides, eval_only, resume),
        device=choose_device(cfg.MODEL.DEVICE),
        num_gpus=num_gpus,
        num_machines=num_machines,
        machine_rank=machine_rank,
        dist_url=dist_url,
    )
    if machine_rank or int(os.environ.get("RANK", 0)):
        return []
    paths = [Path(cfg.OUTPUT_DIR, "inference", name, "scores.json") for name in cfg.DATASETS.TEST]
    return [Scored(path, read_json(path)) for path in paths]


def _run(job: _Job) -> None:
    from ..training import runs

    cfg = runs.set_up(job.config_file, job.dataset, job.overrides)  # a new process knows nothing
    if job.eval_only:
        runs.score_checkpoint(cfg, job.overrides)
    else:
        runs.train(cfg, job.resume)
