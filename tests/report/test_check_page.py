import io
import re
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image, ImageOps

from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.dataset.check import check
from ordinal_rcnn.report import drawing
from tests.datasets.textures import photo, texture, write_dataset


def test_the_page_shows_pairs_and_distributions_and_keeps_text_as_text(tmp_path, open_page):
    label = "<script>진흙 $5_$"
    box, columns = [(label, "heavy", (140, 10, 40, 30))], {"site": "<b>부산"}
    train = [photo("a&b.jpg", texture(0), box, columns=columns), photo("gone.jpg", boxes=box)]
    val = [photo("copy.jpg", texture(0).rotate(180), ())]
    spec = write_dataset(tmp_path, {"train": train, "val": val, "test": []}, (label,))
    (tmp_path / "train/gone.jpg").unlink()
    assert main(["dataset", "check", str(spec), "--output", str(tmp_path / "check")]) == 1

    page = open_page(tmp_path / "check/check.html")
    widths = page.eval_on_selector_all("#copy_leak img", "all => all.map(i => i.naturalWidth)")
    assert widths == [320, 320]
    assert "a&b.jpg" in page.inner_text("#copy_leak")
    assert "gone.jpg" in page.inner_text("#missing_photo")
    assert label in page.inner_text("#outside_box")
    assert "<b>부산" in page.inner_text("#distributions")
    assert page.locator("#distributions svg").count() == 2
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (90, True), (190, False), (280, True)]
)
def test_a_copy_and_its_boxes_are_turned_to_match_their_twin(
    tmp_path, monkeypatch, degrees, mirrored
):
    drawn, draw_marks = [], drawing.draw_marks

    def spy(photo, marks, *rest):
        if marks:
            drawn.append(marks)
        return draw_marks(photo, marks, *rest)

    monkeypatch.setattr(drawing, "draw_marks", spy)

    def turned(image):
        return (ImageOps.mirror(image) if mirrored else image).rotate(degrees)

    original, mask = texture(0, (160, 160)), Image.new("L", (160, 160))
    mask.paste(255, (40, 30, 70, 90))
    left, top, right, bottom = turned(mask).getbbox()
    first = photo("a.png", original, [("mud", "light", (40, 30, 30, 60))])
    second = photo(
        "b.png", turned(original), [("mud", "heavy", (left, top, right - left, bottom - top))]
    )
    result = check(write_dataset(tmp_path, {"train": [first, second]}), output=tmp_path / "check")
    html = result.page.read_text(encoding="utf-8").partition('id="conflicting_grades"')[2]
    one, other = (
        np.asarray(Image.open(io.BytesIO(b64decode(data))), float)
        for data in re.findall(r'base64,([^"]+)"', html)[:2]
    )
    unmarked = np.s_[200:260, 100:260]
    assert np.corrcoef(one[unmarked].ravel(), other[unmarked].ravel())[0, 1] > 0.9
    assert drawn[1][0].bbox == pytest.approx(drawn[0][0].bbox, abs=12 if degrees % 90 else 0)


@pytest.mark.parametrize(("redact", "pictures"), [(None, 1), (["plate"], 0)])
def test_a_photo_of_the_wrong_size_is_not_shown_redacted(tmp_path, redact, pictures):
    """Its boxes are misplaced, so the plate would not be hidden."""
    boxes = [("plate", "light", (10, 10, 20, 10)), ("mud", "light", (40, 40, 60, 60))]
    splits = {"train": [photo("a.jpg", boxes=boxes, width=120, height=160)]}
    spec = write_dataset(tmp_path, splits, ("mud", "plate"))
    html = check(spec, output=tmp_path / "check", redact=redact).page.read_text(encoding="utf-8")
    assert 'id="size_mismatch"' in html and html.count("<img") == pictures


def test_pictures_are_large_and_fill_the_window_when_clicked(tmp_path, open_page):
    image, heavy = texture(0, (1600, 1200)), [("mud", "heavy", (40, 30, 30, 60))]
    train = [photo("a.jpg", image, ()), photo("b.jpg", image, heavy)]
    page = open_page(check(write_dataset(tmp_path, {"train": train}), output=tmp_path / "c").page)
    words = re.findall("clean|heavy", page.inner_text("#conflicting_grades figure"))
    assert words == ["clean", "heavy"] * 2
    picture = page.locator("#conflicting_grades img").last
    before = picture.bounding_box()["width"]
    assert before > 480 and picture.evaluate("image => image.naturalWidth") == 1280
    for close in (picture.click, lambda: page.keyboard.press("Escape")):
        picture.click()
        assert picture.bounding_box() == {"x": 0, "y": 0, "width": 1280, "height": 800}
        close()
        assert picture.bounding_box()["width"] == before
