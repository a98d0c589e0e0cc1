from pathlib import Path

import pytest
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from ordinal_rcnn import OrdinalRCNNError, add_ordinal_rcnn_config, register_dataset
from ordinal_rcnn.config import flatten, load_config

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
