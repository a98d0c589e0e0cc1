"""The estimate of the time left, on a simulated clock."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from ordinal_rcnn.training import tracking
from tests.training.builders import fitted


@pytest.mark.parametrize("can_hold", [True, False])
def test_the_first_estimate_allows_for_a_filling_cache(trained, monkeypatch, caplog, can_hold):
    cfg = fitted(trained.spec, "INPUT.VIEWS", 8, "DATASETS.TEST", ("synthetic_val",))
    cache = SimpleNamespace(misses=0, miss_seconds=0.0, can_hold=lambda _: can_hold)
    storage = SimpleNamespace(histories=lambda: {"total_loss": SimpleNamespace(median=float)})
    trainer = SimpleNamespace(cfg=cfg, iter=0, start_iter=0, max_iter=400, storage=storage)
    trainer.checkpointer = SimpleNamespace(model=None)
    clock = SimpleNamespace(perf_counter=lambda: cache.miss_seconds + 0.1 * trainer.iter)
    monkeypatch.setattr(tracking, "cache_of", lambda _: cache)
    monkeypatch.setattr(tracking, "time", clock)
    caplog.set_level("INFO", "ordinal_rcnn")

    hook, seen, rng = tracking.ProgressLogger(), set(), np.random.default_rng(0)
    hook.trainer = trainer
    for iteration in range(trainer.max_iter):
        trainer.iter = iteration
        hook.before_step()
        for view in rng.integers(24 * 8, size=8):
            if view not in seen or not can_hold:
                seen.add(view)
                cache.misses += 1
                cache.miss_seconds += 0.5
        hook.after_step()
    hours, minutes, seconds = map(int, re.search(r"(\d+):(\d+):(\d+) left", caplog.text).groups())
    assert 3600 * hours + 60 * minutes + seconds == pytest.approx(clock.perf_counter(), rel=0.25)
