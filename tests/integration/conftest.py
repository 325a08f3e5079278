"""Servers and pools start when a test first asks for them."""

import contextlib
import os
import secrets

import pytest

from tests.integration.archive import Archive
from tests.lab import (
    Elasticsearch,
    FaultProxy,
    OpenSearch,
    Pool,
    SecureElasticsearch,
    SecureOpenSearch,
    Server,
    UnavailableError,
)
from tests.lab.servers import with_data_in_memory


def pytest_itemcollected(item):
    # HTCondor's own daemons crash now and then, which says nothing of our code.
    item.add_marker(pytest.mark.flaky(reruns=1, only_rerun="^LabError"))


@pytest.fixture(scope="session")
def servers_in_use():
    """The running servers, by the names of their fixtures."""
    return {}


@contextlib.contextmanager
def in_use(servers_in_use, name, manager):
    with manager as server:
        servers_in_use[name] = server
        yield server
        del servers_in_use[name]


def named_or_own(kind, own_server):
    url = os.environ.get(f"TEST_{kind.upper()}_URL")
    return contextlib.nullcontext(Server(url, kind)) if url else with_data_in_memory(own_server)


@pytest.fixture(scope="session")
def elasticsearch(servers_in_use):
    with in_use(servers_in_use, "elasticsearch", named_or_own("elasticsearch", Elasticsearch)) as server:
        yield server


@pytest.fixture(scope="session")
def opensearch(servers_in_use):
    with in_use(servers_in_use, "opensearch", named_or_own("opensearch", OpenSearch)) as server:
        yield server


@pytest.fixture(scope="session")
def secure_elasticsearch(servers_in_use):
    with in_use(servers_in_use, "secure_elasticsearch", with_data_in_memory(SecureElasticsearch)) as server:
        yield server


@pytest.fixture(scope="session")
def secure_opensearch(servers_in_use):
    with in_use(servers_in_use, "secure_opensearch", with_data_in_memory(SecureOpenSearch)) as server:
        yield server


@pytest.fixture(scope="session")
def server(elasticsearch):
    return elasticsearch


@pytest.fixture(scope="module", params=["elasticsearch", "opensearch"])
def each_server(request):
    return request.getfixturevalue(request.param)


@contextlib.contextmanager
def prefixes(servers):
    """Make index prefixes, and at the end delete them from the servers that `servers()` then gives."""
    made = []

    def make(stem="test"):
        made.append(f"{stem}-{secrets.token_hex(5)}")
        return made[-1]

    yield make
    for server in servers():
        for each in made:
            server.delete_prefix(each)


@pytest.fixture
def prefix(request, servers_in_use):
    """An index prefix of this test's own. Its indices and templates are deleted afterwards."""

    def servers():
        # Only those that the test asked for: each of the others would cost three connections, some with TLS.
        names = {*request.fixturenames, getattr(request.node.funcargs.get("each_server"), "kind", None)}
        return [server for name, server in servers_in_use.items() if name in names]

    with prefixes(servers) as make:
        yield make()


@pytest.fixture(scope="module")
def make_prefix(servers_in_use):
    """Makes index prefixes that last until the end of the module."""
    with prefixes(servers_in_use.values) as make:
        yield make


@pytest.fixture
def proxy(server):
    with FaultProxy(server.url) as proxy:
        yield proxy


@contextlib.contextmanager
def pools():
    def make(*args, **options):
        try:
            return stack.enter_context(Pool(*args, **options))
        except UnavailableError as error:
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            return give_up(str(error))

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture(scope="module")
def pool():
    """Two schedds and a startd. Each file has its own, because the order of files differs from run to run."""
    with pools() as make:
        yield make()


@pytest.fixture
def make_pool():
    """Starts pools that last until the end of the test. Takes the arguments of `Pool`."""
    with pools() as make:
        yield make


@pytest.fixture(scope="module")
def make_module_pool():
    """Starts pools that last until the end of the module."""
    with pools() as make:
        yield make


@pytest.fixture
def archive(server, prefix, tmp_path):
    return Archive(server, prefix, tmp_path / "state")


@pytest.fixture
def each_archive(each_server, prefix, tmp_path):
    return Archive(each_server, prefix, tmp_path / "state")


@pytest.fixture
def proxied(server, proxy, prefix, tmp_path):
    """An archive that the commands reach through `proxy`."""
    return Archive(server, prefix, tmp_path / "state", proxy.url)
