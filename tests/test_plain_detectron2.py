"""The last script in docs/python.md, in a process of its own."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from ordinal_rcnn.structures.storage import read_json, write_json

SMALL_NETWORK = """
MODEL.DEVICE cpu MODEL.RESNETS.DEPTH 18 MODEL.RESNETS.RES2_OUT_CHANNELS 64 MODEL.RESNETS.NORM GN
MODEL.PIXEL_STD [57.,57.,57.] MODEL.FPN.OUT_CHANNELS 16 MODEL.ROI_BOX_HEAD.FC_DIM 32
MODEL.ROI_MASK_HEAD.CONV_DIM 8 MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE 16 TEST.DETECTIONS_PER_IMAGE 5
MODEL.RPN.POST_NMS_TOPK_TEST 20 INPUT.MIN_SIZE_TRAIN (96,) INPUT.MIN_SIZE_TEST 96
SOLVER.IMS_PER_BATCH 2 SOLVER.MAX_ITER 4 SOLVER.BASE_LR 0.001 DATALOADER.NUM_WORKERS 0 SEED 0
"""


def test_grades_train_beside_masks_under_the_stock_trainer(trained, tmp_path):
    data = shutil.copytree(trained.spec.parent, tmp_path / "data")
    for path in data.glob("*/annotations.json"):
        labels = read_json(path)
        for box in labels["annotations"]:
            x, y, width, height = box["bbox"]
            box["segmentation"] = [[x, y, x + width, y, x + width, y + height, x, y + height]]
        write_json(path, labels)

    page = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
    *_, script = re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL)
    words = [
        data / "dataset.yaml",
        *SMALL_NETWORK.split(),
        "MODEL.WEIGHTS",
        "",
        "OUTPUT_DIR",
        tmp_path,
    ]
    run = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr

    assert "loss_mask" in run.stdout and "loss_grade" in run.stdout
    results = read_json(tmp_path / "coco_instances_results.json")
    assert results and all(x["grade"] in (0, 1, 2) and "segmentation" in x for x in results)
    assert read_json(tmp_path / "scores.json")["gAP"] is not None
