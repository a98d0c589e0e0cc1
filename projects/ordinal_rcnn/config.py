"""The project's config keys, and reading configs."""

import warnings
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import IO

import yaml
from detectron2.config import CfgNode as CN
from detectron2.config import get_cfg
from detectron2.utils.file_io import PathManager

from .modeling import flat, meta_arch, proposals  # noqa: F401  (they fill Detectron2's registries)
from .structures.errors import OrdinalRCNNError, suggest
from .structures.migrate import REMOVED_KEYS, REMOVED_RECIPES, upgrade_config
from .structures.storage import PathLike

DERIVED = -1
"""A number that `fit_config` derives from the training data. For a list that is [], and for
MODEL.MASK_ON it is None. The recipes show which keys allow it. Any other value is kept."""

FREE_KEYS = {
    "OUTPUT_DIR",
    "MODEL.DEVICE",
    "DATALOADER.NUM_WORKERS",
    "DATALOADER.CACHE_MB",
    "DATALOADER.FEATURE_CACHE.DIR",
    "DATALOADER.FEATURE_CACHE.GB",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.EVAL_PERIOD",
    "TRACKER",
}
"""The keys that say where and how a run is carried out, and not what it learns."""

_SHIPPED = Path(str(files("ordinal_rcnn.configs")))

PathManager.set_logging(False)  # iopath's telemetry otherwise prints a traceback
# Detectron2's anchor generator causes this warning.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")


def add_ordinal_rcnn_config(cfg: CN) -> None:
    """Add Ordinal R-CNN's keys to a Detectron2 config, and register its modules.

    No key of Detectron2's own changes its value, and the defaults leave detection as it is.
    """
    # The grade head of OrdinalROIHeads.
    head = cfg.MODEL.ORDINAL_HEAD = CN()
    # corn, ornn, coral, clm, sord, emd, ord2seq, softmax, regression, or a method you registered.
    head.METHOD = "corn"
    # How probabilities become one grade: median, mode or mean.
    head.DECODER = "median"
    # A factor on the grade loss. The methods' losses differ in scale.
    head.LOSS_WEIGHT = 1.0
    # The number and width of the hidden layers.
    head.NUM_FC = 2
    head.FC_DIM = 256
    # The side of a region's pooled map.
    head.POOLER_RESOLUTION = 7
    # The pooled area's side, as a multiple of the box's.
    head.CONTEXT = 1.0
    # Filled in from the dataset: K, the (C, K) numbers of training boxes, and whether the labels
    # have no boxes at all, in which case the model has no detector.
    head.NUM_GRADES = 0
    head.GRADE_COUNTS = []
    head.WHOLE_PHOTO = False
    # For sord: a rising number for each grade, by default 1 to K. A soft label falls off as
    # exp(-distance between the numbers).
    head.SORD = CN()
    head.SORD.GRADE_VALUES = []
    # For ord2seq: the size of its Transformer decoder.
    head.ORD2SEQ = CN()
    head.ORD2SEQ.DIM = 64
    head.ORD2SEQ.NUM_LAYERS = 1
    head.ORD2SEQ.NUM_HEADS = 4

    # FlatROIHeads, the baseline: sum each class's grades before NMS, or keep them as classes.
    cfg.MODEL.FLAT_HEAD = CN()
    cfg.MODEL.FLAT_HEAD.POOLED = True

    # OrdinalRCNN's head for the grade of a whole photo. 1 or 0; derived: if the labels have some.
    cfg.MODEL.PHOTO_HEAD = CN()
    cfg.MODEL.PHOTO_HEAD.ENABLED = DERIVED
    # The dirtiest share of a photo, on which its grade rests.
    cfg.MODEL.PHOTO_HEAD.TOP_SHARE = 0.1
    # The head's weight in a box's grade. At 0 it leaves boxes and their scores alone.
    cfg.MODEL.PHOTO_HEAD.BOX_SHARE = 0.5

    # Whether OrdinalRCNN gives a map of grades, on which the photo's grade then rests.
    cfg.MODEL.GRADE_MAP = CN()
    cfg.MODEL.GRADE_MAP.ENABLED = False

    # OrdinalRCNN's head for the vehicle's outline. 1 or 0; derived: if the labels have some.
    cfg.MODEL.SUBJECT = CN()
    cfg.MODEL.SUBJECT.ENABLED = DERIVED

    # Distillation. The teacher's checkpoint, which `distill` sets.
    cfg.MODEL.TEACHER = CN()
    cfg.MODEL.TEACHER.WEIGHTS = ""
    # The share of the dirty photos without boxes, most confident first, that get pseudo-labels.
    cfg.MODEL.TEACHER.KEEP = 0.5
    # The maximum number of unlabelled photos for each labelled one.
    cfg.MODEL.TEACHER.UNLABELLED = 2.0
    # A factor on the losses against the teacher's dense map.
    cfg.MODEL.TEACHER.MAP_WEIGHT = 1.0

    # The network of the build_timm_* backbones, and whether it starts from its published weights.
    cfg.MODEL.TIMM = CN()
    cfg.MODEL.TIMM.NAME = "resnet18.a1_in1k"
    cfg.MODEL.TIMM.PRETRAINED = True
    # Take those weights from this file, or from hf-hub:owner/name.
    cfg.MODEL.TIMM.WEIGHTS = ""
    # For build_timm_map_backbone: the dense map's width, and how many blocks of stride 32 a
    # MobileNet or an EfficientNet keeps (0: all).
    cfg.MODEL.TIMM.MAP_DIM = 128
    cfg.MODEL.TIMM.COARSE_BLOCKS = 0

    # For build_timm_vit_backbone: the blocks, counted from 1, whose tokens are concatenated. By
    # default the last one. Later blocks are dropped.
    cfg.MODEL.VIT = CN()
    cfg.MODEL.VIT.BLOCKS = []
    # The width that a linear neck projects them to (0: no neck), and its channel dropout.
    cfg.MODEL.VIT.NECK_DIM = 0
    cfg.MODEL.VIT.DROPOUT = 0.0

    # How many jittered copies of each ground-truth box join the training proposals.
    cfg.MODEL.ROI_HEADS.JITTERED_BOXES = 0
    # The box size that is pooled from stride 16; see Detectron2's ROIPooler.
    cfg.MODEL.ROI_HEADS.CANONICAL_BOX_SIZE = 224
    # Train a region's score toward its box's IoU with the ground truth.
    cfg.MODEL.ROI_BOX_HEAD.IOU_TARGETS = False
    # The weight of the proposal's objectness in the score, a geometric mean.
    cfg.MODEL.ROI_BOX_HEAD.OBJECTNESS_WEIGHT = 0.0
    # Box voting: average a detection with the boxes whose IoU with it is above this (1: off).
    cfg.MODEL.ROI_BOX_HEAD.VOTE_IOU = 1.0

    # Train on square windows of this side, cut from the photo at about its test size (0: resize
    # and crop as Detectron2 does). SCALE is the range of the random factor on that size.
    cfg.INPUT.WINDOW = CN()
    cfg.INPUT.WINDOW.SIZE = 0
    cfg.INPUT.WINDOW.SCALE = (0.7, 1.3)
    # Predict on square tiles of this side (0: none), which overlap by at least this share.
    cfg.INPUT.TILE = CN()
    cfg.INPUT.TILE.SIZE = 0
    cfg.INPUT.TILE.OVERLAP = 0.2
    # Brightness and contrast vary by up to this share.
    cfg.INPUT.LIGHT_JITTER = 0.0
    # Train on this many fixed views of each photo, whose frozen ViT features are cached (0: off).
    cfg.INPUT.VIEWS = 0
    # The first view is the photo itself. The others take these kinds in turn: crop, cast (a crop
    # in dim, coloured light) and far (the photo shrunk, and pasted into a clean one). With too few
    # views for them all, the kinds differ from photo to photo.
    cfg.INPUT.VIEW_KINDS = ["crop"]
    # The minimum share of each side that a training crop of a ViT's dense map keeps (1: off).
    cfg.INPUT.MAP_CROP = 1.0

    # Memory for decoded training photos.
    cfg.DATALOADER.CACHE_MB = 1000
    # The folder of the cached features, and its maximum size.
    cfg.DATALOADER.FEATURE_CACHE = CN()
    cfg.DATALOADER.FEATURE_CACHE.DIR = "~/.cache/ordinal_rcnn/features"
    cfg.DATALOADER.FEATURE_CACHE.GB = 10.0

    # SGD or ADAMW. Biases, norms and ordinal thresholds get no weight decay.
    cfg.SOLVER.OPTIMIZER = "SGD"
    # A factor on the pretrained network's learning rate.
    cfg.SOLVER.BACKBONE_MULTIPLIER = 1.0
    # A derived MAX_ITER stays within this many epochs, and within this much work (0: no limit).
    # A training image costs its pixels, plus 160 ** 2 for the heads. In fp32 it costs 1.6 times
    # that, unless its features are cached.
    cfg.SOLVER.MAX_EPOCHS = 40.0
    cfg.SOLVER.MAX_MEGAPIXELS = 0.0

    # Also log the run to mlflow or wandb.
    cfg.TRACKER = ""

    # So that Detectron2's own `merge_from_file` still reads any run's config.yaml.
    vars(cfg)[CN.DEPRECATED_KEYS].update(REMOVED_KEYS)


def load_config(config_file: PathLike, overrides: Sequence[object] = ()) -> CN:
    """Read a config file, or a shipped config by its name, and apply KEY VALUE overrides.

    A file's `_BASE_` may be such a name too.

    Example:
        >>> cfg = load_config("ordinal_rcnn_vehicles", ["SOLVER.MAX_ITER", 500])
        >>> register_dataset("dataset.yaml", cfg)
    """
    path = _find_config(Path(config_file))
    try:
        values = upgrade_config(_Loader.load_yaml_with_base(str(path)), path)
    except (yaml.YAMLError, OSError, TypeError, AttributeError) as error:
        if isinstance(error, FileNotFoundError):  # a _BASE_
            _refuse_removed_recipe(Path(error.filename))
        raise OrdinalRCNNError(f"{path} is not a valid config file: {error}") from None
    cfg = _defaults()
    for key, value in flatten(values).items():
        _set(cfg, key, value, path)
    override(cfg, overrides)
    return cfg


def parse_config(text: str) -> CN:
    """Read a config that was dumped into a model card."""
    cfg = _defaults()
    cfg.merge_from_other_cfg(CN(yaml.safe_load(text)))
    return cfg


def override(cfg: CN, overrides: Sequence[object]) -> None:
    """Apply KEY VALUE pairs, as given on the command line."""
    if len(overrides) % 2:
        raise OrdinalRCNNError(
            f"Config overrides are KEY VALUE pairs, after all flags, but these do not pair up: "
            f"{' '.join(map(str, overrides))}"
        )
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        _set(cfg, str(key), value, "the command line")


def flatten(node: dict, prefix: str = "") -> dict[str, object]:
    """Return a nested config's values by their dotted keys."""
    values: dict[str, object] = {}
    for key, value in node.items():
        if isinstance(value, dict):
            values |= flatten(value, f"{prefix}{key}.")
        else:
            values[f"{prefix}{key}"] = value
    return values


def _defaults() -> CN:
    cfg = get_cfg()
    add_ordinal_rcnn_config(cfg)
    return cfg


def shipped_configs() -> list[str]:
    """Return the names of the recipes that come with the package."""
    return sorted(file.stem for file in _SHIPPED.glob("ordinal_rcnn*.yaml"))


class _Loader(CN):
    """Looks among the shipped configs for a `_BASE_` that is not beside its file."""

    @classmethod
    def _open_cfg(cls, filename: str) -> IO[str]:
        shipped = _SHIPPED / f"{Path(filename).name.removesuffix('.yaml')}.yaml"
        is_shipped = not PathManager.isfile(filename) and shipped.is_file()
        return super()._open_cfg(str(shipped) if is_shipped else filename)


def _find_config(path: Path) -> Path:
    if path.is_file():
        return path
    _refuse_removed_recipe(path)
    recipes = shipped_configs()
    if path.stem not in recipes or path.parent.name not in ("", "configs"):
        raise OrdinalRCNNError(f"There is no config file {path}. {suggest(path.stem, recipes)}")
    return _SHIPPED / f"{path.stem}.yaml"


def _refuse_removed_recipe(path: Path) -> None:
    if path.stem in REMOVED_RECIPES:
        raise OrdinalRCNNError(f"The recipe {path.stem} was removed. {REMOVED_RECIPES[path.stem]}")


def _set(cfg: CN, key: str, value: object, source: object) -> None:
    if key in REMOVED_KEYS:
        _, replacement = REMOVED_KEYS[key]
        raise OrdinalRCNNError(f"Delete {key} from {source}. That key was removed: {replacement}.")
    known = flatten(cfg)
    if key not in known:
        raise OrdinalRCNNError(f"Unknown config key {key} in {source}. {suggest(key, known)}")
    # YACS would read a folder named 1 as a number, and would refuse 1 where it has 1.0.
    try:
        if isinstance(known[key], str):
            value = repr(str(value))
        elif isinstance(known[key], float):
            value = float(str(value))
        cfg.merge_from_list([key, value])
    except ValueError:
        raise OrdinalRCNNError(
            f"{key} in {source} is {value!r}; give a value like its default, {known[key]!r}."
        ) from None
