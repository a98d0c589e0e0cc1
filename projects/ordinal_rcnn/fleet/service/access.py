"""The service's settings, and who may reach it: programs, staff, and drivers with a link."""

import hashlib
import hmac
import ipaddress
import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from itsdangerous import BadData, TimestampSigner
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ...structures.errors import OrdinalRCNNError
from ..phrases import Phrase
from .links import DRIVER_PATH, LinkSigner

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "ORDINAL_RCNN_TOKEN"
PASSWORD_VARIABLE = "ORDINAL_RCNN_PASSWORD"

COOKIE = "ordinal_rcnn_staff"
COOKIE_DAYS = 14

# These cookies tell browsers apart, and one that has signed in before from the others. They are
# OWASP's "device cookies", and admit nobody.
BROWSER_COOKIE = "ordinal_rcnn_browser"
KNOWN_COOKIE = "ordinal_rcnn_known"
_KNOWN_DAYS = 365

# So many wrong passwords within `LOCKOUT_SECONDS` close the sign-in form: to one browser, and
# then to the browsers that have never signed in, first at its address and then everywhere.
MAX_FAILURES_PER_CLIENT = 10
MAX_FAILURES_PER_ADDRESS = 50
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
        if not self.token and not is_loopback(self.host):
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

    def __init__(self, settings: Settings, data_folder: Path, store_id: str) -> None:
        self._sessions = data_folder / "sessions"
        self._token, self._password = settings.token, settings.password
        if self._token and not self._password:
            logger.warning("Staff cannot sign in until %s is set.", PASSWORD_VARIABLE)
        # Changing either secret signs everyone out. The hash is slow, so that the secrets cannot be
        # guessed offline from a cookie.
        both = f"{self._token}\n{self._password}".encode()
        key = hashlib.scrypt(both, salt=COOKIE.encode(), n=2**14, r=8, p=1)
        self._signer = TimestampSigner(key, digest_method=hashlib.sha256)
        self._known_signer = TimestampSigner(key, KNOWN_COOKIE, digest_method=hashlib.sha256)
        self._failed_logins: deque[tuple[float, Collection[str]]] = deque()
        self.links = LinkSigner(self._token, store_id)

    def check(self, request: Request) -> None:
        """Refuse a request that may not reach its route, and set its `state.link`."""
        path, request.state.link = request.scope["path"], None
        is_drivers = path in (DRIVER_PATH, f"{DRIVER_PATH}/walk")
        if is_drivers and (request.method, path) != ("GET", DRIVER_PATH):
            token = request.headers.get("authorization", "").removeprefix("Link ")
            request.state.link = self.links.read(token)
        if path == "/healthz" or self._has_token(request):
            return
        # DNS rebinding: another site can point its own name at 127.0.0.1, and read the answers.
        if not self._token and not is_loopback(request.url.hostname or ""):
            raise HTTPException(
                403,
                Phrase("Without {variable}, only localhost is served.", variable=TOKEN_VARIABLE),
            )
        if request.method not in ("GET", "HEAD") and _is_cross_site(request):
            raise HTTPException(403, Phrase("The request came from another site's page."))
        if not self._token or path == "/sign-in" or is_drivers:
            return
        if is_api_path(request) or not self._is_staff(request):
            raise HTTPException(
                401,
                f"Send the header `Authorization: Bearer` with the value of {TOKEN_VARIABLE}.",
                {"WWW-Authenticate": "Bearer"},
            )

    def mark_browser(self, request: Request, status: int, headers: MutableHeaders) -> None:
        """Give a browser that is shown the sign-in form a name, to count its wrong passwords by."""
        is_form = request.scope["path"] == "/sign-in" or status == 401
        if is_form and not is_api_path(request) and BROWSER_COOKIE not in request.cookies:
            carrier = Response()
            _set_cookie(request, carrier, BROWSER_COOKIE, secrets.token_urlsafe(12), 1)
            headers.append("Set-Cookie", carrier.headers["Set-Cookie"])

    def sign_in(self, request: Request, password: str, response: Response) -> None:
        """Set the staff's cookie if the password is right. It is not thread-safe."""
        now, limits, failures = time.monotonic(), self._failure_limits(request), self._failed_logins
        while failures and failures[0][0] < now - LOCKOUT_SECONDS:
            failures.popleft()
        counts = Counter(name for _, names in failures for name in names)
        if any(counts[name] >= limit for name, limit in limits.items()):
            raise HTTPException(
                429,
                Phrase(
                    "Too many wrong passwords. Wait {count} minutes.", count=LOCKOUT_SECONDS // 60
                ),
                {"Retry-After": str(LOCKOUT_SECONDS)},
            )
        # A browser cannot send the token as a header, so it takes `/docs` this way.
        given, accepted = password.strip().encode(), (self._password, self._token)
        if not any(_equal_secrets(given, each.encode()) for each in accepted if each):
            failures.append((now, limits))
            raise HTTPException(401, Phrase("That is not the password."))
        _set_cookie(request, response, COOKIE, self._begin_session(), COOKIE_DAYS)
        known = self._known_signer.sign(secrets.token_urlsafe(12)).decode()
        _set_cookie(request, response, KNOWN_COOKIE, known, _KNOWN_DAYS)

    def sign_out(self, request: Request, response: Response) -> None:
        """End the request's session, so that a copy of its cookie is worthless too."""
        self._session_file(request.cookies.get(COOKIE, "")).unlink(missing_ok=True)
        response.delete_cookie(COOKIE)

    def _failure_limits(self, request: Request) -> dict[str, int]:
        """Return the counts that a wrong password adds to, each with its limit.

        A depot's phones share one address. A guesser can drop cookies, but not forge a known one.
        """
        with suppress(BadData):
            cookie = request.cookies.get(KNOWN_COOKIE, "")
            name = self._known_signer.unsign(cookie, _KNOWN_DAYS * 86400).decode()
            return {f"known {name}": MAX_FAILURES_PER_CLIENT}
        address = request.client.host if request.client else ""
        return {
            f"browser {address} {request.cookies.get(BROWSER_COOKIE, '')}": MAX_FAILURES_PER_CLIENT,
            f"address {address}": MAX_FAILURES_PER_ADDRESS,
            "all": MAX_FAILURES,
        }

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
        is_signed = self._signer.validate(cookie, COOKIE_DAYS * 86400)
        return is_signed and self._session_file(cookie).exists()


def is_api_path(request: Request) -> bool:
    """Tell whether a path takes the token only, and answers in JSON whoever asks."""
    return request.scope["path"].startswith(("/v1/", "/metrics"))


def _set_cookie(request: Request, response: Response, name: str, value: str, days: int) -> None:
    # `lax` lets a link from another site open a page. No GET changes anything.
    is_secure = request.url.scheme == "https"
    response.set_cookie(name, value, days * 86400, secure=is_secure, httponly=True, samesite="lax")


def _equal_secrets(given: bytes, secret: bytes) -> bool:
    """Compare in constant time. Hashing first hides the secret's length too."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(secret).digest())


def _is_cross_site(request: Request) -> bool:
    """Detect CSRF. Browsers send `Sec-Fetch-Site` only over HTTPS or to localhost."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def is_loopback(host: str) -> bool:
    """Tell whether a name or an address can only mean this machine. No DNS lookup is made."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
