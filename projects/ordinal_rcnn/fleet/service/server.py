"""`serve`: the application on uvicorn."""

import signal
import socket
from collections.abc import Callable
from contextlib import closing

import uvicorn

from ...inference import Predictor
from ...structures.errors import OrdinalRCNNError
from ...structures.storage import PathLike, reason_of
from .app import create_app
from .inspector import Inspector
from .settings import Settings
from .store import Store

SHUTDOWN_SECONDS = 60


def serve(
    predictor: Predictor,
    policy: PathLike,
    data: PathLike,
    settings: Settings,
    *,
    database: str | None = None,
    on_ready: Callable[[str], object] = lambda address: None,
) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests that have begun.

    Args:
        data: the folder for the photos and, without a `database` URL, the SQLite file.
        on_ready: is given the service's address once the model has answered and the port is open.
    """
    with closing(Store(data, database)) as store:
        app = create_app(Inspector(predictor, policy, store), settings)
        config = uvicorn.Config(
            app,
            ws="none",
            log_level="warning",
            server_header=False,
            timeout_keep_alive=75,  # a load balancer must be the one to close an idle connection
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again when it has stopped, which would end the process here.
        signals = (signal.SIGINT, signal.SIGTERM)
        before = [signal.signal(each, server.handle_exit) for each in signals]
        try:
            with _listen(settings) as listener:
                host, port = listener.getsockname()[:2]
                on_ready(f"http://{f'[{host}]' if ':' in host else host}:{port}")
                server.run([listener])
        finally:
            for each, handler in zip(signals, before, strict=True):
                signal.signal(each, handler)


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise OrdinalRCNNError(
            f"Cannot listen on {settings.host}, port {settings.port}: {reason_of(error)}. "
            "Change --host or --port."
        ) from None
    # Connections inherit this. Without it each answer can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
