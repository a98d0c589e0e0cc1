"""`label`, from a pile to a dataset."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import yaml
from PIL import Image, ImageOps

from ordinal_rcnn import OrdinalRCNNError, label
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.labelling import dataset as writer
from ordinal_rcnn.labelling.estimate import Estimator, choose
from tests.labelling.builders import (
    GREEN,
    LEVELS,
    ColourEncoder,
    draw,
    grade,
    read_rows,
    saved_grades,
    start,
    true_grade,
    write_grades,
)


def levels_in(spec, split="train"):
    return {x.path.name: LEVELS[x.level] for x in load_dataset(spec).split(split).samples}


def model_levels(spec):
    soft = load_dataset(spec).model_labels
    pairs = zip(soft.samples, soft.labels, strict=True)
    return {sample.path.name: int(np.argmax(own.probs)) for sample, own in pairs}


def test_with_no_grades_it_ranks_and_chooses_across_the_range(photos, capsys):
    output = photos.parent / "out"
    words = ["label", "--input", photos, "--grades", *LEVELS[1:], "--output", output]
    assert main(list(map(str, words))) == 0
    ranked = [true_grade(row["file_name"]) for row in read_rows(output / "ranking.csv")]
    assert ranked == [name for name in LEVELS[::-1] for _ in range(6)]
    chosen = [row["file_name"] for row in read_rows(output / "chosen.csv")]
    assert Counter(map(true_grade, chosen[:8])) == dict.fromkeys(LEVELS, 2)
    assert sorted(chosen) == sorted(path.name for path in photos.iterdir())
    assert not (output / "dataset.yaml").exists() and "--serve" in capsys.readouterr().out


def test_each_vehicle_gives_a_photo_before_any_gives_a_second():
    scores, vehicles = np.arange(12.0), list("aaaaaabbbccd")
    is_graded = np.arange(12) == 11
    order = choose(scores, vehicles, is_graded)
    assert sorted(vehicles[row] for row in order[:3]) == ["a", "b", "c"]
    assert sorted(order) == list(range(11))


def test_grades_overrule_words_that_point_the_wrong_way():
    levels = np.arange(80) % 4
    embeddings = np.random.default_rng(0).normal(levels[:, None], 0.1, (80, 3))
    graded = np.where(np.arange(80) < 24, levels, -1)
    estimator = Estimator(embeddings, -levels.astype(float), range(4))
    assert (estimator.probs(graded).argmax(1) == levels).all()


def test_every_file_is_ranked_or_set_aside_and_a_grade_brings_one_back(photos):
    original = Image.open(photos / "heavy_0.png")
    ImageOps.mirror(original).resize((96, 72)).save(photos / "heavy_copy.jpg", quality=95)
    draw(photos / "dark.png", 0, 9, (5, 5, 5))
    draw(photos / "lawn.png", 0, 8, GREEN)
    (photos / "cut.png").write_bytes((photos / "light_0.png").read_bytes()[:900])
    (photos / "notes.txt").write_text("hello", encoding="utf-8")
    shutil.copy(photos / "light_1.png", photos / "no_suffix")
    result = start(photos)
    reasons = {"heavy_copy.jpg": "copy of heavy_0.png", "dark.png": "too dark", "cut.png": ""}
    reasons |= {"lawn.png": "something else", "notes.txt": "document", "no_suffix": "its name"}
    assert result.set_aside.keys() == reasons.keys()
    assert all(words in result.set_aside[name] for name, words in reasons.items())
    listed = [row["file_name"] for row in read_rows(result.output / "ranking.csv")]
    assert sorted(listed) == sorted(path.name for path in photos.iterdir())

    given = {"dark.png": "clean", "heavy_copy.jpg": "heavy", "light_2.png": "skip"}
    result = grade(result, given)
    assert levels_in(result.dataset) == {"dark.png": "clean", "heavy_copy.jpg": "heavy"}
    assert "copy of heavy_copy.jpg" in result.set_aside["heavy_0.png"]
    assert "a person" in result.set_aside["light_2.png"]
    assert not result.set_aside.keys() & {*result.chosen, *model_levels(result.dataset)}


def test_a_pile_that_the_words_do_not_fit_is_kept_whole(photos, caplog):
    for number in range(30):
        draw(photos / f"lawn_{number}.png", 0, 100 + number, GREEN)
    assert not start(photos).set_aside and "--describe" in caplog.text


def test_only_a_persons_grades_are_in_the_splits(photos, capsys):
    first = start(photos)
    result = grade(first, graded := first.chosen[:8])
    assert levels_in(result.dataset) == {name: true_grade(name) for name in graded}
    soft = model_levels(result.dataset)
    assert sorted(soft) == sorted(result.chosen) == sorted(first.chosen[8:])
    assert all(LEVELS[level] == true_grade(name) for name, level in soft.items())
    assert json.loads((result.output / "model_labelled.json").read_bytes())["source"] == (
        "model-labelled"
    )

    def run(*words):
        return main(["dataset", *map(str, words)])

    tmp = photos.parent
    assert run("check", result.dataset, "--output", tmp / "check") == 0
    assert run("export", result.dataset, "--output", tmp / "coco.json") == 0
    assert len(json.loads((tmp / "coco.json").read_bytes())["images"]) == 8
    assert run("split", result.dataset, "--output", tmp / "split") == 0
    divided = load_dataset(tmp / "split")
    assert sum(len(divided.split(name).samples) for name in divided.split_names) == 8
    assert divided.model_labels is None and "model labels are left out" in capsys.readouterr().out


def test_a_folds_labels_know_nothing_of_its_grades(photos):
    def fold_labels(result, name):
        soft = load_dataset(result.dataset).model_labels
        fold = soft.folds[photos / name]
        return [x.fold_probs[fold] for x in soft.labels], [x.probs for x in soft.labels]

    result = grade(start(photos), [f"{name}_{n}.png" for name in LEVELS for n in (0, 1)])
    before = fold_labels(result, "heavy_0.png")
    after = fold_labels(grade(result, {"heavy_0.png": "clean"}), "heavy_0.png")
    assert before[0] == after[0] and before[1] != after[1]


def test_with_many_grades_vehicles_are_held_out_of_everything(photos, monkeypatch):
    monkeypatch.setattr(writer, "_MIN_TO_HOLD_OUT", 20)
    graded = [f"van{n}/{path.name}" for n, path in enumerate(sorted(photos.iterdir()))]
    for number, name in enumerate(graded):
        draw(photos / f"van{number}/light_other.png", 1, 100 + number)
        (photos / name.partition("/")[2]).rename(photos / name)
    data = load_dataset(grade(start(photos), graded).dataset)
    val, soft = data.split("val").samples, data.model_labels
    assert val and len(val) + len(data.split("train").samples) == 24
    assert not soft.fitted_on(val) and len(soft.samples) == 24 - len(val)
    assert not {x.vehicle for x in val} & {x.vehicle for x in soft.samples}
    assert all(x.fold_probs.count(None) == 1 for x in soft.labels)


def test_grades_add_up_and_can_be_corrected_or_taken_back(photos):
    result = grade(start(photos), {"clean_0.png": "Clean", "heavy_0.png": "light"})
    result = grade(result, {"heavy_0.png": "heavy", "light_0.png": "light", "clean_0.png": ""})
    expected = {name: true_grade(name) for name in ("clean_0.png", "heavy_0.png", "light_0.png")}
    assert levels_in(result.dataset) == saved_grades(result.output) == expected
    result = grade(result, dict.fromkeys(["heavy_0.png", "light_0.png"], "ungraded"))
    assert result.dataset is None and not (result.output / "dataset.yaml").exists()
    assert saved_grades(result.output) == {"clean_0.png": "clean"}


def test_grades_typed_into_chosen_csv_are_taken_before_it_is_replaced(photos):
    output = start(photos).output
    text = "file_name;grade;note\nclean_0.png;clean;sunny\nheavy_0.png;heavy;\nlight_0.png;;\n"
    (output / "chosen.csv").write_text(text, encoding="utf-8")
    assert levels_in(label(output=output).dataset).keys() == {"clean_0.png", "heavy_0.png"}
    assert (output / "chosen.1.csv").read_text(encoding="utf-8") == text


def test_a_grade_follows_its_photo_and_no_other(photos):
    result = grade(start(photos), ["clean_0.png", "heavy_0.png", "light_0.png"])
    (photos / "heavy_0.png").rename(photos / "renamed.png")
    (photos / "clean_0.png").rename(away := photos.parent / "away.png")
    draw(photos / "clean_0.png", 3, 50)
    result = label(output=result.output)
    assert levels_in(result.dataset) == {"renamed.png": "heavy", "light_0.png": "light"}
    assert "clean_0.png" in result.chosen and "gone or changed" in str(result)
    away.rename(photos / "back.png")
    assert levels_in(label(output=result.output).dataset)["back.png"] == "clean"


def test_a_run_that_is_stopped_has_saved_its_grades(photos, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    table = write_grades(photos.parent / "new.csv", ["clean_0.png", "heavy_0.png"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ColourEncoder, "photo", stop)
        start(photos, labels=table)
    table.unlink()
    assert len(levels_in(label(output=photos.parent / "out").dataset)) == 2


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("light_0.png,light\nheavy_1.png,hevy", "line 3: 'hevy' is not a grade. Did you mean"),
        (
            "light_0.png,light\nnowhere.png,heavy",
            "line 3: --input has no readable photo 'nowhere.png'",
        ),
        ("light_0.png,light\nlight_0.png,clean", "line 3: light_0.png is listed again"),
    ],
)
def test_a_bad_table_changes_nothing(photos, rows, words):
    output = grade(start(photos), ["clean_0.png", "heavy_0.png"]).output
    before = {path: path.read_bytes() for path in output.glob("*.*")}
    (table := photos.parent / "bad.csv").write_text(f"file_name,grade\n{rows}", encoding="utf-8")
    with pytest.raises(OrdinalRCNNError, match=words):
        label(output=output, labels=table)
    with pytest.raises(OrdinalRCNNError, match="'heavy' is not a grade"):
        label(output=output, grades=["low", "high"])
    assert {path: path.read_bytes() for path in output.glob("*.*")} == before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"grades": ["heavy", "light"]}, "lowest first"),
        ({"grades": ["dirty"]}, "Give two or more"),
        ({"grades": ["skip", "heavy"]}, "reserves the word 'skip'"),
        ({"grades": []}, "Give --grades"),
        ({"describe": ["heavy=a red car"]}, "has one grade"),
        ({"describe": ["clean=a blue car", "heavy"]}, "is not GRADE=SENTENCE"),
        ({"output": "photos/out"}, "is inside"),
        ({"output": "."}, "holds other files"),
        ({"input": "nowhere"}, "is no folder"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(photos, monkeypatch, flags, words):
    monkeypatch.chdir(photos.parent)
    before = set(photos.parent.rglob("*"))
    with pytest.raises(OrdinalRCNNError, match=words):
        label(**{"input": "photos", "output": "out", "grades": LEVELS[1:]} | flags)
    assert set(photos.parent.rglob("*")) == before


def test_another_scale_takes_its_own_sentences_and_may_lack_clean(photos):
    describe = {"raw": "a red fruit", "ripe": ["a blue fruit", "a shiny fruit"]}
    result = start(photos, grades=["raw", "half", "ripe"], describe=describe, aliases=["2=ripe"])
    assert true_grade(result.ranking[0]) == "clean"
    spec = grade(result, {"heavy_0.png": "raw", "clean_0.png": "2"}).dataset
    soft = model_levels(spec)
    assert (soft["heavy_1.png"], soft["clean_1.png"]) == (1, 3)
    assert not any(x.probs[0] for x in load_dataset(spec).model_labels.labels)


@pytest.mark.parametrize(
    ("given", "grades", "levels"),
    [(["clean", "dirty"], ("clean", "dirty"), [1, 2]), (["ok", "a", "b"], ("a", "b"), [0, 2])],
)
def test_the_lowest_grade_may_mean_clean(photos, given, grades, levels):
    result = start(photos, grades=given)
    data = load_dataset(grade(result, {"clean_0.png": given[0], "heavy_0.png": given[-1]}).dataset)
    assert data.grades == grades and [x.level for x in data.split("train").samples] == levels


def test_the_depots_export_joins_in_with_its_splits(photos):
    depot = photos.parent / "depot"
    draw(depot / "photos/a.png", 0, 70), draw(depot / "photos/b.png", 3, 70)
    shutil.copy(photos / "moderate_0.png", depot / "photos/c.png")
    (photos / "Van7").mkdir()
    (photos / "moderate_1.png").rename(photos / "Van7/moderate_1.png")
    tables = {"train": "a.png,clean,van1\nb.png,heavy,van2", "val": "c.png,moderate,van7"}
    for split, rows in tables.items():
        (depot / f"{split}.csv").write_text(f"file_name,grade,vehicle\n{rows}", encoding="utf-8")
    splits = {x: {"annotations": f"{x}.csv", "images": "photos"} for x in tables}
    spec = {"name": "depot", "format": "csv", "grades": LEVELS[1:], "clean": "clean"}
    (depot / "dataset.yaml").write_text(yaml.safe_dump(spec | {"splits": splits}), encoding="utf-8")

    result = grade(start(photos, labels=depot), ["light_0.png"])
    assert levels_in(result.dataset) == {"a.png": "clean", "b.png": "heavy", "light_0.png": "light"}
    assert levels_in(result.dataset, "val") == {"c.png": "moderate"}
    assert not {"moderate_0.png", "moderate_1.png"} & model_levels(result.dataset).keys()
    assert len(model_levels(result.dataset)) == 21


def test_a_dataset_of_the_same_photos_keeps_its_boxes(trained, photos):
    data = load_dataset(trained.spec)
    result = label(
        input=trained.spec.parent / "train",
        grades=data.grades,
        labels=trained.spec,
        output=photos.parent / "out",
    )
    written = load_dataset(result.dataset)
    assert written.classes == data.classes and not result.chosen
    for split in ("train", "val"):
        assert (written.split(split).counts() == data.split(split).counts()).all()


def test_a_trained_model_ranks_but_teaches_nothing(trained, photos):
    by_words = grade(start(photos), ["clean_0.png", "heavy_0.png"])
    soft = (by_words.output / "model_labelled.json").read_bytes()
    by_model = label(output=by_words.output, weights=trained.weights)
    assert by_model.ranking != by_words.ranking
    assert sorted(by_model.ranking) == sorted(by_words.ranking)
    assert (by_words.output / "model_labelled.json").read_bytes() == soft
