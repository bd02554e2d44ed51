"""Filling a template, with the scripts and the data inside it."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

import jinja2

from farflung._util.files import PathLike, replacing
from farflung.report.text import shown

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("farflung.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
_TEMPLATES.filters |= {"shown": shown, "thousands": "{:,}".format}


def size_on_page(value: object) -> int:
    """At least the bytes that a value takes, as JSON or as escaped text."""
    as_json = _TEMPLATES.call_filter("tojson", value)
    return len(as_json) + 3 * as_json.count('\\"')


def write_page(name: str, path: PathLike, **context: Any) -> None:
    own = files("farflung.report") / "templates"
    sources = files("plotly") / "package_data" / "plotly.min.js", own / "base.js", own / f"{name}.js"
    scripts = [source.read_text("utf-8") for source in sources]
    # The page's policy lets only these very scripts run.
    hashes = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    page = _TEMPLATES.get_template(f"{name}.html").render(scripts=scripts, hashes=hashes, **context)
    with replacing(path) as stream:
        stream.write(page.encode(errors="backslashreplace"))  # a file's name need not be valid Unicode
