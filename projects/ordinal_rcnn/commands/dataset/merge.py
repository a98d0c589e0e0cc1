"""`dataset merge`: a new dataset from an old one and a labelling tool's corrected export."""

import logging

from ...datasets import load_dataset
from ...datasets.gathering import find_originals
from ...datasets.merging import merge_corrections, read_corrections
from ...datasets.pool import NewDatasetResult
from ...datasets.regrading import merge_suspects, read_suspects
from ...datasets.spec import Format
from ...structures.errors import OrdinalRCNNError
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
    images: PathLike | None = None,
    output: PathLike,
    format: Format | None = None,
    split: str = "train",
    all_reviewed: bool = False,
) -> NewDatasetResult:
    """Merge a labelling tool's export, or a corrected suspects.csv, into a dataset.

    It writes a new dataset and leaves the old one as it is. No photo changes its split, and
    every photo that loses a box is named. The exit code is 1 if photos were left out because they
    are broken or would leak.

    Args:
        labels: The export, or suspects.csv.
        images: The folder of the export's photos, or of their copies from `--gather`. suspects.csv
            needs none.
        output: A new or empty folder.
        format: The export's format. By default .xml is CVAT, .json is Label Studio or COCO, and
            .csv or a workbook is a table.
        split: Takes the photos of new vehicles.
        all_reviewed: Take every photo of the export as it stands: one with no box is clean, and
            none needs CVAT's `confirmed`. Otherwise photos that may be untouched are left out.
    """
    labels, output = local_path("LABELS", labels), local_path("--output", output)
    loaded = load_dataset(dataset)
    require_new(output)
    if not labels.exists():
        raise OrdinalRCNNError(f"The export {labels} is not there. Check the path.")
    if table := read_suspects(labels, loaded.spec.encoding):
        return merge_suspects(loaded, table, output)

    if images is None:
        raise OrdinalRCNNError(f"Give --images, the folder of the photos that {labels} labels.")
    folder = local_path("--images", images)
    if not folder.is_dir():
        raise OrdinalRCNNError(f"The folder {folder} is not there. Check the path.")
    if split not in loaded.split_names:
        raise OrdinalRCNNError(
            f"{dataset} has no split {split!r} for new photos. Give --split, with one of: "
            f"{', '.join(loaded.split_names)}."
        )
    originals = find_originals(folder)
    corrections = read_corrections(loaded, labels, originals, format, all_reviewed)
    result = merge_corrections(loaded, corrections, labels, originals.folder, output, split)
    result.notes += originals.notes
    for problem in result.problems:
        logger.warning(problem)
    return result
