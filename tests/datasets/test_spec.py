from pathlib import Path

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.datasets.spec import SourceSpec, Spec
from tests.datasets.scenes import SCENE, export, read, spec, write

REPOSITORY = Path(__file__).parents[2]
EXAMPLES = sorted((REPOSITORY / "datasets/examples").glob("*.yaml"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grade_form": "none"}, "unknown key 'grade_form'. Did you mean 'grade_from'"),
        ({"splits": {"a": {"annotation": "x"}}}, "splits.a.*Did you mean 'annotations'"),
        ({"splits": {"a": {"images": "x"}}}, "'a' needs annotations"),
        ({"splits": {"../a": {"annotations": "x"}}}, r"splits\.\.\./a"),
        ({"format": "kitti"}, "format: .*'coco'.*kitti"),
        ({"grades": None}, "grades: Field required"),
        ({"grades": "light, heavy"}, "two or more"),
        ({"grades": ["1", "1.0"]}, "'1.0' stands twice"),
        ({"ungraded": ["Heavy"]}, "'Heavy' stands twice"),
        ({"aliases": {"mid": "moderat"}}, "Did you mean 'moderate'"),
        ({"grade_from": {"class_name": "{class}"}}, "must hold {grade}"),
        ({"grade_from": "severity"}, "grade_from: .*attribute"),
        ({"group": "(van"}, "not a regular expression"),
        ({"encoding": "korean-ish"}, "not a known text encoding"),
        ({"format_version": 2}, "newer"),
        ({"draft": True}, "order of the grades is not confirmed"),
    ],
)
def test_a_faulty_spec_is_refused_with_its_fix(tmp_path, keys, message):
    with pytest.raises(OrdinalRCNNError, match=f"(?s)dataset.yaml.*{message}"):
        load_dataset(spec(tmp_path, "coco", "labels.json", **keys))


def test_grades_stay_the_text_that_was_typed(tmp_path):
    text = (
        "name: a\nformat: COCO\ngrades: [no, yes, 010, 1e3]\ngroup:\nsplits: {a: {annotations: x}}"
    )
    assert load_dataset(write(tmp_path / "a.yaml", text)).grades == ("no", "yes", "010", "1e3")


def test_paths_start_at_the_spec_whatever_the_working_folder(tmp_path, monkeypatch):
    export(tmp_path / "data", "coco")
    spec(tmp_path / "specs", "coco", ".\\labels.json", root="../data")
    monkeypatch.chdir(tmp_path)
    assert read("specs/dataset.yaml") == read("specs") == SCENE


def test_what_is_not_a_dataset(tmp_path):
    with pytest.raises(OrdinalRCNNError, match="Did you mean 'car_damage'"):
        load_dataset("car_damag")
    with pytest.raises(OrdinalRCNNError, match="dataset init"):
        load_dataset(tmp_path)
    with pytest.raises(OrdinalRCNNError, match=r"'train' are not at .*absent\.json"):
        read(spec(tmp_path, "coco", "absent.json"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_example_specs_are_valid(path):
    assert "train" in load_dataset(path).split_names


def test_every_key_is_documented():
    pages = (REPOSITORY / f"docs/{name}.md" for name in ("datasets", "formats"))
    page = "".join(path.read_text(encoding="utf-8") for path in pages)
    assert EXAMPLES
    assert not [
        key for key in Spec.model_fields | SourceSpec.model_fields if f"`{key}`" not in page
    ]
