"""What the routes for programs and the pages for staff have in common."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from ...report.page import render
from .inspector import Inspector
from .store import Store

_MOST_FIELDS, _FIELD_BYTES = 32, 4096


class LimitedRoute(APIRoute):
    """Stops reading a form at the first photo too many. FastAPI alone would take a thousand."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Parse the form first; FastAPI then finds it on the request."""
        handler = super().get_route_handler()

        async def within_limits(request: Request) -> Response:
            most = request.app.state.settings.max_photos
            try:
                await request.form(
                    max_files=most, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES
                )
            except HTTPException as error:
                if error.detail.startswith("Too many files"):
                    raise HTTPException(413, f"Too many photos. Send up to {most}.") from None
                raise
            return await handler(request)

        return within_limits if self.body_field else handler


def page(template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    """Render one of the depot's pages."""
    return HTMLResponse(render(f"depot/{template}.html", **context), status)


# These are coroutines so that FastAPI calls them without a thread.
async def _inspector(request: Request) -> Inspector:
    return request.app.state.inspector


async def _store(request: Request) -> Store:
    return request.app.state.inspector.store


TheInspector = Annotated[Inspector, Depends(_inspector)]
TheStore = Annotated[Store, Depends(_store)]
