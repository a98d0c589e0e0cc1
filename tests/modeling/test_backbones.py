import os
import subprocess
import sys

import pytest
import timm
import torch
from detectron2.modeling import build_backbone, build_model
from safetensors.torch import save_file

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.modeling.backbone import as_encoder, encode_image
from ordinal_rcnn.modeling.timm_backbone import TimmBackbone, create_timm_model, pixel_statistics
from ordinal_rcnn.modeling.vit import ViT
from tests.training.builders import instant_config, train_words


def pretrained_config(name, *overrides):
    cfg = instant_config("MODEL.TIMM.NAME", name, "MODEL.TIMM.PRETRAINED", True, *overrides)
    cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = pixel_statistics(name)
    return cfg


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])  # norms with activations
def test_a_frozen_backbone_computes_what_timm_does(name):
    network = timm.create_model(name, features_only=True).eval()
    images = torch.randn(2, 3, 64, 64)
    expected = network(images)
    backbone = TimmBackbone(network, freeze_at=5).train()
    torch.testing.assert_close(list(backbone(images).values()), expected)
    assert not any(parameter.requires_grad for parameter in backbone.parameters())


def test_freezing_stops_after_the_named_stage():
    backbone = TimmBackbone(timm.create_model("test_resnet", features_only=True), freeze_at=2)
    trained = {name.split(".")[1] for name, p in backbone.named_parameters() if p.requires_grad}
    assert trained == {"layer2", "layer3", "layer4"}
    assert backbone.train().network.layer2[0].bn1.training and not backbone.network.bn1.training


def test_a_pyramid_that_ends_early_drops_the_later_stages():
    backbone = build_backbone(instant_config("MODEL.FPN.IN_FEATURES", ["res3", "res4"]))
    maps = backbone(torch.randn(2, 3, 64, 64))
    assert {name: x.shape[-1] for name, x in maps.items()} == {"p3": 8, "p4": 4, "p5": 2}
    sum(x.sum() for x in maps.values()).backward()
    assert all(p.grad is not None for p in backbone.parameters() if p.requires_grad)


def test_normalisation_comes_from_the_weights():
    assert pixel_statistics("resnet50.a1_in1k")[0] == [123.675, 116.28, 103.53]
    assert pixel_statistics("vit_small_patch16_224.augreg_in1k") == ([127.5] * 3, [127.5] * 3)
    with pytest.raises(OrdinalRCNNError, match="PIXEL_MEAN"):
        build_backbone(instant_config("MODEL.TIMM.PRETRAINED", True))
    with pytest.raises(OrdinalRCNNError, match=r"'resnet81'.*Did you mean"):
        pixel_statistics("resnet81")


def test_weights_load_from_a_local_file(tmp_path):
    source, file = timm.create_model("test_resnet"), tmp_path / "model.safetensors"
    save_file(source.state_dict(), file)
    backbone = build_backbone(pretrained_config("test_resnet", "MODEL.TIMM.WEIGHTS", file))
    assert torch.equal(
        backbone.bottom_up.network.layer2[0].conv1.weight, source.layer2[0].conv1.weight
    )


@pytest.mark.parametrize("fault", ["another network", "one weight short", "not weights"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("test_vit", {"num_classes": 0}),
        ("test_resnet", {"features_only": True}),
        ("test_convnext", {"features_only": True}),
        ("test_efficientnet", {"features_only": True}),
    ],
)
def test_a_weights_file_must_fill_the_whole_network(tmp_path, name, arguments, fault):
    weights, file = timm.create_model(name).state_dict(), tmp_path / "model.safetensors"
    cfg = pretrained_config(name, "MODEL.TIMM.WEIGHTS", file)
    save_file(weights, file)
    first = next(iter(weights))
    assert torch.equal(next(create_timm_model(cfg, **arguments).parameters()), weights[first])

    if fault == "another network":
        save_file({"other.weight": torch.zeros(3)}, file)
    elif fault == "one weight short":
        save_file({key: value for key, value in weights.items() if key != first}, file)
    else:
        file.write_text("<html>Sign in</html>", encoding="utf-8")
    with pytest.raises(OrdinalRCNNError, match=f"does not hold the weights of {name}") as raised:
        create_timm_model(cfg, **arguments)
    assert "Download" not in str(raised.value)


def test_with_no_network_the_error_tells_of_the_local_file(trained, tmp_path):
    words = train_words(trained.spec, tmp_path, "MODEL.TIMM.PRETRAINED", "True")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    result = subprocess.run(
        [sys.executable, "-m", "ordinal_rcnn", *words], env=offline, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "MODEL.TIMM.WEIGHTS /path" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("name", ["test_vit", "test_vit2"])  # a class token; a register
def test_the_vit_computes_what_timm_does_at_its_own_size(name):
    network = timm.create_model(name, num_classes=0).eval()
    images = torch.randn(2, 3, 160, 160)
    tokens = network.forward_features(images)
    patches, embeddings = ViT(network, freeze_at=0)(images)
    torch.testing.assert_close(patches.flatten(2).mT, tokens[:, network.num_prefix_tokens :])
    torch.testing.assert_close(embeddings, tokens[:, 0] if name == "test_vit" else tokens.mean(1))


def test_the_simple_pyramid_has_the_strides_that_it_states():
    cfg = instant_config(
        *("MODEL.BACKBONE.NAME", "build_timm_vit_backbone", "MODEL.TIMM.NAME", "test_vit"),
        *("MODEL.ROI_HEADS.IN_FEATURES", ["p2", "p3", "p4", "p5"]),
    )
    backbone = build_backbone(cfg)
    maps = backbone(torch.randn(2, 3, 128, 192))
    for name, shape in backbone.output_shape().items():
        assert maps[name].shape == (2, 16, 128 // shape.stride, 192 // shape.stride)


def test_dinov2s_published_weights_fill_the_whole_network():
    cfg = pretrained_config(
        "vit_small_patch14_dinov2.lvd142m", "MODEL.TIMM.WEIGHTS", "hf-hub:facebook/dinov2-small"
    )
    try:
        network = create_timm_model(cfg, num_classes=0)
    except OrdinalRCNNError as error:
        if isinstance(error.__cause__, OSError):
            pytest.skip("the model hub cannot be reached")
        raise
    ramp = torch.linspace(-2, 2, 3 * 64 * 64).reshape(1, 3, 64, 64)
    tokens, _ = ViT(network, freeze_at=13).eval()(ramp)
    # From transformers' Dinov2Model on the same input, resized to 56 px.
    assert tokens[0, :3, 1, 2].tolist() == pytest.approx([1.2626, 3.1231, 5.2125], abs=1e-3)


def test_a_dinov3_computes_what_timm_does_at_any_size():
    network = timm.create_model("vit_small_patch16_dinov3", num_classes=0, depth=2).eval()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    images = torch.randn(1, 3, 64, 96)
    expected = network.forward_features(images)[:, network.num_prefix_tokens :]
    tokens = ViT(network, freeze_at=2)(images)[0].flatten(2).transpose(1, 2)
    torch.testing.assert_close(tokens, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("freeze_at", [0, 3, 4, 9])
def test_concatenated_blocks_are_timms_intermediates(freeze_at):
    network, images = timm.create_model("test_vit", num_classes=0), torch.randn(1, 3, 160, 160)
    expected = network.forward_intermediates(images, [1, 3], norm=True, intermediates_only=True)
    vit = ViT(network, freeze_at=freeze_at, blocks=[2, 4])
    torch.testing.assert_close(vit(images)[0], torch.cat(expected, dim=1))


@pytest.mark.parametrize(
    ("backbone", "name"),
    [("fpn", "mobilenetv3_small_050"), ("fpn", "test_efficientnet"), ("vit", "test_vit")],
)
def test_every_weight_of_a_shortened_pyramid_gets_a_gradient(backbone, name):
    cfg = instant_config(
        *("MODEL.BACKBONE.NAME", f"build_timm_{backbone}_backbone", "MODEL.TIMM.NAME", name),
        *("MODEL.FPN.IN_FEATURES", ["res3", "res4"], "MODEL.ROI_HEADS.IN_FEATURES", ["p3", "p4"]),
    )
    network = build_backbone(cfg)
    maps = network(torch.randn(2, 3, 64, 64))
    assert list(maps) == ["p3", "p4", "p5"]
    sum(x.sum() for x in maps.values()).backward()
    assert not [key for key, weights in network.named_parameters() if weights.grad is None]


@pytest.mark.parametrize("name", ["mobilenetv3_large_100", "test_efficientnet", "test_resnet"])
def test_a_shortened_backbone_runs_and_trains_all_that_it_keeps(name):
    def build(blocks):
        keys = "MODEL.TIMM.NAME", name, "MODEL.TIMM.COARSE_BLOCKS", blocks
        return build_backbone(
            instant_config("MODEL.BACKBONE.NAME", "build_timm_map_backbone", *keys)
        )

    short, whole = build(1), build(0)
    sum(x.sum() for x in short(torch.randn(2, 3, 64, 64)).values()).backward()
    assert all(p.grad is not None for p in short.parameters() if p.requires_grad)
    assert (len(short.state_dict()) < len(whole.state_dict())) == name.startswith("mobile")


STOCK_RESNET = (
    *("MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64),
    *("MODEL.RESNETS.OUT_FEATURES", ["res3", "res4", "res5"]),
)
BACKBONES = {
    "build_timm_fpn_backbone": (),
    "build_timm_map_backbone": (),
    "build_timm_vit_backbone": ("MODEL.TIMM.NAME", "test_vit"),
    "build_resnet_fpn_backbone": STOCK_RESNET,
    "build_resnet_backbone": (
        *STOCK_RESNET,
        *("MODEL.ROI_HEADS.IN_FEATURES", ["res4"], "MODEL.RPN.IN_FEATURES", ["res4"]),
        *("MODEL.ANCHOR_GENERATOR.SIZES", [[32]]),
    ),
}


@pytest.mark.parametrize("name", BACKBONES)
def test_every_backbone_gives_the_shapes_that_its_encoder_states(name):
    heads = "MODEL.PHOTO_HEAD.ENABLED", 1, "MODEL.SUBJECT.ENABLED", 1
    model = build_model(instant_config("MODEL.BACKBONE.NAME", name, *BACKBONES[name], *heads))
    image, encoder = torch.rand(3, 64, 96) * 255, as_encoder(model.backbone, model.dense_features)
    output = encode_image(model.eval(), image, model.dense_features)
    assert [x.shape for x in output.dense] == [(encoder.dense_channels, 4, 6)]
    assert output.last_stages().shape == (1, encoder.stage_channels, 4, 6)
    assert output.embeddings.shape == (1, encoder.stage_channels)
    features = output.features or model.backbone.pyramid(output.dense[0][None])
    images = model.preprocess_image([{"image": image}])
    torch.testing.assert_close(features, model.backbone(images.tensor))

    (result,) = model([{"image": image}])
    assert result["subject"].shape == (64, 96) and result["overall"].shape == (4,)
