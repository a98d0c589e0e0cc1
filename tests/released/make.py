"""Make the files in `ffd7e59/`: what that release stored, and the results that it gave.

Run it with that commit's code first on the path, and an empty folder as its argument:

    git worktree add ../released ffd7e59
    PYTHONPATH=../released/projects python tests/released/make.py tests/released/ffd7e59

The stored files stand for those that users hold, so they are never made again with newer code.
Every photo is synthetic, and the models start from random weights.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from ordinal_rcnn.cli import main

GRADES = ["light", "moderate", "heavy"]
FIGURES = [
    "AP",
    "AP50",
    "AP_strict",
    "gAP",
    "gAP50",
    "MAE",
    "QWK",
    "accuracy",
    "photos",
    "vehicles",
]
TINY = """
MODEL.TIMM.NAME test_efficientnet.r160_in1k SOLVER.BASE_LR 0.006
MODEL.FPN.OUT_CHANNELS 16 MODEL.ROI_BOX_HEAD.FC_DIM 32 MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION 4
MODEL.ORDINAL_HEAD.FC_DIM 16 MODEL.ORDINAL_HEAD.POOLER_RESOLUTION 3 MODEL.DEVICE cpu
SOLVER.IMS_PER_BATCH 4 SOLVER.CHECKPOINT_PERIOD 1000 TEST.DETECTIONS_PER_IMAGE 6
"""
WHOLE_PHOTO_SPEC = """\
name: whole_photo
format: csv
grades: [light, moderate, heavy]
manifest: photos.csv
splits:
  train: {annotations: train.csv, images: train}
  val: {annotations: val.csv, images: val}
"""
# Its numbers lie among these models' scores, so that the vehicles get different verdicts.
POLICY = """\
min_photos: 4
min_brightness: 30
min_sharpness: 850
rules:
  - {grade_at_least: heavy, min_score: 0.53}
  - {class: dust, grade_at_least: moderate, min_score: 0.67, min_area: 0.01}
"""


def run(command):
    assert main(command.split()) == 0, command


def synthesize(folder, counts, seed):
    """Write a dataset of boxes, and one that gives each dirty photo its worst box's label."""
    run(
        f"dataset synthesize --output {folder} --counts {counts} --seed {seed} "
        "--size 128 96 --classes mud dust --mark-size 0.3"
    )
    for split in ("train", "val"):
        coco = json.loads((folder / split / "annotations.json").read_text(encoding="utf-8"))
        files = {image["id"]: image["file_name"] for image in coco["images"]}
        classes = {category["id"]: category["name"] for category in coco["categories"]}
        boxes = sorted(coco["annotations"], key=lambda b: GRADES.index(b["attributes"]["grade"]))
        worst = {files[box["image_id"]]: box for box in boxes}
        rows = [
            f"{name},{classes[box['category_id']]},{box['attributes']['grade']}\n"
            for name, box in sorted(worst.items())
        ]
        table = "".join(["file_name,class,grade\n", *rows])
        (folder / f"{split}.csv").write_text(table, encoding="utf-8")
    (folder / "whole_photo.yaml").write_text(WHOLE_PHOTO_SPEC, encoding="utf-8")


def make_models(scratch):
    synthesize(scratch / "data", "train=200 val=60", seed=0)
    for name, spec, steps in (("boxes", "dataset", 550), ("whole_photo", "whole_photo", 500)):
        run(
            f"train --config-file ordinal_rcnn_instant --dataset {scratch}/data/{spec}.yaml "
            f"OUTPUT_DIR {scratch / name} SOLVER.MAX_ITER {steps} {TINY}"
        )
        shutil.copy(scratch / name / "model_final.pth", f"{name}.pth")
    run(
        f"calibrate --weights boxes.pth --dataset {scratch}/data/dataset.yaml --split val "
        f"--output {scratch}/calibrated.pth"
    )
    run(f"export --weights {scratch}/calibrated.pth --output calibrated.onnx")
    run("export --weights whole_photo.pth --output whole_photo.onnx")


def make_results():
    synthesize(Path("data"), "train=4 val=24", seed=1)
    Path("policy.yaml").write_text(POLICY, encoding="utf-8")
    for model in ("boxes.pth", "calibrated.onnx", "whole_photo.pth", "whole_photo.onnx"):
        spec = "whole_photo" if model.startswith("whole_photo") else "dataset"
        split, output = f"--dataset data/{spec}.yaml --split val", model.replace(".", "_")
        run(f"predict --weights {model} {split} --output {output}")
        run(f"decide --predictions {output} --policy policy.yaml --output {output}")
        run(f"evaluate --predictions {output} {split} --output {output} --resamples 0")
        keep_results(Path(output))


def keep_results(folder):
    """Keep the predictions, the verdicts and the main figures."""
    scores = json.loads((folder / "scores.json").read_text(encoding="utf-8"))
    figures = json.dumps({name: scores[name] for name in FIGURES}, indent=1)
    (folder / "figures.json").write_text(figures + "\n", encoding="utf-8")
    for path in folder.iterdir():
        if path.name not in ("predictions.json", "decisions.csv", "figures.json"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    make_models(Path("scratch"))
    shutil.rmtree("scratch")
    make_results()
