import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from ordinal_rcnn.datasets import duplicates
from ordinal_rcnn.datasets.duplicates import find_duplicates, find_matches, fingerprint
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


def duplicate_pairs(images, groups=None):
    matches = find_duplicates([fingerprint(each) for each in images], groups or range(len(images)))
    return [(match.first, match.second) for match in matches]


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
    assert duplicate_pairs([*images, EDITS[edit](images[5])]) == [(5, 12)]


@pytest.mark.parametrize("edit", [*(way.name for way in Image.Transpose), "turned -10"])
def test_a_match_maps_a_point_into_the_duplicate(edit):
    image, dot = texture(0, (200, 200)), Image.new("L", (200, 200))
    dot.paste(255, (48, 68, 52, 72))
    (match,) = find_matches([fingerprint(image), fingerprint(EDITS[edit](image))], [0, 1])
    expected = np.argwhere(np.asarray(EDITS[edit](dot)) > 100).mean(axis=0)[::-1] / 200
    assert match.transform(np.array([[0.25, 0.35]]))[0] == pytest.approx(expected, abs=0.02)


def test_a_fixed_camera_with_another_subject_is_examined_and_rejected(monkeypatch):
    monkeypatch.setattr(duplicates, "_LOOK_ALIKE_AGREEMENT", 0)
    first, second = texture(0, (320, 240)), texture(0, (320, 240))
    second.paste(texture(1, (320, 240)).crop((120, 90, 190, 140)), (120, 90))
    (match,) = find_matches([fingerprint(first), fingerprint(second)], [0, 1])
    assert not match.is_duplicate


def test_plain_photos_are_copies_only_when_nothing_has_moved():
    def box(left):
        image = Image.new("RGB", (200, 200), "grey")
        image.paste("brown", (left, 70, left + 30, 100))
        return image

    blanks = [Image.new("RGB", (50, 50), colour) for colour in ("black", "white", "black")]
    assert duplicate_pairs([*blanks, box(60), box(66), box(60).resize((150, 150))]) == [
        (0, 2),
        (3, 5),
    ]


def test_many_copies_within_each_split_do_not_hide_the_leak_between_them():
    image = texture(0)
    crowd = [recompress(each, q) for each in (image, image.rotate(8)) for q in range(80, 90)]
    found = duplicate_pairs(crowd, ["train"] * 10 + ["val"] * 10)
    assert any(first < 10 <= second for first, second in found)


def test_the_result_does_not_depend_on_the_size_of_a_block(monkeypatch):
    images = [texture(seed) for seed in range(15)]
    monkeypatch.setattr(duplicates, "_BLOCK_CELLS", 64)
    monkeypatch.setattr(duplicates, "_BLOCK_PAIRS", 7)
    assert duplicate_pairs([*images, *map(ImageOps.flip, images)]) == [
        (n, n + 15) for n in range(15)
    ]


def test_the_digest_that_split_json_stores_never_changes():
    pixels = (np.arange(60 * 80 * 3) % 251).astype(np.uint8).reshape(60, 80, 3)
    assert fingerprint(Image.fromarray(pixels)).digest.hex() == "27a67858e72f5a8aba80329a291b4231"


def test_no_photo_and_one_photo_have_no_match():
    assert duplicate_pairs([]) == duplicate_pairs([texture(0)]) == []


def test_the_matches_do_not_depend_on_the_photos_order():
    images = [edit(texture(n)) for n in range(2) for edit in list(EDITS.values())[1:11]]
    prints, groups = [fingerprint(each) for each in images], [n % 3 for n in range(20)]
    forwards = {(x.first, x.second, x.agreement) for x in find_matches(prints, groups)}
    backwards = find_matches(prints[::-1], groups[::-1])
    assert forwards == {(19 - x.second, 19 - x.first, x.agreement) for x in backwards}
