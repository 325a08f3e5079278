"""Names the attributes of which a search does not see the ad's own value, so that `query` can look at them itself."""

from typing import Any

from archiver.classad.attribute_loops import oversized_names
from archiver.records.custom import TYPED_BUCKETS
from archiver.records.fields import KEYWORD_CHARACTERS

MAX_EXACT_INTEGER = 2**53  # in a field of type double
_SAFE_LENGTH = KEYWORD_CHARACTERS // 2  # the server counts some characters twice


def unsearchable_names(body: dict[str, Any]) -> set[str]:
    """Return, in lower case, the names whose values are set aside, too long or too large, or custom lists and ads."""
    custom = body.get("custom", {})
    names = {*body.get("invalid", ()), *custom.get("unmapped", ())}
    for part in (body, *(custom[bucket] for bucket in TYPED_BUCKETS if bucket in custom)):
        names.update(oversized_names(part, _SAFE_LENGTH, MAX_EXACT_INTEGER - 1, with_lists=part is not body))
    return {name.lower() for name in names}
