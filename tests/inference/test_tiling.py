import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ordinal_rcnn.inference.tiling import detect_in_tiles, tile_boxes
from ordinal_rcnn.structures.card import Preprocessing
from ordinal_rcnn.structures.detections import NetworkOutput, RawDetections
from tests.inference.stub import StubBackend, paint

OVERLAPS = st.sampled_from([0, 0.1, 0.2, 0.5, 0.7])


def tiled(size=64, overlap=0.2):
    return Preprocessing(min_size=0, max_size=10**4, tile_size=size, tile_overlap=overlap)


def rows(raw):
    fields = zip(raw.boxes.tolist(), raw.classes, raw.grade_probs.argmax(1), strict=True)
    return sorted(fields)


def scripted(*tiles):
    """Return a detector that answers each tile in turn with rows of (box, score, class, probs)."""
    answers = iter(tiles)
    return lambda _: NetworkOutput(RawDetections(*map(np.array, zip(*next(answers), strict=True))))


@given(st.integers(1, 300), st.integers(1, 300), OVERLAPS)
def test_tiles_cover_the_photo_and_overlap_enough(width, height, overlap):
    tiles = tile_boxes(width, height, tiled(overlap=overlap))
    covered = np.zeros((height, width), dtype=bool)
    for x0, y0, x1, y1 in tiles:
        covered[y0:y1, x0:x1] = True
        assert covered[y0:y1, x0:x1].shape == (min(64, height), min(64, width))
    assert covered.all()
    assert (np.diff(np.unique(tiles[:, 0])) <= 64 * (1 - overlap) + 1).all()


@given(st.integers(0, 10**6), OVERLAPS)
def test_tiles_find_what_one_look_at_the_whole_photo_finds(seed, overlap):
    rng = np.random.default_rng(seed)
    patches = [
        (
            x + rng.integers(20),
            y + rng.integers(20),
            *rng.integers(12, 110, 2),
            *rng.integers(2, size=2),
        )
        for x in (0, 140)
        for y in (0, 140)
    ]
    rgb = np.array(paint((283, 277), patches))
    detect = StubBackend().detect
    whole = detect(rgb).detections
    joined = detect_in_tiles(rgb, detect, tiled(overlap=overlap)).detections
    assert len(joined.scores) == 4
    for box, class_id, grade in rows(whole):
        twin = abs(joined.boxes - box).max(1).argmin()
        assert joined.boxes[twin].tolist() == box
        assert (joined.classes[twin], joined.grade_probs[twin].argmax()) == (class_id, grade)


@pytest.mark.parametrize("size", [0, 100])
def test_a_photo_that_needs_no_tiles_is_looked_at_once(size):
    backend = StubBackend()
    detect_in_tiles(np.zeros((80, 100, 3), np.uint8), backend.detect, tiled(size))
    assert backend.calls == 1


def test_a_clean_photo_keeps_the_arrays_shapes():
    raw = detect_in_tiles(
        np.zeros((100, 200, 3), np.uint8), StubBackend().detect, tiled()
    ).detections
    assert (raw.boxes.shape, raw.grade_probs.shape) == ((0, 4), (0, 3))


TWO_TILES = np.zeros((100, 180, 3), np.uint8)  # x from 0 to 100, and from 80 to 180


def test_the_grades_of_a_cut_region_mix_by_area():
    detect = scripted([([40, 10, 100, 30], 0.8, 0, [1, 0])], [([0, 10, 30, 30], 0.8, 0, [0, 1])])
    raw = detect_in_tiles(TWO_TILES, detect, tiled(100)).detections
    assert raw.boxes.tolist() == [[40, 10, 110, 30]]
    assert raw.grade_probs[0] == pytest.approx([2 / 3, 1 / 3])


def test_a_tile_that_saw_the_whole_region_decides():
    detect = scripted([([40, 10, 92, 30], 0.6, 0, [1, 0])], [([0, 11, 13, 31], 0.7, 0, [0, 1])])
    raw = detect_in_tiles(TWO_TILES, detect, tiled(100)).detections
    assert rows(raw) == [([40, 10, 92, 30], 0, 0)]
    assert raw.grade_probs.tolist() == [[1, 0]]


def test_classes_and_neighbours_within_a_tile_stay_apart():
    left = [([85, 10, 95, 30], 0.9, 0, [1, 0]), ([85, 13, 95, 33], 0.5, 0, [1, 0])]
    right = [([5, 10, 15, 30], 0.9, 0, [1, 0]), ([5, 10, 15, 30], 0.9, 1, [1, 0])]
    raw = detect_in_tiles(TWO_TILES, scripted(left, right), tiled(100)).detections
    assert sorted(raw.classes) == [0, 0, 1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_tile_that_needs_a_wash_is_not_hidden_by_one_with_a_higher_mean(order):
    nothing = StubBackend().detect(TWO_TILES).detections
    tiles = iter(np.array([[0.25, 0.2, 0.55, 0], [0, 0.65, 0.35, 0]])[::order])

    def detect(_):
        probs = next(tiles)
        return NetworkOutput(nothing, overall=probs, overall_with_outside=probs)

    output = detect_in_tiles(TWO_TILES, detect, tiled(100))
    assert output.overall == pytest.approx([0, 0.45, 0.55, 0])
    assert output.overall_with_outside == pytest.approx(output.overall)
