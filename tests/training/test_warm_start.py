import logging
import pickle

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from ordinal_rcnn import OrdinalRCNNError, OrdinalTrainer
from ordinal_rcnn.config import load_config
from ordinal_rcnn.training import runs
from tests.training.builders import fit, respec, train, weights_of

SCORE = "roi_heads.box_predictor.cls_score.weight"
EMBEDDING = "roi_heads.grade_head.class_embedding.weight"
GRADE_LAYER = "roi_heads.grade_head.map_fc.weight"


def started(spec, weights, folder, *overrides, config="ordinal_rcnn_instant"):
    overrides = ["MODEL.WEIGHTS", weights, "OUTPUT_DIR", folder, *overrides]
    trainer = OrdinalTrainer(runs.set_up(config, spec, overrides))
    trainer.resume_or_load(resume=False)
    return trainer.model.state_dict()


@pytest.fixture(autouse=True)
def info(caplog):
    caplog.set_level(logging.INFO, "ordinal_rcnn")


def test_an_added_class_leaves_the_others_their_rows(trained, tmp_path, caplog):
    spec = respec(trained.spec, tmp_path, classes=["dust", "tar", "mud"])
    old, new = weights_of(trained.weights), started(spec, trained.weights, tmp_path)
    assert torch.equal(new[SCORE][[2, 0, 3]], old[SCORE])  # mud, dust, background
    assert torch.equal(new[EMBEDDING][[2, 0]], old[EMBEDDING])
    assert all(torch.equal(new[key], old[key]) for key in old if new[key].shape == old[key].shape)
    assert "Classes kept: dust, mud." in caplog.text and "New classes: tar." in caplog.text


def test_a_changed_scale_of_the_same_length_starts_a_new_grade_head(trained, tmp_path, caplog):
    spec = respec(trained.spec, tmp_path, grades=["heavy", "moderate", "light"])
    old, new = weights_of(trained.weights), started(spec, trained.weights, tmp_path, "SEED", "1")
    assert torch.equal(new[SCORE], old[SCORE])
    assert not torch.allclose(new[GRADE_LAYER], old[GRADE_LAYER], atol=0.01)
    assert "The grade head is new" in caplog.text


def test_a_checkpoint_of_another_backbone_is_refused(trained, tmp_path):
    torch.save({"model": {"fc.weight": torch.zeros(2, 2)}}, tmp_path / "other.pth")
    with pytest.raises(OrdinalRCNNError, match="fits no layer"):
        started(trained.spec, tmp_path / "other.pth", tmp_path)


@pytest.mark.filterwarnings("ignore:pkg_resources")
def test_the_gpu_config_starts_from_detectron2s_coco_model(trained, tmp_path):
    from detectron2.model_zoo import get_config_file

    cfg = get_cfg()
    cfg.merge_from_file(get_config_file("COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml"))
    cfg.MODEL.DEVICE = "cpu"
    zoo = build_model(cfg).state_dict()  # the zoo's layout, with random values
    arrays = {key: value.numpy() for key, value in zoo.items()}
    path = tmp_path / "coco.pkl"
    path.write_bytes(pickle.dumps({"model": arrays, "__author__": "test"}))

    new = started(trained.spec, path, tmp_path, config="ordinal_rcnn_R50_FPN")
    made_anew = {key for key in zoo if not torch.equal(new[key].cpu(), zoo[key])}
    assert {key.split(".")[2] for key in made_anew} == {"cls_score", "bbox_pred"}


@pytest.mark.parametrize("rate", [0, 0.001])
def test_a_run_that_learns_nothing_gets_no_untrained_map(trained, tmp_path, rate):
    keys = "MODEL.GRADE_MAP.ENABLED", True, "SOLVER.BASE_LR", rate
    added = started(trained.spec, trained.weights, tmp_path, *keys).keys()
    assert bool(added - weights_of(trained.weights).keys()) == bool(rate)


@pytest.mark.parametrize("asked", [None, "emd"])
def test_fine_tuning_keeps_the_models_method_unless_told_otherwise(trained, tmp_path, asked):
    short = "SOLVER.MAX_ITER", 1, "DATASETS.TEST", "()"
    fit(trained.spec, tmp_path / "old", *short, "MODEL.ORDINAL_HEAD.METHOD", "clm")
    words = ["MODEL.WEIGHTS", tmp_path / "old/model_final.pth", *short]
    words += ["MODEL.ORDINAL_HEAD.METHOD", asked] if asked else []
    assert train(trained.spec, tmp_path / "new", *words) == 0
    assert (asked or "clm") == load_config(tmp_path / "new/config.yaml").MODEL.ORDINAL_HEAD.METHOD
    (tmp_path / "old/model_final.pth").unlink()
    assert train(trained.spec, tmp_path / "new", "--resume", *words) == 0
