"""Cross-validation on the training photos, which stands in for a `val` split that is too small.

The layers between a frozen ViT and a photo's level are small enough to train again for each fold.
A backbone that was itself trained has seen every fold, so its grades cannot be cross-validated.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from detectron2.config import CfgNode
from torch import nn

from ..config import parse_config
from ..datasets.model_labels import ModelLabels
from ..evaluation.calibration import CalibrationSet, vehicle_folds
from ..modeling.meta_arch import OrdinalRCNN
from ..modeling.simple_pyramid import ViTPyramid
from ..structures.annotations import Sample
from ..structures.calibration import OutlierModel
from ..structures.grades import UNGRADED, level_names
from .backbone_features import embed_photos
from .photo_grader import Record, encode_samples, train_grader, with_soft_labels
from .torch_backend import TorchBackend

_MAX_PHOTOS = 200
_MAX_ITERATIONS = 150
_OUTLIER_FOLDS = 20
"""Many, since each costs little, and a PCA of fewer photos leaves new ones further away."""


def out_of_fold_distances(
    backend: TorchBackend, outlier_model: OutlierModel, samples: Sequence[Sample]
) -> list[float]:
    """Return training photos' distances from outlier models that have not seen their vehicles."""
    samples, embeddings = embed_photos(backend, samples)
    folds = vehicle_folds(np.array([sample.group for sample in samples]), _OUTLIER_FOLDS)
    return outlier_model.out_of_fold_distances(embeddings, folds).tolist() if folds.any() else []


def out_of_fold_levels(
    backend: TorchBackend, samples: Sequence[Sample], model_labels: ModelLabels | None = None
) -> CalibrationSet | None:
    """Grade training photos with heads that have not seen their vehicles. None if it cannot.

    Args:
        model_labels: those that the model learnt from too. They then set the folds, and each head
            learns from the ones that were fitted without its fold's grades.
    """
    model, cfg = backend.model, parse_config(backend.card.config)
    graded = [sample for sample in samples if sample.level != UNGRADED]
    if model_labels:
        graded = model_labels.fitted_on(graded)
    graded = [graded[row] for row in _some_rows(len(graded))]
    vehicle = np.array([sample.group for sample in graded])
    folds = vehicle_folds(vehicle)
    if model_labels:
        folds = np.array([model_labels.folds[sample.path.resolve()] for sample in graded])
    if not _grades_on_frozen_vit(model, cfg) or len(set(folds)) < 2:
        return None
    records, names = encode_samples(model, cfg, graded), level_names(backend.card.grades)
    soft = _soft_records(model, cfg, model_labels, set(folds)) if model_labels else {}
    probs = np.zeros((len(graded), len(names)))
    for fold in np.unique(folds):
        others = [records[row] for row in np.flatnonzero(folds != fold)] + soft.get(fold, [])
        grader = train_grader(model, cfg, others, min(cfg.SOLVER.MAX_ITER, _MAX_ITERATIONS))
        for row in np.flatnonzero(folds == fold):
            probs[row] = grader.predict(records[row])
    return CalibrationSet("photo", names, probs, np.array([x.level for x in graded]), vehicle)


def _some_rows(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:_MAX_PHOTOS]


def _soft_records(
    model: OrdinalRCNN, cfg: CfgNode, labels: ModelLabels, folds: Iterable[int]
) -> dict[int, list[Record]]:
    """Return for each fold some model-labelled photos, none of its vehicles, as it labels them."""
    rows = [row for row in _some_rows(len(labels.samples)) if labels.samples[row].path.is_file()]
    records = encode_samples(model, cfg, [labels.samples[row] for row in rows])
    by_fold = {}
    for fold in folds:
        probs = [labels.labels[row].fold_probs[fold] for row in rows]
        kept = [record for record, own in zip(records, probs, strict=True) if own]
        by_fold[fold] = with_soft_labels(kept, list(filter(None, probs)), len(labels.samples))
    return by_fold


def _grades_on_frozen_vit(model: nn.Module, cfg: CfgNode) -> bool:
    return (
        isinstance(model, OrdinalRCNN)
        and model.grades_photos
        and isinstance(model.backbone, ViTPyramid)
        and model.backbone.bottom_up.is_frozen
        and cfg.INPUT.VIEWS > 0
    )
