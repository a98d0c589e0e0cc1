"""Cross-validation on the training photos, which stands in for a `val` split that is too small.

The layers between a frozen ViT and a photo's level are small enough to train again for each fold.
A backbone that was itself trained has seen every fold, so its grades cannot be cross-validated.
"""

from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode
from torch import nn

from ..config import parse_config
from ..evaluation.calibration import CalibrationSet, vehicle_folds
from ..modeling.meta_arch import OrdinalRCNN
from ..modeling.simple_pyramid import ViTPyramid
from ..structures.annotations import Sample
from ..structures.calibration import OutlierModel
from ..structures.grades import UNGRADED, level_names
from .backbone_features import embed_photos
from .photo_grader import encode_samples, train_grader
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


def out_of_fold_levels(backend: TorchBackend, samples: Sequence[Sample]) -> CalibrationSet | None:
    """Grade training photos with heads that have not seen their vehicles. None if it cannot."""
    model, cfg = backend.model, parse_config(backend.card.config)
    graded = [sample for sample in samples if sample.level != UNGRADED]
    graded = [
        graded[row] for row in np.random.default_rng(0).permutation(len(graded))[:_MAX_PHOTOS]
    ]
    vehicle = np.array([sample.group for sample in graded])
    folds = vehicle_folds(vehicle)
    if not _grades_on_frozen_vit(model, cfg) or not folds.any():
        return None
    records, names = encode_samples(model, cfg, graded), level_names(backend.card.grades)
    probs = np.zeros((len(graded), len(names)))
    for fold in np.unique(folds):
        others = [records[row] for row in np.flatnonzero(folds != fold)]
        grader = train_grader(model, cfg, others, min(cfg.SOLVER.MAX_ITER, _MAX_ITERATIONS))
        for row in np.flatnonzero(folds == fold):
            probs[row] = grader.predict(records[row])
    return CalibrationSet("photo", names, probs, np.array([x.level for x in graded]), vehicle)


def _grades_on_frozen_vit(model: nn.Module, cfg: CfgNode) -> bool:
    return (
        isinstance(model, OrdinalRCNN)
        and model.grades_photos
        and isinstance(model.backbone, ViTPyramid)
        and model.backbone.bottom_up.is_frozen
        and cfg.INPUT.VIEWS > 0
    )
