"""Answering with a 304 when the client has the page already."""

import hashlib

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ETagMiddleware:
    """Tags each GET's answer with a hash of its content, so a tag can never be out of date."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on, and drop the answer's body if the client has it."""
        if scope["type"] != "http" or scope["method"] != "GET":
            return await self.app(scope, receive, send)
        known = Headers(scope=scope).get("if-none-match", "")
        start: Message | None = None

        async def send_tagged(message: Message) -> None:
            nonlocal start
            if message["type"] == "http.response.start" and message["status"] == 200:
                start = message
                return
            if start:
                headers = MutableHeaders(scope=start)
                if "etag" not in headers and not message.get("more_body"):
                    content = headers.get("link", "").encode() + message.get("body", b"")
                    digest = hashlib.sha256(content).hexdigest()[:32]
                    headers["ETag"] = f'W/"{digest}"'  # weak, as it also holds for the gzipped form
                    if digest in known:  # a compressing proxy may add a suffix
                        start["status"], message = 304, {**message, "body": b""}
                        del headers["content-length"]
                await send(start)
                start = None
            await send(message)

        await self.app(scope, receive, send_tagged)
