"""A document turned back into its ad, in the form of a history file."""

import re
from collections.abc import Iterable, Iterator

from archiver.classad.expressions import Expression
from archiver.classad.values import to_old_syntax
from archiver.core.logs import warn_throttled
from archiver.records.jobs.rebuild import attributes_of
from archiver.store.query import Json

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def restore(document: Json) -> Json:
    """Return the ad's attributes. A name with no field is in lower case, since ClassAds ignore case."""
    plain = attributes_of(document)
    expressions = {name: Expression(text) for name, text in document.get("expressions", {}).items()}
    attributes = plain | expressions
    for name in [name for name in attributes if not _NAME.fullmatch(name)]:
        warn_throttled("left out an attribute whose name a history file cannot hold", name=name[:100])
        del attributes[name]
    return dict(sorted(attributes.items(), key=lambda item: item[0].lower()))


def history_lines(documents: Iterable[Json]) -> Iterator[str]:
    """Yield each ad's lines, and then the banner by which `condor_history -file` finds the ad's end."""
    offset = 0
    for document in documents:
        lines = [f"{name} = {to_old_syntax(value)}" for name, value in restore(document).items()]
        owner = re.sub(r"[^\w.@-]", "_", document.get("Owner", "?"))
        lines.append(
            f"*** Offset = {offset} ClusterId = {document.get('ClusterId', 0)} ProcId = {document.get('ProcId', 0)} "
            f'Owner = "{owner}" CompletionDate = {document.get("CompletionDate", 0)}'
        )
        offset += sum(len(line.encode()) + 1 for line in lines)
        yield from lines
