"""`train`: train a model, or evaluate a checkpoint."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..report.metric_text import format_scores
from ..structures.errors import OrdinalRCNNError, needs_detectron2
from ..structures.storage import PathLike, read_json
from .arguments import Integer, Overrides, as_list, check_range, local_path
from .load_predictor import NotebookPredictor, load_predictor


@dataclass
class TrainResult:
    """A finished run.

    Attributes:
        output: the run's folder.
        weights: the final checkpoint, or the one that `eval_only` evaluated.
        scores_by_dataset: `scores.json` for each of DATASETS.TEST. Only the main process has them.
    """

    output: Path
    weights: Path
    scores_by_dataset: dict[str, dict[str, Any]] = field(repr=False)

    @property
    def scores(self) -> dict[str, Any]:
        """The metrics on the validation split, such as `scores["gAP"]`; empty if there is none."""
        return next(iter(self.scores_by_dataset.values()), {})

    @cached_property
    def predictor(self) -> NotebookPredictor:
        """The model, as `load_predictor` gives it."""
        return load_predictor(self.weights)

    def __str__(self) -> str:
        return "\n".join(
            f"\n{format_scores(scores)}\n\nWrote {_scores_file(self.output, name)}"
            for name, scores in self.scores_by_dataset.items()
        )


def train(
    opts: Overrides = (),
    *,
    config_file: PathLike,
    dataset: PathLike | None = None,
    output: PathLike | None = None,
    eval_only: bool = False,
    resume: bool = False,
    num_gpus: Integer = 1,
    num_machines: Integer = 1,
    machine_rank: Integer = 0,
    dist_url: str = "auto",
) -> TrainResult:
    """Train a model, or evaluate a checkpoint.

    It writes model_final.pth, and scores it on the dataset's `val` split. A GPU is used if there
    is one. KEY VALUE pairs after the flags override the config, as in `SOLVER.MAX_ITER 500`.

    Args:
        config_file: A YAML file, or a shipped config's name, such as ordinal_rcnn_vehicles.
        dataset: A spec file or a built-in name. Not needed if the config names its datasets.
        output: The run's folder: the same as OUTPUT_DIR, which is `output/DATASET` in the shipped
            configs. Training there again keeps the earlier final model as model_previous.pth.
        eval_only: Do not train. Score MODEL.WEIGHTS, or else the folder's model_final.pth, with
            the config that it holds.
        resume: Continue from the folder's last checkpoint. The config and the labels must be
            unchanged.
        num_gpus: The number of GPUs on each machine. For several CPU processes, use `torchrun`.
        num_machines: The number of machines that train together.
        machine_rank: This machine's number, from 0.
        dist_url: With several machines, the address of machine 0, as `tcp://HOST:PORT`.
    """
    overrides = as_list(opts)
    if output is not None:
        overrides = with_override(
            overrides, "OUTPUT_DIR", local_path("--output", output), "--output"
        )
    check_range("--num-machines", num_machines, 1)
    check_range("--machine-rank", machine_rank, 0, num_machines - 1)
    with needs_detectron2("Training"):
        from ..training import runs

    cfg = runs.set_up(config_file, dataset, overrides)
    folder = Path(cfg.OUTPUT_DIR)
    weights = folder / "model_final.pth"
    if eval_only and cfg.MODEL.WEIGHTS:
        weights = Path(cfg.MODEL.WEIGHTS)
    runs.launch(
        partial(_main, config_file, dataset, overrides, weights if eval_only else None, resume),
        cfg,
        num_gpus=num_gpus,
        num_machines=num_machines,
        machine_rank=machine_rank,
        dist_url=dist_url,
    )
    scores = {}
    if machine_rank == 0 and int(os.environ.get("RANK", 0)) == 0:
        scores = {name: read_json(_scores_file(folder, name)) for name in cfg.DATASETS.TEST}
    return TrainResult(folder, weights, scores)


def with_override(overrides: Sequence[Any], key: str, value: PathLike, flag: str) -> list[Any]:
    """Add the config override that a flag stands for, unless the user gave that key as well."""
    if key in overrides[::2]:
        raise OrdinalRCNNError(f"Leave out {key}: {flag} sets it.")
    return [key, str(value), *overrides]


def _main(
    config_file: PathLike,
    dataset: PathLike | None,
    overrides: Sequence[Any],
    weights_to_evaluate: Path | None,
    resume: bool,
) -> None:
    """Do one process's part of the run."""
    from ..training import runs

    cfg = runs.set_up(config_file, dataset, overrides)  # a spawned process has an empty catalog
    if weights_to_evaluate:
        runs.evaluate_checkpoint(weights_to_evaluate, cfg, overrides)
    else:
        runs.train(cfg, resume)


def _scores_file(folder: Path, dataset_name: str) -> Path:
    return folder / "inference" / dataset_name / "scores.json"
