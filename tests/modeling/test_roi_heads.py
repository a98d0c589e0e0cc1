import pytest
import torch
from detectron2.modeling import build_model
from detectron2.modeling.roi_heads.fast_rcnn import FastRCNNOutputLayers
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.modeling.box_heads import BoxPredictor
from tests.training.builders import instant_config, photo

BOXES = [[8, 8, 40, 40], [50, 50, 90, 80]]
FLAT = ("MODEL.ROI_HEADS.NAME", "FlatROIHeads")
HEADS = {"ordinal": (), "pooled": FLAT, "stock": (*FLAT, "MODEL.FLAT_HEAD.POOLED", False)}
STOCK_BOXES = (
    *("MODEL.ROI_BOX_HEAD.IOU_TARGETS", False),
    *("MODEL.ROI_BOX_HEAD.OBJECTNESS_WEIGHT", 0),
    *("MODEL.ROI_BOX_HEAD.VOTE_IOU", 1),
)


@pytest.fixture(autouse=True)
def seeded_storage():
    torch.manual_seed(0)
    with EventStorage():
        yield


def model_of(*overrides):
    return build_model(instant_config(*overrides))


def proposals_of(boxes, **fields):
    boxes = Boxes(torch.tensor(boxes, dtype=torch.float32))
    logits = torch.zeros(len(boxes))
    return Instances((96, 96), proposal_boxes=boxes, objectness_logits=logits, **fields)


@pytest.mark.parametrize("heads", HEADS)
def test_detections_carry_a_distribution_and_its_grade(heads):
    (output,) = model_of(*HEADS[heads]).eval()([photo()])
    found = output["instances"]
    assert len(found) > 0 and found.pred_classes.max() < 2
    assert found.pred_grade_probs.shape == (len(found), 3)
    torch.testing.assert_close(found.pred_grade_probs.sum(1), torch.ones(len(found)))
    assert torch.equal(found.pred_grades, (found.pred_grade_probs.cumsum(1) < 0.5).sum(1))


@pytest.mark.parametrize("heads", HEADS)
def test_no_detections_still_have_the_fields(heads):
    model = model_of(*HEADS[heads], "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 1).eval()
    assert model([photo()])[0]["instances"].pred_grade_probs.shape == (0, 3)


@pytest.mark.parametrize("heads", ["ordinal", "pooled"])
@pytest.mark.parametrize("batch", ["clean", "ungraded", "mixed"])
def test_every_parameter_gets_a_finite_gradient(heads, batch):
    inputs = {
        "clean": [photo(), photo()],
        "ungraded": [photo(BOXES, [0, 1], [-1, -1]), photo()],
        "mixed": [photo(), photo(BOXES, [0, 1], [2, -1])],
    }[batch]
    model = model_of(*HEADS[heads])
    losses = model(inputs)
    sum(losses.values()).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())
    if heads == "ordinal":
        assert (losses["loss_grade"] > 0) == (batch == "mixed")


def test_background_regions_do_not_train_the_grade_they_were_handed(monkeypatch):
    heads = model_of("MODEL.ROI_HEADS.JITTERED_BOXES", 0).roi_heads
    target = photo(BOXES[:1], [1], [2])["instances"]
    features = {f"p{n}": torch.rand(1, 16, 96 // 2**n, 96 // 2**n) for n in (3, 4, 5)}
    monkeypatch.setattr(heads.grade_head, "loss", lambda maps, boxes, classes, grades: grades)
    (sampled,), losses = heads(None, features, [proposals_of(BOXES)], [target])
    assert sampled.gt_classes.tolist() == [1, 1, 2] and sampled.gt_grades.tolist() == [2, 2, 2]
    assert losses["loss_grade"].tolist() == [2, 2]


def test_final_boxes_get_the_grades_that_they_get_when_given():
    model, inputs = model_of().eval(), [photo(), photo()]
    found = model.inference(inputs, do_postprocess=False)
    given = [
        Instances(x.image_size, pred_boxes=x.pred_boxes, pred_classes=x.pred_classes)[
            torch.arange(len(x)).flip(0)
        ]
        for x in found
    ]
    for first, again in zip(found, model.inference(inputs, given, False), strict=True):
        torch.testing.assert_close(again.pred_grade_probs.flip(0), first.pred_grade_probs)


@pytest.mark.parametrize("heads", ["ordinal", "pooled"])
def test_boxes_without_grades_name_the_mapper(heads):
    record = photo(BOXES, [0, 1], [0, 1])
    record["instances"].remove("gt_grades")
    with pytest.raises(OrdinalRCNNError, match="OrdinalDatasetMapper"):
        model_of(*HEADS[heads])([record, photo()])


def test_a_grade_past_the_scale_is_refused():
    with pytest.raises(OrdinalRCNNError, match="grade 3"):
        model_of()([photo(BOXES, [0, 1], [0, 3]), photo()])


def test_the_default_box_predictor_is_detectron2s():
    cfg = instant_config(*STOCK_BOXES)
    ours, stock = BoxPredictor(cfg, 8), FastRCNNOutputLayers(cfg, 8)
    stock.load_state_dict(ours.state_dict())
    proposals = [proposals_of(BOXES, gt_classes=torch.tensor([0, 2]))]
    proposals[0].gt_boxes = Boxes(proposals[0].proposal_boxes.tensor + 2)
    x = torch.randn(2, 8) * 50
    torch.testing.assert_close(ours.losses(ours(x), proposals), stock.losses(stock(x), proposals))
    (a,), (b,) = ours.inference(ours(x), proposals)[0], stock.inference(stock(x), proposals)[0]
    assert torch.equal(a.scores, b.scores) and torch.equal(a.pred_boxes.tensor, b.pred_boxes.tensor)


def test_voting_moves_a_box_toward_its_confident_neighbours():
    predictor = BoxPredictor(instant_config(*STOCK_BOXES, "MODEL.ROI_BOX_HEAD.VOTE_IOU", 0.7), 8)
    boxes = [[10, 10, 50, 50], [12, 10, 52, 50], [60, 60, 90, 90]]
    scores = torch.tensor([[0.8, 0, 0.2], [0.4, 0, 0.6], [0.5, 0, 0.5]])
    found, _ = predictor.select(torch.tensor(boxes).float(), scores, proposals_of(boxes))
    expected = torch.tensor([[10.4, 10, 50.4, 50], [60, 60, 90, 90]])
    torch.testing.assert_close(found.pred_boxes.tensor, expected)


def flat_detections(heads, probs):
    predictor = model_of(*HEADS[heads], *STOCK_BOXES).roi_heads.box_predictor
    boxes = [[0, 0, 9, 9]] * (len(probs) - 1) + [[20, 20, 60, 60]]
    outputs = torch.tensor(probs).log(), torch.zeros(len(probs), 4)
    return predictor.inference(outputs, [proposals_of(boxes)])[0][0]


def test_pooled_flat_sums_the_evidence_that_stock_flat_splits():
    probs = [[0, 0, 0, 0.4, 0.2, 0.3, 0.1]]
    pooled, stock = flat_detections("pooled", probs), flat_detections("stock", probs)
    assert pooled.scores.tolist() == pytest.approx([0.9])
    assert (pooled.pred_classes.tolist(), pooled.pred_grades.tolist()) == ([1], [1])
    assert stock.scores.tolist() == pytest.approx([0.4, 0.3, 0.2])
    assert (stock.pred_classes.tolist(), stock.pred_grades.tolist()) == ([1, 1, 1], [0, 2, 1])


def test_a_row_that_is_not_finite_does_not_shift_the_others_grades():
    probs = [[float("nan")] * 7, [0, 0, 0, 0, 0, 0, 1], [0, 0.1, 0.8, 0, 0, 0, 0.1]]
    assert flat_detections("pooled", probs).pred_grades.tolist() == [2]


def test_the_flat_loss_is_cross_entropy_over_pairs():
    predictor = model_of(*FLAT, *STOCK_BOXES).roi_heads.box_predictor
    fields = {"gt_classes": torch.tensor([1, 2]), "gt_grades": torch.tensor([2, 1])}
    logits = torch.randn(2, 7)
    loss = predictor.losses((logits, torch.zeros(2, 4)), [proposals_of(BOXES, **fields)])
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor([5, 6]))
    torch.testing.assert_close(loss["loss_cls"], expected)


def test_a_hairline_and_a_door_own_as_many_anchors():
    model = model_of()
    rpn = model.proposal_generator
    features = model.backbone(torch.rand(1, 3, 256, 256))
    anchors = rpn.anchor_generator([features[name] for name in rpn.in_features])
    boxes = [[20, 20, 22, 31], [90, 90, 250, 240]]
    _, (matched,) = rpn.label_and_sample_anchors(
        anchors, [photo(boxes, [0, 0], [0, 0])["instances"]]
    )
    assert matched.unique(dim=0, return_counts=True)[1].tolist() == [9, 9]
