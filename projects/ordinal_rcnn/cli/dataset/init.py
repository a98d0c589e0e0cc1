"""`dataset init`: recognise an export and write a draft spec for it."""

import argparse
import shlex
from pathlib import Path
from typing import get_args

import yaml
from pydantic import TypeAdapter

from ...annotations import Dataset, count_table
from ...annotations.draft import Draft, draft_spec
from ...annotations.loading import SPEC_NAME
from ...annotations.spec import DEFAULT_ENCODING, Encoding, Format, parse_spec
from ...core.errors import OrdinalRCNNError, first_few, validating
from ...core.storage import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="an unpacked export's folder, or its label file")
    parser.add_argument(
        "--output", type=Path, metavar="F", help=f"the spec to write (default: {SPEC_NAME} there)"
    )
    parser.add_argument(
        "--grades",
        nargs="+",
        default=[],
        metavar="GRADE",
        help="the grades, lowest first; without them you confirm their order in the draft",
    )
    parser.add_argument(
        "--grade-from",
        metavar="PLACE",
        help="an attribute's name, or a pattern of class names such as '{grade}-{class}'",
    )
    parser.add_argument("--format", choices=get_args(Format), help="if the folder holds several")
    parser.add_argument("--images", type=Path, metavar="DIR", help="the photos, if elsewhere")
    parser.add_argument("--encoding", default=DEFAULT_ENCODING, help="of the labels, if not UTF-8")


def run(args: argparse.Namespace) -> int:
    for path in filter(None, (args.path, args.images)):
        if not path.exists():
            raise OrdinalRCNNError(f"{path} does not exist. Check the path.")
    output = args.output or (args.path if args.path.is_dir() else args.path.parent) / SPEC_NAME
    if output.exists():
        raise OrdinalRCNNError(f"{output} exists already. Delete it, or choose another --output.")
    with validating("--encoding"):
        encoding = TypeAdapter(Encoding).validate_python(args.encoding)
    draft = draft_spec(
        args.path,
        output,
        format_=args.format,
        images=args.images,
        grade_from=args.grade_from,
        grades=args.grades,
        encoding=encoding,
    )
    print("\n".join(draft.findings))
    check = f"ordinal-rcnn dataset check {shlex.quote(str(output))}"
    if args.grades:
        _print_counts(draft, output)
    write_text(output, draft.text)
    if args.grades:
        print(f"\nWrote {output}. Next: {check}")
    else:
        print(
            f"\nWrote the draft {output}. Only you know the order of the grades:\n"
            "  1. Open it, put `grades` lowest first, and delete the line `draft: true`.\n"
            f"  2. Run: {check}"
        )
    return 0


def _print_counts(draft: Draft, output: Path) -> None:
    try:
        dataset = Dataset(parse_spec(yaml.load(draft.text, Loader=yaml.BaseLoader), output), output)
        for name in dataset.split_names:
            print(f"\n{count_table(dataset.split(name))}")
    except OrdinalRCNNError as error:
        fault = str(error)
        if draft.unlisted:
            fault = (
                f"--grades lacks {first_few(list(map(repr, draft.unlisted)), 12)}, which the "
                "labels have. Give every grade, with spaces between them."
            )
        raise OrdinalRCNNError(
            f"{fault}\n{output} was not written. Leave out --grades to get a draft to edit."
        ) from None
