"""What the tests of the model, the data and the trainer share."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from detectron2.structures import Boxes, Instances
from PIL import Image

from ordinal_rcnn import register_dataset
from ordinal_rcnn.cli import main
from ordinal_rcnn.config import load_config
from ordinal_rcnn.training import runs

GRADES = ["light", "moderate", "heavy"]
TINY_VIT = (
    *("MODEL.TIMM.NAME", "test_vit", "MODEL.TIMM.PRETRAINED", "False"),
    *("MODEL.VIT.BLOCKS", "[1, 2]", "MODEL.VIT.NECK_DIM", "32", "MODEL.ROI_BOX_HEAD.FC_DIM", "32"),
    *("INPUT.MIN_SIZE_TEST", "96", "INPUT.VIEWS", "2"),
    *("SOLVER.MAX_ITER", "24", "SOLVER.IMS_PER_BATCH", "4", "TEST.EVAL_PERIOD", "0"),
    *("MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0.0", "TEST.DETECTIONS_PER_IMAGE", "5"),
)
"""The recipe for vehicles, shrunk to run in seconds with no download."""


def instant_config(*overrides, classes=2, grades=3):
    """The instant config, filled in by hand so that it needs no dataset."""
    filled = {
        "MODEL.DEVICE": "cpu",
        "MODEL.ROI_HEADS.NUM_CLASSES": classes,
        "MODEL.ORDINAL_HEAD.NUM_GRADES": grades,
        "MODEL.FPN.IN_FEATURES": ["res3", "res4", "res5"],
        "MODEL.ROI_HEADS.IN_FEATURES": ["p3", "p4", "p5"],
        "MODEL.RPN.IN_FEATURES": ["p3", "p4", "p5", "p6"],
        "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256]],
        "MODEL.MASK_ON": False,
        "MODEL.PIXEL_MEAN": [103.53, 116.28, 123.675],
        "MODEL.PIXEL_STD": [57.0, 57.0, 57.0],
        "INPUT.MIN_SIZE_TRAIN": (96,),
        "INPUT.MAX_SIZE_TRAIN": 192,
        "INPUT.TILE.SIZE": 0,
        "INPUT.TILE.OVERLAP": 0.2,
        "INPUT.MAX_SIZE_TEST": 192,
        "INPUT.WINDOW.SIZE": 96,
    }
    return load_config("ordinal_rcnn_instant", [*sum(filled.items(), ()), *overrides])


def fitted(dataset, *overrides, config="ordinal_rcnn_R18_cpu"):
    """A recipe with its derived values filled in from a dataset."""
    cfg = load_config(config, overrides)
    register_dataset(dataset, cfg)
    return cfg


def photo(boxes=(), classes=(), grades=(), size=96):
    """One input of a model, of random pixels."""
    instances = Instances(
        (size, size),
        gt_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)),
        gt_classes=torch.tensor(classes, dtype=torch.int64),
        gt_grades=torch.tensor(grades, dtype=torch.int64),
    )
    return {"image": torch.rand(3, size, size) * 255, "instances": instances}


def grade_folders(folder, count, seed=0):
    """Write `count` distinct photos into a folder for `clean` and for each grade."""
    for level, name in enumerate(["clean", *GRADES]):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            noise = np.random.default_rng([seed, level, number]).integers(0, 100, (24, 32, 3))
            image = Image.fromarray((noise + 50 * level).astype(np.uint8)).resize((128, 96))
            image.save(folder / name / f"van{number}_{name}.png")
    return folder


def train_words(spec, output, *words):
    flags = [word for word in words if str(word).startswith("--")]
    overrides = [word for word in words if word not in flags]
    start = ["train", "--config-file", "ordinal_rcnn_instant", "--dataset", spec]
    return [str(word) for word in (*start, *flags, "OUTPUT_DIR", output, *overrides)]


def train(spec, output, *words):
    """Run `train` on the instant config and return its exit code."""
    return main(train_words(spec, output, *words))


def fit(spec, output, *overrides, resume=False):
    """Run the trainer alone on the instant config: no calibration, export or report follows."""
    Path(output).mkdir(parents=True, exist_ok=True)
    cfg = runs.set_up("ordinal_rcnn_instant", spec, ["OUTPUT_DIR", output, *overrides])
    runs.train(cfg, resume)


def weights_of(path):
    return torch.load(path, weights_only=True)["model"]


def scores_of(output):
    (path,) = Path(output).glob("inference/*/scores.json")
    return json.loads(path.read_text(encoding="utf-8"))


def respec(spec, folder, **changes):
    """Write a copy of a dataset spec with some keys changed."""
    values = yaml.safe_load(spec.read_text(encoding="utf-8")) | {"root": str(spec.parent)}
    path = Path(folder, "dataset.yaml")
    path.write_text(yaml.safe_dump(values | changes), encoding="utf-8")
    return path


def start(*words):
    return subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)


def wait_for(path, process):
    """Return as soon as a running process has written a file."""
    while not Path(path).exists():
        assert process.poll() is None, f"the process ended without writing {path}"
        time.sleep(0.005)
