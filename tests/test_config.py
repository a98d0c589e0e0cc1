from pathlib import Path

import pytest
import torch
import yaml
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from ordinal_rcnn import OrdinalRCNNError, add_ordinal_rcnn_config, register_dataset
from ordinal_rcnn.config import flatten, load_config
from ordinal_rcnn.structures.migrate import upgrade_config, upgrade_weights
from tests.training.builders import instant_config

RELEASED_CONFIG = Path(__file__).with_name("released") / "386ab2a/tiled.yaml"
SHIPPED = sorted(Path(__file__).parents[1].glob("configs/ordinal_rcnn*.yaml"))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_each_shipped_config_builds_a_model_for_a_dataset(path, trained):
    cfg = get_cfg()
    add_ordinal_rcnn_config(cfg)
    cfg.merge_from_file(path)
    assert cfg == load_config(path.stem)
    register_dataset(trained.spec, cfg)
    cfg.MODEL.TIMM.PRETRAINED = False
    assert build_model(cfg).roi_heads.grade_head.method.num_grades == 3


def test_detectron2s_own_keys_keep_their_values():
    cfg = get_cfg()
    add_ordinal_rcnn_config(cfg)
    assert flatten(get_cfg()).items() <= flatten(cfg).items()


def test_values_take_the_type_of_their_key():
    cfg = load_config("ordinal_rcnn_instant", ["OUTPUT_DIR", "2024", "SOLVER.BASE_LR", "1"])
    assert (cfg.OUTPUT_DIR, cfg.SOLVER.BASE_LR) == ("2024", 1.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SOLVER:\n  BASE_RL: 0.1\n", r"SOLVER\.BASE_RL in .*mine\.yaml.*SOLVER\.BASE_LR"),
        ("SOLVER: [\n", r"mine\.yaml is not a valid config"),
        ("_BASE_: absent.yaml\n", r"absent\.yaml"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(OrdinalRCNNError, match=message):
        load_config(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MODEL: {TEACHER: {START: 0.5}}", r"Delete MODEL\.TEACHER\.START from .*mine.*distill"),
        ("_BASE_: ordinal_rcnn_R18_cpu_v1.yaml", "Use ordinal_rcnn_R18_cpu, with .*JITTERED_BOXES"),
    ],
)
def test_what_was_removed_is_refused_with_its_replacement(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(OrdinalRCNNError, match=message):
        load_config(tmp_path / "mine.yaml")


def test_a_removed_recipe_or_key_on_the_command_line_is_refused():
    with pytest.raises(OrdinalRCNNError, match="was removed"):
        load_config("configs/ordinal_rcnn_R18_cpu_v1.yaml")
    with pytest.raises(OrdinalRCNNError, match="REPEAT_THRESHOLD"):
        load_config("ordinal_rcnn_instant", ["MODEL.ORDINAL_HEAD.BALANCE", "1"])


def test_a_released_runs_config_loads_and_warns_of_a_removed_setting(tmp_path, caplog):
    values = yaml.safe_load(RELEASED_CONFIG.read_bytes())
    values["MODEL"]["ORDINAL_HEAD"]["BALANCE"] = 0.5
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump(values), encoding="utf-8")
    assert load_config(path).MODEL.META_ARCHITECTURE == "OrdinalRCNN"
    assert "MODEL.ORDINAL_HEAD.BALANCE 0.5" in caplog.text

    cfg = get_cfg()
    add_ordinal_rcnn_config(cfg)
    cfg.merge_from_file(path)
    assert values["INPUT"]["TILE"] == cfg.INPUT.TILE


def test_upgrading_a_config_twice_changes_nothing_more():
    once = upgrade_config(yaml.safe_load(RELEASED_CONFIG.read_bytes()))
    assert upgrade_config(once) == once
    added = {"INPUT.VIEW_KINDS", "MODEL.GRADE_MAP.ENABLED"}
    assert flatten(once).keys() == flatten(load_config("ordinal_rcnn_instant")).keys() - added


def test_a_grade_head_stored_without_the_box_size_ignores_it():
    cfg = instant_config()
    weights = build_model(cfg).state_dict()
    del weights["roi_heads.grade_head.size_fc.weight"]
    model = build_model(cfg)
    model.load_state_dict(upgrade_weights(weights, cfg))
    maps, classes = torch.randn(1, 16, 7, 7).expand(2, -1, -1, -1), torch.tensor([0, 0])
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 90, 90]])
    small, large = model.roi_heads.grade_head(maps, boxes, classes)
    torch.testing.assert_close(small, large)


@pytest.mark.parametrize("base", ["ordinal_rcnn_student", "ordinal_rcnn_student.yaml"])
def test_a_base_may_be_a_shipped_configs_name(tmp_path, base):
    (own := tmp_path / "own.yaml").write_text(f"_BASE_: {base}\nSEED: 7\n", encoding="utf-8")
    assert load_config(own) == load_config("ordinal_rcnn_student", ["SEED", 7])
