import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from ordinal_rcnn.modeling.crops import StudentCrop, crop_dense_maps
from tests.training.builders import instant_config, photo


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_a_cropped_map_keeps_each_box_on_its_mark(seed, side):
    torch.manual_seed(seed)
    x, y = torch.randint(12 - side, (2,)).tolist()
    dense = torch.zeros(1, 12, 16)
    dense[:, y : y + side, x : x + side] = 1
    boxes = Boxes(16 * torch.tensor([[x, y, x + side, y + side]]))
    (cropped,), (target,) = crop_dense_maps([dense], [Instances((192, 256), gt_boxes=boxes)], 0.6)
    assert target.image_size == (16 * cropped.shape[1], 16 * cropped.shape[2])
    if len(target):
        rows, columns = cropped[0].nonzero().T
        marked = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert (16 * marked - target.gt_boxes.tensor).abs().max() <= (8.01 if side >= 3 else 0)


@given(
    st.integers(0, 999), st.sampled_from([0.5, 1.0]), st.sampled_from(["horizontal", "vertical"])
)
def test_a_crop_keeps_pixels_map_box_and_mask_on_one_place(seed, zoom, flip):
    record = photo([[64, 48, 144, 112]], [0], [1], size=192)
    record["image"] = torch.zeros(3, 192, 192, dtype=torch.uint8)
    record["image"][:, 48:112, 64:144] = 200
    marked = record["image"][:1] > 0
    record["instances"].gt_masks = BitMasks(marked)
    cfg = instant_config("INPUT.WINDOW.SIZE", int(160 * zoom), "INPUT.RANDOM_FLIP", flip)
    np.random.seed(seed)
    cut, dense = StudentCrop(cfg, zoom)(record, F.avg_pool2d(marked.float(), 16))
    bright = cut["image"][:1] > cut["image"].max() / 2 + cut["image"].min() / 2
    boxes = BitMasks(bright).get_bounding_boxes().tensor
    torch.testing.assert_close(cut["instances"].gt_boxes.tensor, boxes, atol=1, rtol=0)
    assert (cut["instances"].gt_masks.tensor != bright).float().mean() < 0.02
    assert (dense - F.avg_pool2d(bright.float(), 16)).abs().mean() < 0.06
