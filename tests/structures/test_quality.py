import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from ordinal_rcnn.fleet.policy import load_policy
from ordinal_rcnn.fleet.verdicts import photo_fault
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.quality import measure
from tests.fleet.builders import predicted

Y, X = np.mgrid[:192, :256]


def scene():
    rng = np.random.default_rng(0)
    image = Image.new("L", (256, 192), 120)
    for x, y, size, grey in rng.integers((0, 0, 2, 10), (256, 192, 40, 220), (150, 4)).tolist():
        ImageDraw.Draw(image).ellipse((x, y, x + size, y + size), fill=grey)
    return np.asarray(image, float)


def smeared(degrees):
    step = np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    shifts = (ndimage.shift(scene(), n * step, order=1, mode="reflect") for n in range(-8, 9))
    return sum(shifts) / 17


def white_paint():
    return 200 + X / 10 - 25 * (np.hypot(X - 100, Y - 90) < 1.5)  # shading, and one speck


def fault(grey, without=(), **limits):
    measures = measure(Image.fromarray(grey.clip(0, 255).round().astype(np.uint8)))
    kept = {key: value for key, value in measures.items() if key not in without}
    rules = [{"grade_at_least": "heavy", "min_score": 0.5}]
    policy = load_policy({"rules": rules, **limits}, predicted())
    reason = photo_fault(PhotoPrediction(file_name="a", detections=[], **kept), policy)
    return reason and reason.kind


@pytest.mark.parametrize(
    ("make", "kind", "off"),
    [
        (lambda: scene() / 8, "dark", {"min_brightness": 0, "min_crispness": 0}),
        (lambda: scene() * 3, "overexposed", {"max_overexposure": 1}),
        (
            lambda: scene() + 300 * np.exp(-((X - 128) ** 2 + (Y - 96) ** 2) / 5000),
            "overexposed",
            {"max_overexposure": 1},
        ),
        (lambda: 170 + scene() / 4, "glare", {"max_glare": 1}),
        (lambda: ndimage.gaussian_filter(scene(), 3), "blurred", {"min_sharpness": 0}),
        (lambda: np.full((192, 256), 128.0), "blurred", {"min_crispness": 0}),
    ],
)
def test_a_spoiled_photo_is_sent_back_unless_its_check_is_off(make, kind, off):
    assert fault(make()) == kind
    assert fault(make(), **off) is None


@pytest.mark.parametrize("degrees", [0, 15, 35, 60, 90, 125, 165])
def test_motion_is_found_in_any_direction_where_sharpness_misses_it(degrees):
    assert fault(smeared(degrees)) == "blurred"
    assert fault(smeared(degrees), without=["crispness"]) is None


def test_sound_photos_pass_even_a_close_up_of_white_paint():
    assert fault(scene()) is fault(white_paint()) is None
    assert fault(white_paint(), without=["crispness"]) == "blurred"
    assert fault(white_paint(), min_sharpness=10) == "blurred"


@pytest.mark.parametrize("size", [(1, 1), (256, 1), (2, 256), (27, 27), (28, 28)])
def test_any_size_is_measured(size):
    assert np.isfinite(list(measure(Image.new("RGB", size, "grey")).values())).all()


def plain_crispness(grey):
    rows, columns = ((side - 12) // 16 for side in grey.shape)

    def strength(values):
        patches = values[6:, 6:][: 16 * rows, : 16 * columns].reshape(rows, 16, columns, 16)
        return (patches**4).mean((1, 3)) ** 0.25

    def moved(y, x):
        return np.roll(grey, (y, x), (0, 1))

    return min(
        (
            strength(moved(y, x) + moved(-y, -x) - 2 * grey)
            / np.hypot(y, x) ** 0.5
            / (strength(moved(3 * y, 3 * x) - moved(-3 * y, -3 * x)) + 8)
        ).max()
        for y, x in ((0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (2, 1), (1, -2), (2, -1))
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_shortcuts_give_what_the_plain_definitions_give(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(28, 193), rng.integers(28, 257)
    grey = 60 + smeared(rng.uniform(0, 180))[:height, :width] / 2
    start = rng.integers(height)
    grey[np.abs(np.arange(height) - start) > rng.uniform(0.02, 0.3) * height] = 110
    image = Image.fromarray(grey.round().astype(np.uint8))
    fine, coarse = (np.asarray(image.filter(ImageFilter.BoxBlur(r)), int) for r in (1, 4))

    measures = measure(image)
    assert measures["crispness"] == pytest.approx(plain_crispness(grey.round()), abs=6e-4)
    assert (measures["glare"] > 0) == ((abs(fine - coarse) > 2).mean() >= 0.08)
