"""The project's config keys. docs/configuration.md describes each one."""

import warnings
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import yaml
from detectron2.config import CfgNode as CN
from detectron2.config import get_cfg
from detectron2.utils.file_io import PathManager

from . import roi_heads  # noqa: F401  (these imports register the modules that the keys name)
from .modeling import backbone, flat, mask_head, meta_arch, proposals, simple_pyramid  # noqa: F401
from .structures.errors import OrdinalRCNNError, suggest
from .structures.storage import PathLike

DERIVED = -1
"""In a key that allows it, this value is replaced by one fitted to the training data."""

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

PathManager.set_logging(False)  # iopath's telemetry otherwise prints a traceback
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")  # from its anchors


def add_ordinal_rcnn_config(cfg: CN) -> None:
    """Add Ordinal R-CNN's keys to a Detectron2 config, and register its modules.

    No key of Detectron2's own changes its value, and the defaults leave detection as it is.
    """
    head = cfg.MODEL.ORDINAL_HEAD = CN()
    head.METHOD = "corn"
    head.DECODER = "median"
    head.LOSS_WEIGHT = 1.0
    # A region weighs (boxes of its class and grade) ** -BALANCE.
    head.BALANCE = 0.0
    head.NUM_FC = 2
    head.FC_DIM = 256
    head.DETACH = False
    head.POOLER_RESOLUTION = 7
    # The pooled area's side, as a multiple of the box's.
    head.CONTEXT = 1.0
    head.USE_BOX_SIZE = True
    # Filled in from the dataset.
    head.NUM_GRADES = 0
    head.GRADE_COUNTS = []
    head.WHOLE_PHOTO = False

    head.SORD = CN()
    head.SORD.DISTANCE = "absolute"
    head.SORD.SHARPNESS = 1.0
    head.SORD.GRADE_VALUES = []

    head.ORD2SEQ = CN()
    head.ORD2SEQ.DIM = 64
    head.ORD2SEQ.NUM_LAYERS = 1
    head.ORD2SEQ.NUM_HEADS = 4
    head.ORD2SEQ.MASK_ALPHA = 0.3

    cfg.MODEL.PHOTO_HEAD = CN()
    cfg.MODEL.PHOTO_HEAD.ENABLED = DERIVED
    cfg.MODEL.PHOTO_HEAD.TOP_SHARE = 0.1
    cfg.MODEL.PHOTO_HEAD.LOSS_WEIGHT = 1.0
    cfg.MODEL.PHOTO_HEAD.BOX_SHARE = 0.5

    cfg.MODEL.SUBJECT = CN()
    cfg.MODEL.SUBJECT.ENABLED = DERIVED
    cfg.MODEL.SUBJECT.ZOOMS = 2
    cfg.MODEL.ROI_MASK_HEAD.FROM_LABELS = False

    cfg.MODEL.TEACHER = CN()
    cfg.MODEL.TEACHER.START = 1.0
    cfg.MODEL.TEACHER.KEEP = 0.5
    cfg.MODEL.TEACHER.UNLABELLED = 2.0
    cfg.MODEL.TEACHER.WEIGHTS = ""
    cfg.MODEL.TEACHER.MAP_WEIGHT = 1.0

    cfg.MODEL.VIT = CN()
    cfg.MODEL.VIT.BLOCKS = []
    cfg.MODEL.VIT.NECK_DIM = 0
    cfg.MODEL.VIT.DROPOUT = 0.0

    cfg.MODEL.FLAT_HEAD = CN()
    cfg.MODEL.FLAT_HEAD.POOLED = True

    cfg.MODEL.TIMM = CN()
    cfg.MODEL.TIMM.NAME = "resnet18.a1_in1k"
    cfg.MODEL.TIMM.PRETRAINED = True
    cfg.MODEL.TIMM.WEIGHTS = ""
    cfg.MODEL.TIMM.MAP_DIM = 128
    cfg.MODEL.TIMM.COARSE_BLOCKS = 0

    cfg.MODEL.RPN.ANCHORS_PER_BOX = 9
    cfg.MODEL.ROI_HEADS.JITTERED_BOXES = 0
    cfg.MODEL.ROI_HEADS.CANONICAL_BOX_SIZE = 224
    cfg.MODEL.ROI_BOX_HEAD.IOU_TARGETS = False
    cfg.MODEL.ROI_BOX_HEAD.OBJECTNESS_WEIGHT = 0.0
    cfg.MODEL.ROI_BOX_HEAD.VOTE_IOU = 1.0

    cfg.INPUT.WINDOW = CN()
    cfg.INPUT.WINDOW.SIZE = 0
    cfg.INPUT.WINDOW.SCALE = (0.7, 1.3)
    cfg.INPUT.LIGHT_JITTER = 0.0
    cfg.INPUT.TILE = CN()
    cfg.INPUT.TILE.SIZE = 0
    cfg.INPUT.TILE.OVERLAP = 0.2
    cfg.INPUT.VIEWS = 0
    cfg.INPUT.MAP_CROP = 1.0
    cfg.DATALOADER.CACHE_MB = 1000
    cfg.DATALOADER.FEATURE_CACHE = CN()
    cfg.DATALOADER.FEATURE_CACHE.DIR = "~/.cache/ordinal_rcnn/features"
    cfg.DATALOADER.FEATURE_CACHE.GB = 10.0

    cfg.SOLVER.OPTIMIZER = "SGD"
    cfg.SOLVER.BACKBONE_MULTIPLIER = 1.0
    # A derived MAX_ITER is the lesser of these two allowances.
    cfg.SOLVER.MAX_EPOCHS = 40.0
    cfg.SOLVER.MAX_MEGAPIXELS = 0.0

    cfg.TRACKER = ""


def load_config(config_file: PathLike, overrides: Sequence[str] = ()) -> CN:
    """Read a config file, or a shipped config by its name, and apply KEY VALUE overrides."""
    path = Path(config_file)
    if not path.is_file():
        shipped = {Path(str(file)).stem: file for file in files("ordinal_rcnn.configs").iterdir()}
        names = [name for name in shipped if name.startswith("ordinal_rcnn")]
        if path.stem not in names or path.parent.name not in ("", "configs"):
            raise OrdinalRCNNError(f"There is no config file {path}. {suggest(path.stem, names)}")
        path = Path(str(shipped[path.stem]))
    cfg = _defaults()
    try:
        values = CN.load_yaml_with_base(str(path))
    except (yaml.YAMLError, OSError, TypeError, AttributeError) as error:
        raise OrdinalRCNNError(f"{path} is not a valid config file: {error}") from None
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


def _set(cfg: CN, key: str, value: object, source: object) -> None:
    known = flatten(cfg)
    if key not in known:
        raise OrdinalRCNNError(f"Unknown config key {key} in {source}. {suggest(key, known)}")
    # YACS would read a folder named 1 as a number, and would refuse 1 where it has 1.0.
    kind = type(known[key])
    try:
        if kind is str:
            value = repr(str(value))
        elif kind is float:
            value = float(str(value))
        cfg.merge_from_list([key, value])
        if key == "MODEL.MASK_ON":  # which has no third value that could mean "derive"
            cfg.MODEL.ROI_MASK_HEAD.FROM_LABELS = False
    except ValueError:
        raise OrdinalRCNNError(
            f"{key} in {source} is {value!r}; give a value like its default, {known[key]!r}."
        ) from None
