import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from hypothesis import given
from hypothesis import strategies as st

from ordinal_rcnn.modeling.agreement import grade_boxes
from ordinal_rcnn.modeling.map_crops import crop_maps
from ordinal_rcnn.modeling.methods import METHODS
from ordinal_rcnn.modeling.methods.base import expected_loss
from ordinal_rcnn.modeling.photo_head import PhotoHead
from tests.training.builders import instant_config, photo

MIXED = ("MODEL.META_ARCHITECTURE", "OrdinalRCNN", "MODEL.PHOTO_HEAD.ENABLED", 1)


def graded(level, boxed=False, rows=1, **boxes):
    return photo(**boxes) | {"boxed": boxed, "levels": torch.eye(4)[[level] * rows]}


def losses_of(model, batch):
    with EventStorage():
        return model(batch)


@pytest.mark.parametrize("method", sorted(METHODS))
def test_a_dirty_photo_with_no_box_is_never_background(method):
    model = build_model(instant_config(*MIXED, "MODEL.ORDINAL_HEAD.METHOD", method))
    losses = losses_of(model, [graded(3), graded(2)])
    sum(losses.values()).backward()
    assert [name for name, loss in losses.items() if loss != 0] == ["loss_photo"]
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert losses_of(model, [graded(3), graded(0, boxed=True)])["loss_rpn_cls"] > 0
    (output,) = model.eval()([photo()])
    assert output["overall"].sum().item() == pytest.approx(1, abs=1e-5)
    assert output["overall"].min() >= -1e-6


def test_three_heavy_classes_do_not_share_one_probability():
    model = build_model(instant_config(*MIXED, "MODEL.ORDINAL_HEAD.WHOLE_PHOTO", True, classes=3))
    optimizer = torch.optim.Adam(model.photo_head.parameters(), 0.05)
    batch = [graded(3, rows=3), graded(3, rows=3)]
    for _ in range(15):
        optimizer.zero_grad()
        losses_of(model, batch)["loss_photo"].backward()
        optimizer.step()
    (output,) = model.eval()(batch[:1])
    assert output["instances"].scores.min() > 0.9 and output["overall"][3] > 0.9
    assert output["instances"].pred_grades.tolist() == [2, 2, 2]


@pytest.mark.parametrize("name", sorted(METHODS))
def test_a_soft_target_weighs_the_hard_ones(name):
    method = METHODS[name](in_features=4, map_shape=(2, 3, 3), prior=torch.ones(3) / 3)
    inputs = torch.randn(1, 4), torch.randn(1, 2, 3, 3)
    soft = expected_loss(method, method(*inputs), torch.tensor([[0.25, 0, 0.75]]))
    four = [x.repeat_interleave(4, 0) for x in inputs]
    torch.testing.assert_close(
        soft, expected_loss(method, method(*four), torch.tensor([0, 2, 2, 2]))
    )


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_a_cropped_map_keeps_each_box_on_its_mark(seed, side):
    torch.manual_seed(seed)
    x, y = torch.randint(12 - side, (2,)).tolist()
    dense = torch.zeros(1, 12, 16)
    dense[:, y : y + side, x : x + side] = 1
    boxes = Boxes(16 * torch.tensor([[x, y, x + side, y + side]]))
    (cropped,), (target,) = crop_maps([dense], [Instances((192, 256), gt_boxes=boxes)], 0.6)
    assert target.image_size == (16 * cropped.shape[1], 16 * cropped.shape[2])
    if len(target):
        rows, columns = cropped[0].nonzero().T
        marked = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert (16 * marked - target.gt_boxes.tensor).abs().max() <= (8.01 if side >= 3 else 0)


@pytest.mark.parametrize("method", sorted(METHODS))
def test_more_evidence_means_a_higher_level_from_the_start(method):
    head = PhotoHead(instant_config("MODEL.ORDINAL_HEAD.METHOD", method), 4).eval()
    probs = torch.cat([head.probs(head.of_photo(torch.ones(1, 4, 4) * x)) for x in (-4, 0, 4)])
    low, middle, high = probs @ torch.arange(4.0)
    assert low + 0.5 < middle < high - 0.5


@torch.no_grad()
def test_a_photo_sways_its_worst_box_and_spares_a_lighter_one():
    head = PhotoHead(instant_config(), 1).eval()
    head.evidence = torch.nn.Identity()

    def seen_in(dense):
        boxes = Boxes(torch.tensor([[0.0, 0, 64, 64], [96, 96, 160, 160]]))
        fields = {"scores": torch.tensor([0.8, 0.7]), "pred_grade_probs": torch.eye(3)[[1, 0]]}
        return grade_boxes(head, dense, Instances((160, 160), pred_boxes=boxes, **fields), 0.5)[0]

    dense = torch.full((1, 10, 10), -1.5)
    dense[:, :4, :4] = 8
    assert seen_in(dense).pred_grade_probs.argmax(1).tolist() == [2, 0]
    assert seen_in(dense).scores.tolist() == pytest.approx([0.8, 0.7], abs=0.01)
    assert seen_in(torch.full_like(dense, -8)).scores.max() < 0.15
