"""Make the files in `386ab2a/`: what that release stored, and the results that it gave.

Run it from the repository's root with that commit's code first on the path, on one thread:

    git worktree add ../released 386ab2a
    cp -r ../released/configs ../released/projects/ordinal_rcnn/
    OMP_NUM_THREADS=1 PYTHONPATH=../released/projects \\
        python -m tests.released.make_386ab2a tests/released/386ab2a

The stored files stand for those that users hold, so they are never made again with newer code.
Every photo is synthetic, and the models start from random weights.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from tests.released.using import (
    LOAD_NIGHT,
    PREDICT_FLEET,
    PROGRAM,
    lay_out_fleet,
    read_json,
    run,
    serving,
    upload,
)

SMALL = """
MODEL.DEVICE cpu MODEL.TIMM.PRETRAINED False SOLVER.AMP.ENABLED False SOLVER.IMS_PER_BATCH 4
MODEL.FPN.OUT_CHANNELS 16 MODEL.ROI_BOX_HEAD.FC_DIM 32 MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION 4
MODEL.ORDINAL_HEAD.FC_DIM 16 MODEL.ORDINAL_HEAD.POOLER_RESOLUTION 3 INPUT.MIN_SIZE_TEST 96
TEST.DETECTIONS_PER_IMAGE 4 TEST.EVAL_PERIOD 0 DATALOADER.FEATURE_CACHE.DIR scratch/features
SOLVER.CHECKPOINT_PERIOD 10000 SOLVER.BASE_LR 0.006
"""
VIT = "MODEL.TIMM.NAME test_vit MODEL.TIMM.WEIGHTS '' MODEL.VIT.NECK_DIM 32 INPUT.VIEWS 2"
CONV = "MODEL.TIMM.NAME test_efficientnet.r160_in1k MODEL.BACKBONE.FREEZE_AT 0"
# The recipes' group norm needs 64 channels. To save room, only the student keeps it.
RECIPES = {
    "transformer": f"ordinal_rcnn_vehicles {SMALL} {VIT} MODEL.VIT.BLOCKS [1,2] MODEL.FPN.NORM BN",
    "student": f"ordinal_rcnn_student {SMALL} {CONV} MODEL.TIMM.MAP_DIM 32 INPUT.WINDOW.SIZE 96"
    " MODEL.FPN.OUT_CHANNELS 64 MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION 3",
    "photo_grades": f"ordinal_rcnn_vehicles {SMALL} {VIT} MODEL.VIT.BLOCKS [1]"
    " MODEL.FPN.NORM BN MODEL.ORDINAL_HEAD.METHOD clm",
    "tiled": f"ordinal_rcnn_R18_cpu {SMALL} {CONV} INPUT.TILE.SIZE 96"
    " MODEL.ORDINAL_HEAD.METHOD coral MODEL.SUBJECT.ENABLED 0 MODEL.PHOTO_HEAD.ENABLED 0",
}
STEPS = {"transformer": 900, "student": 500, "photo_grades": 500, "tiled": 550}
PHOTO_GRADES_SPEC = """\
name: photo_grades
format: csv
grades: [light, moderate, heavy]
clean: [clean]
splits:
  train: {annotations: train_photos.csv, images: train}
  val: {annotations: val_photos.csv, images: val}
"""
# Its numbers lie among the transformer's scores, so that vehicles get different verdicts.
POLICY = """\
format_version: 1
min_photos: 2
min_brightness: 30
max_overexposure: 0.3
max_glare: 0.6
min_sharpness: 10
min_crispness: 0.3
max_unfamiliar: 0.97
off_subject: review
costs: {wash: 12, missed: 60, review: 1}
rules:
  - {overall_at_least: heavy, min_score: 0.485}
  - {class: mud, grade_at_least: heavy, min_score: 0.7, min_area: 0.02}
  - {class: droppings, min_score: 0.495}
  - {grade_at_least: moderate, min_coverage: 0.17}
"""
# `number` names the photo of `data/val` that `lay_out_fleet` copies there.
FLEET = """\
file_name,vehicle,site,rental,phase,time,number
van1/a.jpg,van1,North,,,,1
van1/b.jpg,van1,North,,,,4
van2/a.jpg,van2,North,,,,6
van2/b.jpg,van2,North,,,,7
van3/a.jpg,van3,South,,,,10
van3/b.jpg,van3,South,,,,12
van4/a.jpg,van4,South,,,,13
van4/b.jpg,van4,South,,,,14
van5/a.jpg,van5,,,,,25
van5/b.jpg,van5,,,,,26
van6/a.jpg,van6,,,,,27
van6/b.jpg,van6,,,,,28
lone/a.jpg,lone,North,,,,7
broken/a.jpg,broken,South,,,,6
broken/b.jpg,broken,South,,,,
missing/a.jpg,missing,South,,,,7
missing/b.jpg,missing,South,,,,
car7/r1_end/a.jpg,car7,North,r1,end,2026-05-20T18:30,3
car7/r1_end/b.jpg,car7,North,r1,end,2026-05-20T18:30,4
car7/r2_start/a.jpg,car7,North,r2,start,2026-05-25T09:10,6
car7/r2_start/b.jpg,car7,North,r2,start,2026-05-25T09:10,7
car7/r2_end/a.jpg,car7,North,r2,end,2026-05-26T18:30,1
car7/r2_end/b.jpg,car7,North,r2,end,2026-05-26T18:30,3
car8/r3_start/a.jpg,car8,South,r3,start,2026-05-25T10:00,1
car8/r3_start/b.jpg,car8,South,r3,start,2026-05-25T10:00,4
car8/r3_end/a.jpg,car8,South,r3,end,2026-05-27T08:00,6
car8/r3_end/b.jpg,car8,South,r3,end,2026-05-27T08:00,10
,unseen,North,,,,
"""


def synthesize(folder, flags):
    """Write a fleet's labels with masks and outlines, no grades on droppings, and two specs."""
    run(
        f"dataset synthesize --output {folder} {flags} --size 128 96 --mark-size 0.3 "
        "--classes mud dust droppings --boxed-share 0.8 --outlines"
    )
    for path in folder.glob("*_boxes.json"):
        coco = read_json(path)
        for box in coco["annotations"]:
            if box["category_id"] == 3:
                box["attributes"] = {}
        path.write_text(json.dumps(coco), encoding="utf-8")
    (folder / "photo_grades.yaml").write_text(PHOTO_GRADES_SPEC, encoding="utf-8")


def training(name, data, output):
    """Return the command that trains a model."""
    spec = "photo_grades" if name == "photo_grades" else "dataset"
    flags = f"--dataset {data}/{spec}.yaml --config-file {RECIPES[name]}"
    if name == "student":
        return f"distill --weights transformer.pth --output {output} {flags}"
    return f"train {flags} OUTPUT_DIR {output}"


def kill(command, when):
    """Start a command, and kill it as soon as `when()` is true."""
    with subprocess.Popen([*PROGRAM, *shlex.split(command)]) as process:
        while not when():
            assert process.poll() is None, command
            time.sleep(0.001)
        process.kill()


def keep(folder, *names):
    for path in Path(folder).iterdir():
        if path.name not in names:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_json(path, content):
    Path(path).write_text(json.dumps(content) + "\n", encoding="utf-8")


def make_models():
    synthesize(Path("scratch/data"), "--counts train=240 val=120 --unlabelled 20")
    for name, steps in STEPS.items():
        output = f"scratch/{name}"
        run(f"{training(name, 'scratch/data', output)} SOLVER.MAX_ITER {steps}")
        shutil.copy(f"{output}/model_final.pth", f"{name}.pth")
        shutil.copy(f"{output}/config.yaml", f"{name}.yaml")


def calibrate_and_export():
    for name, spec, flags in (
        ("transformer", "dataset", "--coverage 0.8"),
        ("photo_grades", "photo_grades", "--coverage 0.8 --per-grade"),
    ):
        run(
            f"calibrate --weights {name}.pth --dataset scratch/data/{spec}.yaml --split val "
            f"--output {name}.pth {flags}"
        )
    for name in RECIPES:
        run(f"export --weights {name}.pth --output {name}.onnx")


def make_data():
    synthesize(Path("data"), "--counts train=12 val=32 --unlabelled 2 --seed 1")
    for name, text in (
        ("policy.yaml", POLICY),
        ("fleet.csv", FLEET),
        (".gitattributes", "* -text\n"),
    ):
        Path(name).write_text(text, encoding="utf-8")
    run("dataset export data/dataset.yaml --split val --output labels/val.json")
    run("dataset split data/dataset.yaml --output split --shares train=50 val=25 test=25 --seed 3")
    run("dataset export split/dataset.yaml --split test --output labels/split_test.json")


def dividing_policy(folder):
    """Return a policy whose score lies in the widest gap between the vehicles."""
    top = {}
    for image in read_json(f"{folder}/predictions.json")["images"]:
        top[image["group"]] = max(top.get(image["group"], 0), image["overall"]["probs"][-1])
    low, high = max(pairwise(sorted(top.values())[1:-1]), key=lambda pair: pair[1] - pair[0])
    return f"rules:\n  - {{overall_at_least: heavy, min_score: {(low + high) / 2:.3f}}}\n"


def make_results():
    for model in (f"{name}.{kind}" for name in RECIPES for kind in ("pth", "onnx")):
        spec = "photo_grades" if model.startswith("photo_grades") else "dataset"
        split, output = f"--dataset data/{spec}.yaml --split val", model.replace(".", "_")
        run(f"predict --weights {model} {split} --output {output}")
        policy = POLICY if model.startswith("transformer") else dividing_policy(output)
        Path(output, "policy.yaml").write_text(policy, encoding="utf-8")
        flags = f"--predictions {output} {split} --output {output}"
        run(f"decide {flags} --policy {output}/policy.yaml")
        kept = ["predictions.json", "policy.yaml", "decisions.csv"]
        if model.endswith(".onnx"):
            run(f"evaluate {flags} --resamples 0")
            write_json(f"{output}/scores.json", read_json(f"{output}/scores.json"))
            kept += ["scores.json", "decision_scores.json"]
        keep(output, *kept)


def make_killed_training():
    """Kill a run after its 8th step of 12, and keep what the unbroken run then predicts."""
    more = "MODEL.WEIGHTS transformer.pth SOLVER.MAX_ITER 12 SOLVER.CHECKPOINT_PERIOD 8"
    kill(
        f"{training('transformer', 'data', 'killed_training')} {more}",
        Path("killed_training/last_checkpoint").exists,
    )
    assert not Path("killed_training/model_final.pth").exists()
    keep("killed_training", "config.yaml", "last_checkpoint", "model_0000007.pth")
    run(f"{training('transformer', 'data', 'scratch/unbroken')} {more}")
    run(
        "predict --weights scratch/unbroken/model_final.pth --dataset data/dataset.yaml "
        "--split train --output unbroken_training"
    )
    keep("unbroken_training", "predictions.json")


def make_night():
    lay_out_fleet()
    journal = Path("killed_night/.journal-all.jsonl")
    kill(
        f"{PREDICT_FLEET} --output killed_night",
        lambda: journal.exists() and journal.read_bytes().count(b"\n") > 6,
    )
    assert not Path("killed_night/predictions.json").exists()
    run(f"{PREDICT_FLEET} --output night", code=1)
    run("decide --predictions night --policy policy.yaml --output night")
    keep("night", "predictions.json", "predictions.csv", "decisions.csv", "rentals.csv")


def make_depot():
    run(LOAD_NIGHT)
    with serving() as client:

        def mark(inspection, kind, **fields):
            response = client.post(f"/inspections/{inspection}/{kind}", data=fields)
            assert response.is_redirect, response.text

        loaded = {each["vehicle"]: each["inspection"] for each in client.get("/v1/vehicles").json()}
        sent = [
            upload(client, [1, 4], "bus1-evening", vehicle="bus1", site="North"),
            upload(client, [3, 27], vehicle="bus2", site="South"),
            upload(client, [13, 14], vehicle="bus3", site="North"),
            upload(client, [6, 0], vehicle="bus4"),
            upload(client, [15, 16], vehicle="bus5", site="South"),
            upload(client, [6, 7], vehicle="car6", site="North", rental="r6", phase="start"),
            upload(client, [1, 3], vehicle="car6", rental="r6", phase="end"),
            upload(client, [7, 10], vehicle="car9", site="South", rental="r9", phase="start"),
            upload(client, [2, 5], vehicle="VAN2"),
        ]
        mark(sent[0]["id"], "washed")
        mark(sent[1]["id"], "grade", grade="clean")
        mark(sent[2]["id"], "grade", photo=1, grade="heavy")
        mark(sent[4]["id"], "grade", photo=0, grade="moderate")
        mark(sent[4]["id"], "grade", photo=1, grade="heavy")
        mark(sent[4]["id"], "grade", photo=1)
        mark(loaded["van1"], "washed")
        mark(loaded["van5"], "grade", photo=0, grade="light")
        ids = [*loaded.values(), *(each["id"] for each in sent)]
        routes = ["/v1/vehicles", "/v1/vehicles?site=North", "/v1/vehicles?limit=2"]
        routes += [f"/v1/inspections/{each}" for each in ids]
        write_json("routes.json", {route: client.get(route).json() for route in routes})
    run("depot export --data depot --output staff --val-share 0.4")
    # This answer rests on a stored start, and must not itself be in the store.
    shutil.copytree("depot", "scratch/depot")
    with serving() as client:
        answer = upload(client, [1, 3], vehicle="car9", rental="r9", phase="end")
    write_json("rental_end.json", {key: answer[key] for key in ("verdict", "site", "comparison")})
    shutil.rmtree("depot")
    shutil.move("scratch/depot", "depot")


def tidy():
    shutil.rmtree("scratch")
    shutil.rmtree("fleet")
    for path in Path().rglob(".ordinal-rcnn.lock"):
        path.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    make_models()
    calibrate_and_export()
    make_data()
    make_results()
    make_killed_training()
    make_night()
    make_depot()
    tidy()
