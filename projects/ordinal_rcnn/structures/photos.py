"""The one photo reader, shared by training, prediction and the dataset checks."""

import hashlib
import io
import os
import re
import stat
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote_to_bytes

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from . import copies, quality
from .errors import OrdinalRCNNError
from .storage import PathLike, as_path, is_path, is_remote, reason_of

pi_heif.register_heif_opener()
# Pillow warns from 89 megapixels, which phones exceed. MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", "image file could not be identified because")

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif", ".jp2"}
    | {".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}
)
MAX_PIXELS = 170_000_000
MAX_PHOTO_BYTES = 512 * 1024**2

PhotoLike = PathLike | bytes | IO[bytes] | Image.Image | np.ndarray
"""A path or URL, a file's bytes, an open file, a Pillow image or an (H, W, 3) uint8 RGB array."""

ResizeRule = Callable[[int, int], tuple[int, int]]
"""Maps a photo's upright width and height to the size wanted."""

_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_NEVER_OPENED = {"EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
"""EPS would run Ghostscript. Pillow identifies the others, but cannot decode them."""
_UNREADABLE = {
    rb"$": "it is empty",
    rb"PK\x03\x04": "it is a zip archive",
    rb"....ftypavi[fs]": "it is AVIF, and this build of Pillow cannot read it",
    rb"....ftyp(qt|mp4|isom|3gp)": "it is a video",
}


class PhotoError(OrdinalRCNNError):
    """A photo is missing, broken or too large. `reason` says which, without the path."""

    def __init__(self, path: object, reason: str, missing: bool = False) -> None:
        super().__init__(path, reason, missing)
        self.path, self.reason, self.missing = path, reason, missing

    def __str__(self) -> str:
        return f"Cannot read the photo {self.path}: {self.reason}. Replace it or leave it out."


@dataclass(frozen=True)
class Photo:
    """Upright RGB pixels, perhaps resized, and the upright size of the file's own pixels."""

    image: Image.Image
    width: int
    height: int
    grey: Image.Image | None = None
    """The small copy on which its quality is measured, if that was asked for."""
    sha256: str | None = None
    """Of its file, if it has one and was measured."""

    @property
    def quality(self) -> dict[str, float]:
        """The quality measures. They are computed at each call."""
        return {} if self.grey is None else quality.measure(self.grey)

    @property
    def measures(self) -> dict[str, Any]:
        """What a `PhotoPrediction` holds of the photo itself: its quality and its identity."""
        if self.grey is None:
            return {}
        return {**self.quality, "sha256": self.sha256, "fingerprint": copies.fingerprint(self.grey)}


def is_photo(path: Path) -> bool:
    """Tell by its name whether a file is a photo. macOS's `._` side files are not."""
    return path.suffix.lower() in PHOTO_SUFFIXES and not path.name.startswith("._")


def looks_like_photo(path: PathLike) -> bool:
    """Tell by its header whether a file is a photo."""
    try:
        return all(photo_size(path))
    except PhotoError:
        return False


def locate_photo(root: PathLike, file_name: str) -> Path:
    """Return the path of a photo by its `file_name`, whatever the name's encoding on disk."""
    if is_remote(file_name):
        return as_path(file_name)
    path = as_path(root)
    if (file_name.isascii() and "%" not in file_name) or (path / file_name).exists():
        return path / file_name
    for part in Path(file_name).parts:
        raw = re.sub(rb"(%[89A-F][0-9A-F])+", lambda run: unquote_to_bytes(run[0]), part.encode())
        spellings = (part, unicodedata.normalize("NFD", part), os.fsdecode(raw))
        path /= next((each for each in spellings if (path / each).exists()), part)
    return path


def photo_size(photo: PhotoLike) -> tuple[int, int]:
    """Return the upright width and height, from the file's header."""
    with _open(photo) as (image, _):
        return _upright_size(image.size, _orientation(image))


def read_photo(
    photo: PhotoLike, resized: ResizeRule | None = None, *, measure: bool = False
) -> Photo:
    """Read a photo upright, as 8-bit RGB. An image in memory is left as it is.

    Args:
        resized: gives the size wanted. A JPEG that shrinks is decoded at reduced size, which is
            several times faster.
        measure: keep the grey copy that `Photo.quality` needs, and hash the file.

    Raises:
        PhotoError: the photo is missing, broken or past a limit.
    """
    with _open(photo) as (image, file):
        if image is photo:
            image.load()  # or Pillow would reduce the caller's own JPEG
        try:
            read = _prepare(image, resized, measure)
        except OSError:
            if not (file and image.format == "JPEG" and (whole := _with_end_marker(file))):
                raise
            read = _prepare(whole, resized, measure)
        return replace(read, sha256=_sha256(file)) if file and measure else read


def _sha256(file: Any) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()


def _with_end_marker(file: IO[bytes]) -> Image.Image | None:
    """Open a JPEG that lacks only its end marker; return None if pixels are missing too.

    libjpeg would fill missing pixels with grey. None are missing if appending filler bytes leaves
    the decoded image the same.
    """
    file.seek(0)
    data = file.read()
    restarts = re.findall(rb"\xff[\xd0-\xd7]", data.rpartition(b"\xff\xda")[2])
    filler = b"\x55" * 64 + bytes([0xFF, 0xD0 + len(restarts) % 8]) + b"\x55" * 64
    ended, filled = (io.BytesIO(data + extra + b"\xff\xd9") for extra in (b"", filler))
    with suppress(OSError):
        if hash(Image.open(ended).tobytes()) == hash(Image.open(filled).tobytes()):
            return Image.open(ended)
    return None


def source_name(photo: PhotoLike) -> str:
    """Return a photo's path, or "image" for one that has none."""
    if is_path(photo):
        return str(photo)
    name = getattr(photo, "name", None)
    return name if isinstance(name, str) and name else "image"


def _prepare(image: Image.Image, resized: ResizeRule | None, measure: bool) -> Photo:
    orientation = _orientation(image)
    width, height = _upright_size(image.size, orientation)
    size = _upright_size(resized(width, height), orientation) if resized else image.size
    scale = min(1, quality.QUALITY_SIZE / max(width, height))
    small = max(1, round(image.width * scale)), max(1, round(image.height * scale))

    # A reduced JPEG's size is rounded up; `box` is the part of it that the photo fills.
    drafted = image.draft("RGB", (max(size[0], small[0]), max(size[1], small[1])))
    box = drafted[1] if drafted else None
    image.load()
    rgb = _to_rgb(image)
    pixels = rgb.resize(size, Image.Resampling.BILINEAR, box)
    if orientation in _TRANSPOSES:
        pixels = pixels.transpose(_TRANSPOSES[orientation])
    pixels.info = {}  # or the orientation would be applied again
    if not measure:
        return Photo(pixels, width, height)
    grey = rgb.convert("L").resize(small, Image.Resampling.BILINEAR, box)
    return Photo(pixels, width, height, grey)


@contextmanager
def _open(photo: PhotoLike) -> Iterator[tuple[Image.Image, IO[bytes] | None]]:
    too_large = f"it has more than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with ExitStack() as stack:
            file = None
            if isinstance(photo, np.ndarray):
                image = _from_array(photo)
            elif isinstance(photo, Image.Image):
                image = photo
            else:
                file = _file(photo, stack)
                image = stack.enter_context(_identify(file))
            if not 0 < image.width * image.height <= MAX_PIXELS:
                raise ValueError(too_large if all(image.size) else "it has no pixels")
            yield image, file
    except Image.DecompressionBombError:
        raise PhotoError(source_name(photo), too_large) from None
    except Exception as error:  # the decoders raise many types, and one photo must not end a run
        missing = isinstance(error, FileNotFoundError)
        raise PhotoError(source_name(photo), reason_of(error), missing) from error


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise ValueError(
            f"the array is {pixels.dtype} with the shape {pixels.shape}, not RGB as uint8 with the "
            "shape (height, width, 3)"
        )
    return Image.fromarray(pixels)


def _file(photo: Any, stack: ExitStack) -> IO[bytes]:
    """Return the photo as a seekable binary file, refusing one that is too large."""
    too_large = ValueError(f"it is larger than the limit of {MAX_PHOTO_BYTES // 1024**2} MB")
    if hasattr(photo, "read"):
        if isinstance(photo, io.IOBase) and photo.seekable():
            photo.seek(0)  # as Pillow does
        photo = photo.read(MAX_PHOTO_BYTES + 1)
        if isinstance(photo, str):
            raise ValueError("it was opened as text, not as bytes")
    if isinstance(photo, bytes | bytearray | memoryview):
        if len(photo) > MAX_PHOTO_BYTES:
            raise too_large
        return io.BytesIO(photo)
    if not is_path(photo):
        raise ValueError(f"a {type(photo).__name__} is no path, bytes, file, image or array")
    path = as_path(photo)
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise ValueError("it is a folder, a pipe or a device, not a file")
    if status.st_size > MAX_PHOTO_BYTES:
        raise too_large
    if is_remote(path):
        return io.BytesIO(path.read_bytes())
    return stack.enter_context(path.open("rb"))


@cache
def _formats() -> list[str]:
    Image.preinit()  # the common ones are tried first
    Image.init()
    return [name for name in Image.ID if name not in _NEVER_OPENED]


def _identify(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=_formats())
    except UnidentifiedImageError:
        file.seek(0)
        start = file.read(16)
        reasons = (why for sign, why in _UNREADABLE.items() if re.match(sign, start, re.DOTALL))
        raise ValueError(next(reasons, "it is not in a known photo format")) from None


def _orientation(image: Image.Image) -> int:
    # Pillow applies a TIFF's orientation itself. pi-heif does so for HEIC, and resets the tag.
    return 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation in _SIDEWAYS else size


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255. The scale comes from the bit depth, not the values.
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
        white = 1 if image.mode == "F" else 2 ** min(bits, 16) - 1
        values = np.asarray(image, dtype=np.float32)
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its grey values leave the range from 0 to {white}")
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
