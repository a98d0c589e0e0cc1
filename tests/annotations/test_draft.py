"""`dataset init`."""

import pytest
import yaml

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.annotations import load_dataset
from ordinal_rcnn.cli import main
from tests.annotations.scenes import GRADES, SCENE, WRITERS, export, photos, read, write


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
    assert "exists already" in refusal(tmp_path, "--format", "voc")
    assert (tmp_path / "dataset.yaml").read_bytes() == b"mine"


@pytest.mark.parametrize("name", ["car_damage", "palm_ripeness"])
def test_the_real_datasets(real_data, tmp_path, name):
    built_in = load_dataset(name)
    flags = ["--output", str(tmp_path / "dataset.yaml"), "--grades", *built_in.grades]
    assert main(["dataset", "init", str(real_data / name), *flags]) == 0
    drafted = load_dataset(tmp_path).split("val")
    assert (drafted.counts() == built_in.split("val").counts()).all()
    assert drafted.root == built_in.split("val").root
