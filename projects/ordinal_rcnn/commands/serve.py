"""`serve`: the HTTP service and the depot's pages."""

import os
import threading
import webbrowser
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ..fleet.default_policy import save_default_policy
from ..structures.errors import import_extra
from ..structures.memory import return_large_blocks
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD
from ..structures.storage import PathLike
from ..structures.wording import escape_controls
from .arguments import Device, Integer, Redact, local_path
from .load_predictor import load_predictor

if TYPE_CHECKING:
    from ..fleet.service.store import Store

Database = Annotated[
    str | None,
    Parameter(
        help="A URL such as postgresql://user:password@host/name. By default it is the value of "
        "`ORDINAL_RCNN_DATABASE`, or else an SQLite file in `--data`."
    ),
]


def serve(
    *,
    weights: PathLike,
    data: PathLike,
    policy: PathLike | None = None,
    database: Database = None,
    host: str = "127.0.0.1",
    port: Integer = 8000,
    open: bool = False,
    webhook: str | None = None,
    redact: Redact = None,
    keep_days: float = 30,
    max_photos: Integer = 24,
    max_megabytes: float = 100,
    max_queue: Integer = 64,
    score_threshold: float = DEFAULT_SCORE_THRESHOLD,
    device: Device = "auto",
    threads: Integer | None = None,
) -> None:
    """Give a verdict for each upload over HTTP, and show the depot its list.

    Programs send the value of `ORDINAL_RCNN_TOKEN` as a bearer token, and staff sign in with that
    of `ORDINAL_RCNN_PASSWORD`. Without a token, only this machine is served. SIGTERM or Ctrl-C
    stops the service once the requests that have begun are answered.

    Args:
        weights: An .onnx or .pth model. It is read once, at the start.
        data: The folder for the stored photos and the SQLite file.
        policy: The rules, as a YAML file, which is read once, at the start. The default acts from
            the middle of the scale up, and is saved as policy.yaml in `--data`. Edits there apply.
        host: The address to listen on. Any but loopback needs a token.
        port: The port to listen on; 0 takes a free one.
        open: Open the list in a browser.
        webhook: Post each change of a vehicle's state to this URL, signed with the value of
            `ORDINAL_RCNN_WEBHOOK_SECRET`.
        keep_days: Delete a photo this many days after it arrived. Its inspection stays.
        max_photos: A request with more photos gets a 413.
        max_megabytes: A larger request gets a 413.
        max_queue: With this many uploads waiting for their verdicts, the next gets a 429.
        score_threshold: Keep the regions that score this or more.
        threads: The number of cores to use; by default all that a container's quota allows.
    """
    for module in ("app", "webhook"):
        import_extra(f"ordinal_rcnn.fleet.service.{module}", "serve")
    from ..fleet.service.access import PASSWORD_VARIABLE, TOKEN_VARIABLE, Settings
    from ..fleet.service.app import create_app, run_server
    from ..fleet.service.inspector import Inspector
    from ..fleet.service.webhook import SECRET_VARIABLE, Webhook, posting

    settings = Settings(
        host=host,
        port=port,
        token=os.environ.get(TOKEN_VARIABLE, "").strip(),
        password=os.environ.get(PASSWORD_VARIABLE, "").strip(),
        keep_days=keep_days,
        max_photos=max_photos,
        max_megabytes=max_megabytes,
        max_queue=max_queue,
        redact=redact,
    )
    receiver = None if webhook is None else Webhook(webhook, os.environ.get(SECRET_VARIABLE, ""))

    def announce(url: str) -> None:
        kept = f"Photos are kept in {data} for {keep_days:g} days."
        print(escape_controls(f"Serving on {url}\n{kept}\n{inspector.policy.summary}"), flush=True)
        if open:  # a browser in the terminal would block until it is closed
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    return_large_blocks()  # before the model loads, which frees many
    predictor = load_predictor(
        weights, score_threshold=score_threshold, device=device, threads=threads
    )
    with open_store(data, database) as store:
        policy = policy or save_default_policy(data, predictor.header(store.photo_folder))
        inspector = Inspector(predictor, policy, store)
        app = create_app(inspector, settings)
        with posting(store, receiver):
            run_server(app, host, port, on_ready=announce)


def open_store(data: PathLike, database: str | None, create: bool = True) -> "closing[Store]":
    """Open the store that `--data` and `--database` name, for a `with` block."""
    module = import_extra("ordinal_rcnn.fleet.service.store", "serve")
    url = os.environ.get("ORDINAL_RCNN_DATABASE") if database is None else database
    return closing(module.Store(local_path("--data", data), url, create))
