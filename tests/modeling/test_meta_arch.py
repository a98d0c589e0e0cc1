import pytest
import torch
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from ordinal_rcnn.modeling.methods import METHODS
from ordinal_rcnn.ordinal.base import expected_loss
from ordinal_rcnn.training.torch_backend import run_network
from tests.training.builders import instant_config, photo

MIXED = ("MODEL.PHOTO_HEAD.ENABLED", 1)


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


def test_with_no_extra_head_it_is_a_generalized_rcnn():
    batch = [photo([[8, 8, 40, 40]], [0], [1]), photo(size=64)]
    results = []
    for name in ("OrdinalRCNN", "GeneralizedRCNN"):
        torch.manual_seed(0)
        model = build_model(instant_config("MODEL.META_ARCHITECTURE", name))
        losses = losses_of(model, batch)
        output = run_network(model.eval(), batch[0]["image"].permute(1, 2, 0), 0.0)
        found = output.pop("instances")
        results.append((losses, output, found.scores, found.pred_grade_probs))
    assert len(found) and "embedding" in output
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_call_with_another_threshold_leaves_the_models_own():
    model, record = build_model(instant_config(*MIXED)).eval(), photo()
    assert not len(run_network(model, record["image"].permute(1, 2, 0), 1.0)["instances"])
    assert len(model([record])[0]["instances"])
