"""What a pretrained backbone sees in photos and boxes, before it has learned from any label."""

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import Tensor

from ..modeling.vit import ViT
from ..structures.errors import OrdinalRCNNError
from ..structures.records import Sample
from .feature_cache import use_cache
from .mapper import OrdinalDatasetMapper
from .recipe import fit_config, preprocessing_of
from .views import view_augmentations


class FrozenFeatures:
    """Describes an area by the mean and the deviation of each of the backbone's channels there.

    It sees a photo as training's first view does, so the two share the feature cache.
    """

    def __init__(self, cfg: CfgNode) -> None:
        if cfg.MODEL.WEIGHTS or "timm" not in cfg.MODEL.BACKBONE.NAME:
            raise OrdinalRCNNError(
                "The features must come from a timm backbone that has seen none of the labels, and "
                f"this config has {cfg.MODEL.WEIGHTS or cfg.MODEL.BACKBONE.NAME}. Give one with no "
                "MODEL.WEIGHTS, such as ordinal_rcnn_vehicles."
            )
        cfg = cfg.clone()
        cfg.defrost()
        fit_config(cfg)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # for a backbone that is not pretrained
            self._model = build_model(cfg).eval()
        self.network = self._model.backbone.bottom_up
        if isinstance(self.network, ViT):
            use_cache(self._model, cfg)
        view = view_augmentations(1, preprocessing_of(cfg), (), ())
        self._mapper = OrdinalDatasetMapper(cfg, True, views=view, level_shape=None, cache_bytes=0)

    @torch.no_grad()
    def __call__(self, sample: Sample) -> np.ndarray:
        """Return the (1 + R, D) features of a photo and then of each of its regions."""
        size = sample.width, sample.height
        record = self._mapper({"file_name": str(sample.path), "width": size[0], "height": size[1]})
        images = self._model.preprocess_image([record]).tensor
        maps = self.network(images)
        # The boxes, as shares of the padded input.
        boxes = torch.tensor([(0, 0, *size), *(x.bbox for x in sample.regions)], dtype=torch.float)
        filled = np.divide(record["image"].shape[:0:-1], images.shape[:1:-1])
        boxes = (boxes * boxes.new_tensor(np.tile(filled / size, 2))).to(images.device)
        levels = maps.values() if isinstance(maps, dict) else [maps]
        return torch.cat([_moments(level[0].float(), boxes) for level in levels], 1).cpu().numpy()


def _moments(level: Tensor, boxes: Tensor) -> Tensor:
    """Return the (R, 2 * channels) means and deviations of a (channels, H, W) map in R boxes."""

    def overlaps(starts: Tensor, lengths: Tensor, cells: int) -> Tensor:
        edges = torch.linspace(0, 1, cells + 1, device=boxes.device)
        return edges.clamp(starts[:, None], (starts + lengths)[:, None]).diff()

    x, y, width, height = boxes.T
    rows, columns = overlaps(y, height, level.shape[1]), overlaps(x, width, level.shape[2])
    weights = (rows[:, :, None] * columns[:, None]).flatten(1)
    weights /= weights.sum(1, keepdim=True).clamp(min=1e-12)
    cells = level.flatten(1).T
    mean = weights @ cells
    return torch.cat([mean, (weights @ cells.square() - mean.square()).clamp(min=0).sqrt()], 1)
