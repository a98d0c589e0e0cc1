"""The end-to-end comparison: an ordinary training for each arm and seed."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from ...config import parse_config
from ...evaluation.comparison import Entry
from ...evaluation.model_checks import latency
from ...inference import Predictor
from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.predictions import Predictions
from ...structures.records import Split
from ...structures.storage import read_json, read_text, sha256
from .. import runs
from ..checkpoint import card_of, load_model, read_checkpoint
from ..cost import network_cost
from ..dataset_dicts import catalog_split
from ..feature_cache import drop_cache, use_cache
from ..record import data_hash, training_hash
from ..torch_backend import TorchBackend
from .arms import Arm, effective_values

logger = logging.getLogger(__name__)

_FLOP_PHOTOS = 3


@dataclass(frozen=True)
class Run:
    """One training, in a folder that `train` could just as well have written."""

    folder: Path
    cfg: CfgNode

    @classmethod
    def of(cls, cfg: CfgNode, folder: Path, seed: int) -> "Run":
        cfg = cfg.clone()
        cfg.OUTPUT_DIR, cfg.SEED = str(folder), seed
        return cls(folder, cfg)

    @property
    def weights(self) -> Path:
        return self.folder / "model_final.pth"

    @property
    def finished(self) -> bool:
        scores = self.folder / "inference" / self.cfg.DATASETS.TEST[0] / "scores.json"
        return self.weights.is_file() and scores.is_file()

    @property
    def record(self) -> dict:
        path = self.folder / "run.json"
        return read_json(path) if path.is_file() else {}

    def check(self) -> None:
        """Refuse a folder that holds weights of another config or of other data."""
        pointer = self.folder / "last_checkpoint"
        paths = {self.weights}
        if pointer.is_file():
            paths.add(self.folder / read_text(pointer).strip())
        for path in filter(Path.is_file, paths):
            checkpoint = read_checkpoint(path)
            then = effective_values(parse_config(card_of(checkpoint, path).config))
            then["the training data"] = checkpoint.get("data_hash")
            then["the scored data"] = self.record.get("data_hash", {}).get("test")
            now = effective_values(self.cfg)
            now["the training data"] = training_hash(self.cfg)
            now["the scored data"] = data_hash(self.cfg.DATASETS.TEST)
            require_same(self.folder, then, now)

    def train(self) -> None:
        """Train what is left to train."""
        runs.train(self.cfg, resume=(self.folder / "last_checkpoint").is_file())


def require_same(folder: Path, then: Mapping[str, object], now: Mapping[str, object]) -> None:
    """Refuse to reuse a folder's run unless all that describes it is as it was.

    Keys are config keys and flags, or phrases that start with "the" and name a hash.
    """
    changed = [key for key in now if now[key] != then.get(key)]
    told = [f"{key} is another" for key in changed if key.startswith("the ")]
    told += [f"{k} was {then.get(k)} and is {now[k]}" for k in changed if not k.startswith("the ")]
    if told:
        raise OrdinalRCNNError(
            f"{folder} holds a run that does not belong to this comparison: {first_few(told, 3)}. "
            "Repeat the earlier command, give another --output, or delete that folder."
        )


def run_full(arms: Sequence[Arm], seeds: Sequence[int], output: Path) -> list[Entry]:
    """Finish every run, and return the rows of the comparison."""
    # Seed by seed, so that an interrupted comparison can be read with fewer seeds.
    plan = {
        (arm.folder, seed): Run.of(arm.cfg, output / arm.folder / f"seed{seed}", seed)
        for seed in seeds
        for arm in arms
    }
    for run in plan.values():
        run.check()
    pending = [run for run in plan.values() if not run.finished]
    logger.info("%d of %d runs are finished already.", len(plan) - len(pending), len(plan))
    for number, run in enumerate(pending, start=1):
        logger.info("\nRun %d of %d: %s", number, len(pending), run.folder)
        run.train()

    return [
        _entry(name, arm, overrides, {seed: plan[arm.folder, seed] for seed in seeds})
        for arm in arms
        for name, overrides in arm.rows.items()
    ]


def _entry(name: str, arm: Arm, overrides: Sequence[str], by_seed: Mapping[int, Run]) -> Entry:
    truth = catalog_split(arm.cfg.DATASETS.TEST[0])
    entry = Entry(name, {}, arm.settings)
    for seed, run in by_seed.items():
        model, card = load_model(run.weights, run.cfg.MODEL.DEVICE, overrides)
        card.calibration = None
        backend = TorchBackend(model, card, run.weights)
        predictor = Predictor(backend, run.cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST)
        # Not training's own file, which `train --eval-only` with other keys also writes.
        name_end = "stock" if overrides else "compared"
        path = run.folder / "inference" / truth.name / f"predictions_{name_end}.json"
        made_by = Predictions.load(path).model if path.is_file() else None
        if not made_by or made_by.sha256 != sha256(run.weights):
            logger.info("Scoring %s as %s.", run.weights, name)
            use_cache(model, run.cfg)
            predictor.predict_split(truth).save(path)
            drop_cache(model)
        entry.predictions[seed] = path
        if not entry.cost:
            seconds = [other.record.get("seconds") for other in by_seed.values()]
            entry.cost = measure_cost(predictor, truth, seconds)
    return entry


def measure_cost(
    predictor: Predictor, truth: Split, seconds: Sequence[float | None]
) -> dict[str, float | None]:
    """Measure a model on a few photos, and average the training times that are known."""
    milliseconds, photos = latency(predictor, truth)
    known = [value for value in seconds if value is not None]
    return {
        **network_cost(predictor, photos[:_FLOP_PHOTOS]),
        "milliseconds": milliseconds,
        "training_seconds": float(np.mean(known)) if known else None,
    }
