"""Noticing that the database does not answer, for `/healthz` and for the requests that wait on it.

No timeout of a driver covers a frozen server: its kernel keeps the connection alive.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from sqlalchemy import Engine, delete, event, false
from starlette.exceptions import HTTPException

from ...structures.storage import reason_of
from ..phrases import Phrase
from .database import Base

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 1.0
"""While a request runs, the database is probed at this interval."""
PROBE_SECONDS = 5.0
"""A database that leaves a probe unanswered for so long counts as frozen."""

_PROBLEM = "The database does not answer."
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)

router = APIRouter()


@router.get("/healthz", responses={503: {"description": _PROBLEM}})
async def healthz(request: Request) -> Response:
    """Needs no token. The port opens only once the model has answered."""
    if await request.app.state.watchdog.database_answers():
        return JSONResponse({"status": "ok"})
    return JSONResponse({"status": "unavailable", "detail": _PROBLEM}, 503)


class Watchdog:
    """Probes the database on demand, one probe at a time. Call it from one event loop."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._probe: asyncio.Future[bool] | None = None
        self._deadline = 0.0
        event.listen(engine, "before_cursor_execute", _stop_if_abandoned)

    async def database_answers(self) -> bool:
        """Tell whether the database would take a write. This waits `PROBE_SECONDS` at most."""
        if self._probe is None or self._probe.done():
            result: Future[bool] = Future()
            # The pool's threads may all be stuck, and this one must not keep the process alive.
            threading.Thread(target=lambda: result.set_result(self._try()), daemon=True).start()
            self._probe = asyncio.wrap_future(result)
            self._deadline = time.monotonic() + PROBE_SECONDS
        probe = self._probe
        await asyncio.wait([probe], timeout=max(0, self._deadline - time.monotonic()))
        return probe.done() and probe.result()

    async def run(self, answer: Coroutine[Any, Any, Response]) -> Response:
        """Await a request's answer, for as long as the database answers too."""
        abandoned = threading.Event()
        _abandoned.set(abandoned)  # the request's task and its threads inherit this
        task, outage = asyncio.create_task(answer), asyncio.create_task(self._wait_for_outage())
        try:
            await asyncio.wait([task, outage], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
            abandoned.set()
            logger.error(_PROBLEM)
            problem = Phrase("The database does not answer. Send it again.")
            raise HTTPException(503, problem, {"Retry-After": "10"})
        finally:
            task.cancel()
            outage.cancel()

    async def _wait_for_outage(self) -> None:
        while True:
            await asyncio.sleep(PATIENCE_SECONDS)
            if not await self.database_answers():
                return

    def _try(self) -> bool:
        try:
            with self._engine.connect() as connection:
                for table in Base.metadata.sorted_tables:  # this takes a writer's locks, and no row
                    connection.execute(delete(table).where(false()))
        except Exception as error:
            logger.error("The database failed: %s", reason_of(error))
            return False
        return True


def _stop_if_abandoned(*_: object) -> None:
    """Keep a thread that wakes after its request's 503 from storing anything more."""
    abandoned = _abandoned.get()
    if abandoned and abandoned.is_set():
        raise TimeoutError(_PROBLEM)
