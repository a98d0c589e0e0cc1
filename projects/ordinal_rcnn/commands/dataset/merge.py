"""`dataset merge`: a new dataset from an old one and a labelling tool's corrected export."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...datasets import Dataset, load_dataset
from ...datasets.copies import find_matches
from ...datasets.corrections import corrected, read_corrections
from ...datasets.loading import SPEC_NAME
from ...datasets.spec import Format
from ...datasets.splitting.assign import Item, assign
from ...datasets.splitting.pool import Outcome, Pooled, pool, read_pool, usable_unlabelled
from ...datasets.writers.dataset_files import Contents, dataset_files
from ...datasets.writers.new_folder import require_new_folder
from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.records import Sample, Split
from ...structures.storage import PathLike, locked, write_text
from ...structures.tables import fold
from ...structures.wording import counted


def merge(
    dataset: PathLike | Dataset,
    labels: Path,
    images: Path,
    output: Path,
    *,
    format_: Format | None = None,
    split: str = "train",
    all_reviewed: bool = False,
) -> Outcome:
    """Write the dataset with the export's labels in place of its own. No photo changes its split.

    Args:
        images: the folder of the export's photos.
        output: a new folder.
        split: takes the new photos, but for those whose vehicle or copy is in another.
        all_reviewed: also take the photos that may be untouched, and so trust the model's guess.
    """
    dataset, outcome = load_dataset(dataset), Outcome(output / SPEC_NAME)
    require_new_folder(output)
    dataset.split(split)
    export = read_corrections(dataset, labels, images, format_, all_reviewed)
    samples = {dataset.name_of(one.path): ("", one) for one in export.every_photo()}
    new = read_pool(samples, outcome)
    if not new:
        reasons = "".join(f"\n  {line}" for line in (*export.notes, *outcome.problems))
        raise OrdinalRCNNError(f"{labels} has no reviewed photo that is in {images}.{reasons}")
    _require_sizes(new, labels)
    outcome.notes += [f"{labels.name}: {note}" for note in export.notes]
    old = read_pool(pool(dataset, outcome), outcome)
    classes, old, new = _one_set_of_classes(dataset, export, old, new, outcome)
    photos = _joined(old, new, outcome)

    places = _places(photos, split)
    splits: dict[str, list[Sample]] = {name: [] for name in dataset.split_names}
    for photo, place in zip(photos, places, strict=True):
        if place:
            splits[place].append(photo.sample)
    added = Counter(
        place for one, place in zip(photos, places, strict=True) if place and not one.source
    )
    outcome.notes += [
        f"Added {counted(count, 'new photo')} to {name}." for name, count in added.items()
    ]
    if torn := [one.path for one, place in zip(photos, places, strict=True) if not place]:
        outcome.problems.append(
            f"Left out {counted(len(torn), 'new photo')} whose vehicles or copies are in several "
            f"splits: {first_few(torn, 20)}."
        )
    outcome.notes += _unvalidated(classes, splits)

    unlabelled = usable_unlabelled(dataset, photos, places, outcome)
    contents = Contents(classes, splits, unlabelled, [images.resolve()])
    texts = dataset_files(dataset, contents, output, "From `ordinal-rcnn dataset merge`.")
    with locked(output):
        require_new_folder(output)
        for name, text in texts.items():
            write_text(output / name, text)
    return outcome


def _require_sizes(new: Sequence[Pooled], labels: Path) -> None:
    if wrong := [
        one.path for one in new if one.print.size != (one.sample.width, one.sample.height)
    ]:
        raise OrdinalRCNNError(
            f"{labels} was drawn on photos of another size or rotation than {first_few(wrong)}. "
            "Give --images the folder of the photos that were labelled."
        )


def _one_set_of_classes(
    dataset: Dataset, export: Split, old: list[Pooled], new: list[Pooled], outcome: Outcome
) -> tuple[tuple[str, ...], list[Pooled], list[Pooled]]:
    """Return the classes of both, and their photos numbered by those. Boxes' classes prevail."""
    had_boxes = any(photo.sample.regions for photo in old)
    has_boxes = had_boxes or export.has_boxes
    names = {fold(name): name for name in dataset.classes if had_boxes or not has_boxes}
    if export.has_boxes or not has_boxes:
        fresh = [name for name in export.classes if fold(name) not in names]
        outcome.notes += [f"New classes: {first_few(fresh, 20)}."] if fresh else []
        names |= {fold(name): name for name in fresh}
    if has_boxes and any(photo.sample.class_grades for photo in old):
        outcome.notes.append(
            "There are boxes now, so labels on whole photos keep only their grade."
        )
    ids = {key: class_id for class_id, key in enumerate(names)}

    def renumbered(photo: Pooled, own: Sequence[str]) -> Pooled:
        regions = [replace(r, class_id=ids[fold(own[r.class_id])]) for r in photo.sample.regions]
        labels = () if has_boxes else photo.sample.class_grades
        class_grades = tuple((ids[fold(own[class_id])], grade) for class_id, grade in labels)
        sample = replace(photo.sample, regions=tuple(regions), class_grades=class_grades)
        return photo._replace(sample=sample)

    old = [renumbered(photo, dataset.classes) for photo in old]
    return tuple(names.values()), old, [renumbered(photo, export.classes) for photo in new]


def _joined(old: Sequence[Pooled], new: Sequence[Pooled], outcome: Outcome) -> list[Pooled]:
    """Return the old photos corrected, then the new. An upload is known again by its pixels."""
    photos = list(old)
    by_path = {photo.path: index for index, photo in enumerate(old)}
    by_pixels: dict[tuple[bytes, tuple[int, int]], list[int]] = {}
    for index, photo in enumerate(old):
        by_pixels.setdefault((photo.print.digest, photo.print.size), []).append(index)
    for photo in new:
        same = [by_path[photo.path]] if photo.path in by_path else []
        for index in (same := same or by_pixels.get((photo.print.digest, photo.print.size), [])):
            photos[index] = old[index]._replace(sample=corrected(old[index].sample, photo.sample))
        photos += [] if same else [photo]
    changed = Counter(a.source for a, b in zip(old, photos, strict=False) if a.sample != b.sample)
    outcome.notes += [
        f"Corrected {counted(count, 'photo')} of {name}." for name, count in changed.items()
    ]
    return photos


def _places(photos: Sequence[Pooled], split: str) -> list[str | None]:
    """Return each photo's split, or None for a new one that would leak wherever it went."""
    items = [
        Item(fold(photo.sample.vehicle or "") or index, photo.source or None)
        for index, photo in enumerate(photos)
    ]
    matches = find_matches([photo.print for photo in photos], [photo.source for photo in photos])
    copies = [(match.first, match.second) for match in matches if match.is_copy]
    return assign(items, copies, np.ones((len(items), 1)), np.ones(1), {split: 1}, {}, 0).splits


def _unvalidated(classes: Sequence[str], splits: Mapping[str, Sequence[Sample]]) -> list[str]:
    def boxed_classes(samples: Sequence[Sample]) -> set[int]:
        return {region.class_id for one in samples for region in one.regions if not region.crowd}

    lacking = set().union(*map(boxed_classes, splits.values())) - boxed_classes(
        splits.get("val", ())
    )
    return [
        f"Warning: val has no box of {classes[class_id]!r}, so nothing will score it. Label "
        "some on other vehicles, and merge them with --split val."
        for class_id in sorted(lacking)
    ]
