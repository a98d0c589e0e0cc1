"""A backbone's own maps of training photos, for what is fitted beside the training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from torch import Tensor

from ..inference.tiling import tile_boxes
from ..modeling.tap import Seen, Tap
from ..structures.familiar import Familiar
from ..structures.records import Sample
from .dataset_dicts import as_record
from .mapper import OrdinalDatasetMapper
from .recipe import preprocessing_of

_MOST_INPUTS, _MOST_CACHED_INPUTS, _LEAST_PHOTOS = 256, 1024, 32


class BackboneMaps:
    """Reads photos as they are tested, and runs the backbone alone.

    With INPUT.VIEWS a photo is read as its first view, whose features are already cached.
    """

    def __init__(self, cfg: CfgNode, model: Any) -> None:
        self.model, self.preprocessing = model, preprocessing_of(cfg)
        self.is_cached = cfg.INPUT.VIEWS > 0
        self._mapper = OrdinalDatasetMapper(cfg, is_train=self.is_cached, cache_bytes=0)
        self._mapper.views = self._mapper.views[:1]

    def read(self, sample: Sample) -> tuple[Tensor, np.ndarray]:
        """Return a photo's (3, H, W) pixels at its test size, and its tiles' (T, 4) corners."""
        image = self._mapper(as_record(sample) | {"boxed": True})["image"]
        return image, tile_boxes(image.shape[2], image.shape[1], self.preprocessing)

    @torch.no_grad()
    def see(self, image: Tensor) -> Seen:
        """Run the backbone on (3, H, W) pixels."""
        tap = Tap(self.model.backbone.bottom_up)
        with inference_context(self.model):
            tap(self.model.preprocess_image([{"image": image}]).tensor)
        return tap.seen[0]


def fit_familiar(maps: BackboneMaps, samples: Sequence[Sample]) -> Familiar:
    """Describe what the training photos, or a sample of many, look like to the backbone."""
    embeddings, room = [], _MOST_CACHED_INPUTS if maps.is_cached else _MOST_INPUTS
    for row in np.random.default_rng(0).permutation(len(samples)):
        image, tiles = maps.read(samples[row])
        parts = [maps.see(image[:, y0:y1, x0:x1]).embedding.float() for x0, y0, x1, y1 in tiles]
        embeddings.append(torch.stack(parts).mean(0).cpu().numpy())
        if (room := room - len(tiles)) <= 0 and len(embeddings) >= _LEAST_PHOTOS:
            break
    return Familiar.fit(np.array(embeddings))
