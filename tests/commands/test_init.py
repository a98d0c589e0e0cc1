"""`dataset init`."""

import json
import os

import pytest
import yaml

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset
from tests.datasets.scenes import GRADES, SCENE, WRITERS, export, photos, read, write


def bare(folder, format_, scene=SCENE):
    export(folder, format_, scene).unlink()
    return folder


def init(folder, *flags):
    assert main(["dataset", "init", str(folder), *map(str, flags)]) == 0
    return yaml.safe_load((folder / "dataset.yaml").read_bytes())


@pytest.mark.parametrize("format_", WRITERS)
def test_a_draft_loads_only_once_its_order_is_confirmed(tmp_path, format_):
    draft = init(bare(tmp_path, format_))
    assert (draft["format"], draft["classes"]) == (format_, ["mud", "water stain"])
    assert draft["grades"] == sorted(GRADES)
    with pytest.raises(OrdinalRCNNError, match="not confirmed"):
        load_dataset(tmp_path)
    del draft["draft"]
    assert read(write(tmp_path / "dataset.yaml", draft | {"grades": GRADES})) == SCENE


@pytest.mark.parametrize("format_", WRITERS)
def test_splits_with_the_same_names_each_get_their_own_photos(tmp_path, format_):
    for name in ("train", "valid"):
        bare(tmp_path / name, format_)
    write(tmp_path / "photos.csv", "file_name,vehicle\nvan1_front.jpg,van1\n")
    init(tmp_path, "--grades", *GRADES)
    dataset = load_dataset(tmp_path)
    assert dataset.split_names == ("train", "val")
    assert dataset.split("val").root == tmp_path / "valid/images"
    assert dataset.split("val").samples[0].group == "van1"
    assert read(tmp_path, "val") == SCENE


def test_numbers_are_not_sorted_as_text(tmp_path):
    scene = {"a.jpg": [("mud", str(number), (1, 2, 3, 4)) for number in (10, 2.0, 1)]}
    assert init(bare(tmp_path, "csv", scene))["grades"] == ["1", "2", "10"]


def test_cvats_declared_order_is_offered_but_still_needs_confirming(tmp_path):
    labels = bare(tmp_path, "cvat") / "annotations.xml"
    meta = """<annotations><meta><job><labels><label><attributes><attribute><name>severity</name>
    <input_type>select</input_type>
    <values>__undefined__\nlight\nmoderate\nheavy\nvery heavy</values>
    </attribute></attributes></label></labels></job></meta>"""
    write(labels, labels.read_text(encoding="utf-8").replace("<annotations>", meta))
    draft = init(tmp_path)
    assert (draft["grades"], draft["draft"]) == ([*GRADES, "very heavy"], True)


@pytest.mark.parametrize(
    ("folders", "template"),
    [
        (["light", "heavy"], "{grade}"),
        (["light/van1", "heavy/van2", "heavy/van3"], "{grade}"),
        (["mud/light", "mud/heavy", "dust/light"], "{class}/{grade}"),
    ],
)
def test_folders_of_photos(tmp_path, folders, template):
    photos(tmp_path / "data/training", *(f"{folder}/a.jpg" for folder in folders))
    assert init(tmp_path, "--grades", *GRADES)["grade_from"] == {"class_name": template}
    assert len(read(tmp_path)) == len(folders)


def test_the_grades_place_can_be_chosen(tmp_path):
    draft = init(bare(tmp_path, "yolo"), "--grade-from", "{class}-{grade}")
    assert draft["grades"] == ["mud", "water stain"]


def test_the_name_is_the_specs_own_or_else_its_folders(tmp_path):
    folder, spec = bare(tmp_path / "june export", "coco"), tmp_path / "fleet.yaml"
    assert main(["dataset", "init", str(folder), "--output", str(spec), "--grades", *GRADES]) == 0
    assert load_dataset(spec).name == "fleet"
    assert init(folder)["name"] == "june_export"


def test_refusals_write_nothing(tmp_path, capsys):
    def refusal(path, *flags):
        assert main(["dataset", "init", str(path), *flags]) == 2
        return capsys.readouterr().err

    assert "no known labels" in refusal(tmp_path)
    bare(tmp_path / "a", "coco")
    assert "--grades lacks 'moderate'," in refusal(tmp_path, "--grades", "light", "mid", "heavy")
    assert "with spaces between" in refusal(tmp_path, "--grades", ",".join(GRADES))
    assert "Try --grade-from with 'severity'" in refusal(tmp_path, "--grade-from", "level")
    bare(tmp_path / "b", "voc")
    assert "several formats" in refusal(tmp_path)
    write(tmp_path / "c/labels.json", '{"images": [')
    assert "not valid JSON" in refusal(tmp_path / "c")
    assert not list(tmp_path.rglob("dataset.yaml"))
    write(tmp_path / "dataset.yaml", "mine")
    assert "exists and would be lost" in refusal(tmp_path, "--format", "voc")
    assert (tmp_path / "dataset.yaml").read_bytes() == b"mine"


@pytest.mark.parametrize("name", ["car_damage", "palm_ripeness"])
def test_the_real_datasets(real_data, tmp_path, name):
    built_in = load_dataset(name)
    flags = ["--output", str(tmp_path / "dataset.yaml"), "--grades", *built_in.grades]
    assert main(["dataset", "init", str(real_data / name), *flags]) == 0
    drafted = load_dataset(tmp_path).split("val")
    assert (drafted.counts() == built_in.split("val").counts()).all()
    assert drafted.root == built_in.split("val").root


def mixed(folder, format_, column, values):
    """Boxes on three photos of each split, a grade for those and two more, and an archive."""
    names = [*SCENE, "van3.jpg", "van4.jpg"]
    for split in ("train", "val"):
        photos(bare(folder / split, format_) / "images", *names)
        rows = [
            f"{name},{value},{split} {name[:4]}" for name, value in zip(names, values, strict=True)
        ]
        write(folder / f"{split}_photos.csv", "\n".join([f"file_name,{column},vehicle", *rows]))
    write(folder / "sources.csv", "file_name,camera\nvan3.jpg,1\nvan4.jpg,2")
    photos(folder, "archive/may/x.jpg", "archive/y.jpg", "test/z.jpg", "masks/van3.png")


def levels(folder):
    return [(sample.level, sample.boxed) for sample in load_dataset(folder).split("val").samples]


LEVELS = [(3, True), (2, True), (0, True), (1, False), (0, True)]


@pytest.mark.parametrize("format_", WRITERS)
def test_boxes_and_whole_photo_grades_make_one_spec(tmp_path, format_):
    mixed(tmp_path, format_, "grade", ["heavy", "moderate", "Clean", "light", "clean"])
    spec = init(tmp_path, "--grades", *GRADES)
    assert (spec["format"], spec["clean"], spec["unlabelled"]) == (format_, ["Clean"], ["archive"])
    assert levels(tmp_path) == LEVELS


def test_a_staff_scale_is_matched_to_the_boxes_but_never_unasked(tmp_path, capsys):
    mixed(tmp_path, "coco", "score", [5, 3, 1, 2, 1])
    assert main(["dataset", "init", str(tmp_path), "--grades", *GRADES]) == 2
    assert "--aliases 1=clean '2=?'" in capsys.readouterr().err
    draft = init(tmp_path)
    assert (draft["grades"], draft["aliases"]["1"]) == (sorted(GRADES), "clean")
    (tmp_path / "dataset.yaml").unlink()
    init(
        tmp_path, "--grades", *GRADES, "--clean", 1, "--aliases", "2=light", "3=moderate", "5=heavy"
    )
    assert levels(tmp_path) == LEVELS


def test_boxes_with_no_grades_take_the_scale_of_the_photos(tmp_path):
    bare(tmp_path, "coco", {"a.jpg": [("mud", None, (1, 2, 3, 4))], "b.jpg": []})
    photos(tmp_path / "images", "c.jpg")
    write(tmp_path / "staff.csv", "photo,Dirt level\na.jpg,3\nb.jpg,1\nc.jpg,2")
    draft = init(tmp_path, "--clean", 1)
    assert (draft["grades"], draft["grade_from"], draft["classes"]) == (["2", "3"], "none", ["mud"])


@pytest.mark.parametrize(("flags", "clean"), [(GRADES, ["clean"]), (["clean", *GRADES], None)])
def test_a_folder_of_clean_photos(tmp_path, flags, clean):
    photos(tmp_path, "clean/a.jpg", "light/b.jpg", "heavy/c.jpg")
    assert init(tmp_path, "--grades", *flags).get("clean") == clean


def test_a_box_graded_none_is_not_taken_for_clean(tmp_path):
    scene = {"a.jpg": [("mud", grade, (1, 2, 3, 4)) for grade in ("none", *GRADES)]}
    assert "clean" not in init(bare(tmp_path, "cvat", scene))


@pytest.mark.parametrize(
    ("scores", "place"), [((1, 3), {"attribute": "score"}), ((0.5, 0.9), {"class_name": "{grade}"})]
)
def test_a_score_is_a_grade_unless_it_is_a_confidence(tmp_path, scores, place):
    photos(tmp_path, "a.jpg")
    rows = [f"a.jpg,mud,{x},{x},5,5,{score}" for x, score in enumerate(scores)]
    write(tmp_path / "a.csv", "\n".join(["file_name,label,x_top,y_top,w,h,score", *rows]))
    assert init(tmp_path)["grade_from"] == place


@pytest.mark.parametrize(
    ("name", "kind"), [("a.zip", "zip archive"), ("a.parquet", "Parquet table")]
)
def test_a_packed_export_is_named_as_what_it_is(tmp_path, capsys, name, kind):
    for path in (write(tmp_path / name, "PK"), tmp_path):
        assert main(["dataset", "init", str(path)]) == 2
        assert kind in capsys.readouterr().err


def test_a_folder_whose_name_is_not_utf8(tmp_path):
    bare(tmp_path / os.fsdecode("차".encode("cp949")), "coco")
    init(tmp_path, "--grades", *GRADES)
    assert read(tmp_path) == SCENE


def test_a_target_storage_is_recognised(tmp_path):
    export_file = bare(tmp_path, "label_studio") / "export.json"
    for number, task in enumerate(json.loads(export_file.read_bytes())):
        write(tmp_path / f"out/{number}", task.pop("annotations")[0] | {"task": task})
    export_file.unlink()
    init(tmp_path, "--grades", *GRADES)
    assert read(tmp_path) == SCENE
