"""Serves the page to this machine alone, so that each grade goes straight into the output folder.

Every address starts with a random token. Another site cannot guess it, and neither can another
user of the machine.
"""

import json
import re
import secrets
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ..structures.errors import OrdinalRCNNError
from .grades import Grade
from .pile import PREVIEWS

_HOST = "127.0.0.1"
_MAX_BODY_BYTES = 16 * 1024**2
_ROWS = TypeAdapter(list[Grade])


class PageServer(ThreadingHTTPServer):
    """`serve_forever` returns when the person presses Finish.

    Args:
        render: returns the page, with the grades so far.
        save: takes new grades, and returns once they are on disk.
    """

    def __init__(
        self, output: Path, render: Callable[[], str], save: Callable[[list[Grade]], None]
    ) -> None:
        super().__init__((_HOST, 0), _Handler)
        self.output, self.render, self.save = output, render, save
        self.token, self.lock = secrets.token_urlsafe(16), threading.Lock()
        self.url = f"http://{_HOST}:{self.server_port}/{self.token}/"


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30

    def do_GET(self) -> None:
        route = self._route()
        if route == "":
            with self.server.lock:
                page = self.server.render()
            self._reply(200, page.encode(errors="backslashreplace"), "text/html; charset=utf-8")
        elif route and re.fullmatch(rf"{PREVIEWS}/[0-9a-f]+\.jpg", route):
            try:
                self._reply(200, (self.server.output / route).read_bytes(), "image/jpeg")
            except OSError:
                self._reply(404, b"There is no such photo.")
        else:
            self._reply(404, b"Open the address that `ordinal-rcnn label` printed.")

    def do_POST(self) -> None:
        route, own = self._route(), f"http://{self.headers['Host']}"
        if route not in ("grades", "finish") or self.headers.get("Origin", own) != own:
            self._reply(403, b"Only the page itself may send grades.")
            return
        try:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 <= length <= _MAX_BODY_BYTES:
                raise ValueError("the request is too large")
            rows = _ROWS.validate_python(json.loads(self.rfile.read(length)))
            with self.server.lock:
                self.server.save(rows)
        except (ValueError, OrdinalRCNNError, OSError) as error:
            self._reply(400, str(error).encode(errors="backslashreplace"))
            return
        self._reply(200, b"Saved.")
        if route == "finish":
            self.server.shutdown()

    def _route(self) -> str | None:
        """Return the path after the token, or None if it lacks the token."""
        token, slash, route = self.path.removeprefix("/").partition("/")
        is_known = secrets.compare_digest(token.encode(), self.server.token.encode())
        return route if is_known and slash else None

    def _reply(self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "private" if kind == "image/jpeg" else "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the terminal free of a line for each photo."""
