from ordinal_rcnn.cli import main
from tests.annotations.textures import photo, texture, write_dataset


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
