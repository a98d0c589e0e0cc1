"""The languages that have a gettext catalogue, and which of them a browser asks for."""

import io
import re
from collections.abc import Mapping
from gettext import GNUTranslations
from pathlib import Path
from string import Formatter

from babel import Locale, UnknownLocaleError, negotiate_locale
from babel.messages.mofile import write_mo
from babel.messages.pofile import PoFileError, read_po
from starlette.requests import Request

from ...structures.errors import OrdinalRCNNError
from ..language import ENGLISH, Language

CATALOGUES = Path(__file__).parents[1] / "locales"

_CHOICE = re.compile(r"\s*([a-z0-9-]+|\*)\s*(?:;\s*q=([01](?:\.\d*)?)\s*)?")
_MAX_HEADER = 1000


def load_languages() -> dict[str, Language]:
    """Return English and each catalogue's language, by tags in lower case, such as `pt-br`."""
    # macOS leaves files such as `._ko.po` beside those that it copies.
    languages = [ENGLISH, *map(_read_catalogue, sorted(CATALOGUES.glob("[!.]*.po")))]
    return {language.tag.lower(): language for language in languages}


def language_of(request: Request) -> Language:
    """Return the language in which to answer a request."""
    return choose_language(request.headers.get("accept-language", ""), request.app.state.languages)


def choose_language(header: str, languages: Mapping[str, Language]) -> Language:
    """Return the language that an `Accept-Language` header likes best, or else English."""
    choices = filter(None, map(_CHOICE.fullmatch, header[:_MAX_HEADER].lower().split(",")))
    weights = {choice[1]: float(choice[2] or 1) for choice in choices}
    offered = [tag for tag in languages if weights.get(tag) != 0]
    for wanted in sorted(filter(weights.get, weights), key=lambda tag: -weights[tag]):
        # Another region's catalogue is still better than another language's.
        akin = (tag for tag in offered if wanted.split("-")[0] in ("*", tag.split("-")[0]))
        if tag := negotiate_locale([wanted], offered, "-", {}) or next(akin, None):
            return languages[tag]
    return languages["en"]


def _read_catalogue(path: Path) -> Language:
    """Compile a `.po` file in memory. Its empty and fuzzy messages stay English."""
    try:
        tag = str(Locale.parse(path.stem.replace("-", "_"))).replace("_", "-")
    except (ValueError, UnknownLocaleError):
        raise OrdinalRCNNError(
            f"{path} is not named after a language. Name it as ko.po or pt_BR.po."
        ) from None
    try:
        catalogue = read_po(io.StringIO(path.read_text("utf-8-sig")), abort_invalid=True)
    except (PoFileError, ValueError) as error:
        raise OrdinalRCNNError(f"{path} is no gettext catalogue in UTF-8: {error}.") from None
    for message in catalogue:
        english, translation = str(message.id), str(message.string or "")
        is_used = english and translation and not message.fuzzy
        if is_used and _places(translation) != _places(english):
            raise OrdinalRCNNError(
                f"{path}, line {message.lineno}: {translation!r} has other places than "
                f"{english!r}. Keep each name in braces as it is."
            )
    catalogue.charset, compiled = "utf-8", io.BytesIO()
    write_mo(compiled, catalogue)
    compiled.seek(0)
    return Language(tag, GNUTranslations(compiled))


def _places(text: str) -> set[tuple[str | None, ...]] | None:
    """Return the places that `str.format` would fill, or None if a brace is unmatched."""
    try:
        return {parts[1:] for parts in Formatter().parse(text) if parts[1] is not None}
    except ValueError:
        return None
