"""Fills in the parts of a config that depend on the training data.

A config marks the values that are to be derived (see `config.DERIVED`). The rest are never
changed, except for what the dataset or pretrained weights dictate.
"""

import logging
import math
import re
from collections import defaultdict

import numpy as np
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import META_ARCH_REGISTRY

from ..config import DERIVED
from ..modeling.devices import choose_device, mixed_precision_type
from ..modeling.meta_arch import OrdinalRCNN
from ..modeling.timm_backbone import pixel_statistics
from ..structures.annotations import Sample
from ..structures.card import Preprocessing
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN
from .dataset_dicts import catalog_split, class_and_grade_names, model_labels_of
from .model_labelled import model_labelled_samples, worth

logger = logging.getLogger(__name__)

_MIN_MASK_SHARE = 0.5
"""The mask branch is turned on if this share of the boxes has a mask."""
_SMALL_BOX_PERCENTILE = 25
_SIZE_RANGE = (192, 512)
DENSE_SIZE_RANGE = (256, 384)
"""The input sizes of the recipes for vehicles and for their students."""
_MAX_WINDOW = 256
_MAX_WINDOW_FILL = 0.9
"""The median box of each class and grade may take this share of a window's side."""
_MIN_BOXES_FOR_MEDIAN = 10
_VIEW_MEGAPIXELS = 150
"""The budget for all the views of all the photos, each of which a frozen backbone sees once."""
_MIN_VIEWS, _MAX_VIEWS = 2, 8
"""With only the photo itself, a model misses half of the dirty vehicles that are far away."""
_FINE_STAGE_BELOW = 24
"""If the small boxes have fewer input pixels than this, the pyramid gets a finer stage."""
_MIN_PHOTOS_FOR_BEST_MODEL = 200
"""With fewer training photos, `val` is too small to tell which iteration was the best."""
_HEAD_PIXELS = 160**2
"""The heads' cost for one photo, as the number of pixels that cost as much in the backbone."""
_FP32_COST = 1.6
"""An iteration's cost in fp32, relative to mixed precision."""


def fit_config(cfg: CfgNode, teacher: CfgNode | None = None) -> None:
    """Replace each derived value by one that suits DATASETS.TRAIN.

    Args:
        teacher: the config of a model that teaches this one. The student gets its input size and
            its heads, whatever the labels hold.
    """
    samples = _fit_scale(cfg, teacher)
    if cfg.MODEL.DEVICE == "auto":
        cfg.MODEL.DEVICE = choose_device("auto")
    _fit_pixels(cfg)
    _fit_masks(cfg, samples, teacher)
    _fit_heads(cfg, samples, teacher)
    if teacher:
        _inherit_input(cfg, teacher)
    elif not cfg.MODEL.PHOTO_HEAD.ENABLED:
        samples = [sample for sample in samples if sample.boxed]
    _fit_input(cfg, samples)
    _fit_pyramid(cfg, samples)
    _fit_schedule(cfg, samples)


def inherit_photo_head(cfg: CfgNode, other: CfgNode) -> None:
    """Make a config's photo head one that can take over the weights of another's."""
    cfg.MODEL.GRADE_MAP.ENABLED = other.MODEL.GRADE_MAP.ENABLED
    for key in ("TOP_SHARE", "BOX_SHARE"):
        cfg.MODEL.PHOTO_HEAD[key] = other.MODEL.PHOTO_HEAD[key]


def training_samples(cfg: CfgNode) -> list[Sample]:
    """Return the photos of DATASETS.TRAIN."""
    return [sample for name in cfg.DATASETS.TRAIN for sample in catalog_split(name).samples]


def preprocessing_of(cfg: CfgNode) -> Preprocessing:
    """Return how the config turns a photo into the network's input at test time."""
    return Preprocessing(
        min_size=cfg.INPUT.MIN_SIZE_TEST,
        max_size=cfg.INPUT.MAX_SIZE_TEST,
        tile_size=cfg.INPUT.TILE.SIZE,
        tile_overlap=cfg.INPUT.TILE.OVERLAP,
        multiple=32 if _is_dense_recipe(cfg) or cfg.MODEL.GRADE_MAP.ENABLED else 1,
    )


def box_sizes(samples: list[Sample], preprocessing: Preprocessing) -> np.ndarray:
    """Return the square root of each box's area, in pixels of the network's input."""
    sizes = []
    for sample in samples:
        scale = preprocessing.resized(sample.width, sample.height)[0] / sample.width
        sizes += [scale * math.sqrt(r.bbox[2] * r.bbox[3]) for r in sample.regions if not r.crowd]
    return np.array(sizes)


def _is_timm(cfg: CfgNode) -> bool:
    return "timm" in cfg.MODEL.BACKBONE.NAME


def _is_dense_recipe(cfg: CfgNode) -> bool:
    """Tell whether this is a cached ViT or a student of one. They share sizes and pyramids."""
    return bool(cfg.INPUT.VIEWS) or cfg.MODEL.BACKBONE.NAME == "build_timm_map_backbone"


def _has_photo_grades(samples: list[Sample]) -> bool:
    return any(sample.stated_level > CLEAN or sample.class_grades for sample in samples)


def _fit_scale(cfg: CfgNode, teacher: CfgNode | None) -> list[Sample]:
    """Set the numbers of classes, grades and boxes, and return the training photos."""
    classes, grades = class_and_grade_names(cfg)
    samples, head = training_samples(cfg), cfg.MODEL.ORDINAL_HEAD
    splits = map(catalog_split, cfg.DATASETS.TRAIN)
    counts = sum((split.counts() for split in splits), np.zeros((1, 1), dtype=int))
    if not counts.any() and not _has_photo_grades(samples):
        raise OrdinalRCNNError(
            f"DATASETS.TRAIN is {cfg.DATASETS.TRAIN}, which holds no box and no grade. It needs a "
            "labelled split named `train`; `ordinal-rcnn dataset split` makes one."
        )
    graded = counts[:, :-1]  # the last column counts ungraded boxes
    head.WHOLE_PHOTO = not counts.any()
    if teacher:
        graded = np.maximum(graded, teacher.MODEL.ORDINAL_HEAD.GRADE_COUNTS or 0)
        head.WHOLE_PHOTO = teacher.MODEL.ORDINAL_HEAD.WHOLE_PHOTO
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(classes)
    head.NUM_GRADES, head.GRADE_COUNTS = len(grades), graded.tolist()
    return samples


def _fit_pixels(cfg: CfgNode) -> None:
    """Normalise as the timm model's weights expect. Only random weights can take other values."""
    model, defaults = cfg.MODEL, get_cfg().MODEL
    mean, std = defaults.PIXEL_MEAN, defaults.PIXEL_STD
    if _is_timm(cfg):
        mean, std = pixel_statistics(model.TIMM.NAME)
    model.PIXEL_MEAN, model.PIXEL_STD = model.PIXEL_MEAN or mean, model.PIXEL_STD or std
    given = cfg.INPUT.FORMAT, model.PIXEL_MEAN, model.PIXEL_STD
    if _is_timm(cfg) and model.TIMM.PRETRAINED and given != ("RGB", mean, std):
        logger.warning(
            "The weights of %s need INPUT.FORMAT RGB, MODEL.PIXEL_MEAN %s and MODEL.PIXEL_STD %s, "
            "so those are used.",
            *(model.TIMM.NAME, mean, std),
        )
        cfg.INPUT.FORMAT, model.PIXEL_MEAN, model.PIXEL_STD = "RGB", mean, std


def _fit_masks(cfg: CfgNode, samples: list[Sample], teacher: CfgNode | None) -> None:
    model = cfg.MODEL
    has_mask = [bool(r.segmentation) for sample in samples for r in sample.regions if not r.crowd]
    from_teacher = teacher is not None and teacher.MODEL.MASK_ON
    if model.MASK_ON is None:
        model.MASK_ON = from_teacher or sum(has_mask) >= max(1, _MIN_MASK_SHARE * len(has_mask))
    if not model.MASK_ON:
        return
    if not any(has_mask) and not from_teacher:
        raise OrdinalRCNNError(
            f"MODEL.MASK_ON is True, but no box of {cfg.DATASETS.TRAIN} has a polygon or a mask. "
            "Set it to False."
        )
    if not all(has_mask) and model.ROI_MASK_HEAD.NAME == "MaskRCNNConvUpsampleHead":
        raise OrdinalRCNNError(
            f"{has_mask.count(False)} boxes of {cfg.DATASETS.TRAIN} have no mask, which "
            "MaskRCNNConvUpsampleHead would learn as an empty one. Set MODEL.ROI_MASK_HEAD.NAME "
            "OptionalMaskHead."
        )


def _fit_heads(cfg: CfgNode, samples: list[Sample], teacher: CfgNode | None) -> None:
    """Turn on the photo head and the subject head where there are labels for them."""
    model, names = cfg.MODEL, cfg.DATASETS.TRAIN
    has_grades, has_outlines = _has_photo_grades(samples), any(x.subject for x in samples)
    has_grades |= bool(model_labels_of(names))
    if teacher:
        has_grades |= teacher.MODEL.PHOTO_HEAD.ENABLED > 0
        has_outlines |= teacher.MODEL.SUBJECT.ENABLED > 0
        inherit_photo_head(cfg, teacher)
    if model.PHOTO_HEAD.ENABLED == DERIVED:
        model.PHOTO_HEAD.ENABLED = int(has_grades)
    if model.SUBJECT.ENABLED == DERIVED:
        model.SUBJECT.ENABLED = int(has_outlines)
    if model.ORDINAL_HEAD.WHOLE_PHOTO and not model.PHOTO_HEAD.ENABLED:
        raise OrdinalRCNNError(
            f"MODEL.PHOTO_HEAD.ENABLED is 0, but {names} has grades for whole photos and no box. "
            "Set it to 1."
        )
    if model.SUBJECT.ENABLED and not has_outlines:
        raise OrdinalRCNNError(
            f"MODEL.SUBJECT.ENABLED is 1, but no photo of {names} has an outline. Add `subject` to "
            "the spec; `ordinal-rcnn dataset outline` makes one."
        )
    _require_ordinal_rcnn(cfg)


def _require_ordinal_rcnn(cfg: CfgNode) -> None:
    """Refuse another meta-architecture if it would leave labels or keys unused."""
    model, name = cfg.MODEL, cfg.MODEL.META_ARCHITECTURE
    if issubclass(META_ARCH_REGISTRY.get(name), OrdinalRCNN):
        return
    for is_needed, what, opt_out in (
        (model.PHOTO_HEAD.ENABLED, "learn the photos' grades", "MODEL.PHOTO_HEAD.ENABLED 0"),
        (model.GRADE_MAP.ENABLED, "give a map of grades", "MODEL.GRADE_MAP.ENABLED False"),
        (model.SUBJECT.ENABLED, "learn the vehicle's outline", "MODEL.SUBJECT.ENABLED 0"),
        (model.TEACHER.WEIGHTS, "learn from a teacher", 'MODEL.TEACHER.WEIGHTS ""'),
        (cfg.INPUT.MAP_CROP < 1, "crop the dense map", "INPUT.MAP_CROP 1"),
    ):
        if is_needed:
            raise OrdinalRCNNError(
                f"MODEL.META_ARCHITECTURE is {name}, which cannot {what}. Set it to OrdinalRCNN "
                f"or a subclass of that, or else set `{opt_out}`."
            )


def _inherit_input(cfg: CfgNode, teacher: CfgNode) -> None:
    """Give a student its teacher's input size, and the tiles that go with it."""
    own, theirs = cfg.INPUT, teacher.INPUT
    if own.MIN_SIZE_TEST != DERIVED:
        return
    own.MIN_SIZE_TEST = theirs.MIN_SIZE_TEST
    if own.MAX_SIZE_TEST == DERIVED:
        own.MAX_SIZE_TEST = theirs.MAX_SIZE_TEST
    for key in ("SIZE", "OVERLAP"):
        if own.TILE[key] == DERIVED:
            own.TILE[key] = theirs.TILE[key]


def _fit_input(cfg: CfgNode, samples: list[Sample]) -> None:
    sizes, tile, window = cfg.INPUT, cfg.INPUT.TILE, cfg.INPUT.WINDOW
    if tile.SIZE == DERIVED:
        tile.SIZE = 0
    if tile.OVERLAP == DERIVED:
        tile.OVERLAP = Preprocessing.model_fields["tile_overlap"].default
    # Views and crops of the dense map need whole photos, and so do Detectron2's own recipes.
    takes_whole_photos = sizes.VIEWS or sizes.MAP_CROP < 1 or not _is_timm(cfg)
    if window.SIZE == DERIVED and takes_whole_photos and not tile.SIZE:
        window.SIZE = 0

    if sizes.MIN_SIZE_TEST == DERIVED:
        own_size = np.median([min(sample.width, sample.height) for sample in samples])
        sizes.MIN_SIZE_TEST = 32 * max(2, round(min(_ideal_size(cfg, samples), own_size) / 32))
    if sizes.MAX_SIZE_TEST == DERIVED:
        longest = max(max(sample.width, sample.height) for sample in samples)
        sizes.MAX_SIZE_TEST = 2 * (sizes.MIN_SIZE_TEST or longest)

    if not sizes.MIN_SIZE_TRAIN:
        sizes.MIN_SIZE_TRAIN = (sizes.MIN_SIZE_TEST,)
    if sizes.MAX_SIZE_TRAIN == DERIVED:
        growth = max(sizes.MIN_SIZE_TRAIN) / sizes.MIN_SIZE_TEST if sizes.MIN_SIZE_TEST else 1
        sizes.MAX_SIZE_TRAIN = round(sizes.MAX_SIZE_TEST * max(growth, 1))
    if sizes.VIEWS == DERIVED:
        views = int(_VIEW_MEGAPIXELS * 1e6 / _mean_pixels(cfg, samples) / len(samples))
        sizes.VIEWS = 0 if tile.SIZE else min(max(views, _MIN_VIEWS), _MAX_VIEWS)
    if window.SIZE == DERIVED:
        side = min(tile.SIZE or _MAX_WINDOW, sizes.MIN_SIZE_TEST or _MAX_WINDOW)
        window.SIZE = 0 if sizes.CROP.ENABLED else side
    if tile.SIZE and not window.SIZE and not sizes.CROP.ENABLED:
        raise OrdinalRCNNError(
            f"INPUT.TILE.SIZE is {tile.SIZE} and INPUT.WINDOW.SIZE is 0, but a model that predicts "
            "on tiles must train on windows. Set INPUT.WINDOW.SIZE -1."
        )


def _ideal_size(cfg: CfgNode, samples: list[Sample]) -> float:
    """Return the shorter side of the input that suits the boxes."""
    per_mille = box_sizes(samples, Preprocessing(min_size=1000, max_size=10**6))
    small_box = np.percentile(per_mille, _SMALL_BOX_PERCENTILE) / 1000 if per_mille.size else 1
    if cfg.INPUT.TILE.SIZE:
        return max(32 / small_box, cfg.INPUT.TILE.SIZE)  # the small boxes get 32 px
    # The geometric mean of a fixed size, which is cheap, and one that keeps the boxes' size fixed.
    size = 144 / math.sqrt(small_box)
    if _is_dense_recipe(cfg):
        return np.clip(size, *DENSE_SIZE_RANGE)
    if cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO:
        return 224  # what ImageNet weights have seen
    # A box larger than the window would always be shrunk in training, but not in testing.
    window = _MAX_WINDOW if cfg.INPUT.WINDOW.SIZE == DERIVED else cfg.INPUT.WINDOW.SIZE
    large_box = _largest_median_side(samples)
    if window and large_box:
        size = min(size, _MAX_WINDOW_FILL * window / large_box)
    return np.clip(size, *_SIZE_RANGE)


def _largest_median_side(samples: list[Sample]) -> float:
    """Return the largest median box of any class and grade, over the photo's shorter side."""
    sides = defaultdict(list)
    for sample in samples:
        for box in sample.regions:
            if not box.crowd:
                side = max(box.bbox[2:]) / min(sample.width, sample.height)
                sides[box.class_id, box.grade].append(side)
    medians = [float(np.median(x)) for x in sides.values() if len(x) >= _MIN_BOXES_FOR_MEDIAN]
    return max(medians, default=0)


def _mean_pixels(cfg: CfgNode, samples: list[Sample]) -> float:
    """Return the mean number of pixels of a photo at the test size."""
    sizes = preprocessing_of(cfg)
    return float(np.mean([math.prod(sizes.resized(x.width, x.height)) for x in samples]))


def _fit_pyramid(cfg: CfgNode, samples: list[Sample]) -> None:
    """Fill in the feature maps of the FPN and the heads, and the anchors' sizes."""
    model = cfg.MODEL
    fpn, rpn, heads, anchors = model.FPN, model.RPN, model.ROI_HEADS, model.ANCHOR_GENERATOR
    if not _is_timm(cfg):
        defaults = get_cfg().MODEL
        heads.IN_FEATURES = heads.IN_FEATURES or defaults.ROI_HEADS.IN_FEATURES
        rpn.IN_FEATURES = rpn.IN_FEATURES or defaults.RPN.IN_FEATURES
        anchors.SIZES = anchors.SIZES or defaults.ANCHOR_GENERATOR.SIZES
        return

    stages = _stages(model, "FPN") or _stages(model, "ROI_HEADS")
    if not stages:
        finest = 4 if _is_dense_recipe(cfg) else 3
        sizes = box_sizes(samples, preprocessing_of(cfg))
        if sizes.size and np.percentile(sizes, _SMALL_BOX_PERCENTILE) < _FINE_STAGE_BELOW:
            finest -= 1
        stages = list(range(finest, 6))
    fpn.IN_FEATURES = fpn.IN_FEATURES or [f"res{stage}" for stage in stages]
    heads.IN_FEATURES = heads.IN_FEATURES or [f"p{stage}" for stage in stages]
    # A SimplePyramid builds only the feature maps that the ROI heads pool.
    built = stages if "fpn" in model.BACKBONE.NAME else _stages(model, "ROI_HEADS")
    rpn.IN_FEATURES = rpn.IN_FEATURES or [f"p{stage}" for stage in (*built, built[-1] + 1)]
    strides = [2**stage for stage in _stages(model, "RPN")]
    anchors.SIZES = anchors.SIZES or [[4 * stride] for stride in strides]
    if len(anchors.SIZES) not in (1, len(strides)):
        raise OrdinalRCNNError(
            f"MODEL.ANCHOR_GENERATOR.SIZES is {anchors.SIZES}, but the RPN's feature maps are "
            f"{rpn.IN_FEATURES}. Give one list of sizes for each, or one for all."
        )


def _stages(model: CfgNode, part: str) -> list[int]:
    """Return the numbers in a part's IN_FEATURES. Stage n has a stride of 2 ** n."""
    names, prefix = model[part].IN_FEATURES, "res" if part == "FPN" else "p"
    if not all(re.fullmatch(rf"{prefix}\d", name) for name in names):
        raise OrdinalRCNNError(
            f"MODEL.{part}.IN_FEATURES is {names}. On a timm backbone, give names such as "
            f"{prefix}3, or [] to derive them."
        )
    return [int(name[-1]) for name in names]


def _fit_schedule(cfg: CfgNode, samples: list[Sample]) -> None:
    solver = cfg.SOLVER
    if solver.MAX_ITER == DERIVED:
        photos = solver.MAX_EPOCHS * (len(samples) + worth(len(model_labelled_samples(cfg))))
        if solver.MAX_MEGAPIXELS:
            photos = min(photos, solver.MAX_MEGAPIXELS * 1e6 / _photo_cost(cfg, samples))
        solver.MAX_ITER = math.ceil(photos / solver.IMS_PER_BATCH)
    if solver.WARMUP_ITERS == DERIVED:
        solver.WARMUP_ITERS = solver.MAX_ITER // 20
    elif solver.WARMUP_ITERS >= solver.MAX_ITER:
        logger.warning(
            "SOLVER.WARMUP_ITERS is %d, so the whole run is a warm-up. -1 derives a shorter one.",
            solver.WARMUP_ITERS,
        )
    if solver.CHECKPOINT_PERIOD == DERIVED:
        solver.CHECKPOINT_PERIOD = math.ceil(solver.MAX_ITER / 10)
    if cfg.TEST.EVAL_PERIOD == DERIVED:
        is_small = len(samples) < _MIN_PHOTOS_FOR_BEST_MODEL
        cfg.TEST.EVAL_PERIOD = 0 if is_small else math.ceil(solver.MAX_ITER / 3)


def _photo_cost(cfg: CfgNode, samples: list[Sample]) -> float:
    """Return the work of training on one photo, in the pixels of SOLVER.MAX_MEGAPIXELS."""
    sizes = cfg.INPUT
    if sizes.VIEWS:  # with the backbone's features cached, precision matters little
        return _mean_pixels(cfg, samples) + _HEAD_PIXELS
    pixels = sizes.WINDOW.SIZE**2 or max(sizes.MIN_SIZE_TRAIN) ** 2 * 4 / 3
    is_mixed = cfg.SOLVER.AMP.ENABLED and mixed_precision_type(torch.device(cfg.MODEL.DEVICE))
    return ((pixels or _mean_pixels(cfg, samples)) + _HEAD_PIXELS) * (1 if is_mixed else _FP32_COST)
