import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from ordinal_rcnn.datasets.copies import find_matches, fingerprint, search
from tests.datasets.textures import texture

BILINEAR = Image.Resampling.BILINEAR


def recompress(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def stamp(image):
    image = image.copy()
    ImageDraw.Draw(image).text((230, 220), "2024-05-01 12:00", fill="orange")
    return image


def copies(images, sides=None):
    matches = find_matches([fingerprint(each) for each in images], sides or range(len(images)))
    return [(match.first, match.second) for match in matches if match.is_copy]


EDITS = {
    "same": lambda image: image,
    "smaller": lambda image: image.resize((128, 96)),
    "stretched": lambda image: image.resize((640, 640)),
    "recompressed": lambda image: recompress(image, 25),
    "grey": ImageOps.grayscale,
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "stamped": stamp,
    "cropped": lambda image: ImageOps.crop(image, (8, 6)),
    "turned 3": lambda image: image.rotate(3, BILINEAR),
    "turned -10": lambda image: image.rotate(-10, BILINEAR),
    "all at once": lambda image: recompress(ImageOps.mirror(image).rotate(7).reduce(2), 60),
    **{way.name: lambda image, way=way: image.transpose(way) for way in Image.Transpose},
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_found_among_other_photos(edit):
    images = [texture(seed, (320, 240)) for seed in range(12)]
    assert copies([*images, EDITS[edit](images[5])]) == [(5, 12)]


@pytest.mark.parametrize("edit", [*(way.name for way in Image.Transpose), "turned -10"])
def test_a_match_carries_a_point_to_its_place_in_the_copy(edit):
    image, dot = texture(0, (200, 200)), Image.new("L", (200, 200))
    dot.paste(255, (48, 68, 52, 72))
    (match,) = find_matches([fingerprint(image), fingerprint(EDITS[edit](image))], [0, 1])
    expected = np.argwhere(np.asarray(EDITS[edit](dot)) > 100).mean(axis=0)[::-1] / 200
    assert match.move(np.array([[0.25, 0.35]]))[0] == pytest.approx(expected, abs=0.02)


def test_a_fixed_camera_with_another_subject_is_examined_and_rejected(monkeypatch):
    monkeypatch.setattr(search, "_LOOK_ALIKE_AGREEMENT", 0)
    first, second = texture(0, (320, 240)), texture(0, (320, 240))
    second.paste(texture(1, (320, 240)).crop((120, 90, 190, 140)), (120, 90))
    (match,) = find_matches([fingerprint(first), fingerprint(second)], [0, 1])
    assert not match.is_copy


def test_plain_photos_are_copies_only_when_nothing_has_moved():
    def box(left):
        image = Image.new("RGB", (200, 200), "grey")
        image.paste("brown", (left, 70, left + 30, 100))
        return image

    blanks = [Image.new("RGB", (50, 50), colour) for colour in ("black", "white", "black")]
    assert copies([*blanks, box(60), box(66), box(60).resize((150, 150))]) == [(0, 2), (3, 5)]


def test_many_copies_within_each_split_do_not_hide_the_leak_between_them():
    image = texture(0)
    crowd = [recompress(each, q) for each in (image, image.rotate(8)) for q in range(80, 90)]
    found = copies(crowd, ["train"] * 10 + ["val"] * 10)
    assert any(first < 10 <= second for first, second in found)


def test_the_result_does_not_depend_on_the_size_of_a_block(monkeypatch):
    images = [texture(seed) for seed in range(15)]
    monkeypatch.setattr(search, "_BLOCK_CELLS", 64)
    monkeypatch.setattr(search, "_BLOCK_PAIRS", 7)
    assert copies([*images, *map(ImageOps.flip, images)]) == [(n, n + 15) for n in range(15)]


def test_no_photo_and_one_photo_have_no_match():
    assert copies([]) == copies([texture(0)]) == []
