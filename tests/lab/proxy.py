"""An HTTP proxy in front of a real server, for the answers that a real server will not give on demand."""

import contextlib
import gzip
import json
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.lab.servers import connect

# These describe one connection, or an encoding that the proxy has undone.
NOT_FORWARDED = {"host", "connection", "content-length", "transfer-encoding", "content-encoding", "accept-encoding"}
JSON = {"Content-Type": "application/json"}


class Item(NamedTuple):
    """One action of a bulk request."""

    action: str
    index: str | None
    id: str | None
    source: dict | None
    lines: bytes


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes


@dataclass
class Request:
    method: str
    target: str  # as the client sent it
    path: str  # as the server gets it, with the query
    headers: Message
    body: bytes  # decompressed
    status: int | None = None  # of our answer, once there is one

    @property
    def is_bulk(self):
        return urlsplit(self.path).path.endswith("/_bulk")

    @property
    def items(self):
        items, lines = [], iter(line + b"\n" for line in self.body.split(b"\n") if line)
        for line in lines:
            ((action, target),) = json.loads(line).items()
            source = b"" if action == "delete" else next(lines)
            items.append(
                Item(action, target.get("_index"), target.get("_id"), json.loads(source or "null"), line + source)
            )
        return items


@dataclass(eq=False)
class Rule:
    """`match` is a function of the request, or text to find in "METHOD /path". The default is bulk requests."""

    act: Callable
    applies: Callable
    times: int | None = None  # None: until cleared
    skip: int = 0  # matching requests to let through first
    match: Callable | str | None = None
    hits: int = 0

    def takes(self, request):
        if callable(self.match):
            matches = self.match(request)
        else:
            matches = request.is_bulk if self.match is None else self.match in f"{request.method} {request.path}"
        if not matches or self.hits == self.times or not self.applies(request):
            return False
        if self.skip:
            self.skip -= 1
            return False
        self.hits += 1
        return True


class FaultProxy:
    """Each fault takes a rule's `times`, `skip` and `match`, and returns the rule. The oldest that applies wins.

    It also serves as a forward proxy, but whatever host a request names, it only ever talks to `upstream`.
    """

    def __init__(self, upstream, path_prefix=""):
        self.upstream = upstream.rstrip("/")
        self.path_prefix = path_prefix
        self.requests = []
        self._rules = []
        self._changed = threading.Condition()
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.proxy = self
        self.origin = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def url(self):
        return self.origin + self.path_prefix

    @property
    def bulk_requests(self):
        return [request for request in self.requests if request.is_bulk]

    def answer(self, status, body=None, headers=None, **when):
        """Answer without asking the server."""
        if body is None:
            body = {"error": {"type": "injected_fault", "reason": f"injected status {status}"}, "status": status}
        data = json.dumps(body) if isinstance(body, dict | list) else body
        answer = Answer(status, JSON | (headers or {}), data.encode() if isinstance(data, str) else data)
        return self._add(lambda *_: answer, when)

    def garbage(self, body=b"<html>\x00\xff not what was asked for", **when):
        return self.answer(200, body, **when)

    def limit_body(self, size, **when):
        """Answer 413 to a body of more than `size` bytes, decompressed."""
        return self._add(lambda *_: Answer(413, {}, b""), when, lambda request: len(request.body) > size)

    def reset(self, after_forwarding=False, **when):
        """Reset the connection, perhaps after the server has done the work."""
        return self.hang(0, after_forwarding, **when)

    def hang(self, seconds=None, after_forwarding=False, **when):
        """Say nothing for this long, or until cleared; then reset the connection."""

        def act(request, rule):
            if after_forwarding:
                self.forward(request)
            with self._changed:
                self._changed.wait_for(lambda: rule not in self._rules, seconds)

        return self._add(act, when)

    def delay(self, after_forwarding=False, **when):
        """Hold the request back until cleared, or with `after_forwarding` its answer; then carry on."""

        def act(request, rule):
            answer = self.forward(request) if after_forwarding else None
            with self._changed:
                self._changed.wait_for(lambda: rule not in self._rules)
            return answer or self.forward(request)

        return self._add(act, when)

    def fail_items(self, status, error_type, where=None, reason="injected fault", **when):
        """Refuse the bulk items that `where` picks (ids, or a function of an Item; default all), and store the rest."""

        def picked(item):
            return where is None or (where(item) if callable(where) else item.id in where)

        def refusal(item):
            error = {"type": error_type, "reason": reason}
            return {item.action: {"_index": item.index, "_id": item.id, "status": status, "error": error}}

        def act(request, _):
            items = [(item, picked(item)) for item in request.items]
            headers, results = JSON, iter([])
            if rest := b"".join(item.lines for item, refused in items if not refused):
                answer = self.forward(request, rest)
                if answer.status != 200:
                    return answer
                headers, results = answer.headers, iter(json.loads(answer.body).get("items", []))
            # A filter_path in the request may have left out the server's own items.
            outcomes = [refusal(item) if refused else next(results, None) for item, refused in items]
            body = {"took": 1, "errors": True, "items": [outcome for outcome in outcomes if outcome]}
            return Answer(200, headers, json.dumps(body).encode())

        return self._add(act, when, lambda request: any(map(picked, request.items)))

    def clear(self, rule=None):
        """Drop one rule, or all of them, and release what they hang."""
        with self._changed:
            self._rules = [each for each in self._rules if rule not in (None, each)]
            self._changed.notify_all()

    def close(self):
        self.clear()
        self._listener.shutdown()
        self._listener.server_close()
        for connection in list(self._listener.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def forward(self, request, body=None):
        headers = {name: value for name, value in request.headers.items() if name.lower() not in NOT_FORWARDED}
        try:
            with contextlib.closing(connect(self.upstream)) as connection:
                path = urlsplit(self.upstream).path + request.path
                connection.request(request.method, path, body or request.body or None, headers)
                response = connection.getresponse()
                kept = {name: value for name, value in response.getheaders() if name.lower() not in NOT_FORWARDED}
                return Answer(response.status, kept, response.read())
        except (OSError, HTTPException) as error:
            return Answer(502, {"Content-Type": "text/plain"}, f"Bad gateway: {error}".encode())

    def decide(self, method, target, headers, body):
        """The answer to give, or None to reset the connection."""
        path = urlsplit(target)._replace(scheme="", netloc="").geturl() or "/"
        inside = f"{urlsplit(path).path}/".startswith(f"{self.path_prefix}/")
        request = Request(method, target, "/" + path.removeprefix(self.path_prefix).lstrip("/"), headers, body)
        with self._changed:
            self.requests.append(request)
            rule = next((rule for rule in self._rules if inside and rule.takes(request)), None)
        if not inside:
            answer = Answer(404, {"Content-Type": "text/plain"}, b"Nothing is served at this path")
        else:
            answer = rule.act(request, rule) if rule else self.forward(request)
        request.status = answer and answer.status
        return answer

    def _add(self, act, when, applies=lambda _: True):
        rule = Rule(act, applies, **when)
        with self._changed:
            self._rules.append(rule)
        return rule


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, *args):
        super().__init__(*args)
        self.connections = set()

    def shutdown_request(self, request):
        # No orderly shutdown first, which would turn a reset into a plain end of stream.
        self.connections.discard(request)
        request.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def serve(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        if body and self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        answer = self.server.proxy.decide(self.command, self.path, self.headers, body)
        if answer is None:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        for name, value in (answer.headers | {"Content-Length": len(answer.body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve
