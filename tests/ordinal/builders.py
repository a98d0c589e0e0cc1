"""Grade heads, bare methods and regions for the tests of the methods."""

import torch
from detectron2.layers import ShapeSpec

from ordinal_rcnn.config import load_config, override
from ordinal_rcnn.modeling.grade_head import GradeHead
from ordinal_rcnn.modeling.methods import METHODS

NAMES = ["clm", "coral", "corn", "emd", "ord2seq", "ornn", "regression", "softmax", "sord"]
CHANNELS = 4

GOLDEN_LOGITS = torch.tensor([[2, 1, -1, -2], [0.5, -0.5, 0, 1], [1, 2, 3, 0.5]])
GOLDEN_GRADES = torch.tensor([2, 0, 4])

_CONFIG = load_config("ordinal_rcnn_instant")


def make_head(name, num_grades=4, **keys):
    """A head for two classes. `keys` lie under MODEL.ORDINAL_HEAD, with __ for a dot."""
    cfg = _CONFIG.clone()
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = 2
    keys = {"METHOD": name, "NUM_GRADES": num_grades, "ORD2SEQ__DIM": 16, **keys}
    for key, value in keys.items():
        override(cfg, [f"MODEL.ORDINAL_HEAD.{key.replace('__', '.')}", value])
    side = cfg.MODEL.ORDINAL_HEAD.POOLER_RESOLUTION
    torch.manual_seed(0)
    return GradeHead(cfg, ShapeSpec(channels=CHANNELS, height=side, width=side))


def make_method(name, num_grades, **arguments):
    torch.manual_seed(0)
    arguments.setdefault("prior", torch.full((num_grades,), 1 / num_grades))
    return METHODS[name](in_features=8, map_shape=(CHANNELS, 7, 7), **arguments)


def regions(count, side=7, seed=0):
    """Random maps, boxes and classes."""
    random = torch.Generator().manual_seed(seed)
    corners = 50 * torch.rand(count, 2, generator=random)
    return (
        torch.randn(count, CHANNELS, side, side, generator=random),
        torch.cat([corners, 2 * corners + 10], dim=1),
        torch.arange(count) % 2,
    )


def random_logits(width, num_grades):
    """40 rows of logits, and grades that take every value."""
    random = torch.Generator().manual_seed(num_grades)
    return 2 * torch.randn(40, width, generator=random), torch.arange(40) % num_grades


def mean_loss(method, outputs, grades):
    return (method.loss(outputs, grades).sum() / method.normalizer(grades).sum()).item()
