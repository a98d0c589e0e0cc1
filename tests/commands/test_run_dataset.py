"""From an export to a dataset with `train` and `val`. Nothing here trains."""

import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn import OrdinalRCNNError, distill
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.run_dataset import ExportOptions, keep_pending
from ordinal_rcnn.commands.run_plan import make_plan, read_config
from ordinal_rcnn.datasets import load_dataset
from tests.training.builders import GRADES, grade_folders, respec


def plan(dataset, output, *overrides, config=None, **options):
    """Return what `train` chooses, having kept its spec as a run that starts does."""
    options, overrides = ExportOptions(**options), ["OUTPUT_DIR", output, *overrides]
    cfg = read_config(config, dataset, options, overrides)
    chosen, cfg = make_plan(cfg, config, dataset, options, overrides, False, False)
    keep_pending(output)
    return chosen, cfg


def held_out(run):
    return {x.path for x in load_dataset(run / "dataset_spec/split").split("val").samples}


def test_a_second_run_keeps_the_split_and_takes_in_new_photos(tmp_path):
    photos, run = grade_folders(tmp_path / "photos", 5), tmp_path / "photos/runs/a"
    chosen, _ = plan(photos, run, grades=GRADES)
    assert chosen.config_file == "ordinal_rcnn_vehicles"
    before = held_out(run)
    assert sorted(path.parent.name for path in before) == sorted(["clean", *GRADES])
    grade_folders(photos, 10)
    plan(photos, run, grades=[], group=[])  # as `train` gives no flags; the grades are known by now
    assert before < held_out(run)


def test_an_edit_of_the_draft_is_kept_and_new_vehicles_split_afresh(tmp_path):
    photos, run = grade_folders(tmp_path / "photos", 5), tmp_path / "run"
    plan(photos, run, grades=GRADES)
    with (run / "dataset_spec/dataset.yaml").open("a", encoding="utf-8") as file:
        file.write("group: '^(van[0-9]+)_'\n")
    plan(photos, run, grades=GRADES)
    assert len(held_out(run)) == 4 and len({path.stem[:4] for path in held_out(run)}) == 1
    plan(photos, run, grades=GRADES, group=["^(van[0-9]+)_"])
    with pytest.raises(OrdinalRCNNError, match="--group cannot change it"):
        plan(photos, run, grades=GRADES, group=["^(bus[0-9]+)_"])


def test_other_grades_draft_anew(tmp_path):
    photos, run = grade_folders(tmp_path / "photos", 3), tmp_path / "run"
    plan(photos, run, grades=[*GRADES, "caked"])
    plan(photos, run, grades=GRADES)
    assert list(load_dataset(run / "dataset_spec/split").grades) == GRADES


@pytest.mark.parametrize("case", ["one each", "one vehicle", "copies"])
def test_too_few_photos_are_all_trained_on(tmp_path, case):
    photos = grade_folders(tmp_path / "photos", 1)
    if case == "copies":
        for path in photos.glob("[!c]*/*.png"):
            shutil.copy(photos / "clean/van0_clean.png", path)
    group = ["^(van0)_"] if case == "one vehicle" else []
    _, cfg = plan(photos, tmp_path / "run", grades=GRADES, group=group)
    assert (cfg.DATASETS.TRAIN, cfg.DATASETS.TEST) == (("photos_train",), ())


def test_a_test_split_is_neither_trained_nor_validated_on(tmp_path):
    grade_folders(tmp_path / "photos/train", 5)
    grade_folders(tmp_path / "photos/test", 1, seed=1)
    plan(tmp_path / "photos", tmp_path / "run", grades=GRADES)
    data = load_dataset(tmp_path / "run/dataset_spec/split")
    assert [len(data.split(x).samples) for x in ("train", "val", "test")] == [16, 4, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'heavy', 'light', 'moderate', .* Give them after --grades"),
        ({"grades": GRADES[:2]}, "--grades lacks 'heavy'"),
        ({"grades": GRADES[:1]}, "--grades clean dirty"),
        ({"grades": sorted(GRADES)}, "--grades puts 'heavy' below 'light'"),
        ({"grades": GRADES, "encoding": "klingon"}, "--encoding"),
    ],
)
def test_the_flag_that_is_needed_is_named(tmp_path, options, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        plan(grade_folders(tmp_path / "photos", 1), tmp_path / "run", **options)


def test_a_spec_with_grades_in_the_wrong_order_is_not_trained_on(tmp_path):
    photos = grade_folders(tmp_path / "photos", 1)
    init = ["dataset", "init", str(photos), "--grades", *sorted(GRADES)]
    assert main([*init, "--output", str(tmp_path / "spec.yaml")]) == 0
    with pytest.raises(OrdinalRCNNError, match=r"spec\.yaml puts 'heavy' below 'light'"):
        plan(tmp_path / "spec.yaml", tmp_path / "run")


def test_a_spec_is_not_overruled_in_silence(trained, tmp_path):
    plan(trained.spec, tmp_path, grades=GRADES)
    for options, message in (
        ({"grades": GRADES[::-1]}, "--grades is"),
        ({"group": ["a"]}, "--group"),
    ):
        with pytest.raises(OrdinalRCNNError, match=message):
            plan(trained.spec, tmp_path, **options)


@pytest.mark.parametrize("leak", ["identical", "copy", "vehicle"])
def test_a_leak_is_refused_with_a_command_that_mends_it(tmp_path, leak):
    photos, run = tmp_path / "my photos", tmp_path / "run"
    grade_folders(photos / "train", 4)
    grade_folders(photos / "val", 4 if leak == "identical" else 1, seed=int(leak != "identical"))
    if leak == "copy":
        with Image.open(photos / "train/heavy/van2_heavy.png") as image:
            image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(photos / "val/heavy/new.jpg")
    group = ["^(van[0-9]+)_"] if leak == "vehicle" else []
    expected = {"identical": "copies of 16 photos", "copy": "new.jpg", "vehicle": "van0"}[leak]
    with pytest.raises(OrdinalRCNNError, match=expected) as refusal:
        plan(photos, run, grades=GRADES, group=group)
    *_, command, then = str(refusal.value).splitlines()
    assert main(shlex.split(command)[1:]) == 0
    _, cfg = plan(shlex.split(then)[-1], run)
    assert cfg.DATASETS.TEST


def test_the_training_split_cannot_be_named_for_validation(trained, tmp_path):
    with pytest.raises(OrdinalRCNNError, match="Name another split"):
        plan(trained.spec, tmp_path, "DATASETS.TEST", "('synthetic_train',)")
    splits = {name: {"annotations": "train/annotations.json"} for name in ("train", "val")}
    with pytest.raises(OrdinalRCNNError, match="dataset split"):
        plan(respec(trained.spec, tmp_path, splits=splits), tmp_path / "run")


def test_the_recipe_follows_the_starting_weights_and_tiny_boxes(trained, tmp_path):
    chosen, _ = plan(trained.spec, tmp_path / "a", "MODEL.WEIGHTS", trained.weights)
    assert chosen.config_file == "ordinal_rcnn_instant"

    (export := tmp_path / "specks").mkdir()
    Image.fromarray(np.zeros((1200, 1600), np.uint8)).save(export / "a.png")
    rows = [f"a.png,chip,{grade},{9 * n},0,{9 * n + 8},8" for n, grade in enumerate(GRADES)]
    table = "\n".join(["file_name,class,grade,xmin,ymin,xmax,ymax", *rows])
    (export / "boxes.csv").write_text(table, encoding="utf-8")
    chosen, cfg = plan(export, tmp_path / "b", grades=GRADES)
    assert (chosen.config_file, cfg.INPUT.TILE.SIZE) == ("ordinal_rcnn_R18_cpu", 512)


def test_distill_says_which_command_has_the_flags_for_an_export(trained, tmp_path):
    photos = grade_folders(tmp_path / "photos", 1)
    (photos / "heavy").rename(photos / "caked")
    with pytest.raises(OrdinalRCNNError, match=r"(?s)--aliases.*belong to `ordinal-rcnn dataset"):
        distill(weights=trained.weights, dataset=photos, output=tmp_path / "student")
