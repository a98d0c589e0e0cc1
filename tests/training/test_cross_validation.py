from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn import decide, load_predictor
from ordinal_rcnn.commands.calibrate import calibrate_checkpoint
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.training import runs
from ordinal_rcnn.training.cross_validation import out_of_fold_levels
from tests.training.builders import TINY_VIT

COLOURS = {"clean": (40, 90, 200), "light": (200, 200, 200), "heavy": (110, 60, 20)}


def write_photos(folder, colours, count):
    rng = np.random.default_rng(count)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.normal(colour, 12, (48, 48, 3)).clip(0, 255).astype(np.uint8)
            image = Image.fromarray(pixels).resize((96, 96), Image.Resampling.NEAREST)
            image.save(folder / name / f"{name}{number}.png")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A frozen ViT's checkpoint, and its 24 training photos, whose colour is their grade."""
    folder = tmp_path_factory.mktemp("few")
    write_photos(folder / "train", COLOURS, 8)
    spec = folder / "spec.yaml"
    spec.write_text(
        "name: few\nformat: folders\ngrades: [light, heavy]\nclean: [clean]\n"
        "splits: {train: {images: train}}",
        encoding="utf-8",
    )
    paths = ["OUTPUT_DIR", folder, "DATALOADER.FEATURE_CACHE.DIR", folder / "cache"]
    overrides = [*TINY_VIT, *paths, "SOLVER.BASE_LR", 0.01]
    runs.train(runs.set_up("ordinal_rcnn_vehicles", spec, overrides), False)
    return folder / "model_final.pth", load_split(spec, "train")


def test_a_model_with_no_val_split_gives_useful_verdicts(run, tmp_path):
    weights, train = run
    fit = calibrate_checkpoint(weights, train, None, output=tmp_path / "model.pth").fit
    assert fit.calibration.overall.held_out.count == 24 and not fit.warnings

    write_photos(tmp_path / "new", COLOURS | {"grass": (20, 200, 20)}, 1)
    decisions = decide(load_predictor(tmp_path / "model.pth").predict(tmp_path / "new")).decisions
    verdicts = {each.vehicle.name: each.verdict for each in decisions}
    assert (verdicts["clean"], verdicts["heavy"]) == ("ok", "act")
    (grass,) = next(each.vehicle.photos for each in decisions if each.vehicle.name == "grass")
    assert grass.unfamiliar > 0.99


def test_a_photo_is_graded_by_a_head_that_saw_none_of_its_vehicle(run):
    weights, train = run
    backend = load_predictor(weights).backend
    by_level = [replace(sample, group=str(sample.level)) for sample in train.samples]
    examples = out_of_fold_levels(backend, by_level)
    assert (examples.probs.argmax(1) != examples.gt).all()
    assert out_of_fold_levels(backend, [replace(x, group="one") for x in train.samples]) is None


def test_a_backbone_that_was_trained_is_not_cross_validated(trained):
    samples = load_split(trained.spec, "train").samples
    assert out_of_fold_levels(load_predictor(trained.weights).backend, samples) is None
