"""Fills in the parts of a config that depend on the training data."""

import math
from collections import defaultdict

import numpy as np
import torch
from detectron2.config import CfgNode

from ..config import DERIVED
from ..core.card import Preprocessing
from ..core.errors import OrdinalRCNNError
from ..core.records import Sample
from ..modeling.devices import choose_device, mixed_precision_type
from ..modeling.timm_weights import pixel_statistics
from .dataset_dicts import catalog_split, scale_of

_SMALL_BOX_PERCENTILE = 25
_SIZE_RANGE = (192, 512)
_MAX_WINDOW = 256
_WINDOW_FILL = 0.9
"""The most of a window's side that the typical box of a class and grade may take."""
_FEW_BOXES = 10
_FINE_LEVEL_BELOW = 24
"""Small boxes of fewer input pixels than this get a pyramid level of stride 4."""
_HEAD_PIXELS = 160**2
"""What one photo costs in the heads, in pixels that cost as much in the backbone."""
_FP32_COST = 1.6
"""A step's cost in fp32, against mixed precision."""


def preprocessing_of(cfg: CfgNode) -> Preprocessing:
    """Return how the config turns a photo into the network's input at test time."""
    return Preprocessing(
        min_size=cfg.INPUT.MIN_SIZE_TEST,
        max_size=cfg.INPUT.MAX_SIZE_TEST,
        tile_size=cfg.INPUT.TILE.SIZE,
        tile_overlap=cfg.INPUT.TILE.OVERLAP,
    )


def box_sizes(samples: list[Sample], preprocessing: Preprocessing) -> np.ndarray:
    """Return the square root of each box's area, in pixels of the network's input."""
    sizes = []
    for sample in samples:
        scale = preprocessing.resized(sample.width, sample.height)[0] / sample.width
        sizes += [scale * math.sqrt(r.bbox[2] * r.bbox[3]) for r in sample.regions if not r.crowd]
    return np.array(sizes)


def fit_config(cfg: CfgNode) -> None:
    """Replace each derived value by one that suits DATASETS.TRAIN. Explicit values stay."""
    classes, grades = scale_of(cfg)
    splits = [catalog_split(name) for name in cfg.DATASETS.TRAIN]
    counts = sum((split.counts() for split in splits), np.zeros((1, 1), dtype=int))
    if not counts.any():
        raise OrdinalRCNNError(
            f"DATASETS.TRAIN is {cfg.DATASETS.TRAIN}, which holds no box. The dataset needs a "
            "labelled split named `train`; `ordinal-rcnn dataset split` makes one."
        )
    if cfg.MODEL.DEVICE == "auto":
        cfg.MODEL.DEVICE = choose_device("auto")
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(classes)
    cfg.MODEL.ORDINAL_HEAD.NUM_GRADES = len(grades)
    cfg.MODEL.ORDINAL_HEAD.GRADE_COUNTS = counts[:, :-1].tolist()
    if "timm" in cfg.MODEL.BACKBONE.NAME:
        cfg.INPUT.FORMAT = "RGB"
        cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = pixel_statistics(cfg.MODEL.TIMM.NAME)
    if all(split.whole_photo for split in splits):
        cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO = True
        cfg.MODEL.PROPOSAL_GENERATOR.NAME = "WholePhotoProposals"

    samples = [sample for split in splits for sample in split.samples]
    _fit_input(cfg, samples)
    _fit_pyramid(cfg, samples)
    _fit_schedule(cfg, samples)


def _fit_input(cfg: CfgNode, samples: list[Sample]) -> None:
    sizes = cfg.INPUT
    if sizes.MIN_SIZE_TEST == DERIVED:
        own_size = np.median([min(sample.width, sample.height) for sample in samples])
        per_mille = box_sizes(samples, Preprocessing(min_size=1000, max_size=10**6))
        small_box = np.percentile(per_mille, _SMALL_BOX_PERCENTILE) / 1000
        if sizes.TILE.SIZE:
            wanted = max(32 / small_box, sizes.TILE.SIZE)
        elif cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO:
            wanted = 224  # what ImageNet weights have seen
        else:
            # Small boxes want pixels, and a fixed budget wants few: meet halfway, in logarithms.
            wanted = 144 / math.sqrt(small_box)
            # A box that outgrows the window is only ever trained on smaller than it is tested.
            window = sizes.WINDOW.SIZE if sizes.WINDOW.SIZE > 0 else _MAX_WINDOW
            if sizes.WINDOW.SIZE and (large_box := _largest_kind(samples)):
                wanted = min(wanted, _WINDOW_FILL * window / large_box)
            wanted = np.clip(wanted, *_SIZE_RANGE)
        sizes.MIN_SIZE_TEST = 32 * max(2, round(min(wanted, own_size) / 32))
    if sizes.MAX_SIZE_TEST == DERIVED:
        longest = max(max(sample.width, sample.height) for sample in samples)
        sizes.MAX_SIZE_TEST = 2 * (sizes.MIN_SIZE_TEST or longest)
    if sizes.WINDOW.SIZE == DERIVED or (sizes.TILE.SIZE and not sizes.WINDOW.SIZE):
        sizes.WINDOW.SIZE = min(sizes.TILE.SIZE or _MAX_WINDOW, sizes.MIN_SIZE_TEST or _MAX_WINDOW)


def _largest_kind(samples: list[Sample]) -> float:
    """Return the median longer side, over the photo's shorter, of the largest class and grade."""
    sides = defaultdict(list)
    for sample in samples:
        for box in sample.regions:
            if not box.crowd:
                side = max(box.bbox[2:]) / min(sample.width, sample.height)
                sides[box.class_id, box.grade].append(side)
    return max((float(np.median(x)) for x in sides.values() if len(x) >= _FEW_BOXES), default=0)


def _fit_pyramid(cfg: CfgNode, samples: list[Sample]) -> None:
    if cfg.MODEL.FPN.IN_FEATURES or "timm" not in cfg.MODEL.BACKBONE.NAME:
        return
    small_box = np.percentile(box_sizes(samples, preprocessing_of(cfg)), _SMALL_BOX_PERCENTILE)
    levels = range(2 if small_box < _FINE_LEVEL_BELOW else 3, 6)
    cfg.MODEL.FPN.IN_FEATURES = [f"res{level}" for level in levels]
    cfg.MODEL.ROI_HEADS.IN_FEATURES = [f"p{level}" for level in levels]
    cfg.MODEL.RPN.IN_FEATURES = [f"p{level}" for level in (*levels, 6)]
    cfg.MODEL.ANCHOR_GENERATOR.SIZES = [[4 * 2**level] for level in (*levels, 6)]


def _fit_schedule(cfg: CfgNode, samples: list[Sample]) -> None:
    solver = cfg.SOLVER
    if solver.MAX_ITER == DERIVED:
        photos = solver.MAX_EPOCHS * len(samples)
        if solver.MAX_MEGAPIXELS:
            pixels = cfg.INPUT.WINDOW.SIZE**2 or max(cfg.INPUT.MIN_SIZE_TRAIN) ** 2 * 4 / 3
            in_16_bits = solver.AMP.ENABLED and mixed_precision_type(torch.device(cfg.MODEL.DEVICE))
            cost = (pixels + _HEAD_PIXELS) * (1 if in_16_bits else _FP32_COST)
            photos = min(photos, solver.MAX_MEGAPIXELS * 1e6 / cost)
        solver.MAX_ITER = math.ceil(photos / solver.IMS_PER_BATCH)
    if solver.WARMUP_ITERS == DERIVED or solver.WARMUP_ITERS >= solver.MAX_ITER:
        solver.WARMUP_ITERS = solver.MAX_ITER // 20
    if solver.CHECKPOINT_PERIOD == DERIVED:
        solver.CHECKPOINT_PERIOD = math.ceil(solver.MAX_ITER / 10)
    if cfg.TEST.EVAL_PERIOD == DERIVED:
        cfg.TEST.EVAL_PERIOD = math.ceil(solver.MAX_ITER / 3)
