"""Fills in the parts of a config that depend on the training data."""

import logging
import math
import re
from collections import defaultdict

import numpy as np
import torch
from detectron2.config import CfgNode, get_cfg

from ..config import DERIVED
from ..modeling.devices import choose_device, mixed_precision_type
from ..modeling.timm_weights import pixel_statistics
from ..structures.card import Preprocessing
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN
from ..structures.records import Sample
from .dataset_dicts import catalog_split, scale_of

logger = logging.getLogger(__name__)

_SMALL_BOX_PERCENTILE = 25
_SIZE_RANGE = (192, 512)
_VIEW_SIZE_RANGE = (256, 384)
_VIEW_MEGAPIXELS = 150
"""How many pixels a frozen backbone is to see once, in all the views of all the photos."""
_MOST_VIEWS = 8
_MAX_WINDOW = 256
_WINDOW_FILL = 0.9
"""The most of a window's side that the typical box of a class and grade may take."""
_FEW_BOXES = 10
_FINE_LEVEL_BELOW = 24
"""Small boxes of fewer input pixels than this get a pyramid level of stride 4."""
_HEAD_PIXELS = 160**2
"""What one photo costs in the heads, in pixels that cost as much in the backbone."""
_OUTLINED_SHARE = 0.5
"""Masks are learned if this share of the boxes has one."""
_SMALL_MASK_HEAD = {
    "NUM_CONV": 1,
    "CONV_DIM": 32,
    "POOLER_RESOLUTION": 8,
    "POOLER_SAMPLING_RATIO": 1,
}
_FP32_COST = 1.6
"""A step's cost in fp32, against mixed precision."""


def preprocessing_of(cfg: CfgNode) -> Preprocessing:
    """Return how the config turns a photo into the network's input at test time."""
    return Preprocessing(
        min_size=cfg.INPUT.MIN_SIZE_TEST,
        max_size=cfg.INPUT.MAX_SIZE_TEST,
        tile_size=cfg.INPUT.TILE.SIZE,
        tile_overlap=cfg.INPUT.TILE.OVERLAP,
        multiple=32 if _has_one_map(cfg) else 1,
    )


def _has_one_map(cfg: CfgNode) -> bool:
    """Tell the recipes for vehicles and for their students, which share sizes and pyramids."""
    return bool(cfg.INPUT.VIEWS) or cfg.MODEL.BACKBONE.NAME == "build_timm_map_backbone"


def box_sizes(samples: list[Sample], preprocessing: Preprocessing) -> np.ndarray:
    """Return the square root of each box's area, in pixels of the network's input."""
    sizes = []
    for sample in samples:
        scale = preprocessing.resized(sample.width, sample.height)[0] / sample.width
        sizes += [scale * math.sqrt(r.bbox[2] * r.bbox[3]) for r in sample.regions if not r.crowd]
    return np.array(sizes)


def fit_config(cfg: CfgNode, teacher: CfgNode | None = None) -> None:
    """Replace each derived value by one that suits DATASETS.TRAIN. Explicit values stay.

    Args:
        teacher: the config of a model that teaches this one. The student gets its input size, and
            learns all that it knows, whatever the labels hold.
    """
    classes, grades = scale_of(cfg)
    splits = [catalog_split(name) for name in cfg.DATASETS.TRAIN]
    counts = sum((split.counts() for split in splits), np.zeros((1, 1), dtype=int))
    samples = [sample for split in splits for sample in split.samples]
    graded_photos = any(sample.stated_level > CLEAN or sample.class_grades for sample in samples)
    if not counts.any() and not graded_photos:
        raise OrdinalRCNNError(
            f"DATASETS.TRAIN is {cfg.DATASETS.TRAIN}, which holds no box and no grade. It needs a "
            "labelled split named `train`; `ordinal-rcnn dataset split` makes one."
        )
    has_boxes = bool(counts.any())
    if teacher:
        _follow(cfg, teacher)
        has_boxes = not teacher.MODEL.ORDINAL_HEAD.WHOLE_PHOTO
        counts[:, :-1] = np.maximum(counts[:, :-1], teacher.MODEL.ORDINAL_HEAD.GRADE_COUNTS or 0)
    if cfg.MODEL.DEVICE == "auto":
        cfg.MODEL.DEVICE = choose_device("auto")
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(classes)
    cfg.MODEL.ORDINAL_HEAD.NUM_GRADES = len(grades)
    cfg.MODEL.ORDINAL_HEAD.GRADE_COUNTS = counts[:, :-1].tolist()
    if "timm" in cfg.MODEL.BACKBONE.NAME:
        _fit_pixels(cfg)
    _fit_masks(cfg, samples, taught=bool(teacher and teacher.MODEL.MASK_ON))
    _fit_subject(cfg, samples, taught=bool(teacher and teacher.MODEL.SUBJECT.ENABLED > 0))
    _fit_heads(cfg, has_boxes=has_boxes, graded_photos=graded_photos)
    if not cfg.MODEL.PHOTO_HEAD.ENABLED and not teacher:
        samples = [sample for sample in samples if sample.boxed]
    _fit_input(cfg, samples)
    _fit_pyramid(cfg, samples)
    _fit_schedule(cfg, samples)


def _fit_pixels(cfg: CfgNode) -> None:
    """Normalise as the timm model's weights expect. Only random weights can take other values."""
    stock, timm = get_cfg().MODEL, cfg.MODEL.TIMM
    cfg.INPUT.FORMAT = "RGB"
    for key, needed in zip(("PIXEL_MEAN", "PIXEL_STD"), pixel_statistics(timm.NAME), strict=True):
        is_set = cfg.MODEL[key] not in (stock[key], needed)
        if is_set and timm.PRETRAINED:
            logger.warning("MODEL.%s becomes %s, which %s's weights need.", key, needed, timm.NAME)
        if timm.PRETRAINED or not is_set:
            cfg.MODEL[key] = needed


def _follow(cfg: CfgNode, teacher: CfgNode) -> None:
    sizes, model = cfg.INPUT, cfg.MODEL
    if sizes.MIN_SIZE_TEST == DERIVED:
        sizes.MIN_SIZE_TEST = teacher.INPUT.MIN_SIZE_TEST
        sizes.TILE = sizes.TILE if sizes.TILE.SIZE else teacher.INPUT.TILE.clone()
        if sizes.MAX_SIZE_TEST == DERIVED:
            sizes.MAX_SIZE_TEST = teacher.INPUT.MAX_SIZE_TEST
    if model.PHOTO_HEAD.ENABLED == DERIVED and teacher.MODEL.PHOTO_HEAD.ENABLED > 0:
        model.PHOTO_HEAD.ENABLED = 1


def _fit_heads(cfg: CfgNode, *, has_boxes: bool, graded_photos: bool) -> None:
    model = cfg.MODEL
    model.ORDINAL_HEAD.WHOLE_PHOTO = not has_boxes
    if model.PHOTO_HEAD.ENABLED == DERIVED:
        model.PHOTO_HEAD.ENABLED = int(graded_photos)
    if not has_boxes and not model.PHOTO_HEAD.ENABLED:
        raise OrdinalRCNNError(
            f"MODEL.PHOTO_HEAD.ENABLED is 0, but {cfg.DATASETS.TRAIN} has grades for whole photos "
            "and no box. Leave the key out."
        )
    needs_ours = model.PHOTO_HEAD.ENABLED or model.SUBJECT.ENABLED or cfg.INPUT.MAP_CROP < 1
    needs_ours = needs_ours or model.TEACHER.WEIGHTS
    if needs_ours and model.META_ARCHITECTURE == "GeneralizedRCNN":
        model.META_ARCHITECTURE = "OrdinalRCNN"  # the same network, with a place for that head


def _fit_masks(cfg: CfgNode, samples: list[Sample], taught: bool) -> None:
    head, stock = cfg.MODEL.ROI_MASK_HEAD, get_cfg().MODEL.ROI_MASK_HEAD
    outlined = [bool(r.segmentation) for sample in samples for r in sample.regions if not r.crowd]
    if head.FROM_LABELS and (taught or (any(outlined) and np.mean(outlined) >= _OUTLINED_SHARE)):
        cfg.MODEL.MASK_ON = True
    head.FROM_LABELS = False
    if not cfg.MODEL.MASK_ON:
        return
    if not any(outlined) and not taught:
        raise OrdinalRCNNError(
            f"MODEL.MASK_ON is True, but no box of {cfg.DATASETS.TRAIN} has a polygon or a mask. "
            "Leave the key out."
        )
    small = _SMALL_MASK_HEAD if "timm" in cfg.MODEL.BACKBONE.NAME else {}
    for key, value in {"NAME": "OptionalMaskHead", **small}.items():
        head[key] = value if head[key] == stock[key] else head[key]


def _fit_subject(cfg: CfgNode, samples: list[Sample], taught: bool) -> None:
    subject, outlined = cfg.MODEL.SUBJECT, taught or any(sample.subject for sample in samples)
    if subject.ENABLED == DERIVED:
        subject.ENABLED = int(outlined)
    if subject.ENABLED and not outlined:
        raise OrdinalRCNNError(
            f"MODEL.SUBJECT.ENABLED is 1, but no photo of {cfg.DATASETS.TRAIN} has an outline. Add "
            "`subject` to the spec; `ordinal-rcnn dataset outline` makes one."
        )


def _fit_input(cfg: CfgNode, samples: list[Sample]) -> None:
    sizes = cfg.INPUT
    if sizes.MIN_SIZE_TEST == DERIVED:
        own_size = np.median([min(sample.width, sample.height) for sample in samples])
        per_mille = box_sizes(samples, Preprocessing(min_size=1000, max_size=10**6))
        small_box = np.percentile(per_mille, _SMALL_BOX_PERCENTILE) / 1000 if per_mille.size else 1
        if sizes.TILE.SIZE:
            wanted = max(32 / small_box, sizes.TILE.SIZE)
        elif _has_one_map(cfg):
            wanted = np.clip(144 / math.sqrt(small_box), *_VIEW_SIZE_RANGE)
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
    if sizes.VIEWS == DERIVED:
        views = int(_VIEW_MEGAPIXELS * 1e6 / _pixels(cfg, samples) / len(samples))
        sizes.VIEWS = 0 if sizes.TILE.SIZE else min(max(views, 1), _MOST_VIEWS)
    if sizes.WINDOW.SIZE == DERIVED and sizes.CROP.ENABLED:
        sizes.WINDOW.SIZE = 0  # Detectron2's crops take the windows' place
        if tuple(sizes.MIN_SIZE_TRAIN) == (800,) and sizes.MAX_SIZE_TRAIN == 1333:
            sizes.MIN_SIZE_TRAIN, sizes.MAX_SIZE_TRAIN = (sizes.MIN_SIZE_TEST,), sizes.MAX_SIZE_TEST
    elif sizes.WINDOW.SIZE == DERIVED or (sizes.TILE.SIZE and not sizes.WINDOW.SIZE):
        sizes.WINDOW.SIZE = min(sizes.TILE.SIZE or _MAX_WINDOW, sizes.MIN_SIZE_TEST or _MAX_WINDOW)


def _pixels(cfg: CfgNode, samples: list[Sample]) -> float:
    """Return the mean number of pixels of a photo at the test size."""
    sizes = preprocessing_of(cfg)
    return float(np.mean([math.prod(sizes.resized(x.width, x.height)) for x in samples]))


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
    """Fill in whichever of the pyramid's four keys still have Detectron2's defaults."""
    model, stock = cfg.MODEL, get_cfg().MODEL
    if "timm" not in model.BACKBONE.NAME:
        return
    open_heads, open_rpn = (
        model[part].IN_FEATURES == stock[part].IN_FEATURES for part in ("ROI_HEADS", "RPN")
    )
    levels = _levels(model.FPN.IN_FEATURES or ([] if open_heads else model.ROI_HEADS.IN_FEATURES))
    if not levels:
        sizes = box_sizes(samples, preprocessing_of(cfg))
        fine = sizes.size and np.percentile(sizes, _SMALL_BOX_PERCENTILE) < _FINE_LEVEL_BELOW
        levels = list(range((4 if _has_one_map(cfg) else 3) - bool(fine), 6))
    model.FPN.IN_FEATURES = model.FPN.IN_FEATURES or [f"res{level}" for level in levels]
    if open_heads:
        model.ROI_HEADS.IN_FEATURES = [f"p{level}" for level in levels]
    if open_rpn:
        if "fpn" not in model.BACKBONE.NAME:  # the others build no level that the heads do not pool
            levels = _levels(model.ROI_HEADS.IN_FEATURES)
        model.RPN.IN_FEATURES = [f"p{level}" for level in (*levels, levels[-1] + 1)]
    if model.ANCHOR_GENERATOR.SIZES == stock.ANCHOR_GENERATOR.SIZES:
        model.ANCHOR_GENERATOR.SIZES = [[4 * 2**level] for level in _levels(model.RPN.IN_FEATURES)]
    elif len(model.ANCHOR_GENERATOR.SIZES) not in (1, len(model.RPN.IN_FEATURES)):
        raise OrdinalRCNNError(
            f"MODEL.ANCHOR_GENERATOR.SIZES is {model.ANCHOR_GENERATOR.SIZES}, but the RPN's levels "
            f"are {model.RPN.IN_FEATURES}. Give one list of sizes for each, or one for all."
        )


def _levels(names: list[str]) -> list[int]:
    if not all(re.fullmatch(r"(p|res)\d", name) for name in names):
        raise OrdinalRCNNError(f"IN_FEATURES is {names}. Name levels as p3 or res3 are named.")
    return [int(name[-1]) for name in names]


def _fit_schedule(cfg: CfgNode, samples: list[Sample]) -> None:
    solver = cfg.SOLVER
    if solver.MAX_ITER == DERIVED:
        photos = solver.MAX_EPOCHS * len(samples)
        if solver.MAX_MEGAPIXELS:
            pixels = cfg.INPUT.WINDOW.SIZE**2 or max(cfg.INPUT.MIN_SIZE_TRAIN) ** 2 * 4 / 3
            pixels = _pixels(cfg, samples) if cfg.INPUT.VIEWS else pixels
            in_16_bits = solver.AMP.ENABLED and mixed_precision_type(torch.device(cfg.MODEL.DEVICE))
            # With the backbone's features cached, precision saves little.
            cheap = in_16_bits or cfg.INPUT.VIEWS
            cost = (pixels + _HEAD_PIXELS) * (1 if cheap else _FP32_COST)
            photos = min(photos, solver.MAX_MEGAPIXELS * 1e6 / cost)
        solver.MAX_ITER = math.ceil(photos / solver.IMS_PER_BATCH)
    outlasts = get_cfg().SOLVER.WARMUP_ITERS == solver.WARMUP_ITERS >= solver.MAX_ITER
    if solver.WARMUP_ITERS == DERIVED or outlasts:
        solver.WARMUP_ITERS = solver.MAX_ITER // 20
    if solver.CHECKPOINT_PERIOD == DERIVED:
        solver.CHECKPOINT_PERIOD = math.ceil(solver.MAX_ITER / 10)
    if cfg.TEST.EVAL_PERIOD == DERIVED:
        cfg.TEST.EVAL_PERIOD = math.ceil(solver.MAX_ITER / 3)
