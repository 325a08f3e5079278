"""A document turned back into its ad, in the form of a history file."""

import re
from collections.abc import Iterable, Iterator

from archiver.ads.expressions import Expression
from archiver.ads.other_forms import to_old_syntax
from archiver.logs import warn_sparingly
from archiver.records.attributes import JobAttributes
from archiver.records.custom import all_custom
from archiver.store.searches import Json

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def restore(document: Json, promoted: Iterable[str] = ()) -> Json:
    """The ad's own attributes. Those with no field of their own come back in lower case, which ClassAds ignore."""
    own = {name: document[name] for name in (*JobAttributes.model_fields, *promoted) if name in document}
    if "DESIRED_Sites" in own:
        own["DESIRED_Sites"] = ",".join(own["DESIRED_Sites"])
    expressions = {name: Expression(text) for name, text in document.get("expressions", {}).items()}
    attributes = all_custom(document) | own | document.get("invalid", {}) | expressions
    for name in [name for name in attributes if not _NAME.fullmatch(name)]:
        warn_sparingly("left out an attribute whose name a history file cannot hold", name=name[:100])
        del attributes[name]
    return dict(sorted(attributes.items(), key=lambda item: item[0].lower()))


def history_lines(documents: Iterable[Json], promoted: Iterable[str] = ()) -> Iterator[str]:
    """Each ad, and after it the banner by which `condor_history -file` finds its end."""
    offset = 0
    for document in documents:
        lines = [f"{name} = {to_old_syntax(value)}" for name, value in restore(document, promoted).items()]
        owner = re.sub(r"[^\w.@-]", "_", document.get("Owner", "?"))
        lines.append(
            f"*** Offset = {offset} ClusterId = {document.get('ClusterId', 0)} ProcId = {document.get('ProcId', 0)} "
            f'Owner = "{owner}" CompletionDate = {document.get("CompletionDate", 0)}'
        )
        offset += sum(len(line.encode()) + 1 for line in lines)
        yield from lines
