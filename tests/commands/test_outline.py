"""`dataset outline`, with stand-ins for its two models that take whatever is red for a car."""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torch.nn import functional as F

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.annotations import Region, Sample
from ordinal_rcnn.training import outliner
from ordinal_rcnn.training.outliner import is_plausible
from tests.datasets.textures import photo, write_dataset

SIZE, CAR = (320, 240), (60, 80, 200, 120)


class Detr(torch.nn.Module):
    """Its one query is torn between car and truck."""

    config = SimpleNamespace(id2label={0: "car", 1: "truck", 2: "bus", 3: "boat"})

    def forward(self, pixel_values):
        red = (pixel_values[0, 0] > 1).nonzero().flip(1).float()
        if not len(red):
            return SimpleNamespace(logits=torch.tensor([[[0.0, 0, 0, 0, 9]]]))
        low, high = red.amin(0), red.amax(0) + 1
        size = torch.tensor(pixel_values.shape[:1:-1] * 2)
        box = torch.cat([(low + high) / 2, high - low]) / size
        return SimpleNamespace(
            logits=torch.tensor([[[9.0, 9, 0, 0, 0]]]), pred_boxes=box[None, None]
        )


class Sam(torch.nn.Module):
    """It fills the box, at a quarter of the input's size as SAM does."""

    def forward(self, pixel_values, input_boxes, multimask_output):
        left, top, right, bottom = input_boxes[0, 0].round().int()
        logits = torch.full(pixel_values.shape[2:], -9.0)
        logits[top:bottom, left:right] = 9
        return SimpleNamespace(pred_masks=F.avg_pool2d(logits[None], 4)[None, None])


@pytest.fixture
def stand_ins(monkeypatch):
    library = SimpleNamespace(DetrForObjectDetection=Detr, SamModel=Sam, logging=mock.Mock())
    monkeypatch.setattr(outliner, "import_extra", lambda *_: library)
    monkeypatch.setattr(outliner, "load_pretrained", lambda kind, _: kind())
    monkeypatch.setattr(outliner, "_resize_sam", lambda sam, _: sam)


def scene(car=None):
    image = Image.new("RGB", SIZE, (20, 90, 20))
    if car:
        image.paste((255, 0, 0), (car[0], car[1], car[0] + car[2], car[1] + car[3]))
    return image


def dataset(folder, *names):
    photos = {
        "car.png": photo("car.png", scene(CAR), [("mud", "heavy", (80, 100, 40, 40))]),
        "field.png": photo("field.png", scene()),
        "behind.png": photo("behind.png", scene(CAR), [("mud", "heavy", (0, 0, 50, 50))]),
        "lost.png": photo("lost.png", scene(CAR)),
    }
    spec = write_dataset(folder, {"train": [photos[name] for name in names]}, ("mud",))
    for path in folder.rglob("lost.png"):
        path.unlink()
    return spec


def outline(spec, *words):
    output = spec.parent / "subject.json"
    return main(["dataset", "outline", str(spec), "--output", str(output), "--device=cpu", *words])


def test_the_printed_line_gives_the_dataset_its_outlines(tmp_path, stand_ins, capsys, caplog):
    spec = dataset(tmp_path, "car.png", "field.png", "behind.png", "lost.png")
    assert outline(spec) == 1
    printed = capsys.readouterr().out
    assert "of 1 photo to" in printed and "no sound outline (2)" in printed
    assert "lost.png" in caplog.text
    written = (tmp_path / "subject.json").read_bytes()
    assert "model-labelled" in json.loads(written)["info"]["description"]

    values = yaml.safe_load(spec.read_bytes()) | yaml.safe_load(printed.splitlines()[-1])
    spec.write_text(yaml.safe_dump(values), encoding="utf-8")
    (sample,) = [each for each in load_split(spec, "train").samples if each.subject]
    assert sample.file_name == "car.png"
    assert masks.box_around(sample.subject) == pytest.approx(CAR, abs=3)

    assert outline(spec) == 2  # the file may hold corrections by now
    assert (tmp_path / "subject.json").read_bytes() == written


@pytest.mark.parametrize(
    ("name", "words", "message"),
    [
        ("field.png", [], "finds no car or truck or bus"),
        ("car.png", ["--classes", "boat"], "finds no boat"),
        ("car.png", ["--classes", "cars"], "Did you mean 'car'?"),
        ("car.png", ["--size", "500"], "a multiple of 16"),
        ("lost.png", [], "can be read"),
    ],
)
def test_refusals_write_nothing(tmp_path, stand_ins, capsys, name, words, message):
    assert outline(dataset(tmp_path, name), *words) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "subject.json").exists()


@pytest.mark.parametrize(
    ("polygons", "marks", "plausible"),
    [
        (masks.box_outline(CAR), [], True),
        (masks.box_outline(CAR), [(50, 100, 40, 40)], True),  # most of the mark is on it
        (masks.box_outline(CAR), [(80, 100, 40, 40), (30, 100, 40, 40)], False),
        (masks.box_outline(CAR) + masks.box_outline((0, 0, 30, 30)), [(5, 5, 20, 20)], True),
        (masks.box_outline((60, 80, 80, 60)), [], False),  # a car in the distance
        ([[0, 0, 60, 0, 320, 240, 260, 240]], [], False),  # a scrap
        ([], [], False),
    ],
)
def test_which_outlines_can_be_the_vehicle(polygons, marks, plausible):
    parts = [
        {"segmentation": [each], "area": masks.area(mask), "bbox": masks.box_around(mask)}
        for each in polygons
        for mask in [masks.union([[each]], SIZE)]
    ]
    sample = Sample(Path(), "a.jpg", *SIZE, "a.jpg", tuple(Region(box, 0, 0) for box in marks))
    assert is_plausible(parts, sample) == plausible


def test_a_real_sam_runs_at_another_size():
    library = pytest.importorskip("transformers")
    vision = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "mlp_dim": 16}
    sam = library.SamModel(library.SamConfig(vision_config=vision | {"global_attn_indexes": [1]}))
    sam.vision_encoder.pos_embed.data.fill_(3)
    resized = outliner._resize_sam(sam, 224)
    assert np.allclose(resized.vision_encoder.pos_embed.detach(), np.full((1, 14, 14, 16), 3))
    box = torch.tensor([[[10.0, 10, 100, 100]]])
    traced = resized(torch.zeros(1, 3, 224, 224), input_boxes=box, multimask_output=False)
    assert traced.pred_masks.shape == (1, 1, 1, 56, 56)


def test_a_model_whose_files_lack_a_weight_is_refused(tmp_path):
    from transformers import ResNetConfig, ResNetForImageClassification, ResNetModel

    config = ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    ResNetModel(config).save_pretrained(tmp_path)
    assert not outliner.load_pretrained(ResNetModel, str(tmp_path)).training
    with pytest.raises(OrdinalRCNNError, match=r"does not hold a .*lacks classifier"):
        outliner.load_pretrained(ResNetForImageClassification, str(tmp_path))
