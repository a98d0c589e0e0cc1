"""The quick comparison: one detector, and a new grade head on it for each arm and seed."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN

from ...config import FREE_KEYS, flatten, override, parse_config
from ...evaluation.comparison import Entry
from ...inference import Predictor
from ...modeling.grade_head import GradeHead
from ...structures.errors import OrdinalRCNNError
from ...structures.storage import sha256
from ..checkpoint import load_model, make_card, read_checkpoint, require_scale, write_checkpoint
from ..checks import check_data
from ..dataset_dicts import catalog_split, scale_of
from ..record import data_hash
from ..torch_backend import TorchBackend
from .arms import FLAT, HEAD, Arm, effective_values, method_of
from .full_runs import Run, measure_cost, require_same
from .shared_detector import BATCH, build_head, pool_regions, predict_with_heads, train_head

logger = logging.getLogger(__name__)

_DETECTOR_KEYS = {
    f"{HEAD}{key}" for key in ("DETACH", "LOSS_WEIGHT", "POOLER_RESOLUTION", "CONTEXT")
}
"""The grade branch's keys that act on the features or on their pooling."""


def _is_head_key(key: str) -> bool:
    return key.startswith(HEAD) and key not in _DETECTOR_KEYS


def _is_the_users(key: str) -> bool:
    """Say whether the comparison's config, and not the detector's, gives a key its value."""
    return _is_head_key(key) or key in FREE_KEYS or key.startswith("DATASETS.")


def check_quick(
    base: CfgNode, arms: Sequence[Arm], overrides: Sequence[str], weights: Path | None
) -> None:
    """Refuse what a shared detector cannot compare, and keys that would be ignored."""
    if any(arm.method == FLAT for arm in arms) or (not weights and method_of(base) == FLAT):
        raise OrdinalRCNNError(
            "`flat` has no grade head to train on a shared detector. Leave out --quick or `flat`."
        )
    for key in (key for arm in arms for key in arm.swept):
        if not _is_head_key(key):
            raise OrdinalRCNNError(
                f"{key} belongs to the detector, which --quick shares. Sweep it without --quick."
            )
    for key in overrides[::2] if weights else ():
        if not _is_the_users(key) and key != "SEED":
            raise OrdinalRCNNError(
                f"{key} belongs to the detector, which --weights gives as it was trained. Leave "
                "out one of the two."
            )


@dataclass(frozen=True)
class _HeadRun:
    """One head's training. `identity` is all that decides its result."""

    folder: Path
    cfg: CfgNode
    seed: int
    identity: dict[str, object]

    @property
    def weights(self) -> Path:
        return self.folder / "head.pth"

    @property
    def predictions(self) -> Path:
        return self.folder / "predictions.json"

    def load(self, model: GeneralizedRCNN) -> GradeHead:
        head = build_head(model, self.cfg, self.seed)
        head.load_state_dict(read_checkpoint(self.weights)["head"])
        return head.eval()


def run_quick(
    base: CfgNode,
    arms: Sequence[Arm],
    seeds: Sequence[int],
    output: Path,
    *,
    weights: Path | None,
    steps: int,
) -> tuple[list[Entry], dict[str, Any]]:
    """Finish every head, and return the rows and a description of the shared detector.

    Args:
        base: the config that the detector is trained with, unless `weights` gives one.
        steps: the length of each head's schedule.
    """
    if weights is None:
        detector = Run.of(base, output / "detector", base.SEED)
        detector.check()
        if not detector.finished:
            logger.info("Training the shared detector in %s.", detector.folder)
            detector.train()
        weights = detector.weights
    model, own = _load_detector(weights, base)
    shared = _describe(weights, own, base, steps)
    truth = catalog_split(base.DATASETS.TEST[0])

    common = {
        "the detector": shared["sha256"],
        "the training data": data_hash(base.DATASETS.TRAIN),
        "the scored data": data_hash(base.DATASETS.TEST[:1]),
        "--head-steps": steps,
    }
    plan = {}
    for arm in arms:
        cfg = _on_detector(own, arm.cfg)
        identity = common | {k: v for k, v in effective_values(cfg).items() if _is_head_key(k)}
        for seed in seeds:
            run = _HeadRun(output / "heads" / arm.folder / f"seed{seed}", cfg, seed, identity)
            plan[arm.folder, seed] = run
            if run.weights.is_file():
                require_same(run.folder, read_checkpoint(run.weights).get("identity", {}), identity)

    pending = [run for run in plan.values() if not run.weights.is_file()]
    logger.info("%d of %d heads are trained already.", len(plan) - len(pending), len(plan))
    if pending:
        check_data([*base.DATASETS.TRAIN, truth.name])
        _train_heads(model, _on_detector(own, base), pending, steps)
    threshold = own.MODEL.ROI_HEADS.SCORE_THRESH_TEST
    if ungraded := [run for run in plan.values() if not run.predictions.is_file()]:
        logger.info("Grading the detections of %s with %d heads.", truth.name, len(ungraded))
        heads = [run.load(model) for run in ungraded]
        cards = [make_card(run.cfg, *scale_of(base)) for run in ungraded]
        results = predict_with_heads(model, heads, cards, truth, threshold)
        for run, predictions in zip(ungraded, results, strict=True):
            predictions.save(run.predictions)

    entries = []
    for arm in arms:
        own_runs = [plan[arm.folder, seed] for seed in seeds]
        model.roi_heads.grade_head = own_runs[0].load(model)
        backend = TorchBackend(model, make_card(own_runs[0].cfg, *scale_of(base)))
        seconds = [read_checkpoint(run.weights)["seconds"] for run in own_runs]
        cost = measure_cost(Predictor(backend, threshold), truth, seconds)
        files = {run.seed: run.predictions for run in own_runs}
        entries.append(Entry(next(iter(arm.rows)), files, arm.settings, cost))
    return entries, shared


def _load_detector(weights: Path, base: CfgNode) -> tuple[GeneralizedRCNN, CfgNode]:
    model, card = load_model(weights, base.MODEL.DEVICE)
    if card.method == FLAT:
        raise OrdinalRCNNError(
            f"{weights} is a flat model, which has no grade branch. Give one that was trained "
            "with an ordinal method."
        )
    fix = "Give the spec the model's `classes` and `grades`, in its order, or leave out --weights."
    require_scale(card, weights, base, fix)
    if card.whole_photo:
        raise OrdinalRCNNError(
            f"{weights} grades whole photos, so it has no detector to share. Leave out --weights."
        )
    vars(model)["box_share"] = 0.0  # the heads alone grade, with no help from a photo head
    return model, parse_config(card.config)


def _on_detector(detector: CfgNode, cfg: CfgNode) -> CfgNode:
    """Return the detector's config with the grade head and the data of `cfg`."""
    merged = detector.clone()
    for key, value in flatten(cfg).items():
        if _is_the_users(key):
            override(merged, [key, value])
    return merged


def _train_heads(
    model: GeneralizedRCNN, cfg: CfgNode, runs: Sequence[_HeadRun], steps: int
) -> None:
    logger.info("Pooling the training regions.")
    regions = pool_regions(model, cfg, steps)
    logger.info("Pooled %d regions.", len(regions.grades))
    for number, run in enumerate(runs, start=1):
        logger.info("Head %d of %d: %s", number, len(runs), run.folder)
        start = time.perf_counter()
        head = build_head(model, run.cfg, run.seed)
        train_head(head, regions, steps, run.seed)
        seconds = time.perf_counter() - start
        run.predictions.unlink(missing_ok=True)
        saved = {"head": head.state_dict(), "identity": run.identity, "seconds": seconds}
        write_checkpoint(run.weights, {"format_version": 1, **saved})


def _describe(weights: Path, own: CfgNode, base: CfgNode, steps: int) -> dict[str, Any]:
    head = own.MODEL.ORDINAL_HEAD
    method = None if head.DETACH or not head.LOSS_WEIGHT else head.METHOD
    note = (
        f"The detector was shared: every row grades the same boxes from {weights}, and only the "
        f"grade heads were trained, for {steps} steps of {BATCH} regions each. "
    )
    if method:
        note += f"Its features were shaped by the loss of {method}, which may favour that method."
    else:
        note += "No grade loss shaped its features."
    if read_checkpoint(weights).get("data_hash") != data_hash(base.DATASETS.TRAIN):
        note += " It was trained on other data: make sure that this held none of the scored photos."
    return {
        "weights": str(weights),
        "sha256": sha256(weights),
        "shaped_by": method,
        "head_steps": steps,
        "note": note,
    }
