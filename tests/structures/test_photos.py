import base64
import hashlib
import io
import os
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile, ImageFilter, ImageOps, PngImagePlugin, features

from ordinal_rcnn.structures import decoding
from ordinal_rcnn.structures.memory import MemoryBudget
from ordinal_rcnn.structures.photos import (
    MAX_PHOTO_BYTES,
    PhotoError,
    locate_photo,
    photo_size,
    read_photo,
)

# `quarters()` as a phone stores a photo held upright: pixels on their side, the turn both in the
# container and in EXIF.
TURNED_HEIC = """
AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAA
ADRpbG9jAAAAAERAAAIAAQAAAAABxQABAAAAAAAAAOoAAgAAAAACrwABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAA
AAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAA
kAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBhZbq
SSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAYAAAABBw
aXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAARZt
ZGF0AAAA5igBrwngITl1X1/5lX//+mbX//ycx1nnn8/vjnf0+RN/7mvOqFEf/5yUQHsc93/KMSShBIIFlgWv5xtpKC6/Jq0dteQn
04M+0ZbJvrXh2tdJ/u9/ew1lifZWGSsVzuIJD15OmLM5oGRAxvrFXUkFs6HMelptWwkpPMjUUUi6OgFec3z/73dYfuoF37ug5XKZ
QqQP11WMHmfX7Xscs5w4RgDvAbW/sKw3gsm+FKpOztTghD3qkQW9uhYekizclMkfy3dDazKl3a13sF4DHfhXm8zj6qWht7jAlTp8
St5aKMhintcvPPt/AAAABkV4aWYAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAAAAAA
"""


def quarters(width=96, height=64):
    colors = [[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 255)]]
    return Image.fromarray(np.uint8(colors)).resize((width, height), Image.Resampling.NEAREST)


def textured(width, height):
    cells = np.random.default_rng(0).integers(0, 256, (60, 80, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize((width, height), Image.Resampling.NEAREST)


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def assert_alike(actual, expected, tolerance=8):
    assert (actual.mode, actual.size) == ("RGB", expected.size)
    assert abs(np.asarray(actual, float) - np.asarray(expected, float)).mean() < tolerance


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo_reads_upright(tmp_path, suffix, orientation):
    path = tmp_path / f"a.{suffix}"
    quarters().save(path, exif=exif(orientation))
    stored = quarters()
    stored.info["exif"] = exif(orientation).tobytes()
    expected = ImageOps.exif_transpose(stored)

    assert photo_size(path) == expected.size
    assert_alike(read_photo(path).image, expected)
    half = read_photo(path, lambda width, height: (width // 2, height // 2))
    assert (half.width, half.height) == expected.size
    assert_alike(half.image, expected.reduce(2), 14)
    assert_alike(read_photo(half.image).image, half.image)  # not turned a second time
    with Image.open(path) as image:
        assert_alike(read_photo(image).image, expected)


def test_a_heic_is_turned_once(tmp_path):
    path = tmp_path / "IMG_0001.HEIC"
    path.write_bytes(base64.b64decode(TURNED_HEIC))
    assert photo_size(path) == (96, 64)
    assert_alike(read_photo(path).image, quarters())


def test_an_mpo_gives_its_first_frame_upright(tmp_path):
    path = tmp_path / "a.jpg"
    sideways = quarters().transpose(Image.Transpose.ROTATE_90)
    depth_map = Image.new("RGB", (20, 30))
    sideways.save(path, "MPO", save_all=True, append_images=[depth_map], exif=exif(6))
    with Image.open(path) as image:
        assert image.format == "MPO"
    assert_alike(read_photo(path).image, quarters())


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [("png", "u2", 65535), ("tif", "u2", 65535), ("tif", ">u2", 65535), ("tif", "f4", 1)],
)
def test_deep_grey_keeps_its_whole_range(tmp_path, suffix, dtype, white):
    ramp = np.tile(np.linspace(0, 1, 256), (8, 1))
    Image.fromarray((ramp * white).astype(dtype)).save(path := tmp_path / f"a.{suffix}")
    assert_alike(read_photo(path).image, Image.fromarray(ramp * 255).convert("RGB"), 1)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "jpg"), ("CMYK", "jpg"), ("P", "png"), ("1", "png"), ("LA", "png")]
)
def test_other_colour_modes_become_rgb(tmp_path, mode, suffix):
    image = quarters().convert(mode)
    image.save(path := tmp_path / f"a.{suffix}")
    assert_alike(read_photo(path).image, image.convert("RGB"))


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (4, 4), (200, 0, 0, 0)).save(path := tmp_path / "a.png")
    assert read_photo(path).image.getpixel((1, 1)) == (255, 255, 255)


def test_reduced_decoding_does_not_shift_the_photo(tmp_path):
    pixels = np.zeros((2049, 2049), dtype=np.uint8)  # an eighth of this is rounded up the most
    pixels[:, 1921:] = 255
    Image.fromarray(pixels).save(path := tmp_path / "a.jpg", quality=95)
    row = np.asarray(read_photo(path, lambda *_: (256, 256)).image)[100, :, 0]
    assert row.sum() / 255 == pytest.approx(256 * 128 / 2049, abs=0.1)


def test_quality_hardly_depends_on_the_models_size(tmp_path):
    textured(2400, 1800).save(path := tmp_path / "a.jpg", quality=95)
    sizes = [(64, 48), (512, 384), (2400, 1800)]
    photos = [read_photo(path, lambda *_, size=size: size, measure=True) for size in sizes]
    for photo in photos:
        assert photo.quality["brightness"] == pytest.approx(photos[-1].quality["brightness"], abs=1)
        assert photo.quality["sharpness"] == pytest.approx(photos[-1].quality["sharpness"], rel=0.2)


def test_quality_falls_with_darkness_and_blur():
    image = textured(640, 480)
    good = read_photo(image, measure=True)
    assert (
        read_photo(image.point(lambda value: value // 8), measure=True).quality["brightness"] < 20
    )
    assert (
        read_photo(image.filter(ImageFilter.GaussianBlur(8)), measure=True).quality["sharpness"]
        < 10
    )
    assert good.quality["brightness"] > 100
    assert good.quality["sharpness"] > 1000
    assert read_photo(Image.new("L", (1, 1), 9), measure=True).quality["sharpness"] == 0


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "heic"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6, 0.9])
def test_a_file_that_is_cut_short_is_an_error_that_names_it(tmp_path, suffix, share):
    path = tmp_path / f"cut.{suffix}"
    if suffix == "heic":
        path.write_bytes(base64.b64decode(TURNED_HEIC))
    else:
        textured(160, 120).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(PhotoError, match=f"cut.{suffix}"):
        read_photo(path)


def test_a_heic_of_no_width_is_an_error(tmp_path):
    data = bytearray(base64.b64decode(TURNED_HEIC))
    struct.pack_into(">I", data, data.index(b"ispe") + 8, 0)
    (tmp_path / "a.heic").write_bytes(data)
    with pytest.raises(PhotoError):
        read_photo(tmp_path / "a.heic")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest resets ours
@pytest.mark.parametrize("side", [13_100, 60_000])
def test_a_photo_past_the_limit_is_not_decoded(tmp_path, monkeypatch, side):
    quarters().save(path := tmp_path / "a.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    with pytest.raises(PhotoError, match=r"limit of \d+ megapixels"):
        read_photo(path)


def test_a_name_that_macos_decomposed_is_found(tmp_path):
    (tmp_path / unicodedata.normalize("NFD", "차량.jpg")).touch()
    assert locate_photo(tmp_path, "차량.jpg").exists()
    assert locate_photo(tmp_path, "없음.jpg") == tmp_path / "없음.jpg"


def test_a_grey_value_means_the_same_in_every_photo(tmp_path):
    for value in (4000, 4200):
        Image.fromarray(np.full((4, 4), value, np.uint16)).save(path := tmp_path / "a.png")
        assert read_photo(path).image.getpixel((0, 0)) == (16, 16, 16)
    with pytest.raises(PhotoError, match="from 0 to 1"):
        read_photo(Image.new("F", (4, 4), 200))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(options):
    textured(160, 120).save(file := io.BytesIO(), "JPEG", **options)
    data = file.getvalue()
    assert read_photo(data[:-2]).image == read_photo(data).image
    restart = data.rfind(b"\xff\xd6") if "restart_marker_rows" in options else -200
    for end in (-20, restart, len(data) // 2):
        with pytest.raises(PhotoError, match="truncated"):
            read_photo(data[:end])


def test_a_large_jpeg_that_is_cut_short_is_refused_however_small_it_is_read():
    grey = np.random.default_rng(0).integers(100, 105, (1536, 2048), np.uint8)
    Image.fromarray(grey).convert("RGB").save(file := io.BytesIO(), "JPEG", quality=92)
    data = file.getvalue()
    assert read_photo(data[:-2], lambda *_: (40, 30)).image.size == (40, 30)
    for end in np.linspace(0.5, 0.99, 30) * len(data):
        with pytest.raises(PhotoError, match="truncated"):
            read_photo(data[: int(end)], lambda *_: (40, 30))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "it is empty"),
        (b"PK\x03\x04" + bytes(40), "it is a zip archive"),
        (b"\0\0\0\x14ftypqt  " + bytes(40), "it is a video"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not in a known photo format"),
    ],
)
def test_a_file_that_is_no_photo_is_named_for_what_it_is(data, reason):
    with pytest.raises(PhotoError, match=reason):
        read_photo(data)


def test_a_pipe_and_a_huge_file_are_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    quarters().save(tmp_path / "huge.jpg")
    os.truncate(tmp_path / "huge.jpg", MAX_PHOTO_BYTES + 1)  # sparse: it takes no space
    for name, reason in (("pipe.jpg", "a pipe"), ("huge.jpg", "limit of 512 MB")):
        with pytest.raises(PhotoError, match=reason):
            read_photo(tmp_path / name)


@pytest.mark.parametrize("format_", ["JPEG", "GIF", "AVIF"])
def test_a_photo_needs_no_extension(tmp_path, format_):
    if format_ == "AVIF" and not features.check("avif"):
        pytest.skip("this build of Pillow has no AVIF")
    quarters().save(tmp_path / "upload", format_)
    assert_alike(read_photo(tmp_path / "upload").image, quarters())


def encoded(format_, image=None, **options):
    (image or quarters()).save(file := io.BytesIO(), format_, **options)
    return file.getvalue()


def with_segment(marker, content):
    data = encoded("JPEG", dpi=(72, 72))
    segment = bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content
    return data[:20] + segment + data[20:]


def with_chunk(kind, content, crc=None, at=33):
    data = encoded("PNG")
    crc = zlib.crc32(kind + content) if crc is None else crc
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", crc)
    return data[:at] + chunk + data[at:]


DAMAGED_METADATA = {
    "JPEG, EXIF with no byte order": with_segment(0xE1, b"Exif\0\0" + bytes(30)),
    "JPEG, EXIF cut short": with_segment(0xE1, exif(6).tobytes()[:12]),
    "JPEG, no such orientation": with_segment(0xE1, exif(77).tobytes()),
    "JPEG, short ICC": with_segment(0xE2, b"ICC_PROFILE\0"),
    "JPEG, short JFIF": with_segment(0xE0, b"JFIF\0"),
    "JPEG, short Photoshop": with_segment(0xED, b"Photoshop 3.0\08BIM\0\1"),
    "JPEG, broken MPF": with_segment(0xE2, b"MPF\0II*\0" + b"\xff" * 20),
    "PNG, broken EXIF": with_chunk(b"eXIf", bytes(30)),
    "PNG, bad checksum": with_chunk(b"tEXt", b"a\0b", crc=0),
    "PNG, long text": with_chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2**21))),
    "PNG, long text last": with_chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2**21)), at=-12),
    "PNG, broken ICC": with_chunk(b"iCCP", b"a\0\7"),
    "PNG, short pHYs": with_chunk(b"pHYs", b"\0"),
    "WebP, broken EXIF": encoded("WEBP", exif=b"Exif\0\0" + bytes(30)),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", DAMAGED_METADATA)
def test_sound_pixels_are_read_whatever_their_metadata(name):
    assert photo_size(DAMAGED_METADATA[name]) == (96, 64)
    photo = read_photo(DAMAGED_METADATA[name], measure=True)
    assert_alike(photo.image, quarters())
    assert photo.sha256 == hashlib.sha256(DAMAGED_METADATA[name]).hexdigest()


def test_other_damaged_metadata_does_not_lose_the_orientation():
    turned = encoded("JPEG", quarters().transpose(Image.Transpose.ROTATE_90), exif=exif(6))
    damaged = turned[:2] + b"\xff\xe2\0\x0eICC_PROFILE\0" + turned[2:]
    assert_alike(read_photo(damaged).image, quarters())


@pytest.mark.parametrize("format_", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "GIF", "BMP"])
@pytest.mark.parametrize(
    "trailer",
    [b"\n", bytes(999), b"\0\0\x01\x0aImage_UTC_Data1SEFT", b"\0\0\0\x10ftypmp42\0\0\0\0\xff\xd8"],
)
def test_bytes_after_the_image_are_ignored(format_, trailer):
    if format_ == "AVIF" and not features.check("avif"):
        pytest.skip("this build of Pillow has no AVIF")
    photo = read_photo(encoded(format_) + trailer, measure=True)
    assert_alike(photo.image, quarters())
    assert not photo.is_one_of_several


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_DECODING_BYTES", 10**6)
    monkeypatch.setattr(decoding, "_budget", MemoryBudget(10**6))


@pytest.mark.usefixtures("small_budget")
def test_with_limited_memory_only_what_decodes_small_may_be_large():
    def read(format_, **options):
        return read_photo(encoded(format_, quarters(2048, 2048), **options), lambda *_: (96, 64))

    assert_alike(read("JPEG").image, quarters())
    assert_alike(
        read("HEIF", thumbnails=[256], enc_params={"preset": "ultrafast"}).image, quarters()
    )
    for format_, options in (("PNG", {}), ("JPEG", {"progressive": True})):
        with pytest.raises(PhotoError, match="Send it as an ordinary JPEG"):
            read(format_, **options)


@pytest.mark.usefixtures("small_budget")
def test_with_limited_memory_the_file_itself_counts():
    assert_alike(read_photo(encoded("JPEG") + bytes(10**5)).image, quarters())
    with pytest.raises(PhotoError, match="too large to decode"):
        read_photo(encoded("JPEG") + bytes(10**6))


def test_with_limited_memory_a_png_is_read_without_its_packed_text(monkeypatch):
    monkeypatch.setattr(decoding, "_budget", None)
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_MEMORY", PngImagePlugin.MAX_TEXT_MEMORY)
    decoding.limit_memory()
    text = PngImagePlugin.PngInfo()
    for number in range(5):
        text.add_text(str(number), "a" * 10**6, zip=True)
    data = encoded("PNG", pnginfo=text)
    with pytest.raises(ValueError, match="Too much memory"):
        Image.open(io.BytesIO(data))
    assert_alike(read_photo(data).image, quarters())


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_jpeg_of_200_megapixels_is_read():
    # A grey photo's blocks are all alike, so those of a small one can be repeated.
    head, scan = encoded("JPEG", Image.new("L", (32, 8), 128)).split(b"\x00\x3f\x00")
    head = head.replace(struct.pack(">BHH", 8, 8, 32), struct.pack(">BHH", 8, 12240, 16320))
    data = head + b"\x00\x3f\x00" + scan[:-2] * (16320 * 12240 // 256) + scan[-2:]
    photo = read_photo(data, lambda *_: (64, 48))
    assert (photo.width, photo.height, photo.image.getpixel((63, 47))) == (16320, 12240, (128,) * 3)
