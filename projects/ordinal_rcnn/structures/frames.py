"""Telling a file of several pictures from one photo with a thumbnail, a depth map or a gain map."""

from typing import IO, Any

import pillow_heif
from PIL import ExifTags, Image

_SEQUENCE_BRANDS = (b"msf1", b"hevc", b"hevx", b"hevs", b"hevm")
_TIFF_PREVIEW_OR_MASK = 0b101
"""Bits of NewSubfileType."""
_MPO_ENTRIES = 0xB002
_MAX_FRAMES = 32


def has_several_pictures(image: Any, file: IO[bytes]) -> bool:
    """Tell whether a file holds a page or a frame besides its first.

    Args:
        image: the file, newly opened. It may be left on another frame.
    """
    if image.format == "HEIF":
        return _heif_has_several(file)
    if image.format == "MPO":
        return _mpo_has_several(image)
    if image.format == "TIFF":
        return _tiff_has_several(image)
    return bool(getattr(image, "is_animated", False))


def _heif_has_several(file: IO[bytes]) -> bool:
    # A sequence is stored as a video track, of which the decoder shows only the cover.
    file.seek(0)
    brands = file.read(min(int.from_bytes(file.read(4)), 256))
    if any(brand in brands for brand in _SEQUENCE_BRANDS):
        return True
    file.seek(0)
    heif = pillow_heif.open_heif(file)  # lists no thumbnail, depth map or auxiliary image
    others = (each for index, each in enumerate(heif) if index != heif.primary_index)
    return any(each.mode.startswith("RGB") or each.size == heif.size for each in others)


def _mpo_has_several(image: Any) -> bool:
    """Phones append previews and maps with no type to a JPEG. They are smaller, or grey."""
    (width, height), mode = image.size, image.mode
    for index, entry in enumerate(image.mpinfo[_MPO_ENTRIES][1:_MAX_FRAMES], 1):
        kind = entry["Attribute"]["MPType"]
        if kind.startswith("Large Thumbnail"):
            continue
        try:
            image.seek(index)
        except Exception:  # an editor dropped the appended images, and kept their index
            return False
        is_map = image.width * image.height < width * height or (image.mode == "L" and mode != "L")
        if kind.startswith("Multi-Frame") or not is_map:
            return True
    return False


def _tiff_has_several(image: Image.Image) -> bool:
    for index in range(1, _MAX_FRAMES):
        try:
            image.seek(index)
        except EOFError:
            return False
        except Exception:  # a page that is damaged could still be the dirty one
            return True
        if not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & _TIFF_PREVIEW_OR_MASK:
            return True
    return True
