"""Who may see what: programs with the token, staff with a cookie, and no other site."""

import hashlib
import hmac
import time
from collections import deque

from itsdangerous import TimestampSigner
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from .settings import TOKEN_VARIABLE, Settings, is_loopback

COOKIE = "ordinal_rcnn_staff"
COOKIE_DAYS = 14

WRONG_TRIES_EACH, WRONG_TRIES_IN_ALL, WRONG_TRIES_SECONDS = 10, 100, 600


class Access:
    """Every path is closed unless `check` names it, so a new route cannot be forgotten."""

    def __init__(self, settings: Settings) -> None:
        self._token, self._password = settings.token, settings.password
        # Changing either secret signs everyone out. A slow hash keeps cookies from betraying them.
        secrets = f"{self._token}\n{self._password}".encode()
        key = hashlib.scrypt(secrets, salt=COOKIE.encode(), n=2**14, r=8, p=1)
        self._signer = TimestampSigner(key, digest_method=hashlib.sha256)
        self._wrong_tries: deque[tuple[float, str]] = deque()

    def check(self, request: Request) -> None:
        """Refuse a request that may not reach its route."""
        path = request.scope["path"]
        if path == "/healthz" or self._has_token(request):
            return
        # Another site can point its own name at 127.0.0.1, and then read what it is sent.
        if not self._token and not is_loopback(request.url.hostname or ""):
            raise HTTPException(403, f"Without {TOKEN_VARIABLE}, only localhost is served.")
        if request.method not in ("GET", "HEAD") and _from_another_site(request):
            raise HTTPException(403, "The request came from another site's page.")
        if not self._token or path == "/sign-in":
            return
        if for_programs(request) or not self._is_staff(request):
            raise HTTPException(
                401,
                f"Send the header `Authorization: Bearer` with the value of {TOKEN_VARIABLE}.",
                {"WWW-Authenticate": "Bearer"},
            )

    def sign_in(self, request: Request, password: str, response: Response) -> None:
        """Give the staff's cookie for the right password. Call it from the event loop only."""
        now, client = time.monotonic(), request.client.host if request.client else ""
        tries = self._wrong_tries
        while tries and tries[0][0] < now - WRONG_TRIES_SECONDS:
            tries.popleft()
        own = sum(address == client for _, address in tries)
        if own >= WRONG_TRIES_EACH or len(tries) >= WRONG_TRIES_IN_ALL:
            raise HTTPException(
                429,
                f"Too many wrong passwords. Wait {WRONG_TRIES_SECONDS // 60} minutes.",
                {"Retry-After": str(WRONG_TRIES_SECONDS)},
            )
        if not self._password or not _same(password.strip().encode(), self._password.encode()):
            tries.append((now, client))
            raise HTTPException(401, "That is not the password.")
        response.set_cookie(
            COOKIE,
            self._signer.sign("staff").decode(),
            max_age=COOKIE_DAYS * 86400,
            secure=request.url.scheme == "https",
            httponly=True,
            samesite="strict",
        )

    def _has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if not self._token or scheme.lower() != "bearer":
            return False
        return _same(given.strip().encode("latin-1"), self._token.encode())

    def _is_staff(self, request: Request) -> bool:
        cookie = request.cookies.get(COOKIE, "")
        return bool(self._password) and self._signer.validate(cookie, COOKIE_DAYS * 86400)


def for_programs(request: Request) -> bool:
    """Tell whether a path takes the token only, and answers in JSON whoever asks."""
    return request.scope["path"].startswith(("/v1/", "/metrics"))


def _same(given: bytes, secret: bytes) -> bool:
    """Compare in a time that tells nothing of the secret, not even its length."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(secret).digest())


def _from_another_site(request: Request) -> bool:
    """Browsers send `Sec-Fetch-Site` over HTTPS and to localhost, and else at least `Origin`."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
