import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import BitMasks
from detectron2.utils.events import EventStorage
from hypothesis import given
from hypothesis import strategies as st

from ordinal_rcnn.modeling.grade_map_head import GradeMapHead, cell_targets
from ordinal_rcnn.modeling.methods import METHODS
from tests.training.builders import instant_config, photo

MAP = ("MODEL.GRADE_MAP.ENABLED", True)


@given(st.integers(0, 60), st.integers(0, 40), st.integers(16, 36), st.integers(16, 24))
def test_a_cells_target_is_the_share_of_its_pixels_in_a_box(x, y, width, height):
    pixels = np.zeros((64, 96))
    pixels[y : y + height, x : x + width] = 1
    boxes = photo([[x, y, x + width, y + height]], [0], [0])["instances"]
    np.testing.assert_allclose(
        cell_targets(boxes, (4, 6)), pixels.reshape(4, 16, 6, 16).mean((1, 3))
    )


def test_a_mask_replaces_its_box_and_a_speck_fills_its_cell():
    boxes = photo([[0, 0, 32, 32], [66, 66, 70, 70]], [0, 0], [0, 0], size=90)["instances"]
    masks = torch.zeros(2, 90, 90, dtype=torch.bool)  # the speck has no mask
    masks[0, :16, :24] = True
    boxes.gt_masks = BitMasks(masks)
    expected = torch.zeros(6, 6)
    expected[0, :2], expected[4, 4] = torch.tensor([1, 0.5]), 1
    torch.testing.assert_close(cell_targets(boxes, (6, 6)), expected)


def scene(level, corner, boxed):
    """A dense map whose first channel shows a patch of dirt, and whose second shows its grade."""
    dense, (row, column) = 0.1 * torch.randn(4, 12, 12), corner
    if level:
        dense[:2, row : row + 4, column : column + 4] += torch.tensor([2.0, level])[:, None, None]
    box = [[16 * column, 16 * row, 16 * column + 64, 16 * row + 64]] if level and boxed else []
    record = photo(box, [0] * len(box), [level - 1] * len(box), size=192)
    return dense, record | {"boxed": boxed or not level, "levels": torch.eye(4)[[level]]}


def trained_head(method, boxed):
    torch.manual_seed(0)
    keys = "MODEL.ORDINAL_HEAD.METHOD", method, "MODEL.ORDINAL_HEAD.WHOLE_PHOTO", not boxed
    head = GradeMapHead(instant_config(*keys, classes=1), 4)
    optimizer = torch.optim.Adam(head.parameters(), 0.03)
    for _ in range(120):
        batch = [scene(level, torch.randint(9, (2,)).tolist(), boxed) for level in range(4)]
        optimizer.zero_grad()
        head.loss(*zip(*batch, strict=True)).backward()
        optimizer.step()
    return head.eval().requires_grad_(False)


@pytest.mark.parametrize(("method", "boxed"), [("corn", True), ("clm", True), ("corn", False)])
def test_the_map_learns_the_place_and_the_grade_with_or_without_boxes(method, boxed):
    head = trained_head(method, boxed)
    for level in range(4):
        grades = (head.grade_map(head(scene(level, (1, 6), boxed)[0])) >= 0.5).sum(0)
        assert (grades[2:4, 7:9] == level).all()
        grades[:6, 5:11] = 0
        assert not grades.any()


@pytest.mark.parametrize("grade", [None, -1])
def test_dirt_with_no_box_or_no_grade_is_not_learned_as_clean(grade):
    head, cells = GradeMapHead(instant_config(), 4), torch.zeros(2, 6, 6, requires_grad=True)
    record = photo() | {"boxed": False, "levels": torch.eye(4)[[2]]}
    if grade:
        record = photo([[0, 0, 48, 48]], [0], [grade])
    head._loss([cells], [record]).backward()
    assert (cells.grad[1, :3, :3] <= 0).all()
    assert (cells.grad[1, 3:] > 0).all() == bool(grade)


@pytest.mark.parametrize("method", sorted(METHODS))
def test_each_method_gives_falling_probabilities_for_the_cells_of_the_image(method):
    model = build_model(instant_config(*MAP, "MODEL.ORDINAL_HEAD.METHOD", method)).eval()
    (output,) = model([{"image": torch.rand(3, 70, 100) * 255}])
    tails = output["grade_map"]
    assert tails.shape == (3, 5, 7) and tails.min() >= 0 and tails.max() <= 1
    assert (tails.diff(dim=0) <= 1e-6).all()


def test_boxes_alone_teach_a_map_and_still_grade_the_photo():
    model = build_model(instant_config(*MAP))
    with EventStorage():
        sum(model([photo([[8, 8, 40, 40]], [0], [1]), photo()]).values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    (output,) = model.eval()([photo()])
    assert "grade_map" in output and "overall" not in output
