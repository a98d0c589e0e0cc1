"""A training's config and figures in MLflow or Weights & Biases."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import HookBase

from ..config import FREE_KEYS, flatten
from ..structures.errors import OrdinalRCNNError, import_extra, suggest
from ..structures.storage import read_json, reason_of, write_json

logger = logging.getLogger(__name__)

PROJECT = "ordinal-rcnn"
RECORD_NAME = "tracking.json"
"""In the output folder: the tracker's id of the run, by which a resumed run goes on in it."""

_PERIOD = 20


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
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
            run_id = str(client.create_run(experiment, run_name=folder.name).info.run_id)
            params = [self._mlflow.entities.Param(key, str(value)) for key, value in config.items()]
            client.log_batch(run_id, params=params)
        self._run_id = run_id
        return run_id

    def log(self, figures: dict[str, float], step: int) -> None:
        now = round(1000 * time.time())
        # Some names hold a class's, and MLflow refuses most punctuation in a name.
        names = ("".join(x if x.isalnum() or x in "_-/ " else "_" for x in key) for key in figures)
        pairs = zip(names, figures.values(), strict=True)
        metrics = [self._mlflow.entities.Metric(name, value, now, step) for name, value in pairs]
        self._client.log_batch(self._run_id, metrics=metrics)

    def finish(self, failed: bool) -> None:
        self._client.set_terminated(self._run_id, "FAILED" if failed else "FINISHED")


class _WandB:
    """A run in Weights & Biases, where its WANDB_ variables say."""

    def __init__(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # and its usage figures
        self._wandb = import_extra("wandb", "wandb")

    def start(self, folder: Path, config: dict[str, object], run_id: str | None) -> str:
        folder.mkdir(parents=True, exist_ok=True)
        self._run = self._wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=os.environ.get("WANDB_NAME", folder.name),
            dir=os.environ.get("WANDB_DIR", folder),
            config=config,
            id=run_id,
            resume="allow" if run_id else None,
            reinit="create_new",
        )
        # Its own step may only rise, and a resumed run repeats the steps since its checkpoint.
        self._run.define_metric("*", step_metric="iteration")
        return self._run.id

    def log(self, figures: dict[str, float], step: int) -> None:
        self._run.log(figures | {"iteration": step})

    def finish(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


_TRACKERS: dict[str, type[_MLflow | _WandB]] = {"mlflow": _MLflow, "wandb": _WandB}


def tracking_hooks(cfg: CfgNode) -> list[HookBase]:
    """Return the hook that TRACKER asks for, if any. It belongs after the validation's."""
    return [Tracking(cfg.TRACKER)] if cfg.TRACKER else []


class Tracking(HookBase):
    """Sends a tracker what `metrics.json` gets.

    A tracker that cannot be reached stops a run before its first step, and never after it.
    """

    def __init__(self, name: str) -> None:
        if name not in _TRACKERS:
            raise OrdinalRCNNError(f"TRACKER is {name!r}. {suggest(name, list(_TRACKERS))}")
        self._name, self._tracker = name, _TRACKERS[name]()
        self._started = self._lost = False
        self._sent = -1

    def before_train(self) -> None:
        cfg, first = self.trainer.cfg, self.trainer.start_iter
        if first >= self.trainer.max_iter:
            return
        folder = Path(cfg.OUTPUT_DIR).resolve()
        record = folder / RECORD_NAME
        earlier = read_json(record).get(self._name) if first and record.is_file() else None
        config = {key: value for key, value in flatten(cfg).items() if key not in FREE_KEYS}
        try:
            run_id = self._tracker.start(folder, config, earlier)
        except Exception as error:  # their stores and transports share no narrower type
            other = f", delete {record} to log to a new run there" if earlier else ""
            raise OrdinalRCNNError(
                f"Cannot log to {self._name}: {reason_of(error)}. Check its "
                f"{self._name.upper()}_ environment variables{other}, or leave TRACKER out."
            ) from error
        self._started = True
        write_json(record, {self._name: run_id})
        logger.info("Logging to %s, as run %s.", self._name, run_id)

    def after_step(self) -> None:
        if (self.trainer.iter + 1) % _PERIOD == 0:
            self._send()

    def after_train(self) -> None:
        if self._started:
            self._send()
            with self._surviving():
                self._tracker.finish(failed=sys.exc_info()[0] is not None)

    def _send(self) -> None:
        by_step: dict[int, dict[str, float]] = {}
        for name, (value, step) in self.trainer.storage.latest_with_smoothing_hint(_PERIOD).items():
            if step > self._sent:
                by_step.setdefault(step, {})[name] = float(value)
        if not self._lost:
            with self._surviving():
                for step in sorted(by_step):
                    self._tracker.log(by_step[step], step)
                    self._sent = step

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._lost:
                logger.warning(
                    "No more figures go to %s: %s. All are in metrics.json.",
                    *(self._name, reason_of(error)),
                )
            self._lost = True
