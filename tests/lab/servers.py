"""Real Elasticsearch and OpenSearch servers, and a plain client that shares no code with the product's store."""

import base64
import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import ssl
import tempfile
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from archiver.demo.downloads import (
    OPENSEARCH_VERSION,
    ServerBuild,
    cache_directory,
    cached,
    fetch_opensearch,
    install_from_conda_forge,
)
from archiver.demo.server import LOOPBACK, LocalServer, chown_to_unprivileged, unprivileged
from tests.lab.support import LabError, RefusedError, download, output_of, wait_until

ELASTICSEARCH_VERSION = "8.19.21"
SHARED_MEMORY = "/dev/shm"
UNAVAILABLE_STATUSES = (429, 502, 503, 504)  # not 500, which a bad request can cause


def basic_authorization(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def connect(url, tls=None, timeout=120):
    parts = urlsplit(url)
    if parts.scheme == "https":
        return http.client.HTTPSConnection(parts.hostname, parts.port, timeout=timeout, context=tls)
    return http.client.HTTPConnection(parts.hostname, parts.port, timeout=timeout)


class Server:
    """A running search server, whoever started it. `kind` is "elasticsearch" or "opensearch"."""

    def __init__(self, url, kind):
        self.url = url.rstrip("/")
        self.kind = kind
        self.tls = None
        login = urlsplit(url)
        self.headers = basic_authorization(unquote(login.username), unquote(login.password)) if login.password else {}

    def exchange(self, method, path, body=None, headers=None):
        """Return (status, decoded answer). A list is sent as JSON lines, text and bytes as they are."""
        if isinstance(body, list):
            body = "".join(json.dumps(line) + "\n" for line in body)
        elif isinstance(body, dict):
            body = json.dumps(body)
        with contextlib.closing(connect(self.url, self.tls)) as connection:
            connection.request(
                method,
                f"{urlsplit(self.url).path}/{path.lstrip('/')}",
                body.encode() if isinstance(body, str) else body,
                {"Content-Type": "application/json"} | (self.headers if headers is None else headers),
            )
            response = connection.getresponse()
            answer = response.read()
        is_json = answer and "json" in response.getheader("Content-Type", "")
        return response.status, json.loads(answer) if is_json else answer.decode()

    def request(self, method, path, body=None, *, allow=()):
        """Return the decoded answer. An error status that is not in `allow` raises."""
        status, answer = self.exchange(method, path, body)
        if status >= 300 and status not in allow:
            error = LabError if status in UNAVAILABLE_STATUSES else RefusedError
            raise error(f"{method} {path} on {self.kind} answered {status}: {answer}")
        return answer

    def refresh(self, pattern):
        self.request("POST", f"/{pattern}/_refresh?ignore_unavailable=true")

    def count(self, pattern, query=None):
        self.refresh(pattern)
        body = {"query": query or {"match_all": {}}}

        def answer():  # an index that is being created has no shard to ask yet
            found = self.request("POST", f"/{pattern}/_count?ignore_unavailable=true", body, allow=(503,))
            return "count" in found and found

        return wait_until(answer, what=f"a count of {pattern}")["count"]

    def hits(self, pattern, query=None, source=True):
        """Every matching hit, however many."""
        self.refresh(pattern)
        body = {"query": query or {"match_all": {}}, "size": 2000, "_source": source, "sort": ["_doc"]}
        page = self.request("POST", f"/{pattern}/_search?scroll=2m&ignore_unavailable=true", body)
        hits = []
        while page["hits"]["hits"]:
            hits += page["hits"]["hits"]
            page = self.request("POST", "/_search/scroll", {"scroll": "2m", "scroll_id": page["_scroll_id"]})
        if page.get("_scroll_id"):
            self.request("DELETE", "/_search/scroll", {"scroll_id": page["_scroll_id"]}, allow=[404])
        return hits

    def ids(self, pattern, query=None):
        """The sorted ids. One that is in two indices is listed twice."""
        return sorted(hit["_id"] for hit in self.hits(pattern, query, source=False))

    def documents(self, pattern, query=None):
        """{id: source}. An id that is in two indices raises, since the mapping would hide it."""
        hits = self.hits(pattern, query)
        documents = {hit["_id"]: hit["_source"] for hit in hits}
        assert len(documents) == len(hits), f"{len(hits) - len(documents)} documents are doubled in {pattern}"
        return documents

    def indices(self, pattern):
        rows = self.request("GET", f"/_cat/indices/{pattern}?format=json&h=index&expand_wildcards=all", allow=[404])
        return sorted(row["index"] for row in rows) if isinstance(rows, list) else []

    def unassign(self, index):
        """Replace an index by one of the same name whose shard no node may hold."""
        self.request("DELETE", f"/{index}", allow=[404])
        nowhere = {"settings": {"index.routing.allocation.require._name": "no-such-node"}}
        self.request("PUT", f"/{index}?wait_for_active_shards=0", nowhere)

    def contents(self, pattern, but=()):
        """{index: {id: source}}, of the matching indices other than those in `but`."""
        return {index: self.documents(index) for index in self.indices(pattern) if index not in but}

    def delete_prefix(self, prefix):
        """Delete the indices and templates whose names start with `prefix`."""
        if not prefix:
            raise ValueError("An empty prefix would delete everything")
        indices = self.indices(f"{prefix}*")
        for first in range(0, len(indices), 30):  # by name, as Elasticsearch demands, and within its URL limit
            self.request("DELETE", "/" + ",".join(indices[first : first + 30]))
        for kind in ("_index_template", "_component_template"):
            self.request("DELETE", f"/{kind}/{prefix}*", allow=[404])


class OwnServer(LocalServer, Server):
    """A server that we start, and so may stop and kill."""

    def __init__(self, build, **options):
        LocalServer.__init__(self, build, **options)
        Server.__init__(self, self.url, build.program)

    def kill(self):
        super().kill()
        # Elasticsearch's launcher dies a moment before the server that it started.
        wait_until(self._port_is_closed, what=f"{self.kind} to release its port")

    def _port_is_closed(self):
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) != 0


class OpenSearch(OwnServer):
    def __init__(self, version=OPENSEARCH_VERSION, **options):
        super().__init__(fetch_opensearch(version), **options)


class Elasticsearch(OwnServer):
    def __init__(self, version=ELASTICSEARCH_VERSION, *, settings=None, **options):
        settings = {"xpack.security.enabled": False} | (settings or {})
        super().__init__(fetch_elasticsearch(version), settings=settings, **options)


def directory_in_memory():
    """A temporary directory, in /dev/shm if that has room. A write that is synced is quicker there."""
    has_room = os.access(SHARED_MEMORY, os.W_OK) and shutil.disk_usage(SHARED_MEMORY).free > 2 * 2**30
    return tempfile.TemporaryDirectory(prefix="condor-archiver-data-", dir=SHARED_MEMORY if has_room else "/tmp")


@contextlib.contextmanager
def with_data_in_memory(server_class):
    """Run a server whose data is in /dev/shm if that has room. Making and deleting indices is quicker there."""
    with directory_in_memory() as data:
        chown_to_unprivileged(Path(data))
        with server_class(settings={"path.data": data}) as server:
            yield server


def fetch_elasticsearch(version=ELASTICSEARCH_VERSION):
    """Elastic's integration-test build: the real server, with few modules."""

    def fetch(target):
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            unzip_from_maven(f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:{version}:zip", scratch)
            Path(scratch, f"elasticsearch-{version}").rename(target)
        for program in (target / "bin").iterdir():
            program.chmod(0o755)

    return ServerBuild("elasticsearch", "ES", cached(f"elasticsearch-{version}", fetch), find_java())


def unzip_from_maven(artifact, target):
    java_home = find_java()
    with tempfile.TemporaryDirectory() as scratch:
        command = [find_maven(), "-B", "-q", "dependency:copy", f"-Dartifact={artifact}", "-DoutputDirectory=."]
        command.append(f"-Dmaven.repo.local={scratch}/repository")
        command += trust_options(java_home, Path(scratch))
        download(command, cwd=scratch, env=os.environ | {"JAVA_HOME": str(java_home)})
        with zipfile.ZipFile(next(Path(scratch).glob("*.zip"))) as archive:
            archive.extractall(target)


def trust_options(java_home, scratch):
    """Make conda-forge's Java trust this machine's authorities, which a site's mirror may need, in place of its own."""
    bundle = ssl.get_default_verify_paths().cafile
    if not bundle or not java_home.is_relative_to(cache_directory()):
        return []
    store, openssl = scratch / "authorities.p12", java_home.parents[1] / "bin/openssl"
    export = ["pkcs12", "-export", "-nokeys", "-jdktrust", "anyExtendedKeyUsage", "-passout", "pass:public"]
    output_of([openssl, *export, "-in", bundle, "-out", store])
    return [f"-Djavax.net.ssl.trustStore={store}", "-Djavax.net.ssl.trustStorePassword=public"]


def find_maven():
    return shutil.which("mvn") or cached("maven", lambda to: install_from_conda_forge(["maven"], to)) / "bin/mvn"


def find_java():
    """The home of the path's Java if it is 17 or later and the server's user can run it, else conda-forge's."""
    if java := shutil.which("java"):
        with contextlib.suppress(RefusedError, OSError):
            report = output_of([java, "-XshowSettings:properties", "-version"], merge=True, cwd="/", **unprivileged())
            properties = dict(re.findall(r"^\s*(java\.[\w.]+) = (.*)$", report, re.MULTILINE))
            if float(properties["java.specification.version"]) >= 17:
                return Path(properties["java.home"])
    return fetch_opensearch().java_home
