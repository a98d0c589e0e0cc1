"""`dataset list`: the catalogue of public datasets."""

import argparse

from ...commands.dataset.list import list_datasets
from ...report.public_datasets import description, overview


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="describe this one, with how to download it")


def run(args: argparse.Namespace) -> int:
    listing = list_datasets(args.name)
    if args.name is None:
        print(overview(listing.entries, listing.on_disk))
        print("\n`ordinal-rcnn dataset list NAME` gives the steps to download one, and its faults.")
    else:
        print(description(listing.entries[0], listing.on_disk))
    print(f"Datasets are looked for in {listing.folder} (DETECTRON2_DATASETS).")
    return 0
