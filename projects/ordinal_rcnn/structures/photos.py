"""The one photo reader, shared by training, prediction and the dataset checks."""

import hashlib
import io
import os
import re
import stat
import unicodedata
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from . import copies, decoding, quality
from .clutter import file_reason
from .containers import bare
from .errors import OrdinalRCNNError
from .frames import has_several_pictures
from .jpeg_halves import decode_in_halves
from .storage import PathLike, as_path, is_path, is_remote, reason_of

MAX_PIXELS = 250_000_000
"""For the formats in which phones save 200 megapixels."""
_MAX_PIXELS_OF_OTHERS = 170_000_000
_PHONE_FORMATS = ("JPEG", "MPO", "HEIF")

pillow_heif.register_heif_opener()
# Pillow warns above its limit and refuses above twice that, which phones exceed.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", "image file could not be identified because")

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif", ".jp2"}
    | {".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}
)
MAX_PHOTO_BYTES = 512 * 1024**2
_MIN_BYTES_FOR_TWO_CORES = 256 * 1024
"""A smaller file would not repay the start of a thread."""

PhotoLike = PathLike | bytes | IO[bytes] | Image.Image | np.ndarray
"""A path or URL, a file's bytes, an open file, a Pillow image or an (H, W, 3) uint8 RGB array."""

ResizeRule = Callable[[int, int], tuple[int, int]]
"""Maps a photo's upright width and height to the size wanted."""

_Result = TypeVar("_Result")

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
    is_one_of_several: bool = False
    """Its file holds other pages or frames too. Known only if it was measured."""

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
    """Tell by its name whether a file is a photo. Side files and deleted photos are not."""
    return path.suffix.lower() in PHOTO_SUFFIXES and not file_reason(path.name)


def looks_like_photo(photo: PhotoLike) -> bool:
    """Tell by its header whether a file is a photo."""
    try:
        return _apply(lambda _: True, photo)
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
    return _apply(_measure_size, photo)


def read_photo(
    photo: PhotoLike,
    resized: ResizeRule | None = None,
    *,
    measure: bool = False,
    two_cores: bool = False,
) -> Photo:
    """Read a photo upright, as 8-bit RGB. An image in memory is left as it is.

    Args:
        resized: gives the size wanted. A JPEG that shrinks is decoded at reduced size, which is
            several times faster.
        measure: keep the grey copy that `Photo.quality` needs, and examine the file.
        two_cores: let a second thread share the work on a large file. It decodes half of a JPEG
            that has restart markers. The result is the same.

    Raises:
        PhotoError: the photo is missing, broken or past a limit.
    """
    if isinstance(photo, Image.Image):
        # Decode it whole first, or Pillow would shrink the caller's JPEG in place.
        _apply(lambda source: source.image.load(), photo)
    with ThreadPoolExecutor(1) if two_cores else nullcontext() as helper:
        return _apply(lambda source: _read(source, resized, measure, helper), photo)


def source_name(photo: PhotoLike) -> str:
    """Return a photo's path, or "image" for one that has none."""
    if is_path(photo):
        return str(photo)
    name = getattr(photo, "name", None)
    return name if isinstance(name, str) and name else "image"


class _Source(NamedTuple):
    """A photo that is open and not yet decoded."""

    image: Image.Image
    file: IO[bytes] | None = None
    """What `image` reads from."""
    original: IO[bytes] | None = None
    """The user's file, of which `file` may be a bare copy."""
    exif: bytes = b""
    """What was removed from a bare copy."""


def _apply(action: Callable[[_Source], _Result], photo: PhotoLike) -> _Result:
    """Open a photo for an action. If that fails, try its file again with nothing but the pixels."""
    try:
        if isinstance(photo, np.ndarray | Image.Image):
            image = _from_array(photo) if isinstance(photo, np.ndarray) else photo
            return action(_Source(_within_limits(image)))
        with ExitStack() as stack:
            file = _file(photo, stack)
            stack.enter_context(decoding.opened(file))
            try:
                return action(_Source(_identify(file), file, file))
            except Exception:
                file.seek(0)
                data, exif = bare(original := file.read())
                if data == original:
                    raise
            copy = io.BytesIO(data)
            return action(_Source(_identify(copy), copy, file, exif))
    except Exception as error:  # the decoders raise many types, and one photo must not end a run
        missing = isinstance(error, FileNotFoundError)
        raise PhotoError(source_name(photo), reason_of(error), missing) from error


def _measure_size(source: _Source) -> tuple[int, int]:
    image = source.image
    if image.format == "PNG" and "exif" not in image.info:  # it may follow the pixels
        with decoding.reserved(decoding.pixel_bytes(image)):
            image.load()
    return _upright_size(image.size, _orientation(source))


def _read(
    source: _Source, resized: ResizeRule | None, measure: bool, helper: Executor | None
) -> Photo:
    if decoding.file_size(source.original) < _MIN_BYTES_FOR_TWO_CORES:
        helper = None
    digest = None
    if measure and source.original:
        digest = _start(helper, hashlib.sha256, decoding.contents(source.original))
    try:
        photo = _decode(source, resized, measure, helper)
    except OSError:
        if not (whole := _decode_with_end_marker(source, resized, measure)):
            raise
        photo = whole
    if not (digest and source.file):
        return photo
    several = has_several_pictures(_identify(source.file), source.file)
    return replace(photo, sha256=digest().hexdigest(), is_one_of_several=several)


def _start(
    helper: Executor | None, function: Callable[..., _Result], *arguments: Any
) -> Callable[[], _Result]:
    """Call a function, in `helper` if there is one. Return what waits for its result."""
    if helper:
        return helper.submit(function, *arguments).result
    result = function(*arguments)
    return lambda: result


def _decode_with_end_marker(
    source: _Source, resized: ResizeRule | None, measure: bool
) -> Photo | None:
    """Decode a JPEG that lacks only its end marker; return None if pixels are missing too.

    libjpeg would fill missing pixels with grey. None are missing if appending filler bytes leaves
    the decoded image the same.
    """
    if not (source.file and source.image.format == "JPEG"):
        return None
    source.file.seek(0)
    data = source.file.read()
    restarts = re.findall(rb"\xff[\xd0-\xd7]", data.rpartition(b"\xff\xda")[2])
    noise = b"\x55" * 8192  # enough for many blocks, since resizing would hide a change in a few
    filler = noise + bytes([0xFF, 0xD0 + len(restarts) % 8]) + noise

    def decode(extra: bytes) -> Photo:
        file = io.BytesIO(data + extra + b"\xff\xd9")
        return _decode(source._replace(image=_identify(file), file=file), resized, measure)

    with suppress(OSError):
        if (ended := decode(b"")) == decode(filler):
            return ended
    return None


def _decode(
    source: _Source, resized: ResizeRule | None, measure: bool, helper: Executor | None = None
) -> Photo:
    image = source.image
    stored_size = image.size
    needed = decoding.coefficient_bytes(image, source.file) + decoding.file_bytes(source.original)
    scale = min(1, quality.QUALITY_SIZE / max(stored_size))
    small = max(1, round(image.width * scale)), max(1, round(image.height * scale))

    def target(orientation: int) -> tuple[int, int]:
        upright = _upright_size(stored_size, orientation)
        return _upright_size(resized(*upright), orientation) if resized else stored_size

    # A HEIC's draft is its embedded thumbnail, so that is only for one too large to decode.
    box = None
    is_jpeg = image.format in ("JPEG", "MPO")
    is_too_large = decoding.is_too_large(needed + decoding.pixel_bytes(image))
    if is_jpeg or (image.format == "HEIF" and is_too_large):
        size = target(_orientation(source))
        drafted = image.draft("RGB", (max(size[0], small[0]), max(size[1], small[1])))
        # A reduced JPEG's size is rounded up; `box` is the part of it that the photo fills.
        box = drafted[1] if drafted else None

    with decoding.reserved(needed + decoding.pixel_bytes(image)):
        try:
            rgb = None
            if helper and is_jpeg and box and source.file:
                rgb = decode_in_halves(source.file, round(stored_size[0] / box[2]), helper)
            if rgb is None:
                image.load()
                rgb = _to_rgb(image)
            orientation = _orientation(source)
            resize = partial(Image.Image.resize, resample=Image.Resampling.BILINEAR, box=box)
            shrink = _start(helper, resize, rgb.convert("L"), small) if measure else None
            pixels = resize(rgb, target(orientation))
            grey = shrink() if shrink else None
            del rgb, shrink
        finally:
            if source.file:
                Image.Image.close(image)  # frees the pixels; a subclass would close the file too
    if orientation in _TRANSPOSES:
        pixels = pixels.transpose(_TRANSPOSES[orientation])
    pixels.info = {}  # or the orientation would be applied again
    return Photo(pixels, *_upright_size(stored_size, orientation), grey)


def _within_limits(image: Image.Image) -> Image.Image:
    limit = MAX_PIXELS if image.format in _PHONE_FORMATS else _MAX_PIXELS_OF_OTHERS
    if not all(image.size):
        raise ValueError("it has no pixels")
    if image.width * image.height > limit:
        raise _too_many_pixels(limit)
    return image


def _too_many_pixels(limit: int) -> ValueError:
    return ValueError(f"it has more than the limit of {limit // 10**6} megapixels")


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
        return _within_limits(Image.open(file, formats=_formats()))
    except Image.DecompressionBombError:
        raise _too_many_pixels(MAX_PIXELS) from None
    except UnidentifiedImageError:
        file.seek(0)
        start = file.read(16)
        reasons = (why for sign, why in _UNREADABLE.items() if re.match(sign, start, re.DOTALL))
        raise ValueError(next(reasons, "it is not in a known photo format")) from None


def _orientation(source: _Source) -> int:
    """Return the EXIF orientation. With none, or a damaged one, the photo is not turned."""
    # Pillow applies a TIFF's orientation itself. pillow-heif does so for HEIC, and resets the tag.
    if source.image.format == "TIFF":
        return 1
    try:
        exif = source.image.getexif()
        if source.exif:
            exif.load(source.exif)
        orientation = exif.get(ExifTags.Base.Orientation)
        return orientation if orientation in _TRANSPOSES else 1
    except Exception:
        return 1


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
