"""Rendering a page as one HTML file that opens offline, with users' text escaped."""

import base64
from typing import Any

import jinja2
from PIL import Image

from .. import __version__
from ..structures.storage import PathLike, write_text
from ..structures.wording import format_share
from .drawing import to_jpeg
from .metric_text import format_metric

ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
ENVIRONMENT.globals.update(version=__version__, metric=format_metric, share=format_share, zip=zip)


def write_page(path: PathLike, template: str, /, **context: Any) -> None:
    """Render a template from `templates/` and write it atomically."""
    write_text(path, ENVIRONMENT.get_template(template).render(**context))


def image_uri(image: Image.Image, quality: int = 80) -> str:
    """Return a picture as a JPEG `data:` URI for an `<img>`. It keeps no EXIF data."""
    return "data:image/jpeg;base64," + base64.b64encode(to_jpeg(image, quality)).decode("ascii")
