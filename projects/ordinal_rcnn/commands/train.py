"""`train`: from labels to a calibrated, exported and scored model."""

import os
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

from ..datasets.spec import Format
from ..report.metric_text import format_scores, score_parts
from ..structures.display import Displayable
from ..structures.errors import OrdinalRCNNError, needs_detectron2
from ..structures.storage import PathLike, locked, read_json
from .arguments import (
    WORDS,
    Group,
    Integer,
    Overrides,
    Words,
    as_list,
    check_range,
    local_path,
    take_overrides,
)
from .load_predictor import NotebookPredictor, load_predictor


@dataclass
class TrainResult(Displayable):
    """A finished run.

    Attributes:
        output: the run's folder.
        weights: the final, calibrated checkpoint, or the one that `eval_only` evaluated.
        scores_by_dataset: `scores.json` for each of DATASETS.TEST. Only the main process has them.
        onnx: the exported model, if there is one.
        report: report.html, if there is one.
        dataset: the spec or the built-in name to give other commands, such as `evaluate`.
        summary: sentences on how good the model is.
    """

    output: Path
    weights: Path
    scores_by_dataset: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    onnx: Path | None = None
    report: Path | None = None
    dataset: PathLike | None = None
    summary: Sequence[str] = ()

    @property
    def scores(self) -> dict[str, Any]:
        """The metrics on the validation split, such as `scores["gAP"]`; empty if there is none."""
        return next(iter(self.scores_by_dataset.values()), {})

    @cached_property
    def predictor(self) -> NotebookPredictor:
        """The model, as `load_predictor` gives it."""
        return load_predictor(self.weights)

    def _next_steps(self) -> str:
        model = self.onnx or self.weights
        places = {
            "Model": model,
            "Checkpoint": self.weights if self.onnx else None,
            "Report": self.report,
            "Dataset": self.dataset,
        }
        lines = [f"{name + ':':<12}{place}" for name, place in places.items() if place]
        decide = f"decide --weights {shlex.quote(str(model))} --input PHOTOS --output today"
        return "\n".join([*lines, f"{'Next:':<12}ordinal-rcnn {decide}"])

    def _parts(self) -> list[object]:
        tables = score_parts(self.scores) if self.scores else []
        return [*self.summary, *tables, *(self._next_steps().splitlines() if self.report else [])]

    def __str__(self) -> str:
        if self.report:
            lines = [textwrap.fill(sentences, 100) for sentences in self.summary]
            return "\n".join(["", *lines, "", self._next_steps()])
        return "\n".join(
            f"\n{format_scores(scores)}\n\nWrote {_scores_file(self.output, name)}"
            for name, scores in self.scores_by_dataset.items()
        )


def train(
    opts: Overrides = (),
    *,
    dataset: PathLike | None = None,
    grades: Words = (),
    output: PathLike | None = None,
    config_file: PathLike | None = None,
    group: Group = (),
    aliases: Annotated[Sequence[str] | Mapping[str, str], WORDS] = (),
    grade_from: str | None = None,
    format: Format | None = None,
    images: PathLike | None = None,
    encoding: str | None = None,
    eval_only: bool = False,
    resume: bool = False,
    num_gpus: Integer = 1,
    num_machines: Integer = 1,
    machine_rank: Integer = 0,
    dist_url: str = "auto",
) -> TrainResult:
    """Train a model from labelled photos, and calibrate, export and score it.

    It writes model_final.pth, model.onnx and report.html. If there is no `val` split, it holds out
    a fifth of the vehicles. A GPU is used if there is one. KEY VALUE pairs after the flags override
    the config, as in `SOLVER.MAX_ITER 500`.

    Args:
        dataset: A labelling tool's export, a folder with a subfolder of photos for each grade, a
            spec file or a built-in name. Not needed if the config names its datasets.
        grades: The grades, lowest first. Only an export or a folder with no spec needs them.
        output: The run's folder, by default `output/DATASET`. An earlier run there is moved to a
            folder beside it.
        config_file: A YAML file, or a shipped config's name. By default one that suits the data.
        aliases: For an export: VALUE=GRADE for each value that is no grade, as in `0=clean`.
        grade_from: For an export: the attribute that holds the grade, or a pattern of class names
            such as `'{grade}-{class}'`.
        format: For an export: the labels to take, if it holds several formats.
        images: For an export: the photos' folder, if it is elsewhere.
        encoding: For an export: the label files' text encoding, such as cp949.
        eval_only: Do not train. Score MODEL.WEIGHTS, or else the folder's model_final.pth, with
            the config that it holds.
        resume: Continue a run that was stopped. The config and the labels must be unchanged.
        num_gpus: The number of GPUs on each machine. For several CPU processes, use `torchrun`.
        num_machines: The number of machines that train together.
        machine_rank: This machine's number, from 0.
        dist_url: With several machines, the address of machine 0, as `tcp://HOST:PORT`.
    """
    overrides = as_list(opts)
    grades = take_overrides(grades, overrides)
    if not isinstance(aliases, Mapping):
        aliases = take_overrides(aliases, overrides)
    if output is not None:
        overrides = with_override(
            overrides, "OUTPUT_DIR", local_path("--output", output), "--output"
        )
    check_range("--num-machines", num_machines, 1)
    check_range("--machine-rank", machine_rank, 0, num_machines - 1)
    with needs_detectron2("Training"):
        from ..training import runs
        from ..training.run_folder import FINAL_MODEL, REPORT
        from .run_dataset import ExportOptions, drop_pending, kept_path
        from .run_ending import finish
        from .run_plan import make_plan, read_config, run_plan

    photos = local_path("--images", images) if images else None
    options = ExportOptions(grades, aliases, grade_from, format, photos, encoding, as_list(group))
    cfg = read_config(config_file, dataset, options, overrides)
    folder = Path(cfg.OUTPUT_DIR)
    weights = Path(cfg.MODEL.WEIGHTS) if eval_only and cfg.MODEL.WEIGHTS else folder / FINAL_MODEL
    launch = partial(
        runs.launch,
        cfg=cfg,
        num_gpus=num_gpus,
        num_machines=num_machines,
        machine_rank=machine_rank,
        dist_url=dist_url,
    )
    run = partial(run_plan, weights if eval_only else None, resume)
    result = TrainResult(folder, weights)
    if machine_rank or int(os.environ.get("RANK", 0)):
        launch(partial(run, None))
        return result

    with locked(folder), runs.logging_to(folder) as log:
        plan, cfg = make_plan(cfg, config_file, dataset, options, overrides, eval_only, resume)
        launch(partial(run, plan))
        log.start()
        if eval_only:
            drop_pending(folder)
        else:
            result.onnx, result.summary = finish(cfg)
            result.report = folder / REPORT
            result.dataset = plan.dataset and kept_path(plan.dataset, folder)
    for name in cfg.DATASETS.TEST:
        result.scores_by_dataset[name] = read_json(_scores_file(folder, name))
    return result


def with_override(overrides: Sequence[Any], key: str, value: PathLike, flag: str) -> list[Any]:
    """Add the config override that a flag stands for, unless the user gave that key as well."""
    if key in overrides[::2]:
        raise OrdinalRCNNError(f"Leave out {key}: {flag} sets it.")
    return [key, str(value), *overrides]


def _scores_file(folder: Path, dataset_name: str) -> Path:
    return folder / "inference" / dataset_name / "scores.json"
