"""Parsing XML without ever expanding an entity."""

from pathlib import Path
from xml.etree import ElementTree

import defusedxml.ElementTree

from ...structures.errors import OrdinalRCNNError
from ...structures.storage import read_text


def read_xml(path: Path, encoding: str) -> ElementTree.Element:
    """Return a file's root element."""
    text = read_text(path, encoding).lstrip()
    # Entities can only be declared in a DOCTYPE. Without one the C parser, several times faster
    # than the defused one, is as safe.
    parser = defusedxml.ElementTree if "<!DOCTYPE" in text else ElementTree
    try:
        return parser.fromstring(text)
    except defusedxml.DefusedXmlException:
        raise OrdinalRCNNError(
            f"{path} declares XML entities, which are never expanded. Remove its DOCTYPE."
        ) from None
    except ElementTree.ParseError as error:
        raise OrdinalRCNNError(f"{path} is not valid XML: {error}. Export it again.") from None
