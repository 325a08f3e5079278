"""Requests to the search server, and waiting out its troubles.

This is the one module that tells Elasticsearch from OpenSearch. The official client refuses OpenSearch, so
requests go through its transport until an answer bears Elasticsearch's mark.
"""

import gzip
import os
import time
import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import elastic_transport
import orjson
import tenacity
import urllib3
from elasticsearch import ApiError, Elasticsearch, ElasticsearchWarning
from pydantic import SecretStr

from archiver import workers
from archiver.config import Config
from archiver.errors import StoreError
from archiver.logs import log
from archiver.store.access import http_pool, login_headers

Result = TypeVar("Result")

FOREVER = float("inf")
_LONGEST_PAUSE = 30
_JSON, _NDJSON = "application/json", "application/x-ndjson"
REMEDIES = {
    401: "Check the login: server.username and password, api_key or bearer_token.",
    403: "Give the user the role from docs/security.md, or lift the block on the index.",
    407: "Check the proxy's login in server.proxy.",
}
warnings.filterwarnings("ignore", category=ElasticsearchWarning)


class ServerTroubleError(StoreError):
    """The request may be fine, and is worth sending again: the server is away or busy, or an operator must act."""


class Answer(NamedTuple):
    status: int
    body: Any


def reason_of(error: Any) -> str:
    """One line from the `error` of an answer or of a bulk item."""
    if not isinstance(error, dict):
        return str(error)[:300]
    cause = error.get("caused_by") or next(iter(error.get("root_cause") or ()), None)
    own = f"{error.get('type')}: {str(error.get('reason'))[:300]}"
    return f"{own} ({reason_of(cause)})" if cause and cause.get("reason") != error.get("reason") else own


class _Serializer(elastic_transport.Serializer):
    """Bodies are sent as they are. An answer that is not JSON, such as a proxy's error page, stays text."""

    def dumps(self, data: bytes) -> bytes:
        return data

    def loads(self, data: bytes) -> Any:
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            return data[:200].decode(errors="replace")


class _ConfiguredPool:
    """Stands where a node expects its own pool, which knows nothing of proxies."""

    def __init__(self, config: Config, origin: str) -> None:
        self.origin, self.manager = origin, http_pool(config.server, origin)

    def urlopen(self, method: str, target: str, **options: Any) -> Any:
        return self.manager.urlopen(method, self.origin + target, redirect=False, **options)

    def close(self) -> None:
        self.manager.clear()


def _client(config: Config) -> Elasticsearch:
    class Node(elastic_transport.Urllib3HttpNode):
        def __init__(self, node: elastic_transport.NodeConfig) -> None:
            super().__init__(node)
            self.pool = _ConfiguredPool(config, self.base_url.removesuffix(self.path_prefix))  # type: ignore[assignment]

    nodes = []
    for url in config.url:
        parts = urlsplit(url.get_secret_value())
        port = parts.port or (443 if parts.scheme == "https" else 80)
        nodes.append(elastic_transport.NodeConfig(parts.scheme, parts.hostname or "", port, parts.path))
    kinds = (_JSON, _NDJSON, "text/*", "application/vnd.elasticsearch+json", "application/vnd.elasticsearch+x-ndjson")
    return Elasticsearch(
        list(dict.fromkeys(nodes)),
        node_class=Node,
        serializers={kind: _Serializer() for kind in (*kinds, "text/plain", "text/html")},
        request_timeout=config.server.timeout,
        max_retries=0,
    )


def _was_never_sent(error: elastic_transport.TransportError) -> bool:
    return isinstance(error.__context__, urllib3.exceptions.ConnectTimeoutError)  # which includes a refusal


class Connection:
    """`patience` is how long one operation waits out trouble. It can be used on both sides of a fork.

    `only` picks one of the configured nodes.
    """

    def __init__(self, config: Config, patience: float | None = None, *, only: SecretStr | None = None) -> None:
        # The nodes are one cluster, so a login in any URL is for all of them.
        logins = [login_headers(config.server, url.get_secret_value()) for url in config.url]
        self._login = next(filter(None, logins), {})
        self.has_login = bool(self._login or config.server.client_cert)
        self.config = config = config.model_copy(update={"url": [only]}) if only else config
        self.prefix = config.index_prefix
        self.patience = config.give_up_after if patience is None else patience
        self.is_elasticsearch = False
        self._client, self._pid = _client(config), os.getpid()

    def request(self, method: str, path: str, body: Any = None, *, accept: Collection[int] = ()) -> Answer:
        """The answer, once it is a success or one of the statuses to `accept`."""
        return self.persist(lambda: self.send(method, path, body, accept=accept))

    def persist(self, operation: Callable[[], Result]) -> Result:
        """Run `operation` until it raises no `ServerTroubleError`, or patience ends."""
        pause = tenacity.wait_random_exponential(multiplier=0.25, max=_LONGEST_PAUSE)
        give_up_at = time.monotonic() + self.patience
        try:
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(ServerTroubleError),
                stop=lambda state: time.monotonic() >= give_up_at and state.attempt_number >= len(self.config.url),
                wait=lambda state: min(pause(state), max(give_up_at - time.monotonic(), 0)),
                before=lambda _: workers.beat(holding=True),
                before_sleep=self._report,
                reraise=True,
            )(operation)
        except ServerTroubleError as error:
            waited = f"gave up after {self.patience:g} s: " if self.patience else ""
            raise StoreError(waited + error.problem, error.remedy) from None
        finally:
            workers.beat()

    def _report(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        workers.beat(holding=True, trouble=str(error))
        if state.attempt_number == 1 or state.attempt_number % 40 == 0:
            limit = {} if self.patience == FOREVER else {"gives_up_after": f"{self.patience:g} s"}
            log.warning("waiting for the search server", cause=str(error), **limit)

    def send(self, method: str, path: str, body: Any = None, *, accept: Collection[int] = ()) -> Answer:
        """One try. Bytes are sent as lines of JSON, and any other body as JSON."""
        status, answer = self._perform(method, path, body)
        if status in accept or (200 <= status < 300 and (isinstance(answer, dict | list) or method == "HEAD")):
            return Answer(status, answer)
        reason = reason_of(answer.get("error", answer) if isinstance(answer, dict) else answer)
        problem = f"{self.config.shown_url} answered {status} to {method} {path.partition('?')[0][:100]}: {reason}"
        if status in (401, 403, 407, 408, 429) or status >= 500:
            raise ServerTroubleError(problem, REMEDIES.get(status, "Check the server's health and its log."))
        if status < 300:
            raise ServerTroubleError(problem, "Check that the URL leads to Elasticsearch or OpenSearch.")
        raise StoreError(problem, "Check the URL and its path, and the server's log.")

    def _perform(self, method: str, path: str, body: Any) -> Answer:
        if self._pid != os.getpid():  # a worker must not share its parent's sockets
            self._client, self._pid = _client(self.config), os.getpid()
        headers = {"accept": _JSON, **self._login}
        if body is not None:
            headers["content-type"] = _NDJSON if isinstance(body, bytes) else _JSON
            body = body if isinstance(body, bytes) else orjson.dumps(body)
            if self.config.server.compress:
                headers["content-encoding"], body = "gzip", gzip.compress(body, compresslevel=1)
        for _spare in self.config.url[1:]:
            try:
                return self._exchange(method, path, headers, body)
            except elastic_transport.TransportError as error:
                if not _was_never_sent(error):
                    raise self._unreachable(error) from None
        try:
            return self._exchange(method, path, headers, body)
        except elastic_transport.TransportError as error:
            raise self._unreachable(error) from None

    def _exchange(self, method: str, path: str, headers: dict[str, str], body: bytes | None) -> Answer:
        """The transport takes the nodes in turn, and rests one that has failed."""
        try:
            if self.is_elasticsearch:
                response = self._client.perform_request(method, path, headers=headers, body=body)
                return Answer(response.meta.status, response.body)
            meta, answer = self._client.transport.perform_request(
                method, path, headers=headers, body=body, max_retries=0, request_timeout=self.config.server.timeout
            )
        except ApiError as error:
            # A proxy may drop the mark from an answer, which the client takes for an error.
            self.is_elasticsearch = error.meta.status >= 300
            return Answer(error.meta.status, error.body)
        self.is_elasticsearch = meta.headers.get("x-elastic-product") == "Elasticsearch"
        return Answer(meta.status, answer)

    def _unreachable(self, error: elastic_transport.TransportError) -> StoreError:
        cause = str(error.errors[0] if error.errors else error.message).rpartition(">: ")[2][:200]
        problem = f"cannot reach the search server at {self.config.shown_url}: {cause}"
        if isinstance(error, elastic_transport.TlsError):
            remedy = "Check that the URL's scheme is right, and that server.ca_file names the server's authority."
            return ServerTroubleError(problem, remedy)
        return ServerTroubleError(problem, "Check that it is running, and the host, port and scheme in --url.")

    def describe(self) -> str:
        """The product and its version, where this user may ask."""
        status, answer = self.request("GET", "/_nodes/_local?filter_path=nodes.*.version", accept=(403,))
        nodes = answer.get("nodes", {}) if status == 200 else {}
        version = next((node["version"] for node in nodes.values()), "of unknown version")
        return f"{'Elasticsearch' if self.is_elasticsearch else 'OpenSearch' if nodes else 'a server'} {version}"
