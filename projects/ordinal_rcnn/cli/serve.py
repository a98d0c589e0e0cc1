"""`serve`: give a verdict for each upload over HTTP, and show the depot its list."""

import argparse
import logging
import os
import threading
import webbrowser

from ..commands.models import load_predictor
from ..fleet.service import needs_extra
from ..fleet.service.settings import DATABASE_VARIABLE, PASSWORD_VARIABLE, TOKEN_VARIABLE, Settings
from .flags import add_predictor, add_redact, local_path

logger = logging.getLogger(__name__)

_LIMITS = {
    "keep_days": (float, "delete a photo so many days after it arrived"),
    "max_photos": (int, "the most photos in one request"),
    "max_megabytes": (float, "the largest request"),
    "max_queue": (int, "the most uploads in progress at once"),
}


def add_store_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say where the inspections are kept."""
    parser.add_argument(
        "--data",
        type=local_path,
        required=True,
        metavar="DIR",
        help="the folder of the stored photos",
    )
    parser.add_argument(
        "--database",
        default=os.environ.get(DATABASE_VARIABLE),
        metavar="URL",
        help=f"a PostgreSQL URL (default: ${DATABASE_VARIABLE}, or else SQLite in --data)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.epilog = (
        f"Programs send the value of {TOKEN_VARIABLE} as a bearer token, and staff sign in with "
        f"that of {PASSWORD_VARIABLE}. Without a token, only this machine is served."
    )
    parser.add_argument("--weights", required=True, help="an .onnx or .pth model")
    parser.add_argument("--policy", required=True, help="the rules, as a YAML file")
    add_store_arguments(parser)
    parser.add_argument("--host", default=Settings.host, help="(default: %(default)s)")
    parser.add_argument(
        "--port", type=int, default=Settings.port, help="0 takes a free one (default: %(default)s)"
    )
    parser.add_argument("--open", action="store_true", help="open the list in a browser")
    add_redact(parser)
    for name, (kind, text) in _LIMITS.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            default=getattr(Settings, name),
            metavar="N",
            help=f"{text} (default: %(default)s)",
        )
    add_predictor(parser)


def run(args: argparse.Namespace) -> int:
    """Serve until stopped."""
    settings = Settings(
        args.host,
        args.port,
        token=os.environ.get(TOKEN_VARIABLE, "").strip(),
        password=os.environ.get(PASSWORD_VARIABLE, "").strip(),
        redact=args.redact,
        **{name: getattr(args, name) for name in _LIMITS},
    )
    if settings.token and not settings.password:
        logger.warning("Staff cannot sign in until %s is set.", PASSWORD_VARIABLE)

    def announce(address: str) -> None:
        print(f"Serving on {address}", flush=True)
        print(f"Photos are kept in {args.data} for {settings.keep_days:g} days.", flush=True)
        if args.open:  # a browser in the terminal would hold this up until it is closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with needs_extra():
        from ..fleet.service.server import serve

        predictor = load_predictor(
            args.weights,
            score_threshold=args.score_threshold,
            device=args.device,
            threads=args.threads,
        )
        serve(
            predictor, args.policy, args.data, settings, database=args.database, on_ready=announce
        )
    return 0
