"""What every request passes before it reaches a route."""

import asyncio
import time
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .access import Access
from .monitoring import Monitor
from .settings import Settings

UPLOAD_PATHS = ("/v1/predict", "/v1/inspections", "/camera")
SILENCE_SECONDS = 30
"""An upload that sends nothing for so long gives up its place in the queue."""

_FORM_BYTES = 16 * 1024
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """ASGI middleware: checks access and limits before any of the body is read, and counts."""

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        access: Access,
        monitor: Monitor,
        refuse: Callable[[Request, HTTPException], Response],
    ) -> None:
        self.app, self.settings, self.access = app, settings, access
        self.monitor, self.refuse = monitor, refuse
        self.uploads = 0
        monitor.uploads.set_function(lambda: self.uploads)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on, or refuse it."""
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request, started, status = Request(scope), time.perf_counter(), 500

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self._admit(request, receive, send_with_headers)
        except HTTPException as refusal:
            await self.refuse(request, refusal)(scope, receive, send_with_headers)
        finally:
            route = getattr(scope.get("route"), "path", None)
            route = route or (scope["path"] if scope["path"] in UPLOAD_PATHS else "other")
            self.monitor.requests.labels(route, status).inc()
            self.monitor.seconds.labels(route).observe(time.perf_counter() - started)

    async def _admit(self, request: Request, receive: Receive, send: Send) -> None:
        self.access.check(request)
        is_upload = request.method == "POST" and request.scope["path"] in UPLOAD_PATHS
        limit = self.settings.max_megabytes * 10**6 if is_upload else _FORM_BYTES
        too_large = HTTPException(
            413, f"The request is larger than {limit / 10**6:g} MB. Send fewer or smaller photos."
        )
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        if is_upload and self.uploads >= self.settings.max_queue:
            raise HTTPException(429, "The service is busy. Send it again.", {"Retry-After": "2"})
        received = 0

        async def receive_within_limits() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout(SILENCE_SECONDS if request.method == "POST" else None):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "The upload stopped. Send it again.") from None
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        self.uploads += is_upload
        try:
            await self.app(request.scope, receive_within_limits, send)
        finally:
            self.uploads -= is_upload
