import numpy as np
import pytest
from PIL import Image, ImageColor

from ordinal_rcnn.report import drawing
from ordinal_rcnn.report.drawing import Mark, Panel, draw_photo
from ordinal_rcnn.report.redaction import classes_to_redact
from ordinal_rcnn.structures.annotations import Region, Sample
from ordinal_rcnn.structures.photo_prediction import Detection, Overall, PhotoPrediction
from ordinal_rcnn.structures.photos import Photo, PhotoError

GRADES = ["light", "moderate", "heavy"]
PHOTO = Photo(Image.new("RGB", (200, 150), (0, 90, 0)), 800, 600)


def has_color(image, color):
    return (np.asarray(image) == ImageColor.getrgb(color)).all(2).any()


@pytest.mark.parametrize("count", [2, 3, 5, 10])
@pytest.mark.parametrize(
    "weights",  # of red, green and blue in lightness: usual, red-blind, green-blind
    [(0.21, 0.72, 0.07), (0.11, 0.89, 0.0), (0.29, 0.70, 0.01)],
)
def test_the_ramp_darkens_with_every_grade(count, weights):
    linear = (np.array([ImageColor.getrgb(c) for c in drawing.grade_colors(count)]) / 255) ** 2.2
    assert (np.diff((linear @ weights) ** (1 / 3)) < -0.3 / count).all()


@pytest.mark.parametrize("grade", [-1, 0, 1, 2])
def test_a_box_is_scaled_with_the_photo_and_has_its_grades_colour(grade):
    image = drawing.draw_marks(PHOTO, [Mark((200, 200, 400, 200), grade)], 3)
    color = drawing.UNGRADED_COLOR if grade < 0 else drawing.grade_colors(3)[grade]
    assert image.getpixel((50, 75)) == image.getpixel((100, 100)) == ImageColor.getrgb(color)
    assert image.getpixel((100, 75)) == PHOTO.image.getpixel((50, 75)) == (0, 90, 0)


@pytest.mark.parametrize("label", ["$5_$", "<script>", "two\nlines", "진흙 심함", "long " * 99])
@pytest.mark.parametrize(
    "bbox", [(0, 0, 800, 600), (790, 590, 99, 99), (-50, -50, 0, 0), (99, 99, -9, -9)]
)
def test_any_label_on_any_box_is_visible(label, bbox):
    plain, labelled = (drawing.draw_marks(PHOTO, [Mark(bbox, 0, text)], 3) for text in ("", label))
    assert (np.asarray(plain) != np.asarray(labelled)).any(2).sum() > 200


def test_the_labels_of_boxes_with_one_corner_do_not_hide_each_other():
    marks = [Mark((100, 200, 600, 300), 0, "dust"), Mark((100, 200, 100, 100), 2, "droppings")]
    plain = drawing.draw_marks(PHOTO, [mark._replace(label="") for mark in marks], 3)
    alone = drawing.draw_marks(PHOTO, [marks[0]._replace(label=""), marks[1]], 3)
    both = drawing.draw_marks(PHOTO, marks, 3)
    first, second = (np.asarray(x) != np.asarray(y) for x, y in ((plain, alone), (alone, both)))
    assert second.any() and not (first & second).any()


def test_korean_letters_are_drawn_where_a_font_has_them():
    if all(drawing._lacks(font, "진") for font in drawing._fonts(11)):
        pytest.skip("No Korean font is installed")
    mud, dust = (drawing.draw_marks(PHOTO, [Mark((0, 0, 9, 9), 0, n)], 3) for n in ("진흙", "먼지"))
    assert mud != dust  # missing letters would all be the same box


def test_marks_follow_class_thresholds_and_say_class_grade_and_score():
    found = [
        Detection(bbox=(100 * score, 0, 1, 1), class_name=name, score=score, grade=2)
        for name, score in [("mud", 0.9), ("mud", 0.4), ("dust", 0.35), ("dust", 0.2)]
    ]
    entry = PhotoPrediction(file_name="a.jpg", detections=found)
    marks = drawing.prediction_panel(entry, GRADES, None, {"mud": 0.5}).marks
    assert [mark.label for mark in marks] == ["dust heavy 35%", "mud heavy 90%"]
    regions = [Region((0, 0, 1, 1), 0, *rest) for rest in [(1,), (-1,), (1, True)]]
    marks = drawing.region_marks(regions, ["mud"], GRADES)
    assert [mark[1:3] for mark in marks] == [
        (1, "mud moderate"),
        (-1, "mud ungraded"),
        (-1, "mud crowd"),
    ]


def test_panels_stand_side_by_side_above_a_legend_that_wraps():
    grades = [f"a rather long grade {number}" for number in range(6)]
    panels = [Panel("Truth", [Mark((0, 0, 99, 99), 0)]), Panel("Model", [Mark((0, 0, 99, 99), 5)])]
    page = draw_photo(PHOTO, panels=panels, grades=grades).image
    colors = drawing.grade_colors(6)
    left, right = page.crop((0, 0, 200, 170)), page.crop((200, 0, page.width, 170))
    assert [has_color(side, colors[n]) for side in (left, right) for n in (0, 5)] == [1, 0, 0, 1]
    assert all(has_color(page.crop((0, 185, *page.size)), color) for color in colors)


def test_a_photos_grade_is_shown_in_its_colour():
    overall = Overall(grade_name="heavy", probs=[0, 0, 0.004, 0.996], level=3)
    sample = Sample("a.jpg", "a.jpg", 8, 6, "van", boxed=False, stated_level=2)
    panels = [
        drawing.label_panel(sample, ["mud"], GRADES),
        drawing.prediction_panel(PhotoPrediction(file_name="a.jpg", overall=overall), GRADES),
    ]
    captions = [panel.caption for panel in panels]
    assert captions == [(2, "photo: moderate, not boxed"), (3, "photo: heavy 99.6%")]
    page = draw_photo(PHOTO, panels=panels, grades=GRADES).image
    colors = drawing.grade_colors(3)
    assert has_color(page.crop((0, 0, 200, 30)), colors[1])
    assert has_color(page.crop((206, 0, page.width, 30)), colors[2])


def test_redacting_keeps_only_the_boxes_and_blanks_named_classes_inside_them():
    noise = np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)
    photo = Photo(Image.fromarray(noise), 800, 600)
    mud, plate, whole = (0, 0, 400, 400), (200, 200, 80, 80), (0, 0, 800, 600)
    regions = (Region(mud, 0, 0), Region(plate, 1, 0), Region((900, 900, 5, 5), 1, 0))
    classes = ["mud", "Plate"]
    drawn = draw_photo(
        photo,
        sample=Sample("a.jpg", "a.jpg", 800, 600, "van", regions),
        classes=classes,
        redact=classes_to_redact(["plate"], classes),
        sharp=[mud, plate, whole],
    )
    pixels = np.asarray(drawn.image)
    assert (pixels[:45, :100] == noise[:45, :100]).all()
    assert pixels[50:70, 50:70].std() == 0
    assert pixels[:, 100:].std() < noise.std() / 5
    assert (np.asarray(photo.image) == noise).all()


def test_a_photo_of_another_size_than_its_boxes_is_not_drawn():
    turned = PhotoPrediction(file_name="a.jpg", width=600, height=800)
    with pytest.raises(PhotoError, match="800x600, but its boxes are for 600x800"):
        draw_photo(PHOTO, predicted=[turned], redact=())
