"""The site's style sheet and scripts."""

import gzip
import re
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from archiver.output.html.page import JINJA, shipped_text


class StaticFile(NamedTuple):
    content: bytes
    compressed: bytes
    digest: str


@cache
def static_files() -> dict[str, StaticFile]:
    directory = files("archiver.web") / "static"
    scripts = [(directory / name).read_text(encoding="utf-8") for name in ("copy.js", "zoom.js", "site.js")]
    texts = {
        "site.css": JINJA.get_template("page.css").render() + (directory / "site.css").read_text(encoding="utf-8"),
        "site.js": shipped_text("page.js") + "".join(scripts),
        "plotly.js": _plotly(),
    }
    contents = {name: text.encode() for name, text in texts.items()}
    return {
        name: StaticFile(content, gzip.compress(content, 6), sha256(content).hexdigest()[:12])
        for name, content in contents.items()
    }


def _plotly() -> str:
    """Return Plotly's script, after empty elements that stop Plotly from adding inline styles, which are forbidden."""
    code = get_plotlyjs()
    ids = ["plotly.js-style-global", *re.findall(r'getElementById\("([0-9a-f]{64})"\)', code)]
    marks = (
        f'document.head.append(make("meta", {{ id: "{element_id}", className: "no-inline-styles" }}));\n'
        for element_id in ids
    )
    return "".join([*marks, code])


def static_address(name: str) -> str:
    """Return an address with a digest of the file, so that a browser may keep the file for ever."""
    return f"/static/{name}?v={static_files()[name].digest}"
