import hashlib
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

from ordinal_rcnn.structures import photos
from ordinal_rcnn.structures.jpeg_halves import decode_in_halves
from ordinal_rcnn.structures.photos import PhotoError, read_photo

BY_ROW = {"restart_marker_rows": 1}


def jpeg(size=(403, 517), mode="RGB", **options):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1] // 4, size[0] // 4, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).resize(size).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def in_halves(data, reduction=8):
    with ThreadPoolExecutor(1) as helper:
        return decode_in_halves(io.BytesIO(data), reduction, helper)


def read(data, two_cores):
    try:
        photo = read_photo(data, lambda w, h: (w // 9, h // 9), measure=True, two_cores=two_cores)
    except PhotoError as error:
        return error.reason
    return photo.measures | {"image": photo.image, "width": photo.width}


@pytest.mark.parametrize("reduction", [4, 8])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("markers", [BY_ROW, *({"restart_marker_blocks": n} for n in (1, 3))])
def test_the_halves_have_the_pixels_of_the_whole(reduction, subsampling, markers):
    data = jpeg(subsampling=subsampling, **markers)
    whole = Image.open(io.BytesIO(data))
    whole.draft("RGB", (whole.width // reduction, 1))
    assert np.array_equal(in_halves(data + jpeg((16, 16)), reduction), whole)


@pytest.mark.parametrize(
    "options",
    [
        {},
        BY_ROW | {"progressive": True},
        BY_ROW | {"mode": "L"},
        BY_ROW | {"mode": "CMYK"},
        BY_ROW | {"size": (400, 128)},  # too few markers
        BY_ROW | {"size": (400, 130)},  # a lower half of two rows
    ],
)
def test_other_files_are_left_to_the_ordinary_decoder(options):
    assert in_halves(jpeg(**options)) is None


def test_a_large_file_is_read_alike_on_two_cores(monkeypatch):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    data = jpeg((2100, 1570), exif=tags, **BY_ROW)
    halves = []

    def spy(*arguments):
        halves.append(decode_in_halves(*arguments))
        return halves[-1]

    monkeypatch.setattr(photos, "decode_in_halves", spy)
    photo = read(data, True)
    assert photo == read(data, False) and [each.size for each in halves] == [(263, 197)]
    assert (photo["width"], photo["sha256"]) == (1570, hashlib.sha256(data).hexdigest())


@pytest.mark.parametrize("seed", range(8))
def test_a_damaged_file_is_read_or_refused_alike_on_two_cores(seed, monkeypatch):
    monkeypatch.setattr(photos, "_MIN_BYTES_FOR_TWO_CORES", 0)
    data, rng = jpeg((1030, 1100), **BY_ROW), np.random.default_rng(seed)
    at = rng.integers(len(data))
    for damaged in (
        data[:at],
        data[:-2],
        data[:at] + data[at + 50 :],
        data[:at] + rng.bytes(50) + data[at + 50 :],
        data[:at] + data[at:].replace(b"\xff\xd3", b"\xff\xd5", 1),
    ):
        assert read(damaged, True) == read(damaged, False)
