"""`dataset synthesize`: make photos with graded synthetic dirt."""

import argparse
import shlex
from pathlib import Path

from ...commands.dataset.synthesize import synthesize_dataset
from ...datasets import count_table
from ...datasets.synthetic import CLASSES
from ..flags import local_path, named_values

_COUNTS = "train=200 val=50"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument(
        "--output",
        type=local_path,
        default=Path("output/synthetic"),
        metavar="DIR",
        help="a new folder, or one that this command wrote (default: %(default)s)",
    )
    parser.add_argument(
        "--counts",
        nargs="+",
        default=_COUNTS.split(),
        metavar="SPLIT=N",
        help=f"photos in each split (default: {_COUNTS})",
    )
    parser.add_argument(
        "--size",
        nargs=2,
        type=int,
        default=(320, 240),
        metavar=("WIDTH", "HEIGHT"),
        help="in pixels; --photos keep their shape and shrink to the longer (default: 320 240)",
    )
    parser.add_argument(
        "--classes",
        nargs="+",
        default=CLASSES,
        metavar="CLASS",
        help=f"the kinds of dirt (default: {shlex.join(CLASSES)})",
    )
    parser.add_argument(
        "--mark-size",
        type=float,
        default=0.2,
        metavar="SHARE",
        help="a mark's side as a share of the photo's shorter side (default: %(default)s)",
    )
    parser.add_argument(
        "--photos",
        type=local_path,
        metavar="DIR",
        help="clean photos to paint on in place of drawn cars",
    )
    parser.add_argument(
        "--boxed-share",
        type=float,
        metavar="SHARE",
        help="label as a fleet does: a grade for every photo, and boxes on this share of the "
        "dirty ones (default: boxes on all, and no grade for the whole photo)",
    )
    parser.add_argument(
        "--unlabelled", type=int, default=0, metavar="N", help="also draw N photos with no label"
    )
    parser.add_argument(
        "--outlines", action="store_true", help="also write the masks of the marks and the cars"
    )
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    """Write the dataset and say what it holds."""
    dataset = synthesize_dataset(
        args.output,
        counts=named_values("--counts", args.counts, int, _COUNTS),
        size=(args.size[0], args.size[1]),
        seed=args.seed,
        classes=args.classes,
        mark_size=args.mark_size,
        photos=args.photos,
        boxed_share=args.boxed_share,
        unlabelled=args.unlabelled,
        outlines=args.outlines,
    )
    for name in dataset.split_names:
        print(count_table(dataset.split(name)), end="\n\n")
    print("The dirt is synthetic: it tests a pipeline, and says nothing of accuracy on real dirt.")
    print(f"Use it with --dataset {shlex.quote(str(dataset.path))}")
    return 0
