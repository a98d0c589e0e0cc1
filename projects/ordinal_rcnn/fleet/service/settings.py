"""Who may use the service, and how much it takes in."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...structures.errors import OrdinalRCNNError

TOKEN_VARIABLE = "ORDINAL_RCNN_TOKEN"
PASSWORD_VARIABLE = "ORDINAL_RCNN_PASSWORD"
DATABASE_VARIABLE = "ORDINAL_RCNN_DATABASE"


@dataclass(frozen=True)
class Settings:
    """The flags of `serve`, and its two secrets. An unsafe combination is refused."""

    host: str = "127.0.0.1"
    port: int = 8000
    token: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    keep_days: float = 30
    max_photos: int = 24
    max_megabytes: float = 100
    max_queue: int = 64
    redact: Sequence[str] | None = None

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


def is_loopback(host: str) -> bool:
    """Tell whether a name or an address can only mean this machine. It asks no name server."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
