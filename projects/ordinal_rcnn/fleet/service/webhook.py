"""Posts the deliveries of `outbox.py`, signed to the Standard Webhooks specification."""

import asyncio
import base64
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import httpx
import standardwebhooks
from sqlalchemy.exc import SQLAlchemyError

from ...structures.errors import OrdinalRCNNError
from . import outbox
from .database import Delivery
from .store import Store

logger = logging.getLogger(__name__)

SECRET_VARIABLE = "ORDINAL_RCNN_WEBHOOK_SECRET"
TIMEOUT_SECONDS = 5
"""For one whole attempt. It must end well within `outbox.LEASE`."""
POLL_SECONDS = 0.5
"""Other processes store deliveries too, so the database is asked."""

_MIN_SECRET_BYTES = 24
_MAX_AT_ONCE = 8
_REPORT_SECONDS = outbox.SILENCE.total_seconds() / 3
_WARNING_SECONDS = 60
_Result = TypeVar("_Result")


class Webhook:
    """The operator's address and secret. An address may hold a secret too, so it is never shown."""

    def __init__(self, url: str, secret: str) -> None:
        self._url, self._signer = _parse_url(url), standardwebhooks.Webhook(_parse_secret(secret))
        self.certificates = httpx.create_ssl_context()  # here, so that a bad file stops the start

    async def post(self, client: httpx.AsyncClient, delivery: Delivery, deadline: float) -> str:
        """Make one attempt by a time of the event loop. Return why it failed, or else ""."""
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(delivery.id, now, delivery.body),
        }
        try:
            async with (  # a stream, since the answer's body is of no use and may have no end
                asyncio.timeout_at(deadline),
                client.stream("POST", self._url, content=delivery.body, headers=headers) as answer,
            ):
                return "" if answer.is_success else f"it answered {answer.status_code}"
        except TimeoutError:
            return f"it did not answer within {TIMEOUT_SECONDS} seconds"
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            return f"{type(error).__name__}: {error}"


@contextmanager
def posting(store: Store, webhook: Webhook | None) -> Iterator[None]:
    """Post the store's changes from a thread, for as long as a service runs."""
    sender = _Sender(store, webhook)
    sender.report()  # before the first upload
    thread = threading.Thread(target=asyncio.run, args=[sender.run()], name="webhook", daemon=True)
    thread.start()
    try:
        yield
    finally:
        sender.stopping.set()
        thread.join(outbox.LEASE.total_seconds())  # a frozen database may hold it for ever


class _Sender:
    def __init__(self, store: Store, webhook: Webhook | None) -> None:
        self._store, self._webhook = store, webhook
        self.stopping = threading.Event()
        self._reported = self._warned = -float("inf")

    def report(self) -> None:
        """Tell the store whether this service has a webhook."""
        if self._webhook:
            self._transact(outbox.report_webhook, True)
        elif self._transact(outbox.report_no_webhook):
            logger.warning("This service has no --webhook, so changes are no longer kept for one.")
        self._reported = time.monotonic()

    async def run(self) -> None:
        if not self._webhook:
            while not self.stopping.wait(outbox.SILENCE.total_seconds()):
                with suppress(SQLAlchemyError):
                    self.report()
            return
        # With a transport of its own, the client takes no proxy from the environment.
        transport = httpx.AsyncHTTPTransport(verify=self._webhook.certificates)
        tasks: set[asyncio.Task[None]] = set()
        async with httpx.AsyncClient(transport=transport, follow_redirects=False) as client:
            while not self.stopping.is_set():
                deadline = asyncio.get_running_loop().time() + TIMEOUT_SECONDS
                for delivery in await asyncio.to_thread(self._claim, _MAX_AT_ONCE - len(tasks)):
                    tasks.add(asyncio.create_task(self._deliver(client, delivery, deadline)))
                if tasks:
                    _, tasks = await asyncio.wait(
                        tasks, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
                    )
                else:
                    self.stopping.wait(POLL_SECONDS)
            await asyncio.gather(*tasks)
        with suppress(SQLAlchemyError):
            self._transact(outbox.report_webhook, False)

    def _claim(self, count: int) -> list[Delivery]:
        try:
            if time.monotonic() - self._reported > _REPORT_SECONDS:
                self.report()
            return list(self._transact(outbox.claim, count)) if count else []
        except SQLAlchemyError as error:
            self._warn(f"the store failed: {error}")
            return []

    async def _deliver(
        self, client: httpx.AsyncClient, delivery: Delivery, deadline: float
    ) -> None:
        assert self._webhook
        if problem := await self._webhook.post(client, delivery, deadline):
            self._warn(problem)
        with suppress(SQLAlchemyError):  # it is then due again when its lease ends
            await asyncio.to_thread(self._transact, outbox.finish, delivery, not problem)

    def _transact(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        with self._store.sessions.begin() as session:
            return function(session, *arguments)

    def _warn(self, problem: str) -> None:
        if time.monotonic() - self._warned > _WARNING_SECONDS:
            self._warned = time.monotonic()
            logger.warning("The webhook did not get a change (%s). It is tried again.", problem)


def _parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16:
            return url
    raise OrdinalRCNNError(
        "--webhook is not an http or https address. Give one such as https://host/path."
    )


def _parse_secret(text: str) -> bytes:
    """Decode it strictly: the library skips what is not base64, and so could use a short key."""
    with suppress(ValueError):
        plain = text.strip().removeprefix("whsec_").rstrip("=")
        key = base64.b64decode(plain + "=" * (-len(plain) % 4), validate=True)
        if len(key) >= _MIN_SECRET_BYTES:
            return key
    raise OrdinalRCNNError(
        f"--webhook needs {SECRET_VARIABLE} to hold {_MIN_SECRET_BYTES} or more random bytes in "
        'base64. Set it to "whsec_$(openssl rand -base64 32)", and give the receiver the same.'
    )
