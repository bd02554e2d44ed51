"""Filling a template, with the scripts, the styles and the data inside it."""

import base64
import hashlib
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from farflung._util.files import PathLike, replacing
from farflung.report.text import prose, shown

_TEMPLATES = jinja2.Environment(
    loader=jinja2.ChoiceLoader([jinja2.PackageLoader("farflung.report", part) for part in ("templates", "styles")]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
_TEMPLATES.filters |= {"shown": shown, "prose": prose, "thousands": "{:,}".format}


def _library(package: str, path: str) -> str:
    """A script that a package ships. Importing the package would only cost time."""
    script = Path(str(distribution(package).locate_file(f"{package}/{path}"))).read_text("utf-8")
    return script.replace("<!--", r"\x3C!--")  # as the HTML standard advises, or the element may never end


def render(name: str, own_scripts: list[str], **context: Any) -> str:
    """The page's own scripts run as one module, after DataTables."""
    folder = files("farflung.report") / "scripts"
    scripts = [
        ("text/plain", _library("plotly", "package_data/plotly.min.js")),  # `draw` runs it, once the list is shown
        ("module", _library("itables", "html/dt_bundle.js")),
        ("module", "\n".join((folder / f"{part}.js").read_text("utf-8") for part in ["page", "plots", *own_scripts])),
    ] * bool(own_scripts)
    # The page's policy lets only these very scripts run.
    hashes = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for _, script in scripts]
    page = _TEMPLATES.get_template(f"{name}.html").render(scripts=scripts, hashes=hashes, **context)
    return page.encode(errors="backslashreplace").decode()  # a file's name need not be valid Unicode


def write_page(page: str, path: PathLike) -> None:
    with replacing(path) as stream:
        stream.write(page.encode())
