"""The one photo reader, shared by training, prediction and the dataset checks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .errors import OrdinalRCNNError
from .files import PathLike

pi_heif.register_heif_opener()

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif"}
)
MAX_PIXELS = 170_000_000


class PhotoError(OrdinalRCNNError):
    """A photo is missing, broken or too large. `reason` says which, without the path."""

    def __init__(self, path: PathLike, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read the photo {self.path}: {self.reason}. Replace it or leave it out."


@dataclass(frozen=True)
class Photo:
    """Upright RGB pixels, perhaps resized, and the upright size of the file's own pixels."""

    image: Image.Image
    width: int
    height: int


def is_photo(path: Path) -> bool:
    """Tell by its name whether a file is a photo. macOS's `._` side files are not."""
    return path.suffix.lower() in PHOTO_SUFFIXES and not path.name.startswith("._")


def photo_size(path: PathLike) -> tuple[int, int]:
    """Return the upright width and height, from the file's header."""
    with _open(path) as image:
        return _upright(image, image.size)


def read_photo(
    path: PathLike, resized: Callable[[int, int], tuple[int, int]] | None = None
) -> Photo:
    """Read a photo upright, as 8-bit RGB.

    Args:
        path: the file.
        resized: maps the upright width and height to the size wanted. A JPEG that shrinks
            is decoded at reduced size, which is several times faster.

    Raises:
        PhotoError: the photo is missing, broken or past the pixel limit.
    """
    with _open(path) as image:
        width, height = _upright(image, image.size)
        size = resized(width, height) if resized else (width, height)
        image.draft("RGB", _upright(image, size))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        pixels = _to_rgb(image).resize(size, Image.Resampling.BILINEAR)
    return Photo(pixels, width, height)


@contextmanager
def _open(path: PathLike) -> Iterator[Image.Image]:
    too_large = f"it has more than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PhotoError(path, too_large)
            yield image
    except Image.DecompressionBombError:
        raise PhotoError(path, too_large) from None
    except UnidentifiedImageError:
        raise PhotoError(path, "it is empty or not in a known photo format") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise PhotoError(path, getattr(error, "strerror", None) or str(error)) from None


def _upright(image: Image.Image, size: tuple[int, int]) -> tuple[int, int]:
    # Pillow reports a TIFF's size already turned.
    turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (
        5,
        6,
        7,
        8,
    )
    return (size[1], size[0]) if turned else size


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255. A file does not say how many bits its sensor filled.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32)).clip(0)
        depths = (1, 255, 4095, 65535) if image.mode == "F" else (4095, 65535)
        white = next((depth for depth in depths if values.max() <= depth), values.max())
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
