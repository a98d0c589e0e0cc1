import json

import numpy as np
import pytest
from PIL import Image
from scipy.stats import permutation_test

from benchmarks.drift_alarms import alarm_share, darkening_share
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.drift import drift
from ordinal_rcnn.evaluation.drift import permutation_p_values
from ordinal_rcnn.report.drift_page import headline
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.predictions import ModelInfo, Predictions
from tests.evaluation.builders import GRADES, found, square

pytestmark = pytest.mark.filterwarnings("error")


def fleet(seed, vehicles=40):
    """A batch in which a vehicle's four photos are much alike."""
    rng, photos = np.random.default_rng(seed), []
    for number in range(vehicles):
        light, dirt, look = rng.normal(120, 15), rng.uniform(0.1, 0.8), rng.normal(size=4)
        photos += [
            PhotoPrediction(
                file_name=f"van{number}/{view}.png",
                group=f"van{number}",
                columns={"site": ["<b>north", "south", "east", "west"][number % 4]},
                width=400,
                height=300,
                brightness=light + rng.normal(0, 2),
                features=(look + rng.normal(0, 0.1, 4)).tolist(),
                detections=[found(square(0), 1, dirt + rng.uniform(0, 0.05))],
            )
            for view in range(4)
        ]
    return Predictions(classes=["mud"], grades=list(GRADES), images=photos)


def compared(folder, new, old):
    new.save(folder / "new.json")
    old.save(folder / "old.json")
    return drift(
        predictions=folder / "new.json", against=folder / "old.json", output=folder / "out"
    ).contents


def drifted(part):
    return {name for name, row in part["measures"].items() if row["drifted"]}


def test_one_measure_has_scipys_p_value():
    values, is_new = np.random.default_rng(0).normal(size=16), np.arange(16) >= 8
    values[is_new] += 0.7
    exact = permutation_test(
        (values[:8], values[8:]), lambda a, b, axis: a.mean(axis) - b.mean(axis), n_resamples=np.inf
    )
    (ours,) = permutation_p_values([values[:, None]], np.arange(16), is_new, 20000)
    assert ours == pytest.approx(exact.pvalue, abs=0.01)


def test_random_halves_of_the_vehicles_seldom_alarm():
    run = fleet(0, 30)
    for photo in run.images:
        photo.columns = {}
    assert alarm_share(run, 60) <= 0.05


@pytest.mark.parametrize(
    ("change", "measures"),
    [
        (lambda photo: {}, set()),
        (lambda photo: {"brightness": photo.brightness - 25}, {"brightness"}),
        (lambda photo: {"brightness": 120 + 6 * (photo.brightness - 120)}, {"brightness"}),
        (lambda photo: {"width": 800}, {"megapixels"}),
        (lambda photo: {"detections": []}, {"level", "finding: mud"}),
        (lambda photo: {"features": [x + 1 for x in photo.features]}, {"features"}),
        (lambda photo: {"error": "it is empty" if "/0" in photo.file_name else None}, {"unread"}),
    ],
)
def test_a_change_is_named(tmp_path, change, measures):
    new = fleet(1)
    new.images = [photo.model_copy(update=change(photo)) for photo in new.images]
    result = compared(tmp_path, new, fleet(2))
    assert (result["drifted"], drifted(result)) == (bool(measures), measures)


def test_a_quarter_going_dark_raises_the_alarm_without_a_manifest():
    run = fleet(0, 48)
    for photo in run.images:  # by day, one vehicle may well be twice as bright as another
        photo.brightness = 120 + 2 * (photo.brightness - 120)
    assert darkening_share(run, 10) >= 0.8


def test_only_the_photos_that_went_dark_are_shown(tmp_path):
    new, old = fleet(1), fleet(2)
    for photo in [*new.images, *old.images]:
        photo.columns = {}
    for photo in new.images[:40]:
        photo.brightness /= 4
    (change,) = compared(tmp_path, new, old)["changes"]
    assert (change["column"], change["measure"]) == (None, "brightness")
    shown = {each["file_name"] for each in change["photos"]["changed"]}
    assert shown and shown <= {photo.file_name for photo in new.images[:40]}


def test_a_change_at_every_site_is_one_of_the_whole_batch(tmp_path):
    new = fleet(1)
    for photo in new.images:
        photo.brightness += 60
    result = compared(tmp_path, new, fleet(2))
    assert headline(result).startswith("In the whole batch: brightness rose")


def test_another_models_grades_are_not_drift(tmp_path):
    new = fleet(1)
    new.model = ModelInfo(sha256="0")
    for photo in new.images:
        photo.detections = []
    result = compared(tmp_path, new, fleet(2))
    assert not result["drifted"] and "different models" in result["warnings"][0]


def test_the_command_finds_the_site_whose_lamp_failed(tmp_path, open_page, capsys):
    new, old = fleet(1), fleet(2)
    for run, name in ((new, "new"), (old, "old")):
        run.root = tmp_path / name
        for photo in run.images:
            if run is new and photo.columns["site"] == "<b>north":
                photo.brightness -= 70
            photo.glare = 0 if photo.brightness < 80 else 0.1 + photo.brightness / 1000
            (path := run.root / photo.file_name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (photo.width, photo.height), int(photo.brightness)).save(path)
        run.save(tmp_path / f"{name}.json")
    files = [f"--predictions={tmp_path}/new.json", f"--against={tmp_path}/old.json"]
    assert main(["drift", *files, f"--output={tmp_path}", "--redact"]) == 0
    assert "Where site is <b>north: brightness fell" in capsys.readouterr().out

    result = json.loads((tmp_path / "drift.json").read_text(encoding="utf-8"))
    assert [name for name, x in result["columns"]["site"].items() if x["drifted"]] == ["<b>north"]
    darkest = min(new.images, key=lambda photo: photo.brightness).file_name
    assert result["most_changed"]["brightness"]["changed"][0]["file_name"] == darkest
    page = open_page(tmp_path / "drift.html")
    assert page.inner_text("#verdict").startswith("Where site is <b>north: brightness fell")
    shown = page.locator(".gallery img").evaluate_all("all => all.map(each => each.alt)")
    assert len(shown) == 12 and all(int(name[3:-6]) % 4 == 0 for name in shown)
    assert page.locator(f"img[alt='{darkest}']").first.evaluate("image => image.naturalWidth")

    (tmp_path / "drift.json").write_text("mine", encoding="utf-8")
    assert main(["drift", *files, f"--output={tmp_path}"]) == 2
