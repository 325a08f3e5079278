"""Answers the product's requests from memory, as Elasticsearch would. Any request that it does not know raises.

Unlike on a real server, a document can be searched as soon as it is stored, and an index takes any number of fields.
"""

import contextlib
import gzip
import itertools
import re
import time
from fnmatch import fnmatchcase
from unittest import mock
from urllib.parse import parse_qsl, unquote

import elastic_transport
import orjson

from tests.lab.memory.index import Index, pick, require
from tests.lab.memory.search import Searcher

_numbers = itertools.count()
_NAME = "([^/_][^/]*)"
# The method and path of each request, with the method that answers it. Its keyword parameters are the URL's.
_ROUTES = {
    "GET /_nodes/_local/stats/jvm": "_clock",
    "GET /_cluster/health": "_health",
    f"GET /_index_template/{_NAME}": "_get_templates",
    f"PUT /_index_template/{_NAME}": "_put_template",
    f"PUT /_component_template/{_NAME}": "_put_component",
    f"GET /_resolve/index/{_NAME}": "_list",
    f"DELETE /{_NAME}": "_delete_index",
    f"GET /{_NAME}/_mapping": "_get_mappings",
    f"PUT /{_NAME}/_mapping": "_put_mappings",
    f"GET /{_NAME}/_settings/index.uuid": "_get_uuids",
    f"PUT /{_NAME}/_settings": "_put_settings",
    f"GET /{_NAME}/_field_caps": "_field_caps",
    f"POST /{_NAME}/_refresh": "_refresh",
    "POST /_bulk": "_bulk",
    f"POST /{_NAME}/_mget": "_multi_get",
    f"GET /{_NAME}/_doc/{_NAME}": "_get",
    f"POST /{_NAME}/_update/{_NAME}": "_get_by_update",
    f"PUT /{_NAME}/_doc/{_NAME}": "_put",
    f"DELETE /{_NAME}/_doc/{_NAME}": "_delete",
    f"POST /{_NAME}/_search": "_search",
    "POST /_msearch": "_multi_search",
    "POST /_search/scroll": "_next_page",
    "DELETE /_search/scroll": "_clear_scroll",
}


class _RefusalError(Exception):
    def __init__(self, status, error_type):
        self.answer = {"status": status, "error": {"type": error_type, "reason": error_type}}


def _answer_of(operation, *args, **options):
    """Return the operation's answer, or its refusal, with the `status` in it."""
    try:
        return {"status": 200} | operation(*args, **options)
    except _RefusalError as refusal:
        return refusal.answer


def _add_properties(mapping, properties):
    for name, new in properties.items():
        present = mapping.setdefault("properties", {}).setdefault(name, new)
        require(present.get("type", "object") == new.get("type", "object"), f"changing the type of {name}")
        _add_properties(present, new.get("properties", {}))


def _field_types(mapping, stem=""):
    for name, inner in mapping.get("properties", mapping.get("fields", {})).items():
        yield stem + name, inner.get("type", "object")
        yield from _field_types(inner, f"{stem}{name}.")


class MemoryServer:
    def __init__(self):
        self._host = f"memory-{next(_numbers)}.invalid"
        self.url = f"http://{self._host}:9200"
        self.before_request = lambda _method, _path: None  # a test may watch requests here, or raise to fail one
        self._templates, self._indices, self._scrolls = {}, {}, {}

    @contextlib.contextmanager
    def serving(self):
        """Take this process's requests for `url`, in place of the network."""
        send_elsewhere, faults = elastic_transport.Transport.perform_request, []

        def perform_request(transport, method, target, *, headers, body, **options):
            node = next(iter(transport.node_pool.all())).config
            if node.host != self._host:
                return send_elsewhere(transport, method, target, headers=headers, body=body, **options)
            self.before_request(method, target.partition("?")[0])
            try:
                status, answer = self._answer(method, target, headers, body)
            except Exception as fault:
                faults.append(fault)
                raise
            product = elastic_transport.HttpHeaders({"x-elastic-product": "Elasticsearch"})
            return elastic_transport.ApiResponseMeta(status, "1.1", product, 0, node), orjson.dumps(answer)

        with mock.patch.object(elastic_transport.Transport, "perform_request", perform_request):
            yield self
        if faults:  # the product may have caught it, as the site does
            raise faults[0]

    def _answer(self, method, target, headers, body):
        path, _, query = target.partition("?")
        options = dict(parse_qsl(query))
        kept_paths = options.pop("filter_path", "").split(",")
        if body is not None:
            body = gzip.decompress(body) if "content-encoding" in headers else body
            is_lines = headers["content-type"] == "application/x-ndjson"
            options["body"] = list(map(orjson.loads, body.splitlines())) if is_lines else orjson.loads(body)
        for route, name in _ROUTES.items():
            if match := re.fullmatch(route, f"{method} {path}"):
                answer = _answer_of(getattr(self, name), *map(unquote, match.groups()), **options)
                status = answer.pop("status")
                return status, answer if "error" in answer else pick(answer, kept_paths)
        return require(False, f"{method} {path}")

    # Templates and indices

    def _clock(self):
        return {"nodes": {"memory": {"timestamp": int(time.time() * 1000)}}}

    def _get_templates(self, pattern):
        names = [name for name in self._templates if fnmatchcase(name, pattern)]
        listed = [{"name": name, "index_template": self._templates[name]} for name in names]
        return {"index_templates": listed, "status": 200 if listed else 404}

    def _put_template(self, name, *, body):
        self._templates[name] = body
        return {}

    def _health(self):
        return {"number_of_data_nodes": 1}

    def _put_component(self, _name, *, body, create=None):
        require("mappings" not in body["template"], "mappings in a component template")
        return {}

    def _index(self, name):
        if name not in self._indices:
            raise _RefusalError(404, "index_not_found_exception")
        return self._indices[name]

    def _index_for_writing(self, name):
        if name not in self._indices:
            templates = self._templates.values()
            matching = [one for one in templates if any(fnmatchcase(name, form) for form in one["index_patterns"])]
            require(len(matching) == 1, f"the index {name} without exactly one template")
            self._indices[name] = Index(name, orjson.loads(orjson.dumps(matching[0]["template"]["mappings"])))
        if self._indices[name].is_write_blocked:
            raise _RefusalError(403, "cluster_block_exception")
        return self._indices[name]

    def _matching(self, pattern):
        require(",-" not in pattern, "indices that are left out")
        if "," in pattern:
            return [index for part in pattern.split(",") for index in self._matching(part)]
        if "*" not in pattern:
            return [self._index(pattern)]
        return [self._indices[name] for name in sorted(self._indices) if fnmatchcase(name, pattern)]

    def _list(self, pattern, *, expand_wildcards):
        indices = [{"name": index.name, "attributes": ["open"]} for index in self._matching(pattern)]
        return {"indices": indices, "aliases": [], "data_streams": []}

    def _delete_index(self, name):
        del self._indices[self._index(name).name]
        return {}

    def _get_mappings(self, name):
        return {name: {"mappings": self._index(name).mappings}}

    def _put_mappings(self, name, *, body):
        require(body.keys() == {"properties"}, "changing more of a mapping than its fields")
        _add_properties(self._index(name).mappings, body["properties"])
        return {}

    def _get_uuids(self, pattern, *, flat_settings, expand_wildcards):
        return {index.name: {"settings": {"index.uuid": index.uuid}} for index in self._matching(pattern)}

    def _put_settings(self, name, *, body):
        require(body.keys() == {"index.blocks.write"}, f"the settings {body}")
        self._index(name).is_write_blocked = body["index.blocks.write"]
        return {}

    def _field_caps(self, pattern, *, fields):
        require(fields == "*", "a choice of fields")
        types = {}
        for index in self._matching(pattern):
            for path, field_type in _field_types(index.mappings):
                types.setdefault(path, {})[field_type] = {"type": field_type}
        return {"fields": types}

    def _refresh(self, pattern):
        self._matching(pattern)
        return {}

    # Documents

    def _bulk(self, *, body, timeout):
        items, lines = [], iter(body)
        for line in lines:
            [(action, target)] = line.items()
            require(action in ("index", "delete"), f"the bulk action {action}")
            items.append({action: _answer_of(self._write, next(lines) if action == "index" else None, **target)})
        return {"items": items}

    def _write(self, source, _index, _id, version=None, version_type=None):
        """Store a document, or delete it if `source` is None."""
        require(version_type in (("external", "external_gte") if version is not None else (None,)), "this versioning")
        index = self._index_for_writing(_index) if source is not None or version_type else self._index(_index)
        if index.is_write_blocked:
            raise _RefusalError(403, "cluster_block_exception")
        existed, present = _id in index.documents, index.versions.get(_id)
        if version is None:
            version = (present or 0) + 1
        elif present is not None and version < present + (version_type == "external"):
            raise _RefusalError(409, "version_conflict_engine_exception")
        if source is None:
            index.delete(_id, version)
            return {"status": 200 if existed else 404}
        index.put(_id, source, version)
        return {"status": 200 if existed else 201}

    def _delete(self, name, document_id, *, version=None, version_type=None):
        return self._write(None, name, document_id, version and int(version), version_type)

    def _get(self, name, document_id):
        if not (document := self._index(name).documents.get(document_id)):
            return {"status": 404, "found": False}
        # The version serves as the sequence number, since it too changes with each write.
        versions = {"_version": document.version, "_seq_no": document.version, "_primary_term": 1}
        return {"found": True, "_source": document.source, **versions}

    def _multi_get(self, name, *, body, _source, realtime=None, refresh=None):
        docs = []
        for document_id in body["ids"]:
            answer = _answer_of(self._get, name, document_id) | {"_id": document_id}
            docs.append(pick(answer, ["_id", "_version", "found", "error"]))
            if _source != "false" and "_source" in answer:
                docs[-1]["_source"] = (
                    answer["_source"] if _source == "*" else pick(answer["_source"], _source.split(","))
                )
        return {"docs": docs}

    def _get_by_update(self, name, document_id, *, body, _source):
        require(body == {"doc": {}}, "an update that changes a document")
        if document_id not in self._index_for_writing(name).documents:
            raise _RefusalError(404, "document_missing_exception")
        document = self._get(name, document_id)
        return {"get": {"_source": document.pop("_source")}, **document}

    def _put(self, name, document_id, *, body, op_type=None, if_seq_no=None, if_primary_term=None):
        require(op_type == "create" or if_seq_no, "a write without a condition")
        present = self._index_for_writing(name).documents.get(document_id)
        if (present and str(present.version)) != if_seq_no:
            raise _RefusalError(409, "version_conflict_engine_exception")
        return self._write(body, name, document_id)

    # Searches

    def _search(self, pattern, *, body, scroll=None):
        answer = Searcher(self._matching(pattern)).search(**body, scrolls=bool(scroll))
        if not scroll:
            return answer
        scroll_id = str(next(_numbers))
        self._scrolls[scroll_id] = answer, iter(answer["hits"]["hits"]), body["size"]
        return self._next_page(body={"scroll_id": scroll_id})

    def _multi_search(self, *, body):
        pairs = zip(body[::2], body[1::2], strict=True)
        return {"responses": [_answer_of(self._search, header["index"], body=search) for header, search in pairs]}

    def _next_page(self, *, body):
        answer, hits, size = self._scrolls[body["scroll_id"]]
        page = answer["hits"] | {"hits": list(itertools.islice(hits, size))}
        return answer | {"hits": page, "_scroll_id": body["scroll_id"]}

    def _clear_scroll(self, *, body):
        [scroll_id] = body["scroll_id"]
        return {"status": 200 if self._scrolls.pop(scroll_id, None) else 404}
