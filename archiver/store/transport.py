"""Sends requests through the `elasticsearch` package, and retries them while the whole cluster is away or busy.

The package's own methods refuse OpenSearch, so requests go to its transport. The transport rests a node that has
failed, and sends the request to the next node.
"""

import gzip
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import elastic_transport
import orjson
import tenacity
import urllib3
from elastic_transport import BaseNode, NodeConfig
from elastic_transport.client_utils import url_to_node_config
from elasticsearch import Elasticsearch
from pydantic import SecretStr

from archiver.config.settings import Access, Config
from archiver.core import workers
from archiver.core.errors import StoreError
from archiver.core.logs import log
from archiver.core.text import without_login
from archiver.store.access import HttpPool, login_headers, short_cause

T = TypeVar("T")

FOREVER = float("inf")
OLD_CLUSTER = "the old cluster"
_MAX_PAUSE = 30
_FAILOVER_STATUSES = (429, 500, 502, 503, 504)
_NOT_CARRIED_OUT = (401, 403, 407, 429, 503)
REMEDIES = {
    401: "Check the credentials: server.username and password, api_key or bearer_token.",
    403: "Give the user the role from docs/security.md, or lift the block on the index.",
    407: "Check the proxy's credentials in server.proxy.",
}
SIZE_REMEDY = "Raise http.max_content_length on the server, or the size limit of a proxy in between."
_SERVERLESS = "Elastic Cloud Serverless is not supported. Use a hosted deployment or a cluster of your own."


class RetryableError(StoreError):
    """The request is worth sending again: the server is away or busy, or an operator must act."""

    gives_up_as: type[StoreError] = StoreError
    only_one_node_was_asked = False


class NotCarriedOutError(RetryableError):
    """The request was turned away or never arrived, so even a request that must not run twice can be sent again."""


class ServerTimeoutError(RetryableError):
    """The server took the connection, but did not answer within `server.timeout`."""


class Response(NamedTuple):
    status: int
    body: Any

    @property
    def reason(self) -> str:
        """One line that says why the request failed."""
        return reason_of(self.body.get("error", self.body) if isinstance(self.body, dict) else self.body)


def reason_of(error: Any) -> str:
    """Return one line from the `error` of an answer or of a bulk item."""
    if not isinstance(error, dict):
        return str(error)[:300]
    cause = error.get("caused_by") or next(iter(error.get("root_cause") or ()), None)
    line = f"{error.get('type')}: {str(error.get('reason'))[:300].rstrip(';')}"
    return f"{line} ({reason_of(cause)})" if cause and cause.get("reason") != error.get("reason") else line


class Cluster(NamedTuple):
    """Where a cluster is and how to log in, with the words by which errors name the cluster and its settings."""

    node_urls: list[str]
    access: Access
    login: dict[str, str]
    compresses: bool
    title: str
    table: str
    url_setting: str
    remedies: Mapping[int, str]


def archive_cluster(config: Config) -> Cluster:
    access, login = config.server, _login(config.server, config.url)
    return Cluster(config.node_urls, access, login, access.compress, "the search server", "server", "--url", REMEDIES)


def old_cluster(config: Config) -> Cluster:
    """Return the cluster of another archiver's documents, which shares no setting with the archive's cluster."""
    access = config.old_cluster
    urls = [without_login(url.get_secret_value()) for url in access.url]
    remedies = {status: remedy.replace("server.", "old_cluster.") for status, remedy in REMEDIES.items()}
    remedies[403] = "Give the user in [old_cluster] the right to read these indices."
    login = _login(access, access.url)
    return Cluster(urls, access, login, False, OLD_CLUSTER, "old_cluster", "old_cluster.url", remedies)


def _login(access: Access, urls: Sequence[SecretStr]) -> dict[str, str]:
    # The nodes are one cluster, so credentials in any URL are for all of them.
    return next(filter(None, (login_headers(access, url.get_secret_value()) for url in urls)), {})


class Transport:
    """Sends requests to one cluster. A transport can be used on both sides of a fork.

    One operation is retried for `retry_timeout` seconds. `only` is the URL of the one node to use.
    """

    def __init__(self, cluster: Cluster, retry_timeout: float, only: str | None = None) -> None:
        self.cluster = cluster
        self.retry_timeout, self.timeout = retry_timeout, cluster.access.timeout
        self._urls = [only] if only else cluster.node_urls
        self.url = ", ".join(self._urls)
        self.has_login = bool(cluster.login or cluster.access.client_cert)
        self.is_elasticsearch = False
        self._open()

    def _open(self) -> None:
        self._pid = os.getpid()
        nodes = dict.fromkeys(url_to_node_config(url, use_default_ports_for_scheme=True) for url in self._urls)
        self._nodes = Elasticsearch(
            [node.replace(headers=self.cluster.login) for node in nodes],
            node_class=_node_class(self.cluster.access),
            node_selector_class=_FirstLiveNode,
        ).transport
        self._nodes.serializers = _AsBytes()

    def request(self, method: str, path: str, body: Any = None, *, accept: Collection[int] = ()) -> Response:
        """Send a request until the answer is a success, or has one of the statuses to `accept`."""
        return self.with_retries(lambda: self.send(method, path, body, accept=accept))

    def with_retries(self, operation: Callable[[], T], on: type[RetryableError] = RetryableError) -> T:
        """Run `operation` until it raises no error of the class `on`, or `retry_timeout` is over."""
        pause = tenacity.wait_random_exponential(multiplier=0.25, max=_MAX_PAUSE)
        give_up_at = time.monotonic() + self.retry_timeout

        def is_over(state: tenacity.RetryCallState) -> bool:
            error = state.outcome.exception() if state.outcome else None
            tries = len(self._urls) if isinstance(error, RetryableError) and error.only_one_node_was_asked else 1
            return time.monotonic() >= give_up_at and state.attempt_number >= tries

        try:
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(on),
                stop=is_over,
                wait=lambda state: min(pause(state), max(give_up_at - time.monotonic(), 0)),
                before=lambda _: workers.heartbeat(waiting_for_server=True),
                before_sleep=self._log_retry,
                reraise=True,
            )(operation)
        except RetryableError as error:
            waited = f"gave up after {self.retry_timeout:g} s: " if self.retry_timeout and isinstance(error, on) else ""
            raise error.gives_up_as(waited + error.problem, error.remedy) from None
        finally:
            workers.heartbeat()

    def _log_retry(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        workers.heartbeat(waiting_for_server=True, last_error=str(error))
        if state.attempt_number == 1 or state.attempt_number % 40 == 0:
            limit = {} if self.retry_timeout == FOREVER else {"gives_up_after": f"{self.retry_timeout:g} s"}
            log.warning(f"waiting for {self.cluster.title}", cause=str(error), **limit)

    def send(
        self, method: str, path: str, body: Any = None, *, accept: Collection[int] = (), fails_over: bool = True
    ) -> Response:
        """Send a request to each node in turn until one answers it. Bytes are lines of JSON, and other bodies JSON."""
        headers = {}
        if body is not None:
            headers["content-type"] = "application/x-ndjson" if isinstance(body, bytes) else "application/json"
            body = body if isinstance(body, bytes) else orjson.dumps(body)
            if self.cluster.compresses:  # the package's own compression is at level 9, which is many times slower
                headers["content-encoding"], body = "gzip", gzip.compress(body, compresslevel=1)
        if self._pid != os.getpid():  # a worker must not share its parent's sockets
            self._open()
        try:
            meta, data = self._nodes.perform_request(
                method,
                path,
                headers=headers,
                body=body,
                max_retries=len(self._urls) - 1 if fails_over else 0,
                retry_on_status=_FAILOVER_STATUSES,
                request_timeout=self.timeout,
            )
        except elastic_transport.TransportError as error:
            failure = self._explain(error.__cause__ or error)
            # After a timeout, the package leaves the next node to the caller. The bulk writer shrinks its request.
            failure.only_one_node_was_asked = isinstance(error, elastic_transport.ConnectionTimeout) or not fails_over
            raise failure from None
        # Elasticsearch leaves this header off its 401 and 403.
        self.is_elasticsearch |= meta.headers.get("x-elastic-product") == "Elasticsearch"
        try:
            response = Response(meta.status, orjson.loads(data))
        except orjson.JSONDecodeError:  # such as a proxy's error page
            response = Response(meta.status, data[:200].decode(errors="replace"))
        if meta.status in accept or (200 <= meta.status < 300 and isinstance(response.body, dict | list)):
            return response
        pool = self._nodes.node_pool
        node = next(candidate for candidate in pool.all() if candidate.config == meta.node)
        refusal = self.error_of(response, f"{method} {path.partition('?')[0][:100]}", node.base_url)
        if is_no_server := meta.status < 300:  # the package takes any page for an answer
            pool.mark_dead(node)
        if isinstance(refusal, RetryableError):
            refusal.only_one_node_was_asked = is_no_server or not fails_over
        raise refusal

    def error_of(self, response: Response, request: str, node: str | None = None) -> StoreError:
        """Return the error for an answer that is no success. `request` says what was asked."""
        status = response.status
        problem = f"{node or self.url} answered {status} to {request}: {response.reason}"
        if status in (*_NOT_CARRIED_OUT, 408) or status >= 500:
            error_class = NotCarriedOutError if status in _NOT_CARRIED_OUT else RetryableError
            return error_class(problem, self.cluster.remedies.get(status, "Check the server's health and its log."))
        if status < 300:
            return RetryableError(problem, "Check that the URL leads to Elasticsearch or OpenSearch.")
        if status == 413:
            return StoreError(problem, SIZE_REMEDY)
        if "in serverless mode" in problem:
            return StoreError(problem, _SERVERLESS)
        return StoreError(problem, "Check the URL and its path, and the server's log.")

    def _explain(self, error: BaseException) -> RetryableError:
        server, table = f"{self.cluster.title} at {self.url}", self.cluster.table
        stalled = any(isinstance(argument, TimeoutError) for argument in error.args)  # while the body was sent
        if stalled or isinstance(error, urllib3.exceptions.ReadTimeoutError):
            return ServerTimeoutError(
                f"{server} did not answer within {table}.timeout, {self.timeout:g} s",
                f"Check the server's load. If it is only slow, raise {table}.timeout.",
            )
        problem = f"cannot reach {server}: {short_cause(error)}"
        if isinstance(error, urllib3.exceptions.SSLError):
            trust = "ca_fingerprint is that of" if self.cluster.access.ca_fingerprint else "ca_file holds"
            remedy = f"Check that the URL's scheme is right, and that {table}.{trust} the server's CA certificate."
            return RetryableError(problem, remedy)
        never_sent = isinstance(error, urllib3.exceptions.ConnectTimeoutError)  # which includes a refusal
        remedy = f"Check that it is running, and the host, port and scheme in {self.cluster.url_setting}."
        return (NotCarriedOutError if never_sent else RetryableError)(problem, remedy)


class _AsBytes(elastic_transport.SerializerCollection):
    """Leaves bodies unchanged. The package's serializers would report a proxy's error page as their own fault."""

    def dumps(self, data: bytes, mimetype: str | None = None) -> bytes:
        return data

    def loads(self, data: bytes, mimetype: str | None = None) -> bytes:
        return data


class _FirstLiveNode(elastic_transport.NodeSelector):
    """Uses one node until that node fails. In rotation, a hung node would delay a request each time it is retried.

    The package shuffles the nodes, so the processes still spread their load.
    """

    def select(self, nodes: Sequence[BaseNode]) -> BaseNode:
        return nodes[0]


def _node_class(access: Access) -> type[BaseNode]:
    class Node(elastic_transport.Urllib3HttpNode):
        """The package's node with an `HttpPool`, which can use a proxy and does not add certifi's CAs to `ca_file`."""

        def __init__(self, config: NodeConfig) -> None:
            BaseNode.__init__(self, config)
            self.pool = HttpPool(access, self.base_url.removesuffix(self.path_prefix))  # type: ignore[assignment]

    return Node
