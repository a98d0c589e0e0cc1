"""`train` on a dataset with model labels."""

from itertools import islice

import numpy as np
import pytest
import yaml

from ordinal_rcnn import OrdinalRCNNError, calibrate, decide, load_predictor, train
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.training import cross_validation, model_labelled
from ordinal_rcnn.training.dataset_dicts import training_hash
from ordinal_rcnn.training.loader import TrainLoader
from tests.labelling.builders import LEVELS, draw, grade, start, write_grades
from tests.training.builders import TINY_VIT, fitted

GRADED = [f"{name}_{number}.png" for name in LEVELS for number in range(3)]


@pytest.fixture
def result(photos):
    return grade(start(photos), GRADED)


def run(spec, folder):
    keys = [*TINY_VIT, "DATALOADER.FEATURE_CACHE.DIR", folder / "cache", "SOLVER.BASE_LR", 0.01]
    return train([*keys, "SEED", 0], dataset=spec, output=folder / "run")


def test_train_takes_the_dataset_and_calibrates_on_the_grades_alone(result, tmp_path, monkeypatch):
    taught, train_grader = [], cross_validation.train_grader

    def spy(model, cfg, records, iterations):
        taught.append(records)
        return train_grader(model, cfg, records, iterations)

    monkeypatch.setattr(cross_validation, "train_grader", spy)
    trained = run(result.dataset, tmp_path)
    assert "cross-validation on the 12 photos that a person graded" in trained.summary[0]
    predictor = load_predictor(trained.onnx)
    assert predictor.card.calibration.overall.held_out.count_by_grade == [3, 3, 3, 3]
    # Nine dirty photos of the hundred that it would take to trust a cutoff of 0.1.
    assert max(predictor.card.calibration.overall.upper_cutoffs) == pytest.approx(0.009, rel=0.01)

    soft = load_dataset(result.dataset).model_labels
    assert len(taught) == 5
    for fold, records in enumerate(taught):
        graded = {x["file_name"] for x in records if "level_probs" not in x}
        assert graded == {str(path) for path, own in soft.folds.items() if own != fold}
        probs = [x["levels"][0].tolist() for x in records if "level_probs" in x]
        expected = sorted(label.fold_probs[fold] for label in soft.labels)
        assert np.allclose(sorted(probs), expected, atol=1e-6)

    for level in (2, 3):
        draw(tmp_path / f"new/van{level}/a.png", level, 99)
    assert "ok" not in decide(predictor.predict(tmp_path / "new")).verdicts.values()
    again = calibrate(
        weights=trained.weights, dataset=result.dataset, split="train", output=tmp_path / "c.pth"
    )
    assert again.fit.calibration.overall == predictor.card.calibration.overall


def test_model_labels_weigh_as_a_fixed_number_of_grades(result, monkeypatch):
    monkeypatch.setattr(model_labelled, "_WORTH", 4)
    cfg = fitted(
        result.dataset, *TINY_VIT, "SOLVER.MAX_ITER", -1, "SEED", 0, config="ordinal_rcnn_vehicles"
    )
    assert cfg.SOLVER.MAX_ITER == 20 * (12 + 4) / 4
    records = [record for batch in islice(TrainLoader(cfg), 60) for record in batch]
    soft = [record for record in records if "level_probs" in record]
    assert len(soft) / len(records) == pytest.approx(4 / 16, abs=0.05)
    assert all(x["levels"][0].tolist() == pytest.approx(x["level_probs"]) for x in soft)

    before = training_hash(cfg)
    (file := result.output / "model_labelled.json").write_bytes(file.read_bytes() + b" ")
    assert training_hash(cfg) != before


@pytest.mark.parametrize("name", ["heavy_0.png", "heavy_5.png"], ids=["fitted on", "labelled"])
def test_a_photo_that_the_model_labels_know_cannot_be_held_out(result, tmp_path, name):
    spec = yaml.safe_load(result.dataset.read_bytes())
    tables = {"train": [x for x in GRADED if x != name], "val": [name]}
    for split, names in tables.items():
        table = write_grades(result.output / f"{split}.csv", names)
        spec["splits"][split] = {"format": "csv", "annotations": table.name, "images": "../photos"}
    result.dataset.write_text(yaml.safe_dump(spec), encoding="utf-8")
    with pytest.raises(OrdinalRCNNError, match=rf"rests on what is held out \({name}\)"):
        run(result.dataset, tmp_path)


def test_a_model_labelled_photo_that_is_gone_stops_training_early(result, photos, tmp_path):
    (photos / "light_5.png").unlink()
    with pytest.raises(OrdinalRCNNError, match=r"light_5\.png\. Run `label` again"):
        run(result.dataset, tmp_path)
