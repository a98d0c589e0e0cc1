"""Training and running many grade heads on one frozen detector."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.layers import ShapeSpec
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from tqdm import tqdm

from ...inference import Predictor
from ...modeling.box_heads import pooled_shape
from ...modeling.grade_head import GradeHead
from ...structures.card import ModelCard
from ...structures.detections import Findings
from ...structures.errors import OrdinalRCNNError
from ...structures.grades import UNGRADED
from ...structures.predictions import Predictions
from ...structures.records import Split
from ..loader import TrainLoader
from ..torch_backend import TorchBackend

BATCH = 128
_RATE = 1e-3
_DECAY = 0.05
_PASSES = 3
"""A head sees each pooled region about this often."""
_MAX_BYTES = 10**9
_MAX_EPOCHS = 20


class Regions(NamedTuple):
    """Graded training regions, as `GradeHead.loss` takes them, with their maps in 16 bits."""

    maps: Tensor
    boxes: Tensor
    classes: Tensor
    grades: Tensor


@torch.no_grad()
def pool_regions(model: GeneralizedRCNN, cfg: CfgNode, steps: int) -> Regions:
    """Pool what the grade branch is given in training, for a schedule of `steps` steps.

    Photos come shuffled and augmented as in training, until there are regions enough, or a
    gigabyte of them.
    """
    wanted = min(steps * BATCH // _PASSES, _MAX_BYTES // (2 * _map_size(model, cfg)))
    photos = _MAX_EPOCHS * sum(len(DatasetCatalog.get(name)) for name in cfg.DATASETS.TRAIN)
    parts, count, heads, seen = [], 0, model.roi_heads, []
    torch.manual_seed(cfg.SEED)
    with (
        EventStorage(),
        heads.register_forward_pre_hook(lambda _, given: seen.append(given)),
        tqdm(total=wanted, desc="Pooling", unit="region", leave=False, disable=None) as progress,
    ):
        for drawn in TrainLoader(cfg):
            if photos <= 0 or count >= wanted:
                break
            photos -= len(drawn)
            if not (batch := [record for record in drawn if len(record["instances"])]):
                continue
            # In full precision, as `predict` runs: 16 bits would move a box by whole pixels.
            model.inference(batch, do_postprocess=False)
            _, features, proposals, _ = seen.pop()
            targets = [record["instances"].to(model.device) for record in batch]
            proposals = heads.label_and_sample_proposals(proposals, targets)
            maps, *rest = heads.training_regions(features, proposals)
            graded = rest[-1] != UNGRADED
            parts.append([part[graded] for part in (maps.half(), *rest)])
            progress.update(int(graded.sum()))
            count += int(graded.sum())
    if not count:
        raise OrdinalRCNNError(
            f"{cfg.DATASETS.TRAIN[0]} has no graded box for a head to learn from. Check the "
            "dataset's `grade_from`."
        )
    return Regions(*map(torch.cat, zip(*parts, strict=True)))


def _map_shape(model: GeneralizedRCNN, cfg: CfgNode) -> ShapeSpec:
    side = cfg.MODEL.ORDINAL_HEAD.POOLER_RESOLUTION
    return pooled_shape(cfg, model.backbone.output_shape(), side)


def _map_size(model: GeneralizedRCNN, cfg: CfgNode) -> int:
    shape = _map_shape(model, cfg)
    return shape.channels * shape.height * shape.width


def build_head(model: GeneralizedRCNN, cfg: CfgNode, seed: int) -> GradeHead:
    """Build a new head for a detector."""
    torch.manual_seed(seed)
    return GradeHead(cfg, _map_shape(model, cfg)).to(model.device)


def train_head(head: GradeHead, regions: Regions, steps: int, seed: int) -> None:
    """Train with AdamW on a cosine schedule. With one seed, all heads see the same batches."""
    groups = [
        {"params": [p for p in head.parameters() if p.ndim > 1], "weight_decay": _DECAY},
        {"params": [p for p in head.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=_RATE, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min(1, 20 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2,
    )
    batches = np.random.default_rng(seed).integers(len(regions.grades), size=(steps, BATCH))
    for rows in torch.from_numpy(batches).to(regions.maps.device):
        optimizer.zero_grad()
        head.loss(*(part.index_select(0, rows) for part in regions)).backward()
        optimizer.step()
        schedule.step()


class _SideBySide(nn.ModuleList):
    """Stands in for a grade head, and gives the (R, heads * K) probabilities of several."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat([head(*inputs) for head in self], dim=1)


class _OneHead(TorchBackend):
    """One head's share of what a model with heads side by side finds. The heads share `seen`."""

    def __init__(
        self, model: GeneralizedRCNN, card: ModelCard, index: int, seen: dict[object, Findings]
    ) -> None:
        super().__init__(model, card)
        self._columns = slice(index * len(card.grades), (index + 1) * len(card.grades))
        self._seen = seen

    def detect(self, rgb: np.ndarray, score_threshold: float) -> Findings:
        key = (rgb.shape, hashlib.sha256(rgb.tobytes()).digest())
        if key not in self._seen:
            self._seen[key] = super().detect(rgb, score_threshold)
        found = self._seen[key]
        probs = found.detections.grade_probs[:, self._columns]
        return found._replace(detections=found.detections._replace(grade_probs=probs))


def predict_with_heads(
    model: GeneralizedRCNN,
    heads: Sequence[GradeHead],
    cards: Sequence[ModelCard],
    truth: Split,
    score_threshold: float,
) -> Iterator[Predictions]:
    """Detect once, and yield for each head the same detections with that head's grades."""
    model.roi_heads.grade_head = _SideBySide(heads).eval()
    seen: dict[object, Findings] = {}
    for index, card in enumerate(cards):
        yield Predictor(_OneHead(model, card, index, seen), score_threshold).predict_split(truth)
