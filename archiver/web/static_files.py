"""The style sheet and the scripts. Each address holds a digest of its file, so a browser may keep it for ever."""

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
    own = files("archiver.web") / "static"
    texts = {
        "site.css": JINJA.get_template("page.css").render() + (own / "site.css").read_text(encoding="utf-8"),
        "site.js": shipped_text("page.js") + (own / "site.js").read_text(encoding="utf-8"),
        "plotly.js": _plotly(),
    }
    contents = {name: text.encode() for name, text in texts.items()}
    return {
        name: StaticFile(content, gzip.compress(content, 6), sha256(content).hexdigest()[:12])
        for name, content in contents.items()
    }


def _plotly() -> str:
    """Plotly adds inline styles, which our policy forbids, unless it finds elements with their ids. We need none."""
    code = get_plotlyjs()
    ids = ["plotly.js-style-global", *re.findall(r'getElementById\("([0-9a-f]{64})"\)', code)]
    marks = (
        f'document.head.append(make("meta", {{ id: "{each}", className: "no-inline-styles" }}));\n' for each in ids
    )
    return "".join([*marks, code])


def static_address(name: str) -> str:
    return f"/static/{name}?v={static_files()[name].digest}"
