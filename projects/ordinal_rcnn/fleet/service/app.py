"""The ASGI application: routes behind the guard, refusals in one form, and the photos' expiry."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from PIL import Image
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ... import __version__
from ...report.redaction import classes_to_redact
from ...structures.errors import ModelError, OrdinalRCNNError
from . import pages, routes
from .access import Access, for_programs
from .guard import Guard
from .inspector import Inspector
from .settings import Settings
from .store import NotStoredError, Store
from .web import page

logger = logging.getLogger(__name__)

EXPIRY_SECONDS = 600


def create_app(inspector: Inspector, settings: Settings) -> FastAPI:
    """Build the service. The model answers once first, so that a broken one is refused here."""
    hidden = classes_to_redact(settings.redact, inspector.predictor.card.classes)
    for busy in (False, True):
        inspector.predictor.entry(Image.new("RGB", (640, 480), "grey"), busy=busy)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        expiry = asyncio.create_task(_keep_expiring(inspector.store, settings.keep_days))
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
    access = Access(settings)
    app.state.inspector, app.state.settings, app.state.access = inspector, settings, access
    app.state.hidden = hidden
    for router in (routes.health, routes.router, pages.router):
        app.include_router(router)
    app.add_middleware(
        Guard, settings=settings, access=access, monitor=inspector.monitor, refuse=_refuse
    )
    expected = (HTTPException, RequestValidationError, OrdinalRCNNError, ClientDisconnect)
    for kind in (*expected, SQLAlchemyError, OSError, Exception):
        app.add_exception_handler(kind, _refuse)
    return app


async def _keep_expiring(store: Store, days: float) -> None:
    while True:
        try:
            await run_in_threadpool(store.expire, datetime.now(UTC) - timedelta(days=days))
        except (OSError, SQLAlchemyError):
            logger.exception("Old photos could not be deleted. This will be tried again.")
        await asyncio.sleep(min(EXPIRY_SECONDS, max(1, days * 86400)))


def _refuse(request: Request, error: Exception) -> Response:
    """Answer a program with JSON, and a browser with a page."""
    refusal = _as_refusal(error)
    status = refusal.status_code
    response: Response
    if for_programs(request) or "text/html" not in request.headers.get("accept", ""):
        response = JSONResponse({"detail": refusal.detail}, status)
    elif status == 401:
        back = f"{request.url.path}?{request.url.query}" if request.method == "GET" else "/"
        response = page("sign_in", status, problem="", back=back.removesuffix("?"))
    else:
        response = page("problem", status, problem=refusal.detail)
    response.headers.update(refusal.headers or {})
    return response


def _as_refusal(error: Exception) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case RequestValidationError():
            faults = (
                ": ".join(
                    [*map(str, fault["loc"][1:2]), fault["msg"].removeprefix("Value error, ")]
                )
                for fault in error.errors()[:5]
            )
            return HTTPException(422, "; ".join(faults) + ".")
        case ClientDisconnect():
            return HTTPException(400, "The upload was cut short.")
        case NotStoredError():
            return HTTPException(404, str(error))
        case ModelError():
            logger.error("%s", error)
        case OrdinalRCNNError():
            return HTTPException(422, str(error))
        case SQLAlchemyError() | OSError():
            logger.error("The store failed: %s", error)
            return HTTPException(503, "The store failed. Send it again.", {"Retry-After": "10"})
    return HTTPException(500, "The service failed. Its log says why.")
