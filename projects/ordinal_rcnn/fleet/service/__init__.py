"""The HTTP service, its store and the depot's pages. It needs the `serve` extra, and no torch."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...structures.errors import OrdinalRCNNError

_SERVE_MODULES = {"alembic", "fastapi", "fastapi_offline", "itsdangerous", "prometheus_client"}
_SERVE_MODULES |= {"python_multipart", "sqlalchemy", "starlette", "uvicorn"}


@contextmanager
def needs_extra() -> Iterator[None]:
    """Wrap the use of this package's modules, so that a plain install says what it lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        name = (error.name or "").partition(".")[0]
        if name not in {*_SERVE_MODULES, "psycopg"}:
            raise
        extras = "serve,postgres" if name == "psycopg" else "serve"
        raise OrdinalRCNNError(
            f'The service needs {name}, which is not installed. Run `pip install ".[{extras}]"` '
            "in a checkout of Ordinal R-CNN."
        ) from None
