"""`dataset merge`: a new dataset from an old one and a labelling tool's corrected export."""

import logging

from ...datasets import load_dataset
from ...datasets.merging import merge_corrections, read_corrections
from ...datasets.pool import NewDatasetResult
from ...datasets.spec import Format
from ...structures.outputs import require_new
from ...structures.storage import PathLike
from ..arguments import local_path
from . import DatasetPath

logger = logging.getLogger(__name__)


def merge(
    dataset: DatasetPath,
    labels: PathLike,
    /,
    *,
    images: PathLike,
    output: PathLike,
    format: Format | None = None,
    split: str = "train",
    all_reviewed: bool = False,
) -> NewDatasetResult:
    """Merge a labelling tool's corrected export into a dataset.

    It writes a new dataset and leaves the old one as it is. No photo changes its split. The exit
    code is 1 if photos were left out because they are broken or would leak.

    Args:
        labels: The export.
        images: The folder of the export's photos.
        output: A new or empty folder.
        format: The export's format. By default .xml is CVAT, .json is Label Studio or COCO, and
            .csv is a table.
        split: Takes the photos of new vehicles.
        all_reviewed: Take every photo of the export as it stands: one with no box is clean, and
            none needs CVAT's `confirmed`. Otherwise photos that may be untouched are left out.
    """
    labels, images = local_path("LABELS", labels), local_path("--images", images)
    output = local_path("--output", output)
    loaded = load_dataset(dataset)
    require_new(output)
    loaded.split(split)  # refuses an unknown name
    corrections = read_corrections(loaded, labels, images, format, all_reviewed)
    result = merge_corrections(loaded, corrections, labels, images, output, split)
    for problem in result.problems:
        logger.warning(problem)
    return result
