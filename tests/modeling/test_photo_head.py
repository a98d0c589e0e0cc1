import pytest
import torch
from detectron2.structures import Boxes, Instances

from ordinal_rcnn.modeling.methods import METHODS
from ordinal_rcnn.modeling.photo_head import PhotoHead, worst_level
from ordinal_rcnn.structures.grades import worst_of
from tests.training.builders import instant_config


@pytest.mark.parametrize("method", sorted(METHODS))
def test_more_evidence_means_a_higher_level_from_the_start(method):
    head = PhotoHead(instant_config("MODEL.ORDINAL_HEAD.METHOD", method), 4).eval()
    probs = torch.cat([head.photo_probs(torch.ones(1, 4, 4) * x) for x in (-4, 0, 4)])
    low, middle, high = probs @ torch.arange(4.0)
    assert low + 0.5 < middle < high - 0.5


@torch.no_grad()
def test_a_photo_moves_its_worst_box_toward_its_own_grade_and_not_a_lighter_one():
    head = PhotoHead(instant_config(), 1).eval()

    def refined(evidence):
        boxes = Boxes(torch.tensor([[0.0, 0, 64, 64], [96, 96, 160, 160]]))
        fields = {"scores": torch.tensor([0.8, 0.7]), "pred_grade_probs": torch.eye(3)[[1, 0]]}
        found = Instances((160, 160), pred_boxes=boxes, **fields)
        head.refine_boxes(found, evidence, head.photo_probs(evidence))
        return found

    evidence = torch.full((1, 10, 10), -1.5)
    evidence[:, :4, :4] = 8
    assert refined(evidence).pred_grade_probs.argmax(1).tolist() == [2, 0]
    assert refined(evidence).scores.tolist() == pytest.approx([0.8, 0.7], abs=0.01)
    assert refined(torch.full_like(evidence, -8)).scores.max() < 0.15


def test_the_worst_level_is_the_one_that_the_rest_of_the_project_computes():
    probs = torch.tensor([[0.25, 0.2, 0.55, 0], [0, 0.65, 0.35, 0]])
    assert worst_level(probs).tolist() == pytest.approx(worst_of(probs.numpy()), abs=1e-6)
