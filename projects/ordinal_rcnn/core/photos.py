"""The one photo reader, shared by training, prediction and the dataset checks."""

import unicodedata
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from .errors import OrdinalRCNNError
from .storage import PathLike

pi_heif.register_heif_opener()
# Pillow warns from 89 megapixels, which phones exceed. MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".heic", ".heif"}
    | {".png", ".bmp", ".tif", ".tiff", ".webp"}
)
MAX_PIXELS = 170_000_000
QUALITY_SIZE = 256
"""The longer side at which brightness and sharpness are measured."""

Resized = Callable[[int, int], tuple[int, int]]
"""Maps a photo's upright width and height to the size wanted."""

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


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
    brightness: float | None = None
    """The mean grey level, from 0 to 255."""
    sharpness: float | None = None
    """The variance of the grey levels' Laplacian; 0 is a photo with no edge."""


def is_photo(path: Path) -> bool:
    """Tell by its name whether a file is a photo. macOS's `._` side files are not."""
    return path.suffix.lower() in PHOTO_SUFFIXES and not path.name.startswith("._")


def locate_photo(root: Path, file_name: str) -> Path:
    """Return the path of a named photo, whose Korean or accented letters macOS may have split."""
    decomposed = root / unicodedata.normalize("NFD", file_name)
    path = root / file_name
    return decomposed if path != decomposed and not path.exists() and decomposed.exists() else path


def photo_size(path: PathLike) -> tuple[int, int]:
    """Return the upright width and height, from the file's header."""
    with _open(path) as image:
        return _turned(image.size, _orientation(image))


def read_photo(path: PathLike, resized: Resized | None = None, *, measure: bool = False) -> Photo:
    """Read a photo upright, as 8-bit RGB.

    Args:
        path: the file.
        resized: gives the size wanted. A JPEG that shrinks is decoded at reduced size, which is
            several times faster.
        measure: also measure brightness and sharpness.

    Raises:
        PhotoError: the photo is missing, broken or past the pixel limit.
    """
    with _open(path) as image:
        return _prepare(image, resized, measure)


def as_photo(image: Image.Image, resized: Resized | None = None, *, measure: bool = False) -> Photo:
    """Do for an image in memory what `read_photo` does for a file. The image is left as it is."""
    image.load()
    return _prepare(image.copy(), resized, measure)


def _prepare(image: Image.Image, resized: Resized | None, measure: bool) -> Photo:
    orientation = _orientation(image)
    width, height = _turned(image.size, orientation)
    size = _turned(resized(width, height), orientation) if resized else image.size
    scale = min(1, QUALITY_SIZE / max(width, height))
    small = max(1, round(image.width * scale)), max(1, round(image.height * scale))

    # A reduced JPEG's size is rounded up; `box` is the part of it that the photo fills.
    drafted = image.draft("RGB", (max(size[0], small[0]), max(size[1], small[1])))
    box = drafted[1] if drafted else None
    image.load()
    rgb = _to_rgb(image)
    pixels = rgb.resize(size, Image.Resampling.BILINEAR, box)
    if orientation in _TURNS:
        pixels = pixels.transpose(_TURNS[orientation])
    pixels.info = {}  # or the orientation would be applied again
    if not measure:
        return Photo(pixels, width, height)
    grey = rgb.convert("L").resize(small, Image.Resampling.BILINEAR, box)
    return Photo(pixels, width, height, *_quality(np.asarray(grey, dtype=np.float32)))


def _quality(grey: np.ndarray) -> tuple[float, float]:
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    laplacian = around - 4 * grey[1:-1, 1:-1]
    return round(float(grey.mean()), 1), round(float(laplacian.var()), 1) if laplacian.size else 0.0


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
    except PhotoError:
        raise
    except Exception as error:  # the decoders raise many types, and one photo must not end a run
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise PhotoError(path, reason or type(error).__name__) from error


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF itself, and pi-heif a HEIC, whose tag it then resets.
    return 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)


def _turned(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation in _SIDEWAYS else size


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
