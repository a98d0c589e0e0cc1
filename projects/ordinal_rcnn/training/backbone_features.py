"""Running a backbone alone on photos: for the outlier model, and to describe photos and boxes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.modeling import GeneralizedRCNN, build_model
from torch import Tensor

from ..config import parse_config
from ..inference.tiling import tile_boxes
from ..modeling.backbone import BackboneOutput, encode_image
from ..structures.annotations import Sample
from ..structures.calibration import OutlierModel
from ..structures.errors import OrdinalRCNNError
from .dataset_dicts import as_record
from .feature_cache import existing_cache, use_cache
from .mapper import OrdinalDatasetMapper
from .recipe import fit_config, preprocessing_of
from .torch_backend import TorchBackend

_MAX_PASSES, _MAX_CACHED_PASSES = 256, 1024
"""How many photos, or tiles, go through the backbone to fit the outlier model."""
_MIN_PHOTOS = 32


class PhotoEncoder:
    """Reads photos as they are tested, and runs a model's backbone on them.

    With INPUT.VIEWS a photo is read as its first training view, so the two share cached features.
    """

    def __init__(self, cfg: CfgNode, model: GeneralizedRCNN) -> None:
        self.model, self._preprocessing = model, preprocessing_of(cfg)
        self._mapper = OrdinalDatasetMapper(cfg, is_train=cfg.INPUT.VIEWS > 0, cache_bytes=0)

    def read(self, sample: Sample) -> tuple[Tensor, np.ndarray]:
        """Return a photo's (3, H, W) pixels at its test size, and its tiles' (T, 4) corners."""
        image = self._mapper(as_record(sample) | {"boxed": True, "views": 1})["image"]
        return image, tile_boxes(image.shape[2], image.shape[1], self._preprocessing)

    @torch.no_grad()
    def encode(self, image: Tensor) -> BackboneOutput:
        """Run the backbone, in eval mode, on (3, H, W) pixels."""
        with inference_context(self.model):
            return encode_image(self.model, image)


def fit_outlier_model(backend: TorchBackend, samples: Sequence[Sample]) -> OutlierModel:
    """Fit the outlier model to the embeddings of the training photos, or of a sample of many."""
    return OutlierModel.fit(embed_photos(backend, samples)[1])


def embed_photos(
    backend: TorchBackend, samples: Sequence[Sample]
) -> tuple[list[Sample], np.ndarray]:
    """Return the photos, or a random sample of many, and their (N, D) embeddings."""
    cfg = parse_config(backend.card.config)
    encoder = PhotoEncoder(cfg, backend.model)
    passes_left = _MAX_CACHED_PASSES if cfg.INPUT.VIEWS else _MAX_PASSES
    chosen, embeddings = [], []
    with existing_cache(backend.model, cfg):
        for row in np.random.default_rng(0).permutation(len(samples)):
            image, tiles = encoder.read(samples[row])
            crops = [image[:, y0:y1, x0:x1] for x0, y0, x1, y1 in tiles]
            by_tile = torch.cat([encoder.encode(crop).embeddings for crop in crops])
            chosen.append(samples[row])
            embeddings.append(by_tile.float().mean(0).cpu().numpy())
            passes_left -= len(tiles)
            if passes_left <= 0 and len(embeddings) >= _MIN_PHOTOS:
                break
    return chosen, np.array(embeddings)


class FrozenFeatures:
    """Describes photos and boxes with a pretrained backbone that has seen none of the labels.

    An area's features are the mean and the standard deviation of each channel there.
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
            model = build_model(cfg).eval()
        use_cache(model, cfg)
        self.encoder = PhotoEncoder(cfg, model)

    def __call__(self, sample: Sample) -> np.ndarray:
        """Return the (1 + R, D) features of a photo and then of each of its regions."""
        image, _ = self.encoder.read(replace(sample, regions=(), ignored=()))  # nothing greyed out
        encoded = self.encoder.encode(image)
        size = sample.width, sample.height
        boxes = torch.tensor([(0, 0, *size), *(x.bbox for x in sample.regions)], dtype=torch.float)
        unpadded_share = np.divide(image.shape[1:], encoded.padded_size)[::-1]
        boxes = boxes * boxes.new_tensor(np.tile(unpadded_share / size, 2))
        moments = [_moments(stage[0].float(), boxes.to(stage.device)) for stage in encoded.stages]
        return torch.cat(moments, 1).cpu().numpy()


def _moments(stage: Tensor, boxes: Tensor) -> Tensor:
    """Return the (R, 2 * channels) means and standard deviations of a map within boxes.

    Args:
        stage: (channels, H, W).
        boxes: (R, 4) x, y, width and height, as shares of the map's sides.
    """

    def overlaps(starts: Tensor, lengths: Tensor, cells: int) -> Tensor:
        edges = torch.linspace(0, 1, cells + 1, device=boxes.device)
        return edges.clamp(starts[:, None], (starts + lengths)[:, None]).diff()

    x, y, width, height = boxes.T
    rows, columns = overlaps(y, height, stage.shape[1]), overlaps(x, width, stage.shape[2])
    weights = (rows[:, :, None] * columns[:, None]).flatten(1)
    weights /= weights.sum(1, keepdim=True).clamp(min=1e-12)
    cells = stage.flatten(1).T
    mean = weights @ cells
    return torch.cat([mean, (weights @ cells.square() - mean.square()).clamp(min=0).sqrt()], 1)
