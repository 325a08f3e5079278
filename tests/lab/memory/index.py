"""One index in memory: its mapping, and its documents with their versions and searchable values."""

from datetime import datetime
from fnmatch import fnmatchcase
from itertools import count
from typing import NamedTuple
from uuid import uuid4


class UnsupportedError(Exception):
    """The stand-in does not know what a real server would answer."""


def require(is_supported, what):
    if not is_supported:
        raise UnsupportedError(f"the server in memory does not support {what}. Add that, or use a real server.")


def pick(value, paths):
    """Keep the parts of a JSON value that the dotted paths name, as `_source` does. A `*` stays within one name."""
    if "" in paths:
        return value
    if isinstance(value, list):
        return [part for item in value if (part := pick(item, paths))]
    steps, picked = [path.partition(".") for path in paths], {}
    for name, inner in value.items() if isinstance(value, dict) else ():
        rests = [rest for first, _, rest in steps if name == first or ("*" in first and fnmatchcase(name, first))]
        if rests and ((part := pick(inner, rests)) or "" in rests):
            picked[name] = part
    return picked


def searchable(value, field_type):
    """Return a value in the form in which a field of this type holds it. A date is in milliseconds."""
    match field_type, value:
        case ("keyword", str()) | ("boolean", bool()):
            return value
        case "keyword", int() if type(value) is int:
            return str(value)
        case "long", int() if type(value) is int:
            return value
        case "double", int() | float() if type(value) is not bool:
            return float(value)
        case "date", int() if value >= 10_000:  # a smaller number may be read as a year
            return value * 1000
        case "date", str() if value.endswith("Z"):
            return round(datetime.fromisoformat(value).timestamp() * 1000)
    return require(False, f"the value {value!r} for a field of type {field_type}")


class Stored(NamedTuple):
    index: str
    id: str
    version: int
    source: dict
    values: dict  # by path, in ascending order


class Index:
    def __init__(self, name, mappings):
        require(mappings.get("dynamic") is False, "mappings that the server guesses")
        self.name, self.mappings, self.uuid = name, mappings, uuid4().hex
        self.documents = {}  # by id, in the order of writing
        self.versions = {}  # by id. A deleted document keeps its version, as it does on a real server for a minute
        self.is_write_blocked = False
        self._writes = count()

    def put(self, document_id, source, version):
        self.delete(document_id, version)
        values = dict(self._values(source, self.mappings, "")) | {"_seq_no": [next(self._writes)]}
        self.documents[document_id] = Stored(self.name, document_id, version, source, values)

    def delete(self, document_id, version):
        self.documents.pop(document_id, None)
        self.versions[document_id] = version

    def mapping_of(self, path):
        """Return a field's mapping, or None if the field is not mapped."""
        mapping = self.mappings
        for name in path.split("."):
            mapping = mapping and mapping.get("properties", mapping.get("fields", {})).get(name)
        return mapping

    def _values(self, source, parent, stem):
        for name, value in source.items():
            require("." not in name, f"the dot in the name {name}")
            items = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
            if items and parent.get("dynamic") and name not in parent.setdefault("properties", {}):
                parent["properties"][name] = self._dynamic_mapping(stem + name)
            mapping = parent.get("properties", {}).get(name)
            if not (items and mapping and mapping.get("enabled", True)):
                continue
            if mapping.get("type", "object") == "object":
                require(isinstance(value, dict), f"{value!r} as the object {name}")
                yield from self._values(value, mapping, f"{stem}{name}.")
                continue
            subfields = {f"{name}.{suffix}": inner for suffix, inner in mapping.get("fields", {}).items()}
            for path, field in ({name: mapping} | subfields).items():
                values = [searchable(item, field["type"]) for item in items]
                if field["type"] == "keyword":
                    values = {text for text in values if len(text) <= field.get("ignore_above", len(text))}
                if values:
                    yield stem + path, sorted(values)

    def _dynamic_mapping(self, path):
        rules = (rule for template in self.mappings["dynamic_templates"] for rule in template.values())
        mapping = next((rule["mapping"] for rule in rules if fnmatchcase(path, rule["path_match"])), None)
        require(mapping, f"guessing the type of {path}")
        return mapping
