"""`dataset outline`: have published models outline the vehicles in a sample of the photos."""

import argparse
import logging

from ...commands.dataset import outline as workflow
from ...structures.errors import first_few
from ...structures.wording import counted
from ..flags import add_device, local_path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    default = "(default: %(default)s)"
    parser.add_argument("dataset", help="a spec file or a built-in name")
    parser.add_argument("--output", type=local_path, required=True, help="a new COCO file")
    parser.add_argument("--split", default="train", help=default)
    parser.add_argument(
        "--photos", type=int, default=workflow.DEFAULT_PHOTOS, help=f"how many to try {default}"
    )
    parser.add_argument(
        "--classes",
        nargs="+",
        default=workflow.VEHICLES,
        help=f"the detector's names for the subject (default: {' '.join(workflow.VEHICLES)})",
    )
    parser.add_argument(
        "--size",
        type=int,
        default=workflow.DEFAULT_SIZE,
        help=f"the models' input; 1024 is finer and far slower {default}",
    )
    parser.add_argument("--detector", default=workflow.DETECTOR, help=f"a DETR {default}")
    parser.add_argument("--segmenter", default=workflow.SEGMENTER, help=f"a SAM {default}")
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    """Write the outlines. Returns 1 if some photos could not be read."""
    options = ("split", "photos", "classes", "size", "detector", "segmenter", "device")
    result = workflow.outline(args.dataset, args.output, **{x: getattr(args, x) for x in options})
    photos = counted(len(result.outlined), "photo")
    print(f"Wrote model-labelled outlines of {photos} to {args.output}.")
    if result.empty:
        print(f"Left out, with no sound outline ({len(result.empty)}): {first_few(result.empty)}.")
    if result.failed:
        logger.warning(
            "Left out, as unreadable or of the wrong size: %s.", first_few(result.failed)
        )
    print(f"Correct them in your labelling tool, and add to the spec:\n  {result.spec_line}")
    return 1 if result.failed else 0
