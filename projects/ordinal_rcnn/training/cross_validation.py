"""Cross-validation on the training photos, which stands in for a `val` split that is too small.

The layers between a frozen ViT and a photo's level are small enough to train again for each fold.
A backbone that was itself trained has seen every fold, so its grades cannot be cross-validated.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config import parse_config
from ..evaluation.calibration import CalibrationSet, vehicle_folds
from ..modeling.backbone import encode_image
from ..modeling.meta_arch import OrdinalRCNN
from ..modeling.photo_head import worst_level
from ..modeling.simple_pyramid import TokenNeck, ViTPyramid
from ..structures.annotations import Sample
from ..structures.calibration import OutlierModel
from ..structures.grades import UNGRADED, level_names
from .backbone_features import embed_photos, existing_cache
from .dataset_dicts import as_record
from .mapper import OrdinalDatasetMapper
from .torch_backend import TorchBackend

Record = dict[str, Any]
"""A mapped photo, with the ViT's (1, channels, H, W) `tokens` in place of its `image`."""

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
    records, names = _encode(model, cfg, graded), level_names(backend.card.grades)
    probs = np.zeros((len(graded), len(names)))
    for fold in np.unique(folds):
        grader = _train(model, cfg, [records[row] for row in np.flatnonzero(folds != fold)])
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


@torch.no_grad()
def _encode(model: OrdinalRCNN, cfg: CfgNode, samples: Sequence[Sample]) -> list[Record]:
    """Run the ViT on each photo's first view, which is the photo as it is tested."""
    mapper, records = OrdinalDatasetMapper(cfg, is_train=True, cache_bytes=0), []
    with existing_cache(model, cfg):
        for sample in samples:
            record = mapper(as_record(sample) | {"views": 1})
            (tokens,) = encode_image(model, record.pop("image")).stages
            records.append(record | {"tokens": tokens.half()})
    return records


class _PhotoGrader(nn.Module):
    """An untrained copy of a model's neck and photo head."""

    def __init__(self, model: OrdinalRCNN, cfg: CfgNode) -> None:
        super().__init__()
        self.head: Any = type(model.photo_head)(cfg, model.backbone.dense_channels)
        self.neck = copy.deepcopy(model.backbone.neck) or nn.Identity()
        if isinstance(self.neck, TokenNeck):  # its normalisation uses no labels, so it is kept
            self.neck.linear.reset_parameters()

    def forward(self, record: Record) -> Tensor:
        """Return a photo's (channels, H, W) dense map."""
        return self.neck(record["tokens"].float())[0]

    @torch.no_grad()
    def predict(self, record: Record) -> np.ndarray:
        """Return the (K + 1,) probabilities of a photo's levels."""
        return worst_level(self.head.photo_probs(self.head(self(record)))).cpu().numpy()


def _train(model: OrdinalRCNN, cfg: CfgNode, records: Sequence[Record]) -> _PhotoGrader:
    """Train a `_PhotoGrader` with the model's own learning rate, on a short schedule."""
    solver, rng = cfg.SOLVER, np.random.default_rng(0)
    iterations = min(solver.MAX_ITER, _MAX_ITERATIONS)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        grader = _PhotoGrader(model, cfg).to(model.device).train()
        optimizer = torch.optim.AdamW(grader.parameters(), solver.BASE_LR, betas=(0.9, 0.99))
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, iterations)
        for _ in range(iterations):
            batch = [records[row] for row in rng.permutation(len(records))[: solver.IMS_PER_BATCH]]
            optimizer.zero_grad()
            grader.head.loss([grader(record) for record in batch], batch).backward()
            optimizer.step()
            scheduler.step()
    return grader.eval()
