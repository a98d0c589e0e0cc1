"""What a picture tints, which boxes it draws, and what redaction spares of them."""

import numpy as np
import pytest
from PIL import Image, ImageColor

from ordinal_rcnn.report.drawing import draw_photo, grade_colors, prediction_panel
from ordinal_rcnn.report.places import boxes_to_draw
from ordinal_rcnn.report.tint import likeliest_area, marked_areas, stencil, tint
from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.grade_map import GradeMap
from ordinal_rcnn.structures.photo_prediction import Detection, Subject
from ordinal_rcnn.structures.photos import Photo
from tests.evaluation.builders import GRADES, SIDE
from tests.fleet.builders import graded, map_of, mud, photo

GREY = Photo(Image.new("RGB", (SIDE, SIDE), (128, 128, 128)), SIDE, SIDE)
NOISE = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
TOP = Subject(segmentation=masks.from_patch(np.ones((200, SIDE)), 0, 0, (SIDE, SIDE)), share=0.5)
HEAVY, CLEAN = (0, 0, 0, 1), (1, 0, 0, 0)
LEFT = map_of(((0, 0, 160, 400), (0.9, 0.9, 0.1)))


def litter(bbox):
    return Detection(bbox=bbox, class_name="litter", score=0.9, grade=None)


def pixels_of(area):
    return np.array(stencil(area, (SIDE, SIDE)))


def shown(entry, source=GREY, redact=None):
    panel = prediction_panel(entry, GRADES)
    options = {"predicted": [entry], "redact": redact, "grades": GRADES}
    top = 33 if panel.caption else 0
    return np.array(draw_photo(source, panels=[panel], **options).image)[top : top + SIDE]


def test_each_place_has_a_light_tint_of_the_highest_grade_that_it_reaches():
    grade_map = map_of(
        ((0, 0, 400, 280), (0.6, 0.45, 0)),
        ((200, 0, 200, 200), (1, 0.9, 0.55)),
        ((40, 80, 120, 120), (0, 0, 0)),
    )
    pixels = shown(photo("a", grade_map=grade_map))
    light, _, heavy = (np.array(ImageColor.getrgb(each)) for each in grade_colors(3))
    assert pixels[20, 80] == pytest.approx(128 + 0.17 * (light - 128), abs=3)
    assert pixels[100, 300] == pytest.approx(128 + 0.17 * (heavy - 128), abs=3)
    assert (pixels[140, 100] == 128).all() and (pixels[320:] == 128).all()
    contour = pixels[240:300, 100].astype(int)
    assert np.abs(contour - light).sum(1).min() < 100 and contour.max(1).min() < 110


def test_one_cell_is_round_and_a_plateau_under_the_limit_is_not_marked():
    (area,) = marked_areas(map_of(((200, 200, 20, 20), (1, 0, 0))))
    flags = pixels_of(area)
    assert flags[210, 202] and flags[202, 210] and not flags[201, 201]
    assert not marked_areas(map_of(((100, 100, 100, 100), (0.49, 0, 0))))


def test_nothing_off_the_vehicle_is_tinted_unless_its_outline_is_not_used():
    pixels = shown(photo("a", grade_map=LEFT, subject=TOP))
    assert (pixels[100, 80] != 128).any() and (pixels[205:] == 128).all()
    tiny = TOP.model_copy(update={"share": 0.01})
    assert (shown(photo("a", grade_map=LEFT, subject=tiny))[300, 80] != 128).any()


def test_a_crop_is_tinted_where_the_photo_is():
    image = GREY.image.copy()
    tint(image, marked_areas(LEFT), grade_colors(3), (300, 0, 200, 200))
    assert image.getpixel((180, 200)) != (128, 128, 128) == image.getpixel((230, 200))


def test_the_likeliest_area_is_around_the_one_highest_peak_on_the_vehicle():
    grade_map = map_of(
        ((20, 20, 120, 120), (0.9, 0.3, 0.15)),
        ((300, 60, 60, 60), (0.4, 0.3, 0.2)),
        ((100, 300, 60, 60), (0.4, 0.4, 0.4)),
    )
    flags = pixels_of(likeliest_area(grade_map, 2, TOP.segmentation))
    assert flags[90, 330] and not flags[:, :290].any()
    assert pixels_of(likeliest_area(grade_map, 2))[330, 130]


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (16, 21), (300, 250)])
def test_any_map_that_is_not_all_zero_has_a_likeliest_area(shape):
    rng = np.random.default_rng(0)
    corner = np.zeros(shape)
    corner[-1, -1] = 0.3
    for cells in (np.full(shape, 0.01), rng.uniform(0.01, 0.4, shape), corner):
        grade_map = GradeMap.of(np.stack([cells, 0 * cells, 0 * cells]))
        assert pixels_of(likeliest_area(grade_map, 2)).any()
    assert likeliest_area(GradeMap.of(np.zeros((3, *shape))), 2) is None


def test_a_heavy_photo_with_moderate_marks_shows_where_it_is_likeliest_heavy():
    grade_map = map_of(((0, 0, 400, 200), (1, 0.9, 0.1)), ((40, 40, 80, 80), (1, 0.9, 0.4)))
    panel = prediction_panel(graded("a", *HEAVY, grade_map=grade_map), GRADES)
    assert [area[1:] for area in panel.areas] == [(0, True), (1, True), (2, False)]
    pixels = shown(graded("a", *HEAVY, grade_map=grade_map))
    assert (pixels[80, 80] == pixels[80, 300]).all()  # it is not tinted as heavy
    assert (pixels[:130, :130] == ImageColor.getrgb(grade_colors(3)[2])).all(2).sum() > 300


def test_with_no_map_the_boxes_show_the_photos_grade():
    boxes = [mud(1, 0.8), mud(0, 0.9, bbox=(200, 200, 50, 50))]
    marks = prediction_panel(graded("a", *HEAVY, boxes=boxes), GRADES).marks
    assert [mark[1:3] for mark in marks] == [(0, "mud light 90%"), (2, "mud possibly heavy 80%")]
    faint = graded("a", *HEAVY, boxes=[mud(0, 0.2), mud(2, 0.1, bbox=(200, 200, 40, 40))])
    (area,) = prediction_panel(faint, GRADES).areas
    assert area == ([[500, 500, 600, 500, 600, 600, 500, 600]], 2, False)
    assert not prediction_panel(faint, GRADES, min_score=0.5).areas


def test_a_clean_photo_has_no_marks_unless_they_are_asked_for_or_a_box_is_likely():
    clean = graded("a", *CLEAN, boxes=[mud(1, 0.4)], grade_map=LEFT)
    assert (shown(clean) == 128).all()
    asked = prediction_panel(clean, GRADES, min_score=0.3)
    boxed = prediction_panel(graded("a", *CLEAN, boxes=[mud(1, 0.6)], grade_map=LEFT), GRADES)
    assert asked.areas and asked.marks and boxed.areas and boxed.marks


def test_a_whole_photo_models_class_is_in_the_caption_and_not_on_a_box():
    entry = graded("a", 0, 0, 1, 0, boxes=[mud(1, bbox=(0, 0, SIDE, SIDE))], grade_map=LEFT)
    panel = prediction_panel(entry, GRADES)
    assert (panel.caption.label, panel.marks) == ("photo: moderate 100%, mud", [])


def test_a_box_around_the_whole_photo_takes_its_duplicates_with_it():
    whole, stacked = (
        mud(1, bbox=(0, 0, SIDE, SIDE)),
        mud(1, 0.6, bbox=(9, 9, 380, 380), name="dust"),
    )
    spot = mud(2, bbox=(50, 50, 30, 30))
    assert boxes_to_draw(photo("a", grade_map=LEFT), (), [whole, stacked, spot]) == [spot]


BIG = (0, 0, 200, 200)


@pytest.mark.parametrize(
    ("other", "drawn"),
    [
        (mud(1, 0.6, bbox=(10, 10, 200, 200), name="dust"), [0]),  # stacked
        (mud(1, 0.95, bbox=(10, 10, 200, 200), name="dust"), [1]),
        (mud(1, 0.6, bbox=(0, 0, 200, 60), name="dust"), [0]),  # a part, with an IoU of 0.3
        (mud(1, 0.6, bbox=(50, 50, 30, 30)), [0]),  # more of the same
        (mud(1, 0.6, bbox=(50, 50, 30, 30), name="droppings"), [0, 1]),
        (mud(1, 0.95, bbox=(50, 50, 30, 30)), [1, 0]),
        (mud(1, 0.6, bbox=(100, 0, 200, 200)), [0, 1]),  # a neighbour
        (mud(2, 0.4, bbox=(10, 10, 200, 200)), [1]),  # the worse grade
        (mud(2, 0.4, bbox=(0, 0, 200, 60)), [1, 0]),  # a worse part
        (litter(BIG), [0, 1]),
    ],
)
def test_one_spot_gets_one_box(other, drawn):
    boxes = [mud(1, 0.9, bbox=BIG), other]
    assert boxes_to_draw(photo("a"), (), boxes) == [boxes[n] for n in drawn]


def test_masks_tell_apart_what_shares_a_box():
    halves = np.tri(200, dtype=bool), ~np.tri(200, dtype=bool)
    outlines = [masks.from_patch(each, 0, 0, (SIDE, SIDE)) for each in halves]
    boxes = [mud(1, bbox=BIG).model_copy(update={"segmentation": each}) for each in outlines]
    assert boxes_to_draw(photo("a"), (), boxes) == boxes


def test_a_named_box_is_drawn_and_hides_no_worse_one():
    named, better, worse = mud(1, 0.5), mud(1, 0.9, name="dust"), mud(2, 0.4, name="dust")
    assert boxes_to_draw(photo("a"), [named], [better, named]) == [named]
    assert boxes_to_draw(photo("a"), [named], [worse]) == [named, worse]


def sharp_at(entry, *points, redact=()):
    pixels = shown(entry, Photo(Image.fromarray(NOISE), SIDE, SIDE), redact)
    return [pixels[y - 5 : y + 5, x - 5 : x + 5, 1].std() > 35 for x, y in points]


def test_the_map_narrows_a_loose_box_of_dirt_and_spares_nothing_else():
    boxes = (
        mud(1, bbox=(0, 0, 300, 300)),
        mud(2, bbox=(330, 330, 50, 50)),
        litter((300, 0, 99, 250)),
    )
    points = (80, 150), (230, 150), (80, 350), (355, 355), (350, 150)
    assert sharp_at(photo("a", *boxes), *points) == [1, 1, 0, 1, 1]
    assert sharp_at(photo("a", *boxes, grade_map=LEFT), *points) == [1, 0, 0, 1, 1]


def test_a_box_off_the_map_stays_sharp_unless_it_fills_the_photo():
    points = (80, 150), (300, 150)
    assert sharp_at(photo("a", mud(1, bbox=(200, 0, 200, 300)), grade_map=LEFT), *points) == [0, 1]
    assert sharp_at(photo("a", mud(1, bbox=(0, 0, 390, 390)), grade_map=LEFT), *points) == [0, 0]


def test_redaction_blanks_a_class_within_the_map_and_blurs_the_map_off_the_vehicle():
    boxes = litter((40, 40, 80, 80)), mud(1, bbox=(0, 0, 200, 400))
    entry = photo("a", *boxes, grade_map=LEFT, subject=TOP)
    assert sharp_at(entry, (80, 80), (80, 170), (80, 300), redact={"litter"}) == [0, 1, 0]


def test_a_place_that_is_only_the_likeliest_stays_blurred():
    faint = graded("a", *HEAVY, grade_map=map_of(((100, 100, 120, 120), (0.4, 0.4, 0.4))))
    boxed = graded("a", *HEAVY, boxes=[mud(2, 0.1, bbox=(100, 100, 120, 120))])
    for entry in (faint, boxed):
        assert prediction_panel(entry, GRADES).areas and sharp_at(entry, (160, 160)) == [False]


@pytest.mark.parametrize(
    ("grade_map", "min_score", "count"), [(None, None, 1), (LEFT, None, 0), (LEFT, 0.1, 1)]
)
def test_a_weak_box_is_drawn_beside_a_map_only_on_request(grade_map, min_score, count):
    weak = Detection(bbox=(10, 10, 50, 50), class_name="mud", score=0.15, grade=0)
    entry = photo("a", weak, grade_map=grade_map)
    assert len(prediction_panel(entry, GRADES, min_score, {"mud": 0.07}).marks) == count


@pytest.mark.parametrize(("box_grade", "dashed"), [(1, 1), (2, 0)])
def test_a_box_of_the_photos_grade_needs_no_likeliest_place_beside_it(box_grade, dashed):
    panel = prediction_panel(graded("a", *HEAVY, boxes=[mud(box_grade)], grade_map=LEFT), GRADES)
    assert sum(not area.is_marked for area in panel.areas) == dashed
