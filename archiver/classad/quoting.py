"""Writes values as ClassAd text."""

import json
from typing import Any

from archiver.classad.expressions import Expression


def quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def quote_name(name: str) -> str:
    return name if name.isidentifier() else "'" + name.replace("\\", "\\\\").replace("'", "\\'") + "'"


def to_old_syntax(value: Any) -> str:
    """Write a plain value or an expression in the long form's syntax, on one line."""
    if isinstance(value, Expression):
        text = value.text
    elif isinstance(value, str):
        text = '"' + value.replace('"', '\\"') + '"'
    elif isinstance(value, list):
        text = "{ " + ",".join(map(to_old_syntax, value)) + " }"
    elif isinstance(value, dict):
        text = "[ " + "; ".join(f"{quote_name(name)} = {to_old_syntax(item)}" for name, item in value.items()) + " ]"
    else:
        text = "undefined" if value is None else json.dumps(value)
    return text.replace("\n", "\\n").replace("\r", "\\r")
