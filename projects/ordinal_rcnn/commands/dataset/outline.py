"""`dataset outline`: model-labelled vehicle outlines for a sample of the photos."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...datasets import load_dataset
from ...datasets.coco_writer import coco_categories, coco_records, relative_path
from ...structures.annotations import Sample
from ...structures.errors import OrdinalRCNNError, first_few, needs_detectron2
from ...structures.outputs import require_new
from ...structures.photos import PhotoError
from ...structures.storage import PathLike, write_json
from ...structures.wording import counted
from ..arguments import Device, Integer, Words, as_list, check_range, local_path
from . import DatasetPath

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutlineResult:
    """The COCO file `output`, and the line that adds it to the spec.

    Attributes:
        outlined: the file names of the photos in it.
        empty: those left out because no plausible outline was found.
        failed: those that cannot be read, or are not the size that their labels say.
    """

    output: Path
    spec_line: str
    outlined: list[str]
    empty: list[str]
    failed: list[str]

    @property
    def exit_code(self) -> int:
        return 1 if self.failed else 0

    def __str__(self) -> str:
        photos = counted(len(self.outlined), "photo")
        lines = [f"Wrote model-labelled outlines of {photos} to {self.output}."]
        if self.empty:
            names = first_few(self.empty)
            lines.append(f"Left out, with no sound outline ({len(self.empty)}): {names}.")
        lines += [
            "Correct them in your labelling tool, and add to the spec:",
            f"  {self.spec_line}",
        ]
        return "\n".join(lines)


def outline(
    dataset: DatasetPath,
    /,
    *,
    output: PathLike,
    split: str = "train",
    photos: Integer = 150,
    classes: Words = ("car", "truck", "bus"),
    size: Integer = 448,
    detector: str = "facebook/detr-resnet-50",
    segmenter: str = "facebook/sam-vit-base",
    device: Device = "auto",
) -> OutlineResult:
    """Outline the vehicles in a sample of the photos with pretrained models.

    The outlines are model-labelled polygons, for the spec's `subject`. The exit code is 1 if a
    photo cannot be read.

    Args:
        output: A new COCO file. One that exists is never replaced, as it may hold corrections.
        split: The split to sample.
        photos: How many to try, with one photo of every vehicle before a second of any.
        classes: The detector's classes that are the subject; by default `car truck bus`.
        size: The longer side that both models see. SAM was trained at 1024, which is finer and
            about six times the work.
        detector: A DETR, by its name on the Hugging Face Hub or its folder.
        segmenter: A SAM, likewise.
    """
    output, classes = local_path("--output", output), as_list(classes)
    if output.is_dir():
        raise OrdinalRCNNError(f"--output {output} is a folder. Name the file to write.")
    require_new(output)
    check_range("--photos", photos, 1)
    if size not in range(224, 1025, 16):
        raise OrdinalRCNNError(f"--size is {size}. Give a multiple of 16 from 224 to 1024.")
    loaded = load_dataset(dataset)
    source = loaded.split(split)
    with needs_detectron2("`dataset outline`"):
        from ...training.outliner import Outliner

    outliner = Outliner(detector, segmenter, classes, size, device)
    outlined, empty, failed = [], [], []
    for sample in tqdm(_interleave_vehicles(source.samples)[:photos], unit="photo", disable=None):
        try:
            parts = outliner.annotate(sample)
        except PhotoError:
            failed.append(sample.file_name)
            continue
        if parts:
            image = {"file_name": sample.file_name, "width": sample.width, "height": sample.height}
            outlined.append((image, parts))
        else:
            empty.append(sample.file_name)
    if not (outlined or empty):
        raise OrdinalRCNNError(
            f"No photo of {source.name} can be read in {source.root}. Check `images` in the spec."
        )
    if not outlined:
        raise OrdinalRCNNError(
            f"{detector} finds no {' or '.join(classes)} with a sound outline in {source.name}. "
            "Raise --photos, change --classes, or draw the outlines in a labelling tool."
        )
    document = {
        "info": {"description": f"Outlines, model-labelled by {detector} and {segmenter}"},
        "categories": coco_categories(["subject"]),
        **coco_records(outlined),
    }
    write_json(output.resolve(), document, indent=None)

    if failed:
        logger.warning("Left out, as unreadable or of the wrong size: %s.", first_few(failed))
    entry = {
        "format": "coco",
        "annotations": relative_path(output.resolve(), loaded.spec.root),
        "images": relative_path(source.root, loaded.spec.root),
    }
    spec_line = f"subject: {json.dumps(entry, ensure_ascii=False)}"
    names = [str(image["file_name"]) for image, _ in outlined]
    return OutlineResult(output, spec_line, names, empty, failed)


def _interleave_vehicles(samples: Sequence[Sample]) -> list[Sample]:
    """Shuffle photos, with one of every vehicle before a second of any."""
    vehicles: dict[str, list[Sample]] = {}
    for row in np.random.default_rng(0).permutation(len(samples)):
        vehicles.setdefault(samples[row].group, []).append(samples[row])
    return [sample for turn in zip_longest(*vehicles.values()) for sample in turn if sample]
