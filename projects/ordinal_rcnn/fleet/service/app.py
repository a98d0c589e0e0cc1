"""The ASGI application, its middleware and error responses, and the server that runs it."""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from PIL import Image
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ... import __version__
from ...inference.backends import OnnxBackend
from ...report.redaction import classes_to_redact
from ...structures.decoding import limit_memory
from ...structures.errors import ModelError, OrdinalRCNNError
from ...structures.storage import reason_of
from ..phrases import Phrase
from . import camera, health, link_routes, pages, routes
from .access import Access, Settings, is_api_path
from .caching import ETagMiddleware
from .inspector import Inspector, Metrics
from .languages import language_of, load_languages
from .links import DRIVER_PATH
from .page_parts import html_page
from .retention import Expiry
from .store import NotStoredError, Store

logger = logging.getLogger(__name__)

UPLOAD_PATHS = ("/v1/predict", "/v1/inspections", "/camera", DRIVER_PATH)
UPLOAD_IDLE_SECONDS = 30
"""A request that takes so long over its next `_PROGRESS_BYTES` gets a 408."""
SLOW_UPLOAD_SECONDS = 5
"""An upload that took so long to arrive joins even a full queue: it might never get a place."""
EXPIRY_SECONDS = 600
SHUTDOWN_SECONDS = 60

_MAX_FORM_BYTES = 16_000
_PROGRESS_BYTES = 1000
_PAGE_PROBLEMS = dict.fromkeys(
    ("Not Found", "Method Not Allowed"), Phrase("There is no such page. Check its address.")
)
"""What a browser reads in place of the router's own refusals."""
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(inspector: Inspector, settings: Settings) -> FastAPI:
    """Build the service. The model is warmed up first, so that a broken one is refused here."""
    redact = classes_to_redact(settings.redact, inspector.predictor.card.classes)
    if isinstance(inspector.predictor.backend, OnnxBackend):
        inspector.predictor.backend.save_memory()
    for single_core in (False, True):
        inspector.predictor.predict_or_error(
            Image.new("RGB", (640, 480), "grey"), single_core=single_core
        )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        expiry = asyncio.create_task(_expire_photos_forever(inspector.store, settings.keep_days))
        yield
        expiry.cancel()
        inspector.close()

    app = FastAPIOffline(
        title="Ordinal R-CNN",
        version=__version__,
        summary=f"A verdict for each upload. Photos are kept for {settings.keep_days:g} days.",
        redoc_url=None,
        static_url="/docs/files",
        lifespan=lifespan,
    )
    access = Access(settings, inspector.store.photo_folder.parent, inspector.store.id)
    app.state.inspector, app.state.settings, app.state.access = inspector, settings, access
    app.state.redact, app.state.languages = redact, load_languages()
    app.state.watchdog = health.Watchdog(inspector.store.engine)
    app.state.large_request_lock = asyncio.Lock()
    for router in (health.router, routes.router, link_routes.router, camera.router, pages.router):
        app.include_router(router)
    app.add_middleware(ETagMiddleware)
    app.add_middleware(GZipMiddleware, compresslevel=5)
    app.add_middleware(GuardMiddleware, settings=settings, access=access, metrics=inspector.metrics)
    # Starlette raises an error again after a handler for plain `Exception`, so name the others.
    expected = (HTTPException, RequestValidationError, OrdinalRCNNError, ClientDisconnect)
    for kind in (*expected, SQLAlchemyError, OSError, Exception):
        app.add_exception_handler(kind, _error_response)
    return app


def run_server(app: FastAPI, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. `on_ready` is given the URL once the port is open."""
    limit_memory()
    ipv6 = ":" in host
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise OrdinalRCNNError(
            f"Cannot listen on {host}, port {port}: {reason_of(error)}. Change --host or --port."
        ) from None
    # Connections inherit this. Without it each answer can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        app,
        ws="none",
        log_level="warning",
        server_header=False,
        timeout_keep_alive=75,  # a load balancer must be the one to close an idle connection
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has stopped, which would kill the process here.
    signals = (signal.SIGINT, signal.SIGTERM)
    previous = {each: signal.signal(each, server.handle_exit) for each in signals}
    try:
        with listener:
            on_ready(f"http://[{host}]:{port}" if ipv6 else f"http://{host}:{port}")
            server.run([listener])
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)


class GuardMiddleware:
    """Checks access and the body's limits, adds headers, and records metrics.

    An upload joins the queue only once it has arrived, so slow ones keep nobody else out.
    """

    def __init__(self, app: ASGIApp, settings: Settings, access: Access, metrics: Metrics) -> None:
        self.app, self.settings, self.access, self.metrics = app, settings, access, metrics
        self.uploads = self.upload_bytes = 0
        metrics.uploads.set_function(lambda: self.uploads)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on, or refuse it."""
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request, started, status = Request(scope), time.perf_counter(), 500
        body = _Body(self, request, receive)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                body.release()  # the client's next upload may follow the answer at once
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
                if not is_api_path(request):
                    headers.add_vary_header("Accept-Language")
                self.access.mark_browser(request, status, headers)
            await send(message)

        try:
            self.access.check(request)
            await self.app(scope, body.receive, send_with_headers)
        except HTTPException as error:
            response = await _error_response(request, error)
            await response(scope, receive, send_with_headers)
        finally:
            body.release()
            route = getattr(scope.get("route"), "path", None)
            route = route or (scope["path"] if scope["path"] in UPLOAD_PATHS else "other")
            self.metrics.requests.labels(route, status).inc()
            self.metrics.seconds.labels(route).observe(time.perf_counter() - started)


class _Body:
    """Receives one request's body within the limits.

    They apply once a route reads it, so a wrong address gets its 404 and not a 413.
    """

    def __init__(self, guard: GuardMiddleware, request: Request, receive: Receive) -> None:
        self._guard, self._receive = guard, receive
        self._is_upload = request.method == "POST" and request.scope["path"] in UPLOAD_PATHS
        self._announced = int(request.headers.get("content-length", 0))
        self._limit = guard.settings.max_megabytes * 10**6 if self._is_upload else _MAX_FORM_BYTES
        self._started = self._progressed = time.monotonic()
        self._size, self._arrived, self._is_queued = 0, False, False

    async def receive(self) -> Message:
        if self._arrived:
            return await self._receive()
        self._check_size(self._announced)
        if not self._size:
            self._check_queue()
        try:
            async with asyncio.timeout(self._progressed + UPLOAD_IDLE_SECONDS - time.monotonic()):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(
                408, Phrase("The upload stopped. Send it again."), {"Connection": "close"}
            ) from None
        self._count(len(message.get("body", b"")))
        if not message.get("more_body"):
            if time.monotonic() - self._started < SLOW_UPLOAD_SECONDS:
                self._check_queue()
            self._arrived, self._is_queued = True, self._is_upload
            if self._is_queued:
                self._guard.uploads += 1
        return message

    def release(self) -> None:
        """Give up the place in the queue, and the room on the disk. It may be called again."""
        self._guard.upload_bytes -= self._size
        if self._is_queued:
            self._guard.uploads -= 1
        self._size, self._is_queued = 0, False

    def _count(self, size: int) -> None:
        if (self._size + size) // _PROGRESS_BYTES > self._size // _PROGRESS_BYTES:
            self._progressed = time.monotonic()
        self._size += size
        self._guard.upload_bytes += size
        self._check_size(self._size)
        # Uploads lie in temporary files, which must not fill the disk.
        room = self._guard.settings.max_queue * self._limit
        if self._is_upload and self._guard.upload_bytes > room:
            raise _busy()

    def _check_size(self, size: int) -> None:
        if size <= self._limit:
            return
        if self._is_upload:
            problem = f"{self._limit / 10**6:g} MB. Send fewer or smaller photos"
        else:
            problem = f"{self._limit / 1000:g} kB. This address takes no photos"
        raise HTTPException(413, f"The request is larger than {problem}.")

    def _check_queue(self) -> None:
        if self._is_upload and self._guard.uploads >= self._guard.settings.max_queue:
            raise _busy()


def _busy() -> HTTPException:
    return HTTPException(429, Phrase("The service is busy. Send it again."), {"Retry-After": "2"})


async def _expire_photos_forever(store: Store, days: float) -> None:
    expiry = Expiry(store, timedelta(days=days))
    while True:
        try:
            await run_in_threadpool(expiry.run)
        except (OSError, SQLAlchemyError):
            logger.exception("Old photos could not be deleted. This will be tried again.")
        await asyncio.sleep(min(EXPIRY_SECONDS, max(1, days * 86400)))


async def _error_response(request: Request, error: Exception) -> Response:
    """Answer a program with JSON, and a browser with a page.

    As a coroutine it needs no thread, and a frozen database may hold them all.
    """
    http_error = _as_http_error(error)
    status = http_error.status_code
    response: Response
    if is_api_path(request):
        response = JSONResponse({"detail": http_error.detail}, status)
    elif "text/html" not in request.headers.get("accept", ""):  # the camera's script shows these
        response = JSONResponse({"detail": language_of(request).say(http_error.detail)}, status)
    elif status == 401:
        back = f"{request.url.path}?{request.url.query}" if request.method == "GET" else "/"
        response = html_page(request, "sign_in", status, problem="", back=back.removesuffix("?"))
    else:
        problem = _PAGE_PROBLEMS.get(http_error.detail, http_error.detail)
        response = html_page(request, "problem", status, problem=problem)
    response.headers.update(http_error.headers or {})
    return response


def _as_http_error(error: Exception) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case RequestValidationError():
            problems = []
            for each in error.errors()[:5]:
                message = each["msg"].removeprefix("Value error, ")
                problems.append(f"{each['loc'][1]}: {message}" if each["loc"][1:] else message)
            return HTTPException(422, "; ".join(problems) + ".")
        case ClientDisconnect():
            return HTTPException(400, Phrase("The upload was cut short."))
        case NotStoredError():
            return HTTPException(404, _words_of(error))
        case ModelError():
            logger.error("%s", error)
        case OrdinalRCNNError():
            return HTTPException(422, _words_of(error))
        case SQLAlchemyError() | OSError():
            logger.error("The store failed: %s", error)
            return HTTPException(
                503, Phrase("The store failed. Send it again."), {"Retry-After": "10"}
            )
    return HTTPException(500, Phrase("The service failed. Its log says why."))


def _words_of(error: Exception) -> str:
    """Return an error's message. `str` would drop the template of a phrase."""
    return next((each for each in error.args if isinstance(each, Phrase)), str(error))
