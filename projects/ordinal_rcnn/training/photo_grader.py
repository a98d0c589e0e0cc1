"""The layers between a frozen ViT and a photo's level, which train in seconds on their own."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..datasets.model_labels import Probs
from ..modeling.backbone import encode_image
from ..modeling.grade_map_head import build_photo_head
from ..modeling.meta_arch import OrdinalRCNN
from ..modeling.photo_head import worst_level
from ..modeling.simple_pyramid import TokenNeck
from ..structures.annotations import Sample
from .dataset_dicts import as_record
from .feature_cache import existing_cache
from .mapper import OrdinalDatasetMapper
from .model_labelled import soft_label, worth

Record = dict[str, Any]
"""A mapped photo, with the ViT's (1, channels, H, W) `tokens` in place of its `image`."""


@torch.no_grad()
def encode_samples(model: OrdinalRCNN, cfg: CfgNode, samples: Sequence[Sample]) -> list[Record]:
    """Run the ViT on each photo's first view, which is the photo as it is tested."""
    mapper, records = OrdinalDatasetMapper(cfg, is_train=True, cache_bytes=0), []
    with existing_cache(model, cfg):
        for sample in samples:
            record = mapper(as_record(sample) | {"views": 1})
            (tokens,) = encode_image(model, record.pop("image")).stages
            records.append(record | {"tokens": tokens.half()})
    return records


class PhotoGrader(nn.Module):
    """An untrained copy of a model's neck, and the photo head that `cfg` describes."""

    def __init__(self, model: OrdinalRCNN, cfg: CfgNode) -> None:
        super().__init__()
        self.head: Any = build_photo_head(cfg, model.backbone.dense_channels)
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


def with_soft_labels(records: Sequence[Record], probs: Sequence[Probs], total: int) -> list[Record]:
    """Label the records of some of `total` model-labelled photos, as training would."""
    frequency = worth(total) / max(len(records), 1)
    return [
        record | soft_label(own) | {"levels": torch.tensor([own]), "frequency": frequency}
        for record, own in zip(records, probs, strict=True)
    ]


def train_grader(
    model: OrdinalRCNN, cfg: CfgNode, records: Sequence[Record], iterations: int, seed: int = 0
) -> PhotoGrader:
    """Train a `PhotoGrader` with the config's learning rate and batch size."""
    frequencies = np.array([record.get("frequency", 1.0) for record in records])
    solver, rng = cfg.SOLVER, np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        grader = PhotoGrader(model, cfg).to(model.device).train()
        optimizer = torch.optim.AdamW(grader.parameters(), solver.BASE_LR, betas=(0.9, 0.99))
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, iterations)
        for _ in range(iterations):
            # Weighted sampling without replacement.
            order = (rng.exponential(size=len(records)) / frequencies).argsort()
            batch = [records[row] for row in order[: solver.IMS_PER_BATCH]]
            optimizer.zero_grad()
            grader.head.loss([grader(record) for record in batch], batch).backward()
            optimizer.step()
            scheduler.step()
    return grader.eval()
