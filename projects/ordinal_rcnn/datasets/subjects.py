"""The vehicle's outline in some of a dataset's photos, from the spec's `subject`."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from ..structures.errors import OrdinalRCNNError
from ..structures.masks import RunLengths, union
from ..structures.records import Sample, Split
from ..structures.tables import fold
from .photo_folder import PhotoFolder
from .raw import LabelledPhoto
from .readers import read_source
from .spec import Spec

Outlined = Mapping[Path, list[LabelledPhoto]]
"""By photo, what each export holds of its subject."""


def read_subjects(spec: Spec, folder_at: Callable[[Path], PhotoFolder]) -> Outlined:
    """Read the spec's `subject`. A photo with no outline is not outlined, rather than empty."""
    outlined = defaultdict(list)
    for entry in spec.subject:
        source, wanted = spec.resolve(entry), set(map(fold, entry.classes))
        if not source.annotations.exists():
            raise OrdinalRCNNError(
                f"{spec.name}: the outlines of `subject` are not at {source.annotations}. Paths "
                f"are relative to `root`, which is {spec.root}."
            )
        folder, used = folder_at(source.images), 0
        for photo in read_source(source).photos:
            shapes = [x for x in photo.shapes if not wanted or fold(x.label or "") in wanted]
            shapes = [shape for shape in shapes if shape.segmentation]
            if shapes and (name := folder.find(photo)):
                outlined[folder.path / folder.files[name]].append(replace(photo, shapes=shapes))
                used += 1
        if not used:
            raise OrdinalRCNNError(
                f"{source.annotations} holds no polygon or mask of a photo in {source.images}. "
                "Check `images` and `classes` under `subject`; a box is not an outline."
            )
    return outlined


def with_subjects(split: Split, outlined: Outlined) -> Split:
    """Give a split's photos their outlines."""
    samples = (
        replace(one, subject=_outline(one, outlined[one.path])) if one.path in outlined else one
        for one in split.samples
    )
    return replace(split, samples=tuple(samples))


def _outline(sample: Sample, photos: list[LabelledPhoto]) -> RunLengths:
    size, parts = (sample.width, sample.height), []
    for photo in photos:
        if photo.size not in (None, size):
            raise OrdinalRCNNError(
                f"{photo.origin} outlines {photo.name} at a size of {photo.size}, but its labels "
                f"say {size}. Export both from the same photos."
            )
        for shape in photo.shapes:
            outline = shape.segmentation
            if photo.fractional and isinstance(outline, list):
                outline = [[n * side for n, side in zip(one, cycle(size))] for one in outline]
            parts.append(outline)
    return union(parts, size)
