from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from detectron2.modeling import build_model
from PIL import Image

from ordinal_rcnn import OrdinalRCNNError, load_predictor
from ordinal_rcnn.inference.backends import OnnxBackend
from ordinal_rcnn.modeling.methods import METHODS
from ordinal_rcnn.structures.calibration import Calibration
from ordinal_rcnn.structures.detections import RawDetections
from ordinal_rcnn.training import onnx_export
from ordinal_rcnn.training.checkpoint import load_model, make_card
from ordinal_rcnn.training.onnx_export import agreement, export_onnx
from ordinal_rcnn.training.quantization import quantize
from ordinal_rcnn.training.torch_backend import TorchBackend
from tests.training.builders import instant_config

# A pyramid of one stage traces three times as fast.
ONE_STAGE = (
    *("MODEL.ROI_HEADS.IN_FEATURES", ["p3"], "MODEL.RPN.IN_FEATURES", ["p3"]),
    *("MODEL.ANCHOR_GENERATOR.SIZES", [[32]]),
)
FLAT = (*ONE_STAGE, "MODEL.ROI_HEADS.NAME", "FlatROIHeads")
MIXED = ("MODEL.META_ARCHITECTURE", "OrdinalRCNN", "MODEL.PHOTO_HEAD.ENABLED", 1)
MAP = ("MODEL.GRADE_MAP.ENABLED", True)
MODELS = {
    **{name: (*ONE_STAGE, *MAP, "MODEL.ORDINAL_HEAD.METHOD", name) for name in sorted(METHODS)},
    "pooled flat": FLAT,
    "stock flat": (*FLAT, "MODEL.FLAT_HEAD.POOLED", False),
    "photo grades alone": (*MIXED, *MAP, "MODEL.ORDINAL_HEAD.WHOLE_PHOTO", True),
    "DINOv3 with a photo head": (
        *(*MIXED, *ONE_STAGE, "MODEL.BACKBONE.NAME", "build_timm_vit_backbone"),
        *("MODEL.TIMM.NAME", "vit_small_patch16_dinov3", "MODEL.VIT.BLOCKS", [1]),
    ),
    "stock RPN, BGR, no cap reached": (
        *("MODEL.PROPOSAL_GENERATOR.NAME", "RPN", "INPUT.FORMAT", "BGR"),
        *("MODEL.RPN.PRE_NMS_TOPK_TEST", 1000, "MODEL.RPN.POST_NMS_TOPK_TEST", 1000),
    ),
}


def backend_of(*overrides):
    torch.manual_seed(0)
    cfg = instant_config(*overrides)
    model = build_model(cfg)
    # An untrained model gives nearly one answer everywhere, which would hide a wrong export.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.03 * torch.randn_like(parameter)
    return TorchBackend(model.eval(), make_card(cfg, ["진흙", "dust"], ["low", "mid", "high"]))


def noise(width, height):
    return np.random.default_rng(1).integers(0, 256, (height, width, 3), dtype=np.uint8)


@pytest.mark.parametrize("name", MODELS)
def test_an_export_equals_torch_at_other_sizes(tmp_path, name):
    backend = backend_of(*MODELS[name])
    assert export_onnx(backend, tmp_path / "m.onnx") > 0
    assert not backend.model.training
    exported = OnnxBackend(tmp_path / "m.onnx", 1)
    assert exported.card == backend.card
    for size in ((1, 1), (8, 8), (211, 50)):
        expected, actual = (
            side.detect(noise(*size), 0.0).detections for side in (backend, exported)
        )
        assert agreement(expected, actual) == 1
    assert len(actual.scores) > 0
    assert exported.detect(noise(50, 40), 1.0).detections.grade_probs.shape == (0, 3)


def test_the_first_releases_whole_photo_model_exports(tmp_path):
    weights = Path(__file__).parents[1] / "released/ffd7e59/whole_photo.pth"
    assert export_onnx(TorchBackend(*load_model(weights, "cpu")), tmp_path / "m.onnx") > 0


def test_the_calibration_travels_and_the_threshold_is_free(tmp_path):
    backend = backend_of(*ONE_STAGE)
    backend.card.calibration = Calibration(temperature=2, coverage=0.9, cutoffs=[0.1] * 3)
    with torch.no_grad():
        backend.model.roi_heads.box_predictor.cls_score.bias[-1] += 4
    export_onnx(backend, path := tmp_path / "m.onnx")
    assert load_predictor(path, threads=1)(noise(128, 96)).detections == []
    found = load_predictor(path, score_threshold=0.001, threads=1)(noise(128, 96)).detections
    assert found
    assert all(each.score < 0.05 and each.grade_interval for each in found)

    for number in range(6):
        Image.fromarray(noise(100 + 9 * number, 96)).save(tmp_path / f"{number}.png")
    one, two = (load_predictor(path, score_threshold=0.001, threads=n) for n in (1, 2))
    assert one.predict(tmp_path) == two.predict(tmp_path)
    alone = two(tmp_path / "0.png")
    assert alone.brightness == one(tmp_path / "0.png").brightness == pytest.approx(127, abs=3)
    with pytest.raises(OrdinalRCNNError, match="cannot grade given boxes"):
        one.grade(noise(9, 9), [(0, 0, 5, 5)], [0])


@pytest.mark.parametrize("fault", ["old opset", "frozen count", "other grades"])
def test_a_wrong_export_is_refused_and_replaces_nothing(tmp_path, monkeypatch, fault):
    backend = backend_of(*ONE_STAGE)
    changes = {
        "frozen count": lambda probs: probs.reshape(len(probs), 3),
        "other grades": lambda probs: probs.flip(1) if torch.jit.is_tracing() else probs,
    }
    if fault == "old opset":
        monkeypatch.setattr(onnx_export, "OPSET", 15)
    else:
        backend.model.roi_heads.grade_head.register_forward_hook(lambda *a: changes[fault](a[2]))
    (path := tmp_path / "m.onnx").write_bytes(b"yesterday's model")
    with pytest.raises(OrdinalRCNNError, match="nothing was written"):
        export_onnx(backend, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"yesterday's model"]


def test_an_operator_that_onnx_lacks_is_named(tmp_path):
    backend = backend_of(*ONE_STAGE)
    backend.model.roi_heads.grade_head.register_forward_hook(lambda *a: a[2].cumprod(1))
    with pytest.raises(OrdinalRCNNError, match="cumprod"):
        export_onnx(backend, tmp_path / "m.onnx")


@pytest.mark.parametrize("field", RawDetections._fields)
def test_agreement_ignores_order_and_sees_every_field(field):
    detections = RawDetections(
        np.eye(4) * 9, np.linspace(0, 1, 4), np.arange(4), np.eye(4), np.ones((4, 2, 2))
    )
    assert agreement(detections, detections.select(np.array([3, 1, 0, 2]))) == 1
    assert agreement(detections, detections.select(np.array([3, 1]))) == 0.5
    assert (
        agreement(detections, detections._replace(**{field: getattr(detections, field) + 0.5})) == 0
    )
    assert (
        agreement(detections, detections._replace(**{field: getattr(detections, field)[:0]})) == 0
    )


def test_a_bgr_model_is_given_bgr_and_keeps_its_own_threshold():
    rgb, bgr = backend_of(*ONE_STAGE), backend_of(*ONE_STAGE, "INPUT.FORMAT", "BGR")
    image = noise(64, 48) // np.uint8([1, 2, 8])
    assert (
        agreement(
            rgb.detect(image, 0).detections, bgr.detect(image[..., ::-1].copy(), 0).detections
        )
        == 1
    )
    assert agreement(rgb.detect(image, 0).detections, bgr.detect(image, 0).detections) < 0.5
    assert rgb.model.roi_heads.box_predictor.test_score_thresh == 0.05


def test_given_boxes_get_the_grades_that_they_got_when_found():
    backend, image = backend_of(), noise(128, 96)
    detections = backend.detect(image, 0).detections
    assert detections.grade_probs.std(0).min() > 1e-3
    assert backend.grade(image, detections.boxes, detections.classes) == pytest.approx(
        detections.grade_probs, abs=1e-5
    )


@pytest.mark.parametrize(
    ("backbone", "name", "operator"),
    [("vit", "test_vit", "MatMulInteger"), ("map", "test_efficientnet", "QuantizeLinear")],
)
def test_each_kind_of_backbone_is_quantised(tmp_path, backbone, name, operator):
    kind = "MODEL.BACKBONE.NAME", f"build_timm_{backbone}_backbone", "MODEL.TIMM.NAME", name
    backend = backend_of(*MIXED, *ONE_STAGE, *kind, "MODEL.VIT.NECK_DIM", 16)
    if backbone == "vit":
        backend.model.backbone.neck.scale.fill_(1)  # which a first training batch would set
    export_onnx(backend, tmp_path / "float.onnx")
    quantize(tmp_path / "float.onnx", tmp_path / "int8.onnx", [noise(96, 64)])
    assert operator in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}
    exact, quantized = (
        OnnxBackend(tmp_path / f"{x}.onnx", 1).detect(noise(96, 64), 0) for x in ("float", "int8")
    )
    assert quantized.overall == pytest.approx(exact.overall, abs=0.1)


@pytest.mark.parametrize(("backbone", "width"), [("map", 256), ("fpn", 8)])
def test_a_mobilenet_and_the_grades_stay_in_float(tmp_path, backbone, width):
    kind = "MODEL.BACKBONE.NAME", f"build_timm_{backbone}_backbone"
    heads = "MODEL.ROI_BOX_HEAD.FC_DIM", width, "MODEL.ORDINAL_HEAD.FC_DIM", 300
    backend = backend_of(*ONE_STAGE, *kind, "MODEL.TIMM.NAME", "test_efficientnet", *heads)
    export_onnx(backend, tmp_path / "float.onnx")
    quantize(tmp_path / "float.onnx", tmp_path / "int8.onnx", [noise(96, 64)])
    weights = onnx.load(tmp_path / "int8.onnx").graph.initializer
    quantized = [
        x.dims for x in weights if x.data_type == onnx.TensorProto.INT8 and len(x.dims) > 1
    ]
    assert quantized
    assert not [shape for shape in quantized if shape[0] == 300 or shape[1] == 1]


def test_a_layer_whose_input_has_a_few_huge_tokens_stays_in_float(tmp_path):
    kind = "MODEL.BACKBONE.NAME", "build_timm_vit_backbone", "MODEL.TIMM.NAME", "test_vit"
    backend = backend_of(*ONE_STAGE, *kind)
    widened = backend.model.backbone.bottom_up.network.blocks[1].mlp.fc1
    widened.register_forward_hook(
        lambda _, __, x: x * (1 + 300 * (torch.arange(x.shape[1]) == 0)[:, None])
    )
    export_onnx(backend, tmp_path / "float.onnx")
    quantize(tmp_path / "float.onnx", tmp_path / "int8.onnx", [noise(96, 64)])
    nodes = onnx.load(tmp_path / "int8.onnx").graph.node
    (spared,) = [x.name for x in nodes if x.op_type == "MatMul" and "/mlp/" in x.name]
    assert "blocks.1/mlp/fc2" in spared
