"""Acknowledge bulk requests without storing them, so that a benchmark times an archiver and not the server.

Every other request goes to a real server. GET /_sink gives the counts, and DELETE /_sink resets them.
"""

import argparse
import contextlib
import gzip
import subprocess
import sys
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import orjson

JSON = {"Content-Type": "application/json", "X-Elastic-Product": "Elasticsearch"}


def exchange(url: str, method: str, path: str, body: bytes = b"", headers=None) -> tuple[int, dict, bytes]:
    with contextlib.closing(HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
        connection.request(method, path, body or None, headers or {})
        response = connection.getresponse()
        kept = {name: value for name in JSON if (value := response.getheader(name))}
        return response.status, kept, response.read()


class Sink:
    """The sink as a process of its own, so that its CPU time is not the caller's. A context manager."""

    def __init__(self, upstream: str) -> None:
        self._process = subprocess.Popen([sys.executable, Path(__file__), upstream], stdout=subprocess.PIPE, text=True)
        self.pid = self._process.pid
        self.url = self._process.stdout.readline().strip()

    def counts(self) -> dict[str, int]:
        """Distinct `ids`, `documents` with repeats, bulk `requests`, and their `bytes` on the wire."""
        return orjson.loads(exchange(self.url, "GET", "/_sink")[2])

    def count(self) -> int:
        return self.counts()["ids"]

    def reset(self) -> None:
        exchange(self.url, "DELETE", "/_sink")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def __enter__(self) -> "Sink":
        return self

    def __exit__(self, *_) -> None:
        self.close()


class Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, upstream: str) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.upstream = upstream
        self.lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        self.ids = set()
        self.totals = {"documents": 0, "requests": 0, "bytes": 0}

    def swallow(self, body: bytes, wire_size: int) -> bytes:
        items, ids, position = [], [], 0
        while (end := body.find(b"\n", position)) > 0:
            ((action, target),) = orjson.loads(body[position:end]).items()
            items.append({action: {"_index": target.get("_index"), "_id": target.get("_id"), "status": 201}})
            ids.append(target.get("_id"))
            # The document is stepped over, never copied or parsed.
            position = (end if action == "delete" else body.index(b"\n", end + 1)) + 1
        with self.lock:
            self.ids.update(filter(None, ids))
            self.totals["documents"] += len(items)
            self.totals["requests"] += 1
            self.totals["bytes"] += wire_size
        return orjson.dumps({"took": 0, "errors": False, "items": items})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self) -> None:
        status, headers, body = self.decide(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def decide(self, body: bytes) -> tuple[int, dict, bytes]:
        listener, path = self.server, urlsplit(self.path).path
        if path.endswith("/_bulk"):
            plain = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
            return 200, JSON, listener.swallow(plain, len(body))
        if path == "/_sink":
            with listener.lock:
                if self.command == "DELETE":
                    listener.reset()
                return 200, JSON, orjson.dumps({"ids": len(listener.ids), **listener.totals})
        del self.headers["Accept-Encoding"]
        return exchange(listener.upstream, self.command, self.path, body, dict(self.headers))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", help="the real server's http:// URL")
    parser.add_argument("--port", type=int, default=0, help="on loopback; by default a free one")
    arguments = parser.parse_args()
    listener = Listener(arguments.port, arguments.upstream)
    print(f"http://127.0.0.1:{listener.server_port}", flush=True)
    listener.serve_forever()


if __name__ == "__main__":
    main()
