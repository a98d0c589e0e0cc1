"""Text that remembers its template, so that it can be stored now and translated when shown."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic_core import CoreSchema, core_schema

WITH_TEMPLATES = {"templates": True}
"""The `context` for `model_dump` under which a phrase keeps its template."""

_Translate = Callable[[str], str]
_TranslateName = Callable[[str, str], str]


def translatable(template: str) -> str:
    """Mark a template for the catalogues, where it is not written inside `Phrase(...)`."""
    return template


class Phrase(str):
    """English text, made from a whole template with named places, such as `{grade} {what}`.

    A place holds a name, a number or another phrase. Only the outermost phrase has a capital.
    """

    template: str
    places: Mapping[str, Any]

    def __new__(cls, template: str, /, **places: "str | int") -> Self:
        """Fill a template in."""
        phrase = super().__new__(cls, _fill(template, places))
        phrase.template, phrase.places = template, places
        return phrase

    def __getnewargs_ex__(self) -> tuple[tuple[str], Mapping[str, Any]]:
        return (self.template,), self.places

    def render(self, translate: _Translate, translate_name: _TranslateName) -> str:
        """Say it in another language.

        Args:
            translate: is given each template.
            translate_name: is given each place that holds a name, and that name.
        """
        return _fill(self.template, self.places, translate, translate_name)

    @property
    def clause(self) -> str:
        """The English text without its capital, to stand inside a sentence."""
        return _fill(self.template, self.places, is_inner=True)

    def dump(self) -> dict[str, Any]:
        """Return it as plain data, for `load`."""
        places = {k: v.dump() if isinstance(v, Phrase) else v for k, v in self.places.items()}
        return {"template": self.template, "places": places}

    @classmethod
    def load(cls, value: "str | Mapping[str, Any]") -> "Phrase":
        """Return a phrase from `dump`'s data, or from plain text, which is its own template."""
        if isinstance(value, Phrase):
            return value
        if isinstance(value, str):
            return cls(value.replace("{", "{{").replace("}", "}}"))
        places = {k: cls.load(v) if isinstance(v, dict) else v for k, v in value["places"].items()}
        return cls(value["template"], **places)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        def serialize(value: str, info: core_schema.SerializationInfo) -> Any:
            return cls.load(value).dump() if info.context == WITH_TEMPLATES else str(value)

        return core_schema.no_info_plain_validator_function(
            cls.load,
            serialization=core_schema.plain_serializer_function_ser_schema(
                serialize, info_arg=True
            ),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        return {"type": "string"}


def _fill(
    template: str,
    places: Mapping[str, Any],
    translate: _Translate = str,
    translate_name: _TranslateName = lambda _, name: name,
    is_inner: bool = False,
) -> str:
    def fill_place(place: str, value: Any) -> Any:
        if isinstance(value, Phrase):
            return _fill(value.template, value.places, translate, translate_name, is_inner=True)
        return translate_name(place, value) if isinstance(value, str) else value

    text = translate(template) if template else ""  # gettext gives its header for ""
    if is_inner:  # before the places are filled, since a name keeps its own capitals
        text = text[:1].lower() + text[1:]
    text = text.format_map({name: fill_place(name, value) for name, value in places.items()})
    return text if is_inner else text[:1].upper() + text[1:]
