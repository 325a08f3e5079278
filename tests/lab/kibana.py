"""A stand-in for Kibana and OpenSearch Dashboards: the status, workspace and import routes, as in their source.

It shows what is sent where, and how answers are read. It cannot show that a panel renders.
"""

import json
import math
import re
import threading
from collections import defaultdict
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

# The last migration of each type. A later stamp is refused.
_NEWEST_STAMPS = {
    "kibana": {"dashboard": "8.9.0", "index-pattern": "8.0.0", "search": "8.0.0", "visualization": "8.5.0"},
    "opensearch": {"dashboard": "7.9.3", "index-pattern": "7.6.0", "search": "7.9.3", "visualization": "7.10.0"},
}
_CHECKED_REFERENCES = ("index-pattern", "search")
NGINX_BODY_LIMIT = 2**20


def _numbers(version):
    return [int(part) for part in version.split(".")]


class KibanaStandIn:
    """`kind` is "kibana" or "opensearch". `objects[space, tenant or workspace id][type, id]` is what was imported.

    `workspaces` has the name of each by its id, and turns workspaces on. A body over `body_limit` is refused, as by
    a proxy. `uploads` has the size of each import's body, and imports after the first `good_uploads` get a 503.
    """

    def __init__(self, kind="kibana", *, version=None, authorization=None, spaces=(), base_path="", marked=True):
        self.kind, self.authorization, self.spaces, self.base_path = kind, authorization, spaces, base_path
        self.workspaces, self.body_limit = None, NGINX_BODY_LIMIT
        self.uploads, self.good_uploads = [], math.inf
        self.version = version or ("8.9.0" if kind == "kibana" else "3.5.0")
        self.mark = "kbn" if kind == "kibana" else "osd"
        self.objects = defaultdict(dict)
        self.refused_types = set()
        self.canned = {}  # by method: (status, body, headers)
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                content = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, body, *headers = stand_in.canned.get(self.command) or stand_in.answer(self, content)
                data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {
                    **({f"{stand_in.mark}-name": "stand-in"} if marked else {}),
                    **dict(*headers),
                }.items():
                    self.send_header(name, value)
                self.send_header("content-length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = respond

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{base_path}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request, content):
        if len(content) > self.body_limit:
            return 413, "<html>413 Request Entity Too Large</html>"
        if self.authorization and request.headers.get("authorization") != self.authorization:
            return 401, {"statusCode": 401, "message": "Unauthorized"}
        target = urlsplit(request.path)
        place_prefix = "/s" if self.kind == "kibana" else "/w" if self.workspaces is not None else "(?!)"
        found = re.fullmatch(rf"{self.base_path}(?:{place_prefix}/([^/]+))?(/api/.*)", target.path)
        space, route = found.groups() if found else (None, "")
        if route == "/api/status":
            is_recent_kibana = self.kind == "kibana" and _numbers(self.version) >= [8]
            overall = {"level": "available"} if is_recent_kibana else {"state": "green"}
            return 200, {"version": {"number": self.version}, "status": {"overall": overall}}
        if route.removeprefix("/api/spaces/space/") in self.spaces:
            return 200, {"id": route.rpartition("/")[2]}
        if request.command == "POST" and f"{self.mark}-xsrf" not in request.headers:
            return 400, {"message": f"Request must contain a {self.mark}-xsrf header."}
        if route == "/api/workspaces/_list" and request.command == "POST" and self.workspaces is not None:
            listed = [{"id": key, "name": name} for key, name in self.workspaces.items()]
            page = listed[: json.loads(content).get("perPage", 20)]
            return 200, {"success": True, "result": {"total": len(listed), "workspaces": page}}
        if route == "/api/saved_objects/_import" and request.command == "POST":
            query = parse_qs(target.query)
            place = space or "default" if self.kind == "kibana" else request.headers.get("securitytenant", "private")
            if "workspaces" in query:  # the path alone leaves the objects outside every workspace
                [place] = query["workspaces"]
                if place not in (self.workspaces or ()):
                    return 400, {"message": "Exist invalid workspaces"}
            return self._import(request.headers, content, place, query.get("overwrite") == ["true"])
        return 404, {"statusCode": 404, "message": "Not Found"}

    def _import(self, headers, content, place, overwrite):
        self.uploads.append(len(content))
        if len(self.uploads) > self.good_uploads:
            return 503, {"message": "Service Unavailable"}
        form = message_from_bytes(f"content-type: {headers['content-type']}\r\n\r\n".encode() + content)
        [upload] = form.get_payload()
        if upload.get_param("name", header="content-disposition") != "file":
            return 400, {"message": "no file"}
        if not upload.get_filename().endswith(".ndjson"):
            return 400, {"message": "Invalid file extension"}
        lines = [json.loads(line) for line in upload.get_payload(decode=True).splitlines()]
        sent = {(line["type"], line["id"]): line for line in lines}
        if len(sent) < len(lines):
            return 400, {"message": "Non-unique import objects detected"}
        for line in lines:
            stamp = line.get("typeMigrationVersion") or line["migrationVersion"][line["type"]]
            if _numbers(stamp) > _numbers(_NEWEST_STAMPS[self.kind][line["type"]]):
                return 422, {"message": f"Document {line['id']} belongs to a more recent version"}
        # Ids are unique across spaces and workspaces, but not across tenants. An object whose id is taken gets another.
        shares_ids = self.kind == "kibana" or place in (self.workspaces or ())
        taken = {key for name, objects in self.objects.items() if shares_ids and name != place for key in objects}
        errors, results = [], []
        for key, line in sent.items():
            result = {"type": line["type"], "id": line["id"]}
            if error := self._fault(key, line, sent, place, overwrite):
                errors.append(result | {"error": error})
                continue
            if key in taken:
                result["destinationId"] = f"renamed-{len(self.objects[place])}"
            self.objects[place][key[0], result.get("destinationId", key[1])] = line
            results.append(result)
        return 200, {"success": not errors, "successCount": len(results), "successResults": results, "errors": errors}

    def _fault(self, key, line, sent, place, overwrite):
        if line["type"] in self.refused_types:
            return {"type": "unknown", "message": f"Unable to bulk_create {line['type']}"}
        if key in self.objects[place] and not overwrite:
            return {"type": "conflict"}
        needed = [(each["type"], each["id"]) for each in line["references"] if each["type"] in _CHECKED_REFERENCES]
        if any(target not in sent and target not in self.objects[place] for target in needed):
            return {"type": "missing_references"}
        return None
