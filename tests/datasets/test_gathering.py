"""`dataset export --gather`: photos that a labelling tool can show, and their way back."""

import base64
import json
import shutil

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.datasets.gathering import gather_photos
from ordinal_rcnn.structures.photos import read_photo
from tests.datasets.scenes import spec, write
from tests.datasets.textures import GRADES, texture
from tests.structures.test_photos import TURNED_HEIC, assert_alike, quarters

# Each photo's format. All are stored on their sides, as phones store them.
FORMATS = {
    "van 1/a.tif": "TIFF",
    "van 1/a.jpg": "JPEG",
    "van2/a.tif": "TIFF",
    "van2/b.jfif": "JPEG",
    "van3/misnamed.jpg": "TIFF",
    "van3/c.webp": "WEBP",
}
BOX = [10, 100, 30, 40]


@pytest.fixture
def fleet(tmp_path):
    """A dataset that has labels for one photo of the archive, and predictions for all."""
    exif, images = Image.Exif(), []
    exif[0x0112] = 6
    for seed, (name, format_) in enumerate(FORMATS.items()):
        (tmp_path / "archive" / name).parent.mkdir(parents=True, exist_ok=True)
        texture(seed).save(tmp_path / "archive" / name, format_, exif=exif)
        box = {"bbox": BOX, "class": "mud", "score": 0.9, "grade": seed % 3}
        images.append({"file_name": name, "width": 120, "height": 160, "detections": [box]})
    run = {"classes": ["mud"], "grades": GRADES, "root": "archive", "images": images}
    write(tmp_path / "p.json", run)
    write(tmp_path / "old.csv", "file_name,grade\nvan2/a.tif,light\n")
    splits = {"train": {"annotations": "old.csv", "images": "archive"}}
    return spec(tmp_path, "csv", splits=splits, grade_from=None)


def export(folder, tool, *flags):
    output = folder / ("review.xml" if tool == "cvat" else "review.json")
    words = ["--predictions", folder / "p.json", "--format", tool, "--output", output, *flags]
    assert main(["dataset", "export", *map(str, words)]) == 0
    if tool == "label_studio":
        tasks = json.loads(output.read_bytes())
        write(output, [task | {"annotations": task["predictions"]} for task in tasks])
    return output


def merge(fleet, labels, images):
    """Return each photo's level, by its path."""
    folder = fleet.parent
    words = [fleet, labels, "--images", folder / images, "--output", folder / "new"]
    assert main(["dataset", "merge", *map(str, words)]) == 0
    samples = load_dataset(folder / "new").split("train").samples
    assert all(list(each.regions[0].bbox) == pytest.approx(BOX, abs=0.01) for each in samples)
    return {each.path.relative_to(folder).as_posix(): each.level for each in samples}


def test_the_copies_are_upright_in_formats_that_browsers_show(fleet, tmp_path, capsys):
    export(tmp_path, "cvat")
    assert "Add --gather" in capsys.readouterr().out
    export(tmp_path, "cvat", "--gather", tmp_path / "batch")
    names = (tmp_path / "review.order.txt").read_text(encoding="utf-8").splitlines()
    assert len(names) == len(list((tmp_path / "batch").rglob("*.*"))) == len(FORMATS)
    for name in FORMATS:
        original = tmp_path / "archive" / name
        copy = tmp_path / "batch" / (name if name in names else f"{name}.jpg")
        if name == "van 1/a.jpg":
            assert copy.read_bytes() == original.read_bytes()
            continue
        with Image.open(copy) as shown:
            assert shown.format == ("WEBP" if name.endswith("webp") else "JPEG")
            assert not shown.getexif()
            assert np.abs(np.asarray(shown, float) - read_photo(original).image).mean() < 8


@pytest.mark.parametrize("tool", ["cvat", "label_studio"])
@pytest.mark.parametrize("images", ["archive", "batch"])
def test_corrections_go_onto_the_originals(fleet, tmp_path, tool, images):
    labels = export(tmp_path, tool, "--gather", tmp_path / "batch")
    expected = {f"archive/{name}": seed % 3 + 1 for seed, name in enumerate(FORMATS)}
    assert merge(fleet, labels, images) == expected


@pytest.mark.parametrize("images", ["batch", "downloaded"])
def test_without_the_originals_the_copies_are_used(fleet, tmp_path, images):
    labels = export(tmp_path, "cvat", "--gather", tmp_path / "batch")
    shutil.copytree(tmp_path / "batch", tmp_path / "downloaded")
    texture(9, (120, 160)).save(tmp_path / "archive/van 1/a.jpg")  # a phone reused the name
    levels = merge(fleet, labels, images)
    assert len(levels) == len(FORMATS) and levels[f"{images}/van 1/a.jpg"] == 2
    assert levels["archive/van2/a.tif"] == 3  # the dataset's own photo is still recognised


def test_a_heic_goes_out_as_an_upright_jpeg_and_comes_back_as_itself(fleet, tmp_path):
    original = tmp_path / "archive/IMG_1.HEIC"
    original.write_bytes(base64.b64decode(TURNED_HEIC))
    box = {"bbox": [1, 2, 30, 40], "class": "mud", "score": 0.9, "grade": 2}
    image = {"file_name": original.name, "width": 96, "height": 64, "detections": [box]}
    write(tmp_path / "p.json", json.loads((tmp_path / "p.json").read_bytes()) | {"images": [image]})
    labels = export(tmp_path, "label_studio", "--gather", tmp_path / "batch")
    with Image.open(tmp_path / "batch/IMG_1.HEIC.jpg", formats=["JPEG"]) as shown:
        assert_alike(shown, quarters())
    words = [fleet, labels, "--images", tmp_path / "batch", "--output", tmp_path / "new"]
    assert main(["dataset", "merge", *map(str, words)]) == 0
    sample = load_dataset(tmp_path / "new").split("train").samples[0]
    assert (sample.path, sample.level) == (original, 3)


def test_a_png_with_more_text_than_pillow_unpacks_is_gathered(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", "x" * 3_000_000, zip=True)
    Image.new("RGB", (8, 6)).save(tmp_path / "a.png", pnginfo=text)
    gather_photos(["a.png"], tmp_path, tmp_path / "batch")
    assert Image.open(tmp_path / "batch/a.png").size == (8, 6)
