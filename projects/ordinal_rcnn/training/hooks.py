"""Validation, metrics and progress during training."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from detectron2.engine import HookBase, PeriodicWriter
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm

from ..report.figure_text import format_figure
from .checkpoint import read_checkpoint

logger = logging.getLogger(__name__)

Results = dict[str, dict[str, dict[str, float]]]
"""Figures by dataset, task and name."""


class Validation(HookBase):
    """Scores the model every `period` steps and at the end, and keeps `model_best.pth`.

    The best model has the highest gAP on the first dataset, less 100 times the MAE of the photos'
    levels if it has a photo head. Its merit is stored inside it, so that no kill can part the two.

    Args:
        period: steps between validations; 0 validates at the end only.
        validate: returns the results, on the main process. Its argument says whether the model
            is the final one.
    """

    def __init__(self, period: int, validate: Callable[[bool], Results]) -> None:
        self._period, self._validate = period, validate
        self._best = -math.inf

    def before_train(self) -> None:
        path = Path(self.trainer.cfg.OUTPUT_DIR, "model_best.pth")
        if self.trainer.start_iter and path.is_file():
            best = read_checkpoint(path)
            if not self.trainer._differences(best, path):
                self._best = best["merit"]

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if self._period and done % self._period == 0 and done < self.trainer.max_iter:
            self._run(done)

    def after_train(self) -> None:
        if self.trainer.iter >= self.trainer.max_iter:  # not after an exception
            self._run(self.trainer.max_iter)

    def _run(self, steps: int) -> None:
        results = self._validate(steps == self.trainer.max_iter)
        if comm.is_main_process() and results:
            name, first = next(iter(results.items()))
            scalars = flatten_results_dict(first if len(results) == 1 else results)
            finite = {key: value for key, value in scalars.items() if math.isfinite(value)}
            self.trainer.storage.put_scalars(**finite, smoothing_hint=False)

            boxes, photos = first.get("grades", {}), first.get("overall", {})
            photos = photos if self.trainer.checkpointer.card.grades_photos else {}
            merit = boxes.get("gAP", 0 if photos else -math.inf) - 100 * photos.get("MAE", 0)
            is_best = merit > self._best or self._best == -math.inf
            if is_best:
                self._best = merit
                self.trainer.checkpointer.save_weights(
                    "model_best", iteration=steps - 1, merit=merit
                )
            shown = [
                f"{prefix}{key} {format_figure(key, figures[key])}"
                for prefix, figures, keys in (
                    ("", boxes, ("gAP", "gAP50", "AP", "MAE", "recall")),
                    ("photo ", photos, ("QWK", "MAE")),
                )
                for key in keys
                if key in figures
            ]
            logger.info(
                "Step %d, %s: %s%s",
                steps,
                name,
                "  ".join(shown),
                " (best so far)" if is_best else "",
            )
        comm.synchronize()


class Progress(HookBase):
    """Logs the step, the losses and the time left, every few seconds."""

    _SECONDS = 10

    def before_step(self) -> None:
        if self.trainer.iter == self.trainer.start_iter:  # a teacher has labelled by now
            self._last = time.perf_counter()
            self._recent = deque([(self._last, self.trainer.iter)], maxlen=7)

    def after_step(self) -> None:
        now, trainer = time.perf_counter(), self.trainer
        done = trainer.iter + 1
        if now - self._last < self._SECONDS and done < trainer.max_iter:
            return
        self._last = now
        # Recent steps tell best: the first ones of a run with a cold feature cache are slow.
        self._recent.append((now, done))
        then, done_then = self._recent[0]
        seconds_a_step = (now - then) / max(done - done_then, 1)
        losses = {
            name.removeprefix("loss_"): history.median(20)
            for name, history in trainer.storage.histories().items()
            if name.startswith("loss_")
        }
        logger.info(
            "Step %d/%d, %s left.  Losses: %s",
            done,
            trainer.max_iter,
            timedelta(seconds=round(seconds_a_step * (trainer.max_iter - done))),
            "  ".join(f"{name} {value:.3f}" for name, value in losses.items()),
        )


class Metrics(PeriodicWriter):
    """Opens the trainer's writers only as training begins, so a refused run leaves none open."""

    def __init__(self) -> None:
        super().__init__([])

    def before_train(self) -> None:
        self._writers = self.trainer.build_writers()
