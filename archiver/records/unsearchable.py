"""Names the attributes of which a search does not see the ad's own value, so that `query` can look at them itself."""

from collections.abc import Mapping
from typing import Any

from archiver.records.fields import KEYWORD_CHARACTERS

MAX_EXACT_INTEGER = 2**53  # in a field of type double
_SAFE_LENGTH = KEYWORD_CHARACTERS // 2  # the server counts some characters twice


def unsearchable_names(body: Mapping[str, Any]) -> set[str]:
    """Return, in lower case, the names whose values are set aside, too long or too large, or custom lists and ads."""
    custom = body.get("custom", {})
    names = {*body.get("invalid", ()), *custom.get("unmapped", ())}
    names.update(name for name, value in custom.get("bool", {}).items() if type(value) is list)
    for part in (body, custom.get("str", {}), custom.get("num", {})):
        for name, value in part.items():
            kind = type(value)
            if kind is str:
                if len(value) > _SAFE_LENGTH:
                    names.add(name)
            elif (kind is int and abs(value) >= MAX_EXACT_INTEGER) or (kind is list and part is not body):
                names.add(name)
    return {name.lower() for name in names}
