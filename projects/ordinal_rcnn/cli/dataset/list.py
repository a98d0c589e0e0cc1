"""`dataset list`: the catalogue of public datasets."""

import argparse

from ...annotations.catalogue import report
from ...annotations.catalogue.layout import datasets_folder
from ...core.errors import OrdinalRCNNError, suggest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="describe this one, with how to download it")


def run(args: argparse.Namespace) -> int:
    entries = {entry.name: entry for entry in report.entries()}
    if args.name is None:
        print(report.overview())
        print("\n`ordinal-rcnn dataset list NAME` gives the steps to download one, and its faults.")
    elif args.name in entries:
        print(report.description(entries[args.name]))
    else:
        raise OrdinalRCNNError(f"The catalogue has no {args.name!r}. {suggest(args.name, entries)}")
    print(f"Datasets are looked for in {datasets_folder()} (DETECTRON2_DATASETS).")
    return 0
