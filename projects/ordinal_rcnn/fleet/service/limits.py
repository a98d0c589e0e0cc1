"""The limits that need to know the route: its form, its memory and its wait for the database."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response, params
from fastapi.routing import APIRoute
from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from .forms import FormFields, read_form

_LARGE_FILE_BYTES = 8 * 10**6
_PATHS_WITHOUT_STORE = ("/v1/predict", "/metrics", "/sign-in", "/sign-out")


class LimitedRoute(APIRoute):
    """The class of every route. It reads the body first, and then lets FastAPI handle it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Wrap FastAPI's handler."""
        handler, fields = super().get_route_handler(), self._upload_fields()

        async def in_turn(request: Request, is_large: bool) -> Response:
            if not is_large:
                return await handler(request)
            async with request.app.state.large_request_lock:
                return await handler(request)

        async def within_limits(request: Request) -> Response:
            files: list[UploadFile] = []
            if fields:
                form = await _read_upload(request, fields)
                files = [each for _, each in form.multi_items() if isinstance(each, UploadFile)]
                request = _RequestWithForm(request, form)
            elif self.body_field:
                await request.body()
            try:
                answer = in_turn(request, _needs_much_memory(request, files))
                if self.path in _PATHS_WITHOUT_STORE:
                    return await answer
                return await request.app.state.watchdog.run(answer)
            finally:
                for each in files:
                    each.file.close()  # `form.close` would wait for a thread

        return within_limits

    def _upload_fields(self) -> FormFields | None:
        """Return the fields of the route's form, if it takes files."""
        if not self.body_field or not isinstance(self.body_field.field_info, params.Form):
            return None
        model: Any = self.body_field.field_info.annotation
        fields = FormFields.of(model)
        return fields if fields.files else None


class _RequestWithForm(Request):
    """Gives FastAPI the form that has been read."""

    def __init__(self, request: Request, form: FormData) -> None:
        super().__init__(request.scope, request.receive)
        self._read_form = form

    async def form(self, **_: Any) -> FormData:  # type: ignore[override]
        return self._read_form


async def _read_upload(request: Request, fields: FormFields) -> FormData:
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != b"multipart/form-data":
        names = " or ".join(map(repr, sorted(fields.files)))
        raise HTTPException(422, f"Send a multipart/form-data form, with each photo as {names}.")
    if not (boundary := options.get(b"boundary")):
        raise HTTPException(400, "The Content-Type has no boundary. Let the HTTP client set it.")
    max_photos = request.app.state.settings.max_photos
    return await read_form(request.stream(), boundary, fields, max_photos)


def _needs_much_memory(request: Request, files: list[UploadFile]) -> bool:
    """Tell whether a request has a large file, or asks for a list of 1,000 lines or more."""
    digits = len(request.query_params.get("limit", ""))
    return digits > 3 or any((each.size or 0) > _LARGE_FILE_BYTES for each in files)
