"""The photos to label: every file is read once, and is either usable or set aside with a reason."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from tqdm import tqdm

from ..datasets import Dataset
from ..datasets.duplicates import Fingerprint, Spool, find_duplicates, fingerprint
from ..fleet.policy import DEFAULT_LIMITS
from ..inference.inputs import find_inputs
from ..inference.predictor import in_threads
from ..report.drawing import to_jpeg
from ..structures.annotations import Sample
from ..structures.card import Preprocessing
from ..structures.names import photo_name
from ..structures.photos import Photo, PhotoError, photo_size, read_photo
from ..structures.storage import atomic_path, reason_of, sha256
from .words import Encoder

PREVIEWS = "previews"
_HELD_OUT = {"val": "val", "valid": "val", "validation": "val", "test": "test"}
_PREVIEW_SIZE = Preprocessing(min_size=960, max_size=960)


@dataclass
class PilePhoto:
    """A photo that could be read.

    Attributes:
        sample: its name below the folder, its size and its vehicle.
        split: for a photo of another dataset, whose labels `sample` holds, its split there.
        fault: why it is not worth grading, if it is not.
    """

    sample: Sample
    sha256: str
    split: str | None = None
    fault: str = ""
    embedding: np.ndarray = field(init=False, repr=False)
    fingerprint: Fingerprint = field(init=False, repr=False)

    @property
    def preview(self) -> str:
        """The path of its small copy, below the output folder."""
        return f"{PREVIEWS}/{self.sha256[:24]}.jpg"


def list_photos(dataset: Dataset) -> tuple[list[PilePhoto], dict[str, str]]:
    """Return the photos of a dataset's unlabelled folder, and a reason for each other file."""
    (root,) = dataset.unlabelled_folders
    inputs, by_path = find_inputs([root]), {x.path: x for x in dataset.unlabelled_samples}
    photos, others = [], {each.file_name: each.reason for each in inputs.passed_over}
    for found in inputs.photos:
        path, name = Path(found.path), found.file_name
        if found.fault or path not in by_path:
            others[name] = found.fault or "its name does not end as a photo's does"
        else:
            photos.append(Sample(path, name, 1, 1, by_path[path].vehicle or name, boxed=False))
    return _identify(photos, None, others), others


def list_labelled(dataset: Dataset, others: dict[str, str]) -> list[PilePhoto]:
    """Return the photos of another dataset's splits, named by their paths."""
    photos = []
    for split in dataset.split_names:
        samples = [
            replace(x, file_name=(name := photo_name(x.path)), group=x.vehicle or name)
            for x in dataset.split(split).every_photo()
        ]
        photos += _identify(samples, _HELD_OUT.get(split, "train"), others)
    return photos


def _identify(
    samples: Sequence[Sample], split: str | None, others: dict[str, str]
) -> list[PilePhoto]:
    photos = []
    for sample in tqdm(samples, "Listing photos", unit="photo", leave=False, disable=None):
        try:
            width, height = photo_size(sample.path)
            sized = replace(sample, width=width, height=height)
            photos.append(PilePhoto(sized, sha256(sample.path), split))
        except PhotoError as error:
            others[sample.file_name] = error.reason
        except OSError as error:
            others[sample.file_name] = reason_of(error)
    return photos


def read_photos(
    photos: Sequence[PilePhoto], encoder: Encoder, output: Path, others: dict[str, str]
) -> list[PilePhoto]:
    """Measure and embed photos. Return those that can be decoded, and add the rest to `others`."""

    def read(photo: PilePhoto) -> Photo | PhotoError:
        try:
            return _read_preview(photo.sample.path, output / photo.preview)
        except PhotoError as error:
            return PhotoError(error.path, error.reason)  # without the traceback, which holds pixels

    spool, kept = Spool(), []
    results = zip(photos, in_threads(read, photos, 2), strict=True)
    for photo, result in tqdm(results, "Ranking", len(photos), False, unit="photo", disable=None):
        if isinstance(result, PhotoError):
            others[photo.sample.file_name] = result.reason
            continue
        photo.fault = _quality_fault(result.quality)
        photo.fingerprint = spool.keep(fingerprint(result.image))
        photo.embedding = encoder.photo(result.image)
        kept.append(photo)
    _delete_other_previews(output, {photo.preview for photo in kept})
    return kept


def _read_preview(original: Path, preview: Path) -> Photo:
    """Everything is measured on the preview, so that a later run need not decode the original."""
    with suppress(PhotoError):
        return read_photo(preview, measure=True)
    photo = read_photo(original, lambda *size: min(size, _PREVIEW_SIZE.resized(*size)))
    data = to_jpeg(photo.image, 90)
    with atomic_path(preview) as temporary:
        temporary.write_bytes(data)
    return read_photo(data, measure=True)


def _delete_other_previews(output: Path, kept: Collection[str]) -> None:
    for path in output.glob(f"{PREVIEWS}/*.jpg"):
        if re.fullmatch(r"[0-9a-f]{24}", path.stem) and f"{PREVIEWS}/{path.name}" not in kept:
            path.unlink()


def _quality_fault(quality: dict[str, float]) -> str:
    """Apply the default policy's limits. It measures blur by crispness, and not by sharpness."""
    for limit in DEFAULT_LIMITS:
        value = None if limit.measure == "sharpness" else quality.get(limit.measure)
        if value is not None and not limit.allows(value):
            return f"it is too {limit.fault}"
    return ""


def find_copies(photos: Sequence[PilePhoto]) -> list[set[int]]:
    """Return the sets of photos, as indices, that are copies of one another."""
    sets = DisjointSet(range(len(photos)))
    for match in find_duplicates([x.fingerprint for x in photos], [x.split for x in photos]):
        sets.merge(match.first, match.second)
    return [members for members in sets.subsets() if len(members) > 1]
