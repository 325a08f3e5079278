"""Importing the dashboards, against a stand-in for Kibana and OpenSearch Dashboards."""

import pytest

from archiver.config import Config
from archiver.core.errors import StoreError, UsageError
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.kibana.client import probe
from archiver.dashboards.kibana.install import install_dashboards
from archiver.dashboards.kibana.saved_objects import dashboard_files
from tests.dashboards.upstream import objects as saved
from tests.lab.kibana import KibanaStandIn
from tests.lab.servers import basic_authorization

LOGIN = {"username": "ann", "password": "s3cret"}
BASIC = basic_authorization(*LOGIN.values())["Authorization"]


def config(site, **settings):
    return Config.model_validate({"kibana_url": site.url, **settings})


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize(
    ("kind", "name", "place", "file"),
    [
        ("kibana", "Kibana 8.9.0", "default", "kibana.ndjson"),
        ("opensearch", "OpenSearch Dashboards 3.5.0", "global", "opensearch-dashboards.ndjson"),
    ],
)
def test_each_product_gets_its_own_objects_and_a_rerun_replaces_them(kind, name, place, file, marked):
    with KibanaStandIn(kind, base_path="/monitor", marked=marked) as site:
        assert probe(config(site)) == name
        line = install_dashboards(config(site))
        assert install_dashboards(config(site)) == line
    wanted = saved.read(dashboard_files()[file])
    assert site.objects == {place: wanted}
    link = f"{site.url}/app/dashboards#/view/condor~overview"
    assert line == f"imported {len(DASHBOARDS)} dashboards ({len(wanted)} saved objects) into {name}: {link}"


def test_spaces_and_prefixes_do_not_disturb_each_other():
    with KibanaStandIn(spaces=["ops"]) as site:
        install_dashboards(config(site))
        install_dashboards(config(site, index_prefix="test"))
        line = install_dashboards(config(site, kibana={"space": "ops"}))
    assert len(site.objects["default"]) == 2 * len(site.objects["ops"])
    assert all(key[1] == item["id"] for key, item in site.objects["ops"].items())
    assert site.objects["default"]["index-pattern", "test~data-jobs"]["attributes"]["title"] == "test-jobs-*"
    assert line.endswith(f"space ops: {site.url}/s/ops/app/dashboards#/view/condor~ops~overview")


def test_tenant():
    with KibanaStandIn("opensearch") as site:
        assert "tenant pool ops" in install_dashboards(config(site, kibana={"tenant": "pool ops"}))
    assert list(site.objects) == ["pool ops"]


@pytest.mark.parametrize(
    ("kind", "setting", "words"),
    [
        ("kibana", {"space": "nowhere"}, "has no space 'nowhere'"),
        ("kibana", {"tenant": "ops"}, "Set kibana.space"),
        ("opensearch", {"space": "ops"}, "Set kibana.tenant"),
    ],
)
def test_a_place_that_is_not_there_is_refused(kind, setting, words):
    with KibanaStandIn(kind) as site, pytest.raises(UsageError, match=words):
        install_dashboards(config(site, kibana=setting))
    assert not site.objects


@pytest.mark.parametrize(
    ("settings", "authorization"),
    [
        ({"kibana": LOGIN, "server": {"api_key": "other"}}, BASIC),
        ({"server": LOGIN}, BASIC),
        ({"url": "http://ann:s3cret@127.0.0.1:9200"}, BASIC),
        ({"kibana": {"api_key": "abc"}, "server": LOGIN}, "ApiKey abc"),
    ],
)
def test_its_own_login_comes_before_the_search_servers(settings, authorization):
    with KibanaStandIn(authorization=authorization) as site:
        install_dashboards(config(site, **settings))
        with pytest.raises(StoreError, match=r"401.*kibana\.username"):
            install_dashboards(config(site))
    assert site.objects["default"]


def test_a_login_in_the_url_is_used_and_not_shown():
    with KibanaStandIn(authorization=BASIC) as site:
        line = install_dashboards(config(site, kibana_url=site.url.replace("//", "//ann:s3cret@")))
    assert site.url in line
    assert "s3cret" not in line


def test_failures_inside_a_200_are_reported():
    with KibanaStandIn() as site:
        site.refused_types = {"dashboard"}
        words = r"imported \d+ of \d+ saved objects: dashboard condor~overview: Unable to bulk_create.*and \d+ more"
        with pytest.raises(StoreError, match=words):
            install_dashboards(config(site))


@pytest.mark.parametrize(
    ("method", "answer", "words"),
    [
        ("POST", (200, {"success": True, "successCount": 3}), "imported 3 of"),
        ("POST", (403, {"message": "Unable to bulk_create"}), "may manage saved objects"),
        ("POST", (413, "<html>too large</html>"), "size limit"),
        ("GET", (503, "Kibana server is not ready yet"), "once it is ready"),
        ("GET", (302, "", {"location": "/login?next=x"}), "a redirect to /login"),
        ("GET", (200, "<html>a portal</html>"), "not JSON"),
        ("GET", (200, {"status": "fine"}), "neither Kibana nor"),
    ],
)
def test_other_answers_name_cause_and_remedy(method, answer, words):
    with KibanaStandIn() as site:
        site.canned[method] = answer
        with pytest.raises(StoreError, match=words):
            install_dashboards(config(site))


def test_kibana_that_is_too_old_or_away():
    with KibanaStandIn(version="7.17.3") as site, pytest.raises(StoreError, match=r"need 8\.9 or later"):
        install_dashboards(config(site))
    with pytest.raises(StoreError, match="cannot reach Kibana"):
        probe(config(site))
