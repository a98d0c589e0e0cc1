"""What later releases must keep. Add to these lists; never take from them."""

import argparse
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
import torch
from detectron2.config import get_cfg

import ordinal_rcnn
from ordinal_rcnn.cli import COMMANDS, DATASET_COMMANDS
from ordinal_rcnn.commands.evaluate import evaluate
from ordinal_rcnn.config import flatten
from ordinal_rcnn.modeling.methods import METHODS
from ordinal_rcnn.structures.card import ModelCard

DOCS = Path(__file__).parents[1] / "docs"

ARGUMENTS = {
    "OrdinalCOCOEvaluator": "dataset_name output_dir kwargs",
    "OrdinalDatasetMapper": "is_train read_size cache_bytes whole_photo level_shape uncropped "
    "views kwargs",
    "OrdinalMethod": "in_features map_shape prior",
    "OrdinalRCNNError": "args kwargs",
    "OrdinalROIHeads": "grade_pooler grade_head decoder context detach kwargs",
    "OrdinalTrainer": "cfg",
    "Predictions": "data",
    "add_ordinal_rcnn_config": "cfg",
    "decide": "predictions policy output options",
    "evaluate": "dataset split predictions output options",
    "load_predictor": "weights score_threshold device threads",
    "register_dataset": "dataset cfg",
    "register_ordinal_method": "name",
}

FLAGS = {
    "train": "config-file dataset eval-only resume num-gpus num-machines machine-rank dist-url",
    "distill": "weights dataset output config-file resume num-gpus",
    "predict": "weights output input dataset split score-threshold group resume shard device "
    "threads ray",
    "serve": "weights policy data database host port open redact keep-days max-photos "
    "max-megabytes max-queue score-threshold device threads",
    "depot": "predictions policy data database manifest group images site output val-share",
    "visualize": "output weights predictions input dataset images split score-threshold limit "
    "device redact",
    "evaluate": "dataset split predictions output against weights images coco-labels "
    "score-threshold grade-tolerance resamples crops robustness-photos device redact",
    "compare": "config-file dataset methods seeds output sweep baseline score-threshold quick "
    "weights head-steps",
    "calibrate": "weights dataset split output coverage per-grade target-recall device",
    "decide": "predictions policy output manifest group images max-pictures dataset split "
    "target-recall redact",
    "drift": "predictions against output manifest group min-shift redact",
    "export": "weights output int8 dataset split",
    "dataset.list": "",
    "dataset.init": "output grades grade-from format images encoding clean aliases",
    "dataset.check": "output redact",
    "dataset.suspects": "output split config-file set max-pictures redact",
    "dataset.split": "output shares hold-out keep seed",
    "dataset.export": "predictions split output format score-threshold limit url-prefix gather "
    "labelled policy",
    "dataset.merge": "images output format split all-reviewed",
    "dataset.outline": "output split photos classes size detector segmenter device",
    "dataset.synthesize": "output counts size classes mark-size photos seed boxed-share "
    "unlabelled outlines",
}

# A stored model's config lacks the keys that are added later, and takes their defaults. So the
# default of a new key must leave the network as it was.
KEYS = {
    "DATALOADER.CACHE_MB": 1000,
    "DATALOADER.FEATURE_CACHE.DIR": "~/.cache/ordinal_rcnn/features",
    "DATALOADER.FEATURE_CACHE.GB": 10.0,
    "INPUT.LIGHT_JITTER": 0.0,
    "INPUT.MAP_CROP": 1.0,
    "INPUT.TILE.OVERLAP": 0.2,
    "INPUT.TILE.SIZE": 0,
    "INPUT.VIEWS": 0,
    "INPUT.WINDOW.SCALE": (0.7, 1.3),
    "INPUT.WINDOW.SIZE": 0,
    "MODEL.FLAT_HEAD.POOLED": True,
    "MODEL.ORDINAL_HEAD.BALANCE": 0.0,
    "MODEL.ORDINAL_HEAD.CONTEXT": 1.0,
    "MODEL.ORDINAL_HEAD.DECODER": "median",
    "MODEL.ORDINAL_HEAD.DETACH": False,
    "MODEL.ORDINAL_HEAD.FC_DIM": 256,
    "MODEL.ORDINAL_HEAD.GRADE_COUNTS": [],
    "MODEL.ORDINAL_HEAD.LOSS_WEIGHT": 1.0,
    "MODEL.ORDINAL_HEAD.METHOD": "corn",
    "MODEL.ORDINAL_HEAD.NUM_FC": 2,
    "MODEL.ORDINAL_HEAD.NUM_GRADES": 0,
    "MODEL.ORDINAL_HEAD.ORD2SEQ.DIM": 64,
    "MODEL.ORDINAL_HEAD.ORD2SEQ.MASK_ALPHA": 0.3,
    "MODEL.ORDINAL_HEAD.ORD2SEQ.NUM_HEADS": 4,
    "MODEL.ORDINAL_HEAD.ORD2SEQ.NUM_LAYERS": 1,
    "MODEL.ORDINAL_HEAD.POOLER_RESOLUTION": 7,
    "MODEL.ORDINAL_HEAD.SORD.DISTANCE": "absolute",
    "MODEL.ORDINAL_HEAD.SORD.GRADE_VALUES": [],
    "MODEL.ORDINAL_HEAD.SORD.SHARPNESS": 1.0,
    "MODEL.ORDINAL_HEAD.USE_BOX_SIZE": True,
    "MODEL.ORDINAL_HEAD.WHOLE_PHOTO": False,
    "MODEL.PHOTO_HEAD.BOX_SHARE": 0.5,
    "MODEL.PHOTO_HEAD.ENABLED": -1,
    "MODEL.PHOTO_HEAD.LOSS_WEIGHT": 1.0,
    "MODEL.PHOTO_HEAD.TOP_SHARE": 0.1,
    "MODEL.ROI_BOX_HEAD.IOU_TARGETS": False,
    "MODEL.ROI_BOX_HEAD.OBJECTNESS_WEIGHT": 0.0,
    "MODEL.ROI_BOX_HEAD.VOTE_IOU": 1.0,
    "MODEL.ROI_HEADS.CANONICAL_BOX_SIZE": 224,
    "MODEL.ROI_HEADS.JITTERED_BOXES": 0,
    "MODEL.ROI_MASK_HEAD.FROM_LABELS": False,
    "MODEL.RPN.ANCHORS_PER_BOX": 9,
    "MODEL.SUBJECT.ENABLED": -1,
    "MODEL.SUBJECT.ZOOMS": 2,
    "MODEL.TEACHER.KEEP": 0.5,
    "MODEL.TEACHER.MAP_WEIGHT": 1.0,
    "MODEL.TEACHER.START": 1.0,
    "MODEL.TEACHER.UNLABELLED": 2.0,
    "MODEL.TEACHER.WEIGHTS": "",
    "MODEL.TIMM.COARSE_BLOCKS": 0,
    "MODEL.TIMM.MAP_DIM": 128,
    "MODEL.TIMM.NAME": "resnet18.a1_in1k",
    "MODEL.TIMM.PRETRAINED": True,
    "MODEL.TIMM.WEIGHTS": "",
    "MODEL.VIT.BLOCKS": [],
    "MODEL.VIT.DROPOUT": 0.0,
    "MODEL.VIT.NECK_DIM": 0,
    "SOLVER.BACKBONE_MULTIPLIER": 1.0,
    "SOLVER.MAX_EPOCHS": 40.0,
    "SOLVER.MAX_MEGAPIXELS": 0.0,
    "SOLVER.OPTIMIZER": "SGD",
    "TRACKER": "",
}


def arguments(thing):
    function = thing.__init__ if inspect.isclass(thing) else thing
    return " ".join(name for name in inspect.signature(function).parameters if name != "self")


def test_the_public_names_and_their_arguments():
    assert {x: arguments(getattr(ordinal_rcnn, x)) for x in ordinal_rcnn.__all__} == ARGUMENTS
    options = "against images coco_labels score_threshold grade_tolerance resamples crops predictor"
    assert f"{options} robustness_photos" in arguments(evaluate)


def test_the_commands_and_the_methods():
    assert set(FLAGS) == {*COMMANDS, *(f"dataset.{x}" for x in DATASET_COMMANDS)} - {"dataset"}
    methods = "corn coral sord clm ornn ord2seq emd softmax regression"
    assert set(methods.split()) <= set(METHODS)


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags_are_kept_and_documented(command):
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"ordinal_rcnn.cli.{command}").add_arguments(parser)
    actions = [x for x in parser._actions if isinstance(x, argparse._SubParsersAction)]
    parsers = [parser, *(each for action in actions for each in action.choices.values())]
    flags = set(re.findall(r"--([\w-]+)", "".join(each.format_usage() for each in parsers)))
    assert flags == set(FLAGS[command].split())
    manual = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    assert not [flag for flag in flags if f"--{flag}" not in manual]


def test_the_config_keys_are_kept_and_documented():
    cfg = get_cfg()
    stock = flatten(cfg)
    ordinal_rcnn.add_ordinal_rcnn_config(cfg)
    assert {key: value for key, value in flatten(cfg).items() if key not in stock} == KEYS
    page = (DOCS / "configuration.md").read_text(encoding="utf-8")
    assert not [key for key in KEYS if f"`{key.removeprefix('MODEL.ORDINAL_HEAD.')}`" not in page]


def test_the_documented_predictions_file_opens(tmp_path):
    page = (DOCS / "files.md").read_text(encoding="utf-8")
    (text,) = re.findall(r"```json\n(.*?)```", page, flags=re.DOTALL)
    (tmp_path / "predictions.json").write_text(text, encoding="utf-8")
    (found,) = ordinal_rcnn.Predictions.load(tmp_path).images[0].detections
    assert (found.class_name, found.grade, found.grade_interval) == ("mud", 1, (0, 1))


def test_a_checkpoint_keeps_its_layout(trained):
    checkpoint = torch.load(trained.weights, weights_only=True)
    assert ModelCard.parse(checkpoint["ordinal_rcnn"], trained.weights).format_version == 1
    layers = {key.rpartition(".")[0] for key in checkpoint["model"] if "roi_heads" in key}
    assert {layer.removeprefix("roi_heads.") for layer in layers} == {
        *("box_head.fc1", "box_head.fc2", "box_predictor.cls_score", "box_predictor.bbox_pred"),
        *("grade_head.map_fc", "grade_head.class_embedding", "grade_head.size_fc"),
        *("grade_head.layers.0", "grade_head.layers.2", "grade_head.method.linear"),
    }
    assert "backbone.bottom_up.network.layer2.0.conv1.weight" in checkpoint["model"]
