"""Masks, the subject and `unfamiliar`, from a network whose right answers are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ordinal_rcnn.evaluation.calibration import distance_quantiles
from ordinal_rcnn.inference import Predictor
from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.calibration import Calibration, OutlierModel
from ordinal_rcnn.structures.card import ModelCard
from ordinal_rcnn.structures.detections import NetworkOutput, RawDetections
from tests.inference.stub import StubBackend, make_card, paint

PAINT = 60


class Outlining(StubBackend):
    """The subject is what is blue, with the patches that touch the top half."""

    def detect(self, rgb, score_threshold=0):
        found = super().detect(rgb)
        red = Image.fromarray((rgb[..., 0] > 127).astype(np.float32))
        grids = [
            red.resize((28, 28), Image.BOX, tuple(box)) for box in found.detections.boxes.tolist()
        ]
        return found._replace(
            detections=found.detections._replace(masks=np.array(grids).reshape(-1, 28, 28)),
            subject=(rgb[..., 2] >= PAINT).astype(np.float32),
            embedding=rgb.mean((0, 1)),
        )


def scene(rows):
    """A vehicle in the top rows, with light dirt on it, and heavy dirt on the ground."""
    pixels = np.array(paint((160, 120), [(40, 8, 80, 32, 0, 0), (20, 90, 30, 20, 0, 2)]))
    pixels[8:16, 40:60] = 0  # which leaves a mask that is not its box
    pixels[:rows, :, 2] = PAINT
    return pixels


@pytest.mark.parametrize("tile_size", [0, 64])
def test_masks_and_the_subject_set_the_coverage(tile_size):
    card = make_card(min_size=120, tile_size=tile_size)
    entry = Predictor(Outlining(card))(scene(60))
    (on,), (off,) = entry.detections, entry.subject.outside
    assert (on.grade, off.grade, entry.subject.share) == (0, 2, 0.5)
    drawn, true = masks.pixels(on.segmentation, (160, 120)), scene(60)[..., 0] > 127
    assert (drawn != true)[:60].sum() < 0.05 * drawn.sum()
    expected = {"light": 2400 / 9600, "moderate": 0, "heavy": 0}
    assert entry.coverage == pytest.approx(expected, abs=0.01)
    assert (entry.overall.level, entry.subject.overall_with_outside.level) == (1, 3)


def test_an_outline_that_is_too_small_sets_nothing_aside():
    entry = Predictor(Outlining(make_card(min_size=120)))(scene(4))
    assert len(entry.detections) == 2 and entry.overall.level == 3 and entry.outline is None
    assert entry.coverage["heavy"] == pytest.approx(600 / 19200, abs=0.001)


def test_unfamiliar_is_the_share_of_held_out_photos_that_lay_closer():
    colours = np.random.default_rng(0).normal((40, 60, 100), 5, (600, 3))
    familiar = OutlierModel.fit(colours[:200])
    distances = distance_quantiles([familiar.features(each)[-1] for each in colours[200:400]])
    scaled = Calibration(temperature=1, coverage=0.9, cutoffs=[0] * 3, distances=distances)
    card = make_card(scaled).model_copy(update={"familiar": familiar})
    predictor = Predictor(Outlining(ModelCard.parse(card.model_dump_json(), "card")))
    photos = (
        np.full((60, 60, 3), colour, np.uint8) for colour in [(100, 9, 9), *colours[400:] + 0.5]
    )
    strange, *usual = (predictor(each).unfamiliar for each in photos)
    assert strange > 0.99
    assert np.quantile(usual, [0.25, 0.5, 0.75]) == pytest.approx([0.25, 0.5, 0.75], abs=0.12)


@given(st.integers(0, 10**6), st.integers(0, 4))
def test_a_photo_is_as_dirty_as_its_own_head_or_any_of_its_boxes_says(seed, count):
    rng = np.random.default_rng(seed)
    scores, probs = rng.uniform(0.05, 1, count), rng.dirichlet([0.5] * 3, count)
    boxes, own = np.tile([1.0, 1, 9, 9], (count, 1)), rng.dirichlet([2, 0.5, 0.5, 0.5])
    backend = StubBackend(make_card().model_copy(update={"grades_photos": True}))
    backend.detect = lambda *_: NetworkOutput(
        RawDetections(boxes, scores, np.zeros(count, int), probs), own
    )
    overall = Predictor(backend)(np.zeros((60, 60, 3), np.uint8)).overall
    for grade in range(3):
        surest = max([own[grade + 1 :].sum(), *(scores * probs[:, grade:].sum(1))])
        assert sum(overall.probs[grade + 1 :]) == pytest.approx(surest, abs=1e-5)


class Mapping(StubBackend):
    """What is red is moderate, in cells of 16 px. The photo has the `overall` that is given."""

    overall = np.array([0, 0, 1.0, 0])

    def detect(self, rgb, score_threshold=0):
        red = np.asarray(Image.fromarray((rgb[..., 0] > 127).astype(np.float32)).reduce(16))
        tails = np.stack([red, red, 0 * red])
        return super().detect(rgb)._replace(overall=self.overall, grade_map=tails)


@pytest.mark.parametrize("tile_size", [0, 128, 96])
def test_the_map_covers_the_photo_across_tiles_and_sets_the_coverage(tile_size):
    pixels = np.array(paint((320, 240), [(96, 48, 160, 96, 0, 1)]))
    entry = Predictor(Mapping(make_card(min_size=240, max_size=320, tile_size=tile_size)))(pixels)
    drawn, true = entry.grade_map.tails((320, 240))[1] >= 0.5, pixels[..., 0] > 127
    assert (drawn & true).sum() / (drawn | true).sum() > 0.85
    assert list(entry.coverage.values()) == pytest.approx([0.2, 0.2, 0], abs=0.025)


def test_no_place_is_likelier_to_have_a_grade_than_its_photo():
    backend = Mapping(make_card(min_size=240, max_size=320))
    backend.overall = np.array([0, 0.8, 0.2, 0])
    entry = Predictor(backend)(paint((320, 240), [(96, 48, 160, 96, 0, 0)]))
    assert entry.grade_map.tails().max((1, 2)) == pytest.approx([1, 0.2, 0], abs=0.01)
