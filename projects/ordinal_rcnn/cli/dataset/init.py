"""`dataset init`: recognise an export and write a draft spec for it."""

import argparse
import shlex
from typing import get_args

from ...commands.dataset.init import init_dataset
from ...datasets import count_table
from ...datasets.loading import SPEC_NAME
from ...datasets.spec import DEFAULT_ENCODING, Format
from ..flags import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=local_path, help="an unpacked export's folder, its label file or its YAML"
    )
    parser.add_argument(
        "--output",
        type=local_path,
        metavar="F",
        help=f"the spec to write (default: {SPEC_NAME} there)",
    )
    parser.add_argument(
        "--grades",
        nargs="+",
        default=[],
        metavar="GRADE",
        help="the grades, lowest first; without them you confirm their order in the draft",
    )
    parser.add_argument(
        "--clean", nargs="+", default=[], metavar="VALUE", help="values that mean nothing to find"
    )
    parser.add_argument(
        "--aliases",
        nargs="+",
        type=_alias,
        default=[],
        metavar="VALUE=GRADE",
        help="what the values of another scale stand for, as in 1=clean 2=light",
    )
    parser.add_argument(
        "--grade-from",
        metavar="PLACE",
        help="an attribute's name, or a pattern of class names such as '{grade}-{class}'",
    )
    parser.add_argument("--format", choices=get_args(Format), help="if the folder holds several")
    parser.add_argument("--images", type=local_path, metavar="DIR", help="the photos, if elsewhere")
    parser.add_argument("--encoding", default=DEFAULT_ENCODING, help="of the labels, if not UTF-8")


def _alias(text: str) -> tuple[str, str]:
    value, _, grade = text.rpartition("=")
    if not (value and grade):
        raise argparse.ArgumentTypeError(f"{text!r} is not VALUE=GRADE, as in 2=light")
    return value, grade


def run(args: argparse.Namespace) -> int:
    spec = init_dataset(
        args.path,
        args.output,
        grades=args.grades,
        clean=args.clean,
        aliases=dict(args.aliases),
        grade_from=args.grade_from,
        format_=args.format,
        images=args.images,
        encoding=args.encoding,
    )
    print("\n\n".join(["\n".join(spec.findings), *map(count_table, spec.splits)]))
    check = f"ordinal-rcnn dataset check {shlex.quote(str(spec.path))}"
    if spec.splits:
        print(f"\nWrote {spec.path}. Next: {check}")
    else:
        print(
            f"\nWrote the draft {spec.path}. Only you know the order of the grades:\n"
            "  1. Open it, put `grades` lowest first, and delete the line `draft: true`.\n"
            f"  2. Run: {check}"
        )
    return 0
