"""Templates, and pictures that lie inside a page, so that it is one file and needs no network."""

import base64
import io

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image

from ...progress import printable, show_probability

_TEMPLATES = Environment(
    # A method names its own templates by their place in the package.
    loader=ChoiceLoader([PackageLoader("timm_sebow.runs.reports"), PackageLoader("timm_sebow", ".")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.filters["percent"] = lambda share, digits=0: f"{share:.{digits}%}"
_TEMPLATES.filters["probability"] = show_probability
_TEMPLATES.filters["thousands"] = "{:,}".format


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture_uri(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "webp", quality=90)
    return data_uri(file.getvalue(), "webp")
