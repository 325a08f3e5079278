"""Sends requests to Elasticsearch or OpenSearch, and retries them while the server is away or busy."""

import gzip
import os
import random
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import orjson
import tenacity
import urllib3
from pydantic import SecretStr

from archiver import workers
from archiver.config import Config
from archiver.errors import StoreError
from archiver.logs import log
from archiver.store.access import http_pool, login_headers
from archiver.text import without_login

T = TypeVar("T")

FOREVER = float("inf")
_MAX_PAUSE = 30
REMEDIES = {
    401: "Check the credentials: server.username and password, api_key or bearer_token.",
    403: "Give the user the role from docs/security.md, or lift the block on the index.",
    407: "Check the proxy's credentials in server.proxy.",
}
SIZE_REMEDY = "Raise http.max_content_length on the server, or the size limit of a proxy in between."
_SERVERLESS = "Elastic Cloud Serverless is not supported. Use a hosted deployment or a cluster of your own."


class RetryableError(StoreError):
    """The request is worth sending again: the server is away or busy, or an operator must act."""


class ServerTimeoutError(RetryableError):
    """The server took the connection, but did not answer within `server.timeout`."""


class Response(NamedTuple):
    status: int
    body: Any


def reason_of(error: Any) -> str:
    """Return one line from the `error` of an answer or of a bulk item."""
    if not isinstance(error, dict):
        return str(error)[:300]
    cause = error.get("caused_by") or next(iter(error.get("root_cause") or ()), None)
    own = f"{error.get('type')}: {str(error.get('reason'))[:300]}"
    return f"{own} ({reason_of(cause)})" if cause and cause.get("reason") != error.get("reason") else own


class Connection:
    """A connection to the cluster, which can be used on both sides of a fork.

    One operation is retried for `retry_timeout` seconds. `only` picks one of the configured nodes.
    """

    def __init__(self, config: Config, retry_timeout: float | None = None, *, only: SecretStr | None = None) -> None:
        # The nodes are one cluster, so credentials in any URL are for all of them.
        logins = [login_headers(config.server, url.get_secret_value()) for url in config.url]
        self._login = next(filter(None, logins), {})
        self.has_login = bool(self._login or config.server.client_cert)
        self.config = config.model_copy(update={"url": [only]}) if only else config
        self.prefix = config.index_prefix
        self.retry_timeout = config.give_up_after if retry_timeout is None else retry_timeout
        self.is_elasticsearch = False
        self._open()

    def _open(self) -> None:
        self._pid = os.getpid()
        self._nodes = [(url, http_pool(self.config.server, url)) for url in self.config.node_urls]
        random.shuffle(self._nodes)  # each process keeps to its first node, so this spreads the load

    def request(self, method: str, path: str, body: Any = None, *, accept: Collection[int] = ()) -> Response:
        """Send a request until the answer is a success, or has one of the statuses to `accept`."""
        return self.with_retries(lambda: self.send(method, path, body, accept=accept))

    def with_retries(self, operation: Callable[[], T]) -> T:
        """Run `operation` until it raises no `RetryableError`, or `retry_timeout` is over."""
        pause = tenacity.wait_random_exponential(multiplier=0.25, max=_MAX_PAUSE)
        give_up_at = time.monotonic() + self.retry_timeout
        try:
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(RetryableError),
                stop=lambda state: time.monotonic() >= give_up_at and state.attempt_number >= len(self._nodes),
                wait=lambda state: min(pause(state), max(give_up_at - time.monotonic(), 0)),
                before=lambda _: workers.heartbeat(waiting_for_server=True),
                before_sleep=self._log_retry,
                reraise=True,
            )(operation)
        except RetryableError as error:
            waited = f"gave up after {self.retry_timeout:g} s: " if self.retry_timeout else ""
            raise StoreError(waited + error.problem, error.remedy) from None
        finally:
            workers.heartbeat()

    def _log_retry(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        workers.heartbeat(waiting_for_server=True, last_error=str(error))
        if state.attempt_number == 1 or state.attempt_number % 40 == 0:
            limit = {} if self.retry_timeout == FOREVER else {"gives_up_after": f"{self.retry_timeout:g} s"}
            log.warning("waiting for the search server", cause=str(error), **limit)

    def send(self, method: str, path: str, body: Any = None, *, accept: Collection[int] = ()) -> Response:
        """Send a request once. Bytes are sent as lines of JSON, and any other body as JSON."""
        response = self._send_to_any_node(method, path, body)
        # Elasticsearch leaves this header off its 401 and 403.
        self.is_elasticsearch |= response.headers.get("x-elastic-product") == "Elasticsearch"
        status = response.status
        try:
            answer = orjson.loads(response.data)
        except orjson.JSONDecodeError:  # such as a proxy's error page
            answer = response.data[:200].decode(errors="replace")
        if status in accept or (200 <= status < 300 and (isinstance(answer, dict | list) or method == "HEAD")):
            return Response(status, answer)
        reason = reason_of(answer.get("error", answer) if isinstance(answer, dict) else answer)
        problem = f"{self.config.display_url} answered {status} to {method} {path.partition('?')[0][:100]}: {reason}"
        if status in (401, 403, 407, 408, 429) or status >= 500:
            raise RetryableError(problem, REMEDIES.get(status, "Check the server's health and its log."))
        if status < 300:
            raise RetryableError(problem, "Check that the URL leads to Elasticsearch or OpenSearch.")
        if status == 413:
            raise StoreError(problem, SIZE_REMEDY)
        if "in serverless mode" in reason:
            raise StoreError(problem, _SERVERLESS)
        raise StoreError(problem, "Check the URL and its path, and the server's log.")

    def _send_to_any_node(self, method: str, path: str, body: Any) -> urllib3.BaseHTTPResponse:
        if self._pid != os.getpid():  # a worker must not share its parent's sockets
            self._open()
        headers = {"Accept": "application/json", **self._login}
        if body is not None:
            headers["Content-Type"] = "application/x-ndjson" if isinstance(body, bytes) else "application/json"
            body = body if isinstance(body, bytes) else orjson.dumps(body)
            if self.config.server.compress:
                headers["Content-Encoding"], body = "gzip", gzip.compress(body, compresslevel=1)
        for _ in range(len(self._nodes)):
            url, pool = self._nodes[0]
            try:
                return pool.urlopen(method, url + path, headers=headers, body=body, redirect=False)
            except urllib3.exceptions.HTTPError as error:
                failure = error
                self._nodes.append(self._nodes.pop(0))
                # After a failure to connect, which includes a refusal, the request was never sent.
                if not isinstance(error, urllib3.exceptions.ConnectTimeoutError):
                    break
        raise self._explain(failure)

    def _explain(self, error: urllib3.exceptions.HTTPError) -> RetryableError:
        url, stalled = self.config.display_url, isinstance(error.args[-1], TimeoutError)  # while the body was sent
        if stalled or isinstance(error, urllib3.exceptions.ReadTimeoutError):
            return ServerTimeoutError(
                f"the search server at {url} did not answer within server.timeout, {self.config.server.timeout:g} s",
                "Check the server's load. If it is only slow, raise server.timeout.",
            )
        problem = f"cannot reach the search server at {url}: {short_cause(error)}"
        if isinstance(error, urllib3.exceptions.SSLError):
            remedy = "Check that the URL's scheme is right, and that server.ca_file holds the server's CA certificate."
            return RetryableError(problem, remedy)
        return RetryableError(problem, "Check that it is running, and the host, port and scheme in --url.")

    def version(self) -> str | None:
        """Return the server's version, or None if this user may not ask."""
        status, answer = self.request("GET", "/_nodes/_local?filter_path=nodes.*.version", accept=(403,))
        nodes = answer.get("nodes", {}) if status == 200 else {}
        return next((node["version"] for node in nodes.values()), None)

    def describe(self) -> str:
        """Return the product and its version."""
        version = self.version()
        if self.is_elasticsearch:
            return f"Elasticsearch {version or 'of unknown version'}"
        return f"OpenSearch {version}" if version else "a server of unknown version"


class Relay(Connection):
    """Base class of connections that look at each request before they pass it on to another."""

    def __init__(self, inner: Connection) -> None:
        vars(self).update(vars(inner))
        self.inner = inner

    def send(self, method: str, path: str, body: Any = None, *, accept: Collection[int] = ()) -> Response:
        return self.inner.send(method, path, body, accept=accept)


def short_cause(error: Exception) -> str:
    """Return urllib3's message, without the `<connection object>: ` that it starts with."""
    return without_login(str(error)).rpartition(">: ")[2][:200]
