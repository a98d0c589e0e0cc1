"""The service's settings, and who may reach it: programs by token, and staff by password."""

import hashlib
import hmac
import ipaddress
import logging
import secrets
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from itsdangerous import TimestampSigner
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ...structures.errors import OrdinalRCNNError

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "ORDINAL_RCNN_TOKEN"
PASSWORD_VARIABLE = "ORDINAL_RCNN_PASSWORD"

COOKIE = "ordinal_rcnn_staff"
COOKIE_DAYS = 14

# So many wrong passwords within `LOCKOUT_SECONDS` close the sign-in form.
MAX_FAILURES_PER_CLIENT = 10
MAX_FAILURES = 100
LOCKOUT_SECONDS = 600


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `serve`, and its two secrets. An unsafe combination is refused."""

    host: str
    port: int
    token: str = field(repr=False)
    password: str = field(repr=False)
    keep_days: float
    max_photos: int
    max_megabytes: float
    max_queue: int
    redact: Sequence[str] | None

    def __post_init__(self) -> None:
        if not self.token and not _is_loopback(self.host):
            raise OrdinalRCNNError(
                f"--host {self.host} would show the photos to anyone who can reach this machine. "
                f"Set {TOKEN_VARIABLE} to a long random text, or leave --host out."
            )
        if self.password and not self.token:
            raise OrdinalRCNNError(
                f"{PASSWORD_VARIABLE} protects nothing without {TOKEN_VARIABLE}. Set both."
            )
        if self.password and self.password == self.token:
            raise OrdinalRCNNError(
                f"{PASSWORD_VARIABLE} equals {TOKEN_VARIABLE}. Give staff a password of their own."
            )
        if not 0 <= self.port < 2**16:
            raise OrdinalRCNNError(f"--port is {self.port}. Give a number from 0 to 65535.")
        for name in ("keep_days", "max_photos", "max_megabytes", "max_queue"):
            if not 0 < (value := getattr(self, name)) <= 100_000:
                raise OrdinalRCNNError(
                    f"--{name.replace('_', '-')} is {value:g}. "
                    "Give a number above 0 and up to 100000."
                )


class Access:
    """Authentication. Paths are denied by default, so a new route cannot be left open.

    Each staff session is an empty file in the data folder. So signing out holds across restarts,
    for every service that shares the folder, and while the database is down.
    """

    def __init__(self, settings: Settings, data_folder: Path) -> None:
        self._sessions = data_folder / "sessions"
        self._token, self._password = settings.token, settings.password
        if self._token and not self._password:
            logger.warning("Staff cannot sign in until %s is set.", PASSWORD_VARIABLE)
        # Changing either secret signs everyone out. The hash is slow, so that the secrets cannot be
        # guessed offline from a cookie.
        both = f"{self._token}\n{self._password}".encode()
        key = hashlib.scrypt(both, salt=COOKIE.encode(), n=2**14, r=8, p=1)
        self._signer = TimestampSigner(key, digest_method=hashlib.sha256)
        self._failed_logins: deque[tuple[float, str]] = deque()

    def check(self, request: Request) -> None:
        """Refuse a request that may not reach its route."""
        path = request.scope["path"]
        if path == "/healthz" or self._has_token(request):
            return
        # DNS rebinding: another site can point its own name at 127.0.0.1, and read the answers.
        if not self._token and not _is_loopback(request.url.hostname or ""):
            raise HTTPException(403, f"Without {TOKEN_VARIABLE}, only localhost is served.")
        if request.method not in ("GET", "HEAD") and _is_cross_site(request):
            raise HTTPException(403, "The request came from another site's page.")
        if not self._token or path == "/sign-in":
            return
        if is_api_path(request) or not self._is_staff(request):
            raise HTTPException(
                401,
                f"Send the header `Authorization: Bearer` with the value of {TOKEN_VARIABLE}.",
                {"WWW-Authenticate": "Bearer"},
            )

    def sign_in(self, request: Request, password: str, response: Response) -> None:
        """Set the staff's cookie if the password is right. It is not thread-safe."""
        now, client = time.monotonic(), request.client.host if request.client else ""
        failures = self._failed_logins
        while failures and failures[0][0] < now - LOCKOUT_SECONDS:
            failures.popleft()
        own = sum(address == client for _, address in failures)
        if own >= MAX_FAILURES_PER_CLIENT or len(failures) >= MAX_FAILURES:
            raise HTTPException(
                429,
                f"Too many wrong passwords. Wait {LOCKOUT_SECONDS // 60} minutes.",
                {"Retry-After": str(LOCKOUT_SECONDS)},
            )
        if not self._password or not _equal_secrets(
            password.strip().encode(), self._password.encode()
        ):
            failures.append((now, client))
            raise HTTPException(401, "That is not the password.")
        response.set_cookie(
            COOKIE,
            self._begin_session(),
            max_age=COOKIE_DAYS * 86400,
            secure=request.url.scheme == "https",
            httponly=True,
            samesite="strict",
        )

    def sign_out(self, request: Request, response: Response) -> None:
        """End the request's session, so that a copy of its cookie is worthless too."""
        self._session_file(request.cookies.get(COOKIE, "")).unlink(missing_ok=True)
        response.delete_cookie(COOKIE)

    def _begin_session(self) -> str:
        """Record a new session and return its cookie. Expired sessions are deleted meanwhile."""
        self._sessions.mkdir(exist_ok=True)
        for path in self._sessions.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - COOKIE_DAYS * 86400:
                    path.unlink()
        cookie = self._signer.sign(secrets.token_urlsafe()).decode()
        self._session_file(cookie).touch()
        return cookie

    def _session_file(self, cookie: str) -> Path:
        return self._sessions / hashlib.sha256(cookie.encode()).hexdigest()

    def _has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if not self._token or scheme.lower() != "bearer":
            return False
        return _equal_secrets(given.strip().encode("latin-1"), self._token.encode())

    def _is_staff(self, request: Request) -> bool:
        cookie = request.cookies.get(COOKIE, "")
        is_signed = bool(self._password) and self._signer.validate(cookie, COOKIE_DAYS * 86400)
        return is_signed and self._session_file(cookie).exists()


def is_api_path(request: Request) -> bool:
    """Tell whether a path takes the token only, and answers in JSON whoever asks."""
    return request.scope["path"].startswith(("/v1/", "/metrics"))


def _equal_secrets(given: bytes, secret: bytes) -> bool:
    """Compare in constant time. Hashing first hides the secret's length too."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(secret).digest())


def _is_cross_site(request: Request) -> bool:
    """Detect CSRF. Browsers send `Sec-Fetch-Site` only over HTTPS or to localhost."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _is_loopback(host: str) -> bool:
    """Tell whether a name or an address can only mean this machine. No DNS lookup is made."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
