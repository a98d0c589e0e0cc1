"""What a run logs: its config and versions, its progress, and its metrics for a tracker."""

import logging
import math
import os
import platform
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase, PeriodicWriter
from detectron2.utils import comm

from .. import __version__
from ..config import FREE_KEYS, flatten
from ..structures.errors import OrdinalRCNNError, import_extra, suggest
from ..structures.storage import read_json, reason_of, write_json, write_text
from .dataset_dicts import catalog_split, data_hash
from .feature_cache import cache_of
from .model_labelled import model_labelled_dicts
from .recipe import training_samples

logger = logging.getLogger(__name__)

_PROJECT = "ordinal-rcnn"
_LIBRARIES = ("torch", "torchvision", "detectron2", "timm", "numpy", "pillow", "pycocotools")
_TRACKER_PERIOD = 20
_PROGRESS_SECONDS = 10
_FINAL_PASSES = 2
"""The cost of the `val` photos' last, unrounded features, relative to those of training."""


def write_record(cfg: CfgNode, train_hash: str, seconds: float | None = None) -> None:
    """Write what it takes to repeat a run: `config.yaml` and `run.json`.

    Args:
        seconds: the time that a finished run spent in iterations.
    """
    write_text(Path(cfg.OUTPUT_DIR, "config.yaml"), cfg.dump())
    versions = {"ordinal_rcnn": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in _LIBRARIES}
    record = {
        "format_version": 1,
        "command": sys.argv,
        "config": "config.yaml",
        "seed": cfg.SEED,
        "commit": _git_commit(),
        "versions": versions,
        "data_hash": {"train": train_hash, "test": data_hash(cfg.DATASETS.TEST)},
        "device": cfg.MODEL.DEVICE,
        "processes": comm.get_world_size(),
        "threads": torch.get_num_threads(),
        "seconds": seconds,
    }
    write_json(Path(cfg.OUTPUT_DIR, "run.json"), record)


def _git_commit() -> str | None:
    """Return the project's commit, if it runs from a checkout."""
    checkout = Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40"]
    try:
        return subprocess.check_output(command, cwd=checkout, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


class _Reading(NamedTuple):
    """The clock, the iterations done, and the time spent so far on filling the feature cache."""

    seconds: float
    iterations: int
    miss_seconds: float


class ProgressLogger(HookBase):
    """Logs the iteration, the losses and the time left, every few seconds."""

    def before_step(self) -> None:
        # Not in `before_train`: the time that a teacher takes to label photos must not count.
        if self.trainer.iter == self.trainer.start_iter:
            cfg = self.trainer.cfg
            self._cache = cache_of(self.trainer.checkpointer.model)
            self._num_views = cfg.INPUT.VIEWS * len(training_samples(cfg))
            self._num_views += sum(record["views"] for record in model_labelled_dicts(cfg))
            self._num_held_out = sum(len(catalog_split(x).samples) for x in cfg.DATASETS.TEST)
            self._readings = deque([self._read(self.trainer.iter)], maxlen=7)

    def _read(self, iterations: int) -> _Reading:
        miss_seconds = self._cache.miss_seconds if self._cache else 0.0
        return _Reading(time.perf_counter(), iterations, miss_seconds)

    def _seconds_left(self) -> float:
        """Extrapolate from the recent iterations, allowing for a feature cache that is filling."""
        first, last = self._readings[0], self._readings[-1]
        recent, left = last.iterations - first.iterations, self.trainer.max_iter - last.iterations
        # Of an iteration's time, the part that goes on features that the cache lacks.
        filling = (last.miss_seconds - first.miss_seconds) / recent
        seconds = left * ((last.seconds - first.seconds) / recent - filling)
        cache = self._cache
        if not cache or not cache.misses or not left:
            return seconds
        if cache.can_hold(self._num_views):
            # Views are drawn at random, so the share of misses decays exponentially.
            decay_time = self._num_views / self.trainer.cfg.SOLVER.IMS_PER_BATCH
            seconds += filling * decay_time * (1 - math.exp(-left / decay_time))
        else:
            seconds += filling * left
        return seconds + _FINAL_PASSES * self._num_held_out * cache.miss_seconds / cache.misses

    def after_step(self) -> None:
        done, total = self.trainer.iter + 1, self.trainer.max_iter
        reading = self._read(done)
        if reading.seconds - self._readings[-1].seconds < _PROGRESS_SECONDS and done < total:
            return
        self._readings.append(reading)
        eta = timedelta(seconds=round(self._seconds_left()))
        histories = self.trainer.storage.histories()
        # Detectron2 stores a model's only loss as `total_loss` alone.
        names = [name for name in histories if name.startswith("loss_")] or ["total_loss"]
        losses = [
            f"{name.removeprefix('loss_').removesuffix('_loss')} {histories[name].median(20):.3f}"
            for name in names
        ]
        logger.info("Iteration %d/%d, %s left.  Losses: %s", done, total, eta, "  ".join(losses))


class DeferredWriter(HookBase):
    """Opens the trainer's writers only as training begins, so a refused run leaves none open."""

    def __init__(self) -> None:
        self._writer = PeriodicWriter([])  # `after_train` comes even if an earlier hook fails

    def before_train(self) -> None:
        self._writer = PeriodicWriter(self.trainer.build_writers())
        self._writer.trainer = self.trainer

    def after_step(self) -> None:
        self._writer.after_step()

    def after_train(self) -> None:
        self._writer.after_train()


class _MLflow:
    """A run in the store that MLFLOW_TRACKING_URI names."""

    def __init__(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # which its import reads
        self._mlflow = import_extra("mlflow", "mlflow")

    def start(self, folder: Path, config: dict[str, object], run_id: str | None) -> str:
        # Through a client, so that a run which the calling script has open is left alone.
        self._client = client = self._mlflow.MlflowClient()
        if run_id:
            client.update_run(run_id, status="RUNNING")
        else:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
            run_id = str(client.create_run(experiment, run_name=folder.name).info.run_id)
            params = [self._mlflow.entities.Param(key, str(value)) for key, value in config.items()]
            client.log_batch(run_id, params=params)
        self._run_id = run_id
        return run_id

    def log(self, metrics: dict[str, float], iteration: int) -> None:
        now = round(1000 * time.time())
        # A metric's name may hold a class name, and MLflow refuses most punctuation.
        batch = [
            self._mlflow.entities.Metric(re.sub(r"[^\w/ -]", "_", name), value, now, iteration)
            for name, value in metrics.items()
        ]
        self._client.log_batch(self._run_id, metrics=batch)

    def finish(self, failed: bool) -> None:
        self._client.set_terminated(self._run_id, "FAILED" if failed else "FINISHED")


class _WandB:
    """A run in Weights & Biases, configured by the WANDB_ environment variables."""

    def __init__(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # and its usage statistics
        self._wandb = import_extra("wandb", "wandb")

    def start(self, folder: Path, config: dict[str, object], run_id: str | None) -> str:
        folder.mkdir(parents=True, exist_ok=True)
        self._run = self._wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            name=os.environ.get("WANDB_NAME", folder.name),
            dir=os.environ.get("WANDB_DIR", folder),
            config=config,
            id=run_id,
            resume="allow" if run_id else None,
            reinit="create_new",
        )
        # W&B's own step may only rise, but a resumed run repeats some iterations.
        self._run.define_metric("*", step_metric="iteration")
        return self._run.id

    def log(self, metrics: dict[str, float], iteration: int) -> None:
        self._run.log(metrics | {"iteration": iteration})

    def finish(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


_TRACKERS: dict[str, type[_MLflow | _WandB]] = {"mlflow": _MLflow, "wandb": _WandB}


def tracking_hooks(cfg: CfgNode) -> list[HookBase]:
    """Return the hook that TRACKER asks for, if any. It belongs after the validation's."""
    return [TrackerHook(cfg.TRACKER)] if cfg.TRACKER else []


class TrackerHook(HookBase):
    """Sends the config and the scalars of `metrics.json` to MLflow or Weights & Biases.

    A tracker that cannot be reached stops a run before its first iteration, and never after it.
    The tracker's id for the run is kept in `tracking.json`, so that a resumed run continues it.
    """

    def __init__(self, name: str) -> None:
        if name not in _TRACKERS:
            raise OrdinalRCNNError(f"TRACKER is {name!r}. {suggest(name, list(_TRACKERS))}")
        self._name, self._tracker = name, _TRACKERS[name]()
        self._started = self._lost = False
        self._last_sent = -1

    def before_train(self) -> None:
        cfg, start_iter = self.trainer.cfg, self.trainer.start_iter
        if start_iter >= self.trainer.max_iter:
            return
        folder = Path(cfg.OUTPUT_DIR).resolve()
        id_file = folder / "tracking.json"
        earlier_id = None
        if start_iter and id_file.is_file():
            earlier_id = read_json(id_file).get(self._name)
        config = {key: value for key, value in flatten(cfg).items() if key not in FREE_KEYS}
        try:
            run_id = self._tracker.start(folder, config, earlier_id)
        except Exception as error:  # their stores and transports share no narrower type
            other = f", delete {id_file} to log to a new run there" if earlier_id else ""
            raise OrdinalRCNNError(
                f"Cannot log to {self._name}: {reason_of(error)}. Check its "
                f"{self._name.upper()}_ environment variables{other}, or leave TRACKER out."
            ) from error
        self._started = True
        write_json(id_file, {self._name: run_id})
        logger.info("Logging to %s, as run %s.", self._name, run_id)

    def after_step(self) -> None:
        if (self.trainer.iter + 1) % _TRACKER_PERIOD == 0:
            self._send()

    def after_train(self) -> None:
        if self._started:
            self._send()
            with self._warn_on_failure():
                self._tracker.finish(failed=sys.exc_info()[0] is not None)

    def _send(self) -> None:
        if self._lost:
            return
        by_iteration: dict[int, dict[str, float]] = {}
        latest = self.trainer.storage.latest_with_smoothing_hint(_TRACKER_PERIOD)
        for name, (value, iteration) in latest.items():
            if iteration > self._last_sent:
                by_iteration.setdefault(iteration, {})[name] = float(value)
        with self._warn_on_failure():
            for iteration in sorted(by_iteration):
                self._tracker.log(by_iteration[iteration], iteration)
                self._last_sent = iteration

    @contextmanager
    def _warn_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._lost:
                logger.warning(
                    "No more metrics go to %s: %s. All are in metrics.json.",
                    self._name,
                    reason_of(error),
                )
            self._lost = True
