from pathlib import Path

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances

from ordinal_rcnn import OrdinalRCNNError, register_dataset
from ordinal_rcnn.training.dataset_dicts import catalog_split, class_and_grade_names
from tests.training.builders import fitted, respec


def test_registering_again_replaces_the_scale(trained, tmp_path):
    assert register_dataset(trained.spec) == ["synthetic_train", "synthetic_val"]
    before = [box["grade"] for x in DatasetCatalog.get("synthetic_val") for box in x["annotations"]]
    register_dataset(respec(trained.spec, tmp_path, grades=["heavy", "moderate", "light"]))
    after = [box["grade"] for x in DatasetCatalog.get("synthetic_val") for box in x["annotations"]]
    assert MetadataCatalog.get("synthetic_val").grade_names == ["heavy", "moderate", "light"]
    assert after == [2 - grade for grade in before] and before


def test_sets_with_opposite_scales_are_not_joined(trained, tmp_path):
    cfg = fitted(trained.spec)
    register_dataset(
        respec(trained.spec, tmp_path, name="b", grades=["heavy", "moderate", "light"])
    )
    cfg.DATASETS.TRAIN += ("b_train",)
    with pytest.raises(OrdinalRCNNError, match="b_train has"):
        class_and_grade_names(cfg)


@pytest.mark.parametrize(("key", "value"), [("category_id", 2), ("grade", 3), ("grade", None)])
def test_a_users_own_dicts_are_range_checked(trained, key, value):
    register_dataset(trained.spec)
    dicts = [x for x in DatasetCatalog.get("synthetic_val") if x["annotations"]]
    dicts[0]["annotations"][0][key] = value
    name = f"own_{key}_{value}"
    DatasetCatalog.register(name, lambda: dicts)
    MetadataCatalog.get(name).set(thing_classes=["a", "b"], grade_names=["x", "y", "z"])
    with pytest.raises(OrdinalRCNNError, match=f"{Path(dicts[0]['file_name']).name} has {key}"):
        catalog_split(name)


def test_register_coco_instances_is_named_as_what_drops_the_grades(trained):
    folder = trained.spec.parent / "val"
    labels = str(folder / "annotations.json")
    register_coco_instances("plain_coco", {}, labels, str(folder))
    with pytest.raises(OrdinalRCNNError, match="register_coco_instances drops"):
        catalog_split("plain_coco")
