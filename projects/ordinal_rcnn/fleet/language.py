"""The pages' templates and phrases in one language. English needs no catalogue, and no Babel."""

from gettext import NullTranslations

import jinja2
from markupsafe import escape

from ..report.page import ENVIRONMENT
from ..report.tint import OPACITY, UNITS, contrast_color
from .phrases import Phrase

_NAME_CONTEXTS = {"grade": "grade", "start": "grade", "end": "grade", "what": "class"}
"""The places of a phrase that may hold a built-in name, with its context in a catalogue."""


class Language:
    """It never changes, so requests in different languages can run side by side.

    A template writes `_("Rental {rental}").format(rental=name)`, `phrase | say` or `name | grade`.
    """

    def __init__(self, tag: str, catalogue: NullTranslations) -> None:
        self.tag, self._catalogue = tag, catalogue
        # These templates extend the reports' base.html. An overlay would share the dictionaries.
        loaders = [jinja2.PackageLoader(f"ordinal_rcnn.{name}") for name in ("fleet", "report")]
        self.templates = ENVIRONMENT.overlay(loader=jinja2.ChoiceLoader(loaders))
        self.templates.filters = dict(ENVIRONMENT.filters, say=self.say, grade=self._grade)
        self.templates.globals = dict(
            ENVIRONMENT.globals,
            area_units=UNITS,
            area_opacity=OPACITY,
            contrast_color=contrast_color,
            lang=tag,
            # A translation is text. Once escaped, its `format` escapes names and keeps markup.
            gettext=lambda message: escape(catalogue.gettext(message)),
            pgettext=lambda context, message: escape(catalogue.pgettext(context, message)),
        )
        self.templates.add_extension("jinja2.ext.i18n")

    def say(self, text: str) -> str:
        """Translate a phrase. Any other text may be a user's own, and stays as it is."""
        if not isinstance(text, Phrase):
            return text
        return text.render(self._catalogue.gettext, self._name)

    def _name(self, place: str, name: str) -> str:
        context = _NAME_CONTEXTS.get(place)
        return self._catalogue.pgettext(context, name) if context else name

    def _grade(self, name: str) -> str:
        return self._name("grade", name)


ENGLISH = Language("en", NullTranslations())
