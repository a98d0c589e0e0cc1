"""`depot`: load a run into the service's list, or export what staff graded. It may be running."""

import argparse
import logging
from contextlib import closing
from typing import TYPE_CHECKING

from ..fleet.service import needs_extra
from ..fleet.verdicts import VERDICTS
from ..structures.errors import OrdinalRCNNError
from ..structures.wording import counted
from .flags import add_group, local_path
from .serve import add_store_arguments

if TYPE_CHECKING:
    from ..fleet.service.store import Store

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the two commands and their flags."""
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    load = commands.add_parser("load", help="Put a predict run on the list", allow_abbrev=False)
    load.set_defaults(act=_load)
    load.add_argument("--predictions", nargs="+", required=True, help="as for decide")
    load.add_argument("--policy", required=True, help="the rules, as a YAML file")
    add_store_arguments(load)
    load.add_argument("--manifest", help="a CSV of the photos expected, as for decide")
    add_group(load)
    load.add_argument("--images", help="the photos' folder, if it has moved")
    load.add_argument("--site", help="the site of vehicles that the manifest gives none")

    export = commands.add_parser(
        "export", help="Write the photos that staff graded as a dataset", allow_abbrev=False
    )
    export.set_defaults(act=_export)
    add_store_arguments(export)
    export.add_argument("--output", type=local_path, required=True, metavar="DIR")
    export.add_argument(
        "--val-share",
        type=float,
        default=0.2,
        metavar="S",
        help="the share of the vehicles that goes to val (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    """Run one of the two commands on the store."""
    if args.act is _export and not args.data.is_dir():
        raise OrdinalRCNNError(f"--data is {args.data}, which is no folder. Give that of `serve`.")
    with needs_extra():
        from ..fleet.service.store import Store

        with closing(Store(args.data, args.database)) as store:
            args.act(store, args)
    return 0


def _load(store: "Store", args: argparse.Namespace) -> None:
    from ..fleet.service.nightly import load_run

    loaded = load_run(
        store,
        args.predictions,
        args.policy,
        manifest=args.manifest,
        patterns=args.group,
        images=args.images,
        site=args.site,
    )
    for note in loaded.notes:
        logger.warning(note)
    counts = ", ".join(f"{loaded.verdicts[verdict]} {verdict}" for verdict in VERDICTS)
    added = counted(loaded.verdicts.total(), "vehicle")
    print(f"Added {added}: {counts}. {loaded.known} were there already.")


def _export(store: "Store", args: argparse.Namespace) -> None:
    from ..fleet.service.staff_labels import export_labels

    exported = export_labels(store, args.output, args.val_share)
    if exported.expired:
        logger.warning(
            "Graded photos that were deleted before they were exported: %d. "
            "Export more often than --keep-days.",
            exported.expired,
        )
    if exported.other_scale:
        logger.warning("Left out for an earlier model's other grades: %d.", exported.other_scale)
    counts = " and ".join(f"{count} in {split}" for split, count in exported.counts.items())
    print(f"Wrote {exported.spec}. Photos: {counts}.")
